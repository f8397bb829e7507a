"""What the exports of real servers hold, each with its right reading."""

import json

import pytest

from ehr.errors import NearcaseError
from ehr.readers import documents
from ehr.readers.fhir.bundle import bundle_history, bundle_units
from ehr.terminology.trees import Concept, Terminology
from tests.support.fhir import ICD, LOINC, SNOMED, bundle, bundle_query, coded, resource

EPIC = "urn:oid:1.2.840.114350.1.72.1.7.7.10.696784.13260"
HL7 = "http://terminology.hl7.org/CodeSystem"
PATIENT = resource("Patient", "p", gender="male", birthDate="1960-02-10")
E = "Encounter/e"


def encounter(name="e", start="2023-05-02T09:00:00Z", end="2023-05-06T12:00:00Z", kind="IMP", **elements):
    coding = kind if isinstance(kind, dict) else {"system": f"{HL7}/v3-ActCode", "code": kind}
    return resource("Encounter", name, period={"start": start, "end": end}, **{"class": coding}, **elements)


def condition(name, concept, visit=E, **elements):
    return resource("Condition", name, visit, code=coded(ICD, concept) if type(concept) is str else concept, **elements)


def drug(kind, visit=E, **elements):
    return resource(kind, "d", visit, **{"medicationCodeableConcept": {"text": "Digoxin 125 mcg"}} | elements)


@pytest.fixture
def export(convert, write):
    def export(*resources, **options):
        return convert(write("all.ndjson", "\n".join(map(json.dumps, (PATIENT, *resources)))), **options)

    return export


def causes(converted):
    return [cause for cause in converted.summary.left_out if "readmitted_30d" not in cause]


def query(*resources, **arguments):
    return bundle_query(bundle(PATIENT, *resources), Terminology(), **arguments)


@pytest.mark.parametrize(
    ("coding", "types", "kind"),
    [
        ({"system": f"{HL7}/v3-ActCode", "code": "OBSENC"}, [], "inpatient"),
        ({"system": f"{HL7}/v3-ActCode", "code": "EMER"}, ["Hospital admission"], "emergency"),
        ({"system": f"{HL7}/v2-0004", "code": "I"}, [], "inpatient"),
        ({"system": f"{HL7}/v2-0004", "code": "P"}, [], "other"),
        ({"system": "urn:site", "code": "I", "display": "Infusion clinic"}, [], "outpatient"),
        ({"system": "urn:site", "code": "SS"}, [], None),
        ({"code": "inpatient"}, [], "inpatient"),
        ({"system": EPIC, "code": "1", "display": "Admission"}, [], "inpatient"),
        ({"system": EPIC, "code": "1", "display": "Admission"}, ["Emergency"], "emergency"),
        ({"system": EPIC, "code": "2", "display": "Discharge"}, ["Hospital Encounter", "Inpatient"], "inpatient"),
        ({"system": EPIC, "code": "2", "display": "Discharge"}, [], None),
        ({"system": EPIC, "code": "5", "display": "Appointment"}, ["Pre-Admission Testing"], "other"),
        ({"system": EPIC, "code": "13", "display": "Support OP Encounter"}, [], "other"),
    ],
)
def test_only_the_class_makes_a_stay(export, coding, types, kind):
    home = {"dischargeDisposition": coded(f"{HL7}/discharge-disposition", "home")}
    converted = export(encounter(kind=coding, type=[{"text": it} for it in types], hospitalization=home))
    (record,) = converted.records
    assert (record.get("kind"), "outcomes" in record) == (kind, kind == "inpatient")
    assert any("not understood" in cause for cause in causes(converted)) == (kind is None)


@pytest.mark.parametrize("name", ["Ward 7", "urn:site|7", "7"])
def test_a_mapping_names_a_sites_classes(export, write, name):
    stay = encounter(kind={"system": "urn:site", "code": "7", "display": "WARD 7"})
    (record,) = export(stay, mapping=write("m.toml", f'[classes]\n"{name}" = "inpatient"')).records
    assert record["outcomes"]["length_of_stay_days"] == 4.12


@pytest.mark.parametrize(
    ("disposition", "died"),
    [
        (coded(f"{HL7}/discharge-disposition", "exp"), True),
        (coded("https://www.nubc.org/CodeSystem/PatDischargeStatus", "20"), True),
        (coded(f"{HL7}/v2-0112", "41"), True),
        (coded(f"{HL7}/v2-0112", "50", "Hospice, death expected"), False),
        (coded(SNOMED, "371828006"), True),
        (coded("urn:site", "20", "Skilled nursing"), False),
        (coded("urn:site", "3", "Deceased - autopsy"), True),
        (coded("urn:site", "DIED"), True),
        ({"text": "Expired"}, True),
    ],
)
def test_a_disposition_counts_in_its_own_system(export, disposition, died):
    (record,) = export(encounter(hospitalization={"dischargeDisposition": disposition})).records
    assert record["outcomes"]["died"] is died


def test_a_disposition_that_cannot_be_read_is_no_survival(export):
    converted = export(encounter(hospitalization={"dischargeDisposition": coded("urn:site", "20")}))
    assert "died" not in converted.records[0]["outcomes"]
    assert causes(converted) == ["discharge dispositions with an unknown code and no display"]


@pytest.mark.parametrize(
    ("concept", "codes"),
    [
        ({"coding": [{"system": ICD, "code": it} for it in ("I12.0", "N18", "N18.6")]}, ["I12.0", "N18.6"]),
        ({"coding": [*coded(SNOMED, "38341003")["coding"], {"system": ICD, "code": "i10"}]}, ["I10"]),
        (coded(ICD, "A17.0+G01*"), ["A17.0", "G01"]),
        (coded(ICD, "J18.9 G"), ["J18.9"]),
        ({"coding": [{"code": "J441"}]}, ["J44.1"]),
        (coded(ICD, "I21.9 A"), []),
        (coded(SNOMED, "160245001"), []),
        (coded("http://hl7.org/fhir/uv/ips/CodeSystem/absent-unknown-uv-ips", "no-known-problems"), []),
        ({"text": "No known active problems"}, []),
        (coded(f"{HL7}/v3-NullFlavor", "UNK", "unknown"), []),
        ({"text": "Fell at home, call daughter on 555-010-0199"}, []),
    ],
)
def test_a_conditions_codes(export, concept, codes):
    converted = export(encounter(), condition("c", concept))
    assert converted.records[0].get("diagnoses", []) == [f"icd10cm:{code}" for code in codes]
    assert len(causes(converted)) == (not codes)


@pytest.mark.parametrize(
    ("listed", "first"),
    [
        ([("AD", 1), ("DD", 2), ("DD", 1)], 2),
        ([("CM", 1), ("billing", 1), ("CM", 2)], 1),
        ([("CM", None), ("CM", None), ("DD", None)], 2),
        ([("DD", None), ("DD", None), ("billing", 1)], 2),
        ([(None, 2), (None, 1), (None, None)], 1),
        ([("DD", None), ("DD", None), ("CM", 1)], None),
    ],
)
def test_ranks_count_within_each_use(export, listed, first):
    codes = ["E11.9", "I10", "K35.80"]
    diagnosis = [
        {"condition": {"reference": f"Condition/{code}"}, "rank": rank, "use": use and coded("x", use)}
        for code, (use, rank) in zip(codes, listed, strict=True)
    ]
    later = encounter("later", "2023-09-01", "2023-09-01", "AMB")
    stay, visit = export(encounter(diagnosis=diagnosis), later, *(condition(it, it, None) for it in codes)).records
    assert len(stay["diagnoses"]) == 3
    assert stay.get("diagnoses_ranked", True) == (first is not None)
    assert first is None or stay["diagnoses"][0] == f"icd10cm:{codes[first]}"
    assert "diagnoses" not in visit


def test_a_reason_serves_where_there_is_no_diagnosis(export):
    stay = encounter(reasonCode=[coded(ICD, "R07.9"), {"text": "Medication refill"}])
    assert export(stay).records[0]["diagnoses"] == ["icd10cm:R07.9"]
    assert export(stay, condition("c", "I21.4")).records[0]["diagnoses"] == ["icd10cm:I21.4"]


def test_a_problem_holds_until_it_ends_and_a_visits_diagnosis_does_not(export):
    active, problem = coded("x", "active"), [coded(f"{HL7}/condition-category", "problem-list-item")]
    resources = [
        encounter(),
        *(encounter(day, day, day, "AMB") for day in ("2023-07-01", "2024-07-01")),
        condition("a", "K35.80", clinicalStatus=active, category=[coded("x", "encounter-diagnosis")]),
        condition("b", "I10", clinicalStatus=active, category=problem),
        condition("c", "D64.9", None, category=problem, onsetDateTime="2023-06", abatementDateTime="2024"),
        condition("e", "B01.9", category=[coded("x", "medical-history")]),
        condition("d", {"text": "Fall precautions"}, clinicalStatus=active, category=[coded("x", "care-plan-problem")]),
    ]
    found = [sorted(it[8:] for it in record["diagnoses"]) for record in export(*resources).records]
    assert found == [["I10", "K35.80"], ["D64.9", "I10"], ["I10"]]
    history, _ = bundle_history(bundle(PATIENT, *resources), Terminology(), encounter_id="2024-07-01")
    assert [sorted(it[8:] for it in visit["diagnoses"]) for visit in history] == found


@pytest.mark.parametrize(
    ("elements", "value"),
    [
        ({"valueCodeableConcept": coded(LOINC, "LA32-8")}, False),
        ({"valueCodeableConcept": coded(f"{HL7}/v2-0136", "Y")}, True),
        ({"valueCodeableConcept": coded(SNOMED, "8517006", "Ex-smoker")}, "Ex-smoker"),
        ({"valueString": "Not detected"}, "Not detected"),
        ({"valueRange": {"high": {"value": 5}}}, "<=5"),
        ({"valueCodeableConcept": coded(f"{HL7}/data-absent-reason", "asked-declined") | {"text": "Won't say"}}, None),
        ({"valueCodeableConcept": coded(SNOMED, "266927001")}, None),
        ({"valueCodeableConcept": coded(LOINC, "LA1-1", "I choose not to answer this question")}, None),
        ({"valueString": "See Comment"}, None),
        ({"valueString": "Seen by Dr. Lee"}, None),
        ({"valueQuantity": {"value": 0}, "dataAbsentReason": coded("x", "not-performed")}, None),
        ({"valueInteger": 140, "focus": [{"reference": "Patient/fetus"}]}, None),
        ({"valueInteger": 1, "modifierExtension": [{"url": "urn:not-this-patient", "valueBoolean": True}]}, None),
    ],
)
def test_answers(export, elements, value):
    converted = export(encounter(), resource("Observation", "o", E, code=coded(LOINC, "1-8"), **elements))
    assert converted.records[0].get("observations", {}).get("loinc:1-8") == value
    assert len(causes(converted)) == (value is None)


@pytest.mark.parametrize(
    ("codes", "name"),
    [(["8716-3", "8867-4"], "loinc:8867-4"), (["8331-1", "8310-5"], "loinc:8310-5"), (["8716-3"], "site.rows:5")],
)
def test_a_groups_code_names_no_result(export, codes, name):
    codings = [{"system": "urn:site:rows", "code": "5"}, *({"system": LOINC, "code": code} for code in codes)]
    (record,) = export(encounter(), resource("Observation", "o", E, code={"coding": codings}, valueInteger=7)).records
    assert record["observations"] == {name: 7}


def test_titles_hold_no_text_that_was_typed_about_a_patient():
    typed = {"text": "Zebedee's reading"}
    resources = [
        resource("Observation", "o", E, code=coded("urn:site", "1") | typed, valueInteger=1),
        resource("Observation", "q", E, code=coded("urn:site", "2", "Grip strength") | typed, valueInteger=1),
        condition("c", coded(SNOMED, "3") | typed),
    ]
    _, reading = bundle_units(bundle(PATIENT, encounter(), *resources), Terminology())
    assert reading.summary.titles == {"site:2": "Grip strength"}


@pytest.mark.parametrize(
    ("made", "field"),
    [
        (drug("MedicationRequest", intent="order", category=[coded("x", "community")]), "medications"),
        (drug("MedicationRequest", intent="order", reportedReference={"reference": "Patient/p"}), "home_medications"),
        (drug("MedicationRequest", intent="plan"), "home_medications"),
        (drug("MedicationStatement", category=coded("x", "patientspecified")), "home_medications"),
        (drug("MedicationStatement", informationSource={"reference": "RelatedPerson/r"}), "home_medications"),
        (drug("MedicationStatement", effectivePeriod={"start": "2019-01-01"}), "home_medications"),
        (drug("MedicationStatement", category=coded("x", "inpatient")), "medications"),
        (drug("MedicationStatement", medicationCodeableConcept=coded(SNOMED, "787481004")), None),
        (drug("MedicationRequest", medicationCodeableConcept={"text": "No Known Home Medications"}), None),
    ],
)
def test_a_reported_drug_is_no_treatment(export, made, field):
    (record,) = export(encounter(), made).records
    assert {name: codes for name, codes in record.items() if "medications" in name} == (
        {field: ["drug:digoxin"]} if field else {}
    )


def test_a_mixtures_carrier_is_no_treatment(export):
    parts = [{"itemCodeableConcept": {"text": name}} for name in ("Vancomycin 1 g", "0.9% Sodium Chloride")]
    given = resource("MedicationAdministration", "a", E, medicationReference={"reference": "Medication/m"})
    (record,) = export(encounter(), given, resource("Medication", "m", ingredient=parts)).records
    assert record["medications"] == ["drug:vancomycin"]


def test_references_that_lead_nowhere_are_counted(export):
    stay = encounter(diagnosis=[{"condition": {"reference": "Condition/absent"}}, {"condition": {"display": "Gout"}}])
    absent = resource("MedicationRequest", "m", E, medicationReference={"reference": "Medication/absent"})
    converted = export(stay, absent, condition("c", "I10", "Encounter/absent"), condition("d", "I10", None, subject={}))
    assert not {"diagnoses", "medications"} & converted.records[0].keys()
    assert sum(converted.summary.left_out[cause] for cause in causes(converted)) == 5


def deletion(url):
    return {"resourceType": "Bundle", "type": "transaction", "entry": [{"request": {"method": "DELETE", "url": url}}]}


def test_deletions_and_versions(export):
    stored = encounter(), encounter("f", "2023-08-01", "2023-08-02"), condition("c", "C34.90")
    assert "diagnoses" not in export(*stored, deletion("https://ehr.example/r4/Condition/c")).by_id["e"]
    assert list(export(*stored, deletion("Encounter/f")).by_id) == ["e"]
    with pytest.raises(NearcaseError, match="No encounters"):
        export(*stored, deletion("Patient/p"))
    with pytest.raises(NearcaseError, match="Type/id"):
        export(*stored, deletion("Condition?code=C34.90"))
    history = bundle(condition("c", "I10"), condition("c", "J45.909")) | {"type": "history"}
    assert export(*stored, history).by_id["e"]["diagnoses"] == ["icd10cm:I10"]


@pytest.mark.parametrize("link", ["replaced-by", "replaces"])
def test_merged_patients(export, link):
    own, other = ("old", "p") if link == "replaced-by" else ("p", "old")
    linked = PATIENT | {"id": own, "link": [{"other": {"reference": f"Patient/{other}"}, "type": link}]}
    records = export(linked, encounter(subject={"reference": "Patient/old"}), encounter("f", "2023-08-01")).records
    assert [record["patient_id"] for record in records] == ["p", "p"]


def test_a_contained_patient_is_refused(export):
    with pytest.raises(NearcaseError, match="subject: The Patient is contained"):
        export(encounter(subject={"reference": "#1"}, contained=[PATIENT | {"id": "1"}]))


def test_impossible_dates(export):
    with pytest.raises(NearcaseError, match=r"line 2: period.end: Not a FHIR date"):
        export(encounter(end="2023-02-30"))
    converted = export(PATIENT | {"birthDate": "1900-01-01", "deceasedDateTime": "9999-12-31"}, encounter(end="2023"))
    assert not {"age", "death", "end", "outcomes"} & converted.records[0].keys()
    assert converted.summary.left_out.total() == 3


def test_a_missing_page_is_reported(export):
    first = bundle(encounter()) | {"link": [{"relation": "next", "url": "urn:page2"}]}
    second = bundle(condition("c", "I10"))
    assert "partial" in export(first).summary.warnings[0]
    assert export(first | {"link": [], "total": 2}).summary.warnings
    assert not export(first, second | {"link": [{"relation": "self", "url": "urn:page2"}]}).summary.warnings
    assert not export(first | {"total": 2}, second | {"total": 2}).summary.warnings
    assert [notice["code"] for notice in query(first)[1]] == ["partial_bundle"]


def test_the_query_is_the_stay_in_progress_unless_the_caller_names_another():
    resources = [
        encounter(end=None, status="in-progress"),
        encounter("refill", "2023-05-03", "2023-05-03", {"system": EPIC, "code": "13"}),
        condition("c", "I21.4"),
        drug("MedicationRequest", None, status="active", authoredOn="2022-01-01"),
    ]
    asked, _ = query(*resources)
    assert (asked["encounter_id"], asked["medications"]) == ("e", ["drug:digoxin"])
    assert query(*resources, encounter_id="refill")[0]["encounter_id"] == "refill"


def test_a_linked_patient_is_the_same_person_in_a_query():
    linked = resource("Patient", "index", link=[{"other": {"reference": "Patient/p"}, "type": "seealso"}])
    asked, _ = query(linked, condition("c", "I10", None))
    assert (asked["patient_id"], asked["sex"], asked["diagnoses"]) == ("p", "male", ["icd10cm:I10"])


def test_a_query_names_what_it_left_out():
    healed = condition("c", coded(SNOMED, "10509002", "Acute bronchitis"), None, clinicalStatus=coded("x", "resolved"))
    note = resource("Observation", "o", code=coded(LOINC, "1-8", "Housing"), dataAbsentReason={"text": "masked"})
    _, (notice,) = query(healed, note, condition("d", "I10", None))
    assert sorted(item.partition(": ")[2] for item in notice["items"]) == ["1 (Acute bronchitis)", "1 (Housing)"]


def test_mimic_on_fhir_matches_mimic(convert, shared):
    def stays(folder, *tables):
        paths = [path for table in tables for path in (shared / "formats" / folder).rglob(f"{table}.*")]
        return sorted((sorted(it["diagnoses"]), it["outcomes"]["died"]) for it in convert(*paths).records)

    found = stays("fhir-ndjson", "MimicPatient", "MimicEncounter", "MimicCondition")
    assert (len(found), sum(died for _, died in found)) == (275, 15)
    assert found == stays("mimic4", "patients", "admissions", "diagnoses_icd")


def test_a_typed_text_that_may_name_a_person_is_never_stored(export):
    def result(name, text, **value):
        return resource("Observation", name, E, code={"text": text}, **value)

    resources = [
        encounter(),
        *(condition(str(n), {"text": it}) for n, it in enumerate(["Sore throat", "bitten by zofia", "Okonkwo"])),
        resource("Procedure", "p", E, code={"text": "Sutures by Zofia"}),
        drug("MedicationStatement", medicationCodeableConcept={"text": "Pills from Zofia Okonkwo"}),
        result("a", "Kreatinin", valueInteger=88),
        result("b", "Weight per Zofia", valueInteger=70),
        result("c", "Came with", valueString="Zofia Okonkwo"),
        result("d", "Lives with", valueCodeableConcept={"text": "ZOFIA OKONKWO"}),
        result("e", "Smoking", valueString="Never Smoker"),
    ]
    converted = export(*resources)
    [record] = converted.records
    assert record["diagnoses"] == ["text:sore throat"]
    assert record["observations"] == {"text:kreatinin": 88, "text:smoking": "Never Smoker"}
    stored = json.dumps([record, converted.summary.titles, converted.summary.lines()]).lower()
    assert "zofia" not in stored
    assert "okonkwo" not in stored
    assert sum(map(converted.summary.left_out.get, causes(converted))) == 7


def test_a_sites_own_text_is_kept_once_its_terminology_lists_it(export):
    resources = encounter(), condition("c", {"text": "Herzinsuffizienz"})
    assert "diagnoses" not in export(*resources).records[0]
    listed = [Concept("text:herzinsuffizienz", maps_to="icd10cm:I50.9")]
    assert export(*resources, concepts=listed).records[0]["diagnoses"] == ["text:herzinsuffizienz"]


@pytest.mark.parametrize(
    ("elements", "kept"),
    [
        ({}, True),
        ({"dispenseRequest": {"validityPeriod": {"start": "2023-05-05T08:00:00Z"}}}, False),
        ({"dosageInstruction": [{"timing": {"repeat": {"boundsPeriod": {"start": "2023-05-05"}}}}]}, False),
        ({"dispenseRequest": {"validityPeriod": {"start": "2023-05-02"}}}, True),
        ({"authoredOn": "2023-05-03T20:00:00Z", "dispenseRequest": {"validityPeriod": {"start": "2023-05-03"}}}, False),
    ],
)
def test_an_order_counts_from_when_it_takes_effect(export, elements, kept):
    order = drug("MedicationRequest", **{"authoredOn": "2023-05-02T10:00:00Z"} | elements)
    assert ("medications" in export(encounter(), order).records[0]) == kept


@pytest.mark.parametrize(("start", "readmitted"), [("06T12:01:00Z", False), ("06T19:00:00Z", True), ("06", True)])
def test_a_stay_that_starts_as_another_ends_is_a_transfer(export, start, readmitted):
    stays = encounter(), encounter("f", f"2023-05-{start}", "2023-05-09T12:00:00Z")
    assert export(*stays, as_of="2023-12-01").by_id["e"]["outcomes"]["readmitted_30d"] is readmitted


def test_a_page_that_is_streamed_still_warns_of_the_next(convert, write, monkeypatch):
    monkeypatch.setattr(documents, "WHOLE", 200)
    page = {"link": [{"relation": "next", "url": "page2"}]} | bundle(PATIENT, encounter())
    converted = convert(write("page.json", json.dumps(page, indent=1)))
    assert len(converted.records) == 1
    assert "partial" in converted.summary.warnings[0]
