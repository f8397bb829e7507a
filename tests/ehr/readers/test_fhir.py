import copy
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ehr.errors import NearcaseError
from ehr.readers import documents
from ehr.readers.fhir.bundle import bundle_history, bundle_units, notices
from ehr.terminology.trees import Terminology
from ehr.timeline import groups
from tests.support.fhir import ICD, LOINC, SNOMED, bundle, bundle_query, coded, resource

RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
TERMINOLOGY = Terminology()


def condition(code, visit=None, status=None, **elements):
    state = {"clinicalStatus": coded("x", status)} if status else {}
    return resource("Condition", code, visit, code=coded(ICD, code), **state, **elements)


def result(code, value, time, visit=None, **elements):
    amount = {"value": value, "unit": "mg per dl", "system": "http://unitsofmeasure.org", "code": "mg/dL"}
    elements = {"code": coded(LOINC, code), "effectiveDateTime": time, "valueQuantity": amount} | elements
    return resource("Observation", None, visit, **elements)


E1, E2 = "Encounter/e1", "Encounter/e2"
PATIENT = resource(
    "Patient",
    "p",
    gender="female",
    birthDate="1950-06-01",
    name=[{"family": "Secret"}],
    identifier=[{"system": "urn:mrn", "value": "MRN-9"}],
)
RESOURCES = [
    condition("I10", E2),
    condition("I50.23", "https://ehr.example/fhir/Encounter/e2/_history/3"),
    condition("C50.9", E2, verificationStatus=coded("x", "refuted")),
    condition("J18.9", E2, "resolved"),
    condition("E11.9", E1, "active"),
    condition("S72.001A", E1),
    resource(
        "Encounter",
        "e2",
        period={"start": "2024-03-14T08:00:00+01:00", "end": "2024-03-20T08:00:00+01:00"},
        diagnosis=[
            {"condition": {"reference": "Condition/I10"}, "rank": 2},
            {"condition": {"reference": "Condition/I50.23"}, "rank": 1},
        ],
        hospitalization={"dischargeDisposition": coded("x", "home")},
        **{"class": {"code": "IMP"}},
    ),
    resource("Encounter", "e1", period={"start": "2020-01-01", "end": "2020-01-03"}),
    resource("Encounter", "e3", status="planned", period={"start": "2030-01-01"}),
    resource("Encounter", "icu", partOf={"reference": E2}, period={"start": "2024-03-15"}),
    resource("Procedure", None, "Encounter/icu", code=coded("http://www.ama-assn.org/go/cpt", "93306", "Echo")),
    resource("Procedure", None, E2, status="not-done", code=coded(SNOMED, "1")),
    resource("MedicationRequest", None, E2, medicationReference={"reference": "Medication/m"}),
    resource(
        "MedicationAdministration",
        None,
        E2,
        contained=[resource("Medication", "in", code=coded("http://www.whocc.no/atc", "b01ab01"))],
        medicationReference={"reference": "#in"},
    ),
    resource("MedicationStatement", None, E2, medicationCodeableConcept={"text": "Aspirin 81 mg"}),
    resource("MedicationRequest", None, E2, authoredOn="2024-03-19", medicationCodeableConcept={"text": "Late"}),
    resource("MedicationRequest", None, E2, doNotPerform=True, medicationCodeableConcept={"text": "Never"}),
    resource("Medication", "m", code=coded(RXNORM, "313988", "Furosemide 40 MG Oral Tablet")),
    result("2160-0", 2.0, "2024-03-14T12:00:00Z", E2),
    result("2160-0", 1.4, "2024-03-14T07:30:00Z"),
    result("2160-0", 9.9, "2024-03-14T07:10:00Z", E2, status="entered-in-error"),
    result("2093-3", 200, "2024-02-01"),
    result("3084-1", 7, "2020-01-01", E1),
    resource(
        "Observation",
        None,
        E2,
        code=coded(LOINC, "85354-9"),
        component=[
            {"code": coded(LOINC, "8480-6"), "valueInteger": 0},
            {"code": coded(LOINC, "6598-7"), "valueQuantity": {"value": 0.01, "comparator": "<"}},
            {"code": coded(LOINC, "56799-0", "Address"), "valueString": "1 Secret Street"},
        ],
    ),
    PATIENT,
]
STAY = {
    "patient_id": "p",
    "encounter_id": "e2",
    "start": "2024-03-14T08:00:00+01:00",
    "end": "2024-03-20T08:00:00+01:00",
    "kind": "inpatient",
    "age": 73,
    "sex": "female",
    "diagnoses": ["icd10cm:I50.23", "icd10cm:I10", "icd10cm:J18.9", "icd10cm:E11.9"],
    "procedures": ["cpt:93306"],
    "medications": ["atc:B01AB01", "drug:aspirin", "drug:furosemide"],
    "observations": {"loinc:2160-0": {"value": 1.4, "unit": "mg/dL"}, "loinc:8480-6": 0, "loinc:6598-7": "<0.01"},
    "derived": ["died", "length_of_stay_days", "readmitted_30d"],
    "outcomes": {"died": False, "length_of_stay_days": 6},
}


@pytest.fixture(scope="module")
def stored(convert, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundles") / "bundle.json"

    def stored(*resources):
        path.write_text(json.dumps(bundle(*resources)))
        return convert(path)

    return stored


def test_a_bundle_gives_records(stored):
    (first, second), summary = stored(*RESOURCES)
    (notice,), titles = notices(summary), summary.titles
    assert second == STAY
    assert (first["encounter_id"], first["diagnoses_ranked"]) == ("e1", False)
    assert "Condition resources that are refuted: 1 (C50.9)" in notice["items"]
    assert titles["cpt:93306"] == "Echo"
    assert not any(text in json.dumps([first, second, notice, titles]) for text in ("Secret", "MRN", "1950"))


@given(resources=st.permutations(RESOURCES))
@settings(max_examples=15)
def test_order_does_not_matter(stored, resources):
    assert stored(*resources).records[1] == STAY


@pytest.mark.parametrize("layout", ["bulk", "bundle", "streamed", "an entry to a line"])
def test_files_give_the_same(convert, write, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(groups, "BUFFER", 500)
    if layout == "bulk":
        write("log.ndjson", '{"eventId": "kickoff"}')
        for kind in {r["resourceType"] for r in RESOURCES}:
            lines = (json.dumps(r | {"issued": None}) for r in RESOURCES if r["resourceType"] == kind)
            write(f"{kind}.ndjson", "\n".join(lines))
    elif layout == "an entry to a line":
        write("all.json", json.dumps(bundle(*RESOURCES)).replace('{"resource":', '\n{"resource":'))
    else:
        monkeypatch.setattr(documents, "WHOLE", 100 if layout == "streamed" else 10**6)
        write("all.json", json.dumps(bundle(*RESOURCES), indent=1))
    assert convert(tmp_path).by_id["e2"] == STAY
    assert convert(tmp_path, identifier_system="urn:mrn").by_id["e2"]["patient_id"] == "MRN-9"
    with pytest.raises(NearcaseError, match="no identifier in the named system"):
        convert(tmp_path, identifier_system="urn:other")


@pytest.mark.parametrize(
    "subject",
    [
        {"reference": "urn:uuid:aaaa"},
        {"reference": "http://ehr.example/r4/Patient/p"},
        {"reference": "Patient?identifier=urn:mrn%7CMRN-9"},
        {"identifier": {"system": "urn:mrn", "value": "MRN-9"}},
    ],
)
def test_kinds_of_reference(stored, subject):
    visit = {"fullUrl": "urn:uuid:bbbb", "resource": resource("Encounter", subject=subject)}
    fact = condition("I10", "urn:uuid:bbbb", subject=subject)
    (record,), _ = stored(fact, visit, {"fullUrl": "urn:uuid:aaaa", "resource": PATIENT})
    assert (record["patient_id"], record["encounter_id"], record["sex"]) == ("p", "bbbb", "female")
    assert record["diagnoses"] == ["icd10cm:I10"]


@pytest.mark.parametrize("parent", [{}, [], {"reference": E2}, {"reference": "Encounter/absent"}])
def test_an_encounter_that_is_part_of_nothing_else_stands(stored, parent):
    records, _ = stored(resource("Encounter", "e2", partOf=parent))
    assert [record["encounter_id"] for record in records] == ["e2"]


def test_a_later_version_can_retract_a_fact(stored):
    retracted = condition("I10", E2, verificationStatus=coded("x", "entered-in-error"))
    records, _ = stored(*RESOURCES, retracted)
    assert "icd10cm:I10" not in records[1]["diagnoses"]


def test_a_query_is_the_patient_as_they_are_now():
    query, _ = bundle_query(bundle(*RESOURCES), TERMINOLOGY)
    assert query["patient_id"] == "p"
    assert query["diagnoses"] == ["icd10cm:I50.23", "icd10cm:I10", "icd10cm:E11.9"]
    assert query["observations"] == STAY["observations"] | {"loinc:2093-3": {"value": 200, "unit": "mg/dL"}}
    history, _ = bundle_history(bundle(*RESOURCES), TERMINOLOGY)
    assert [history[0]["encounter_id"], history[1]] == ["e1", query]
    later, _ = bundle_query(bundle(*RESOURCES, result("2160-0", 3.0, "2024-04-20")), TERMINOLOGY)
    assert later["observations"]["loinc:2160-0"]["value"] == 3.0


def test_a_query_needs_no_encounter():
    facts = condition("I10", E1), condition("J18.9", abatementDateTime="2020-02-02"), result("2160-0", 1, "2020-01-01")
    query, found = bundle_query(bundle(PATIENT, bundle(*facts, result("2160-0", 2, "2020-02-01"))), TERMINOLOGY)
    assert (query["diagnoses"], query["observations"]["loinc:2160-0"]["value"]) == (["icd10cm:I10"], 2)
    assert query["age"] >= 74
    assert [notice["code"] for notice in found] == ["left_out", "old_results"]


def test_errors_give_the_field_and_no_data():
    with pytest.raises(NearcaseError, match="one patient"):
        bundle_query(bundle(PATIENT, resource("Patient", "q")), TERMINOLOGY)
    with pytest.raises(NearcaseError) as caught:
        bundle_query(bundle(condition("I10"), PATIENT | {"birthDate": "Secret"}), TERMINOLOGY)
    assert caught.value.field == "bundle.entry[1].resource.birthDate"
    assert "Secret" not in str(caught.value)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (key,)
        yield from ((key, *rest) for rest in places(item))


WHOLE = bundle(*RESOURCES[:-1], {"fullUrl": "urn:uuid:a", "resource": PATIENT})
ODD = [None, True, -1, 10**30, float("nan"), "", " ", "\0", "\ud800", "#", "0001", "9999-12-31T23:59:59-23:00"]
ODD += ["x" * 2000, "Patient", "Bundle", "Encounter", E1, E2, [], [None], [[]], [{}], {}, {"reference": 1}]


@given(st.lists(st.tuples(st.sampled_from(list(places(WHOLE))), st.sampled_from(ODD)), min_size=1, max_size=2))
@settings(max_examples=200)
def test_damaged_bundles_give_only_clear_errors(changes):
    damaged = copy.deepcopy(WHOLE)
    for (*path, last), value in changes:
        with suppress(LookupError, TypeError):
            node = damaged
            for key in path:
                node = node[key]
            node[last] = copy.deepcopy(value)
    for reader in (bundle_units, bundle_history):
        try:
            assert json.dumps(reader(damaged, TERMINOLOGY)[0], allow_nan=False, ensure_ascii=False).encode()
        except NearcaseError as error:
            assert "Secret" not in str(error)


def test_the_synthea_bundles(convert, shared):
    paths = sorted((shared / "formats" / "fhir-bundles").iterdir())
    assert [len(convert(path).records) for path in paths] == [7, 13, 14]
    query, _ = bundle_query(json.loads(paths[0].read_text()), TERMINOLOGY)
    assert "snomed:40055000" in query["diagnoses"]
    assert "snomed:444814009" not in query["diagnoses"]
