from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.ingest import add
from app.settings import Settings
from app.store import concepts
from ehr.terminology.trees import Concept
from tests.support.site import Site, copy_of

TITLES = {"loinc:2160-0": "Créatinine", "atc:B01AB01": "Heparin", "atc:B01AB05": "Enoxaparin"}
STAYS = [
    {"diagnoses": ["icd10cm:I50.23", "icd10cm:J44.9"], "medications": ["atc:B01AB05", "atc:B01AB01"]},
    {"diagnoses": ["icd10cm:I50.23"], "medications": ["atc:B01AB05"], "procedures": ["local:heart-scan"]},
    {"diagnoses": ["icd10cm:I50.9"], "observations": {"loinc:2160-0": {"value": 88, "unit": "umol/L"}}},
    *[{"observations": {"loinc:2160-0": {"value": 1, "unit": "mg/dL"}, "History:copd": True, "nyha": "III"}}] * 2,
]


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """It has no model, which the codes do not need."""
    with closing(Site(Settings(home=tmp_path_factory.mktemp("codes")))) as site:
        add.store(site.service, [copy_of(stay, f"p{n}") for n, stay in enumerate(STAYS)], TITLES)
        yield site


def items(site, q, **options):
    reply = site.http.get("/codes", params={"q": q, **options})
    assert reply.status_code == 200, reply.text
    return reply.json()["items"]


def found(site, q, **options):
    return [item["code"] for item in items(site, q, **options)]


def test_the_general_code_comes_first_and_then_the_stored_ones(clinic):
    listed = items(clinic, "FAIL hear", limit=100)
    assert [(item["code"], item["count"]) for item in listed[:3]] == [
        ("icd10cm:I50", 3),
        ("icd10cm:I50.2", 2),
        ("icd10cm:I50.9", 1),
    ]
    assert listed[0]["title"] == "Heart failure"
    codes = [item["code"] for item in listed]
    assert codes.index("icd10cm:I11.0") < codes.index("icd9cm:428")
    assert len(set(codes)) == len(codes)


@pytest.mark.parametrize(
    ("typed", "first"),
    [
        *((typed, "icd10cm:I50.23") for typed in ("I50.23", "i5023", " ICD10CM:I5023 ")),
        ("I50.2", "icd10cm:I50.2"),
        ("i5", "icd10cm:I50"),
        ("icd10cm:j4", "icd10cm:J44"),
        ("4280", "icd9cm:428.0"),
        ("2160", "loinc:2160-0"),
        ("creat", "loinc:2160-0"),
        ("asthma", "icd10cm:J45"),
        ("chf", "icd10cm:I50"),
        ("uti", "icd10cm:N39.0"),
        ("icd9cm:4280", "icd9cm:428.0"),
        ("38.93", "icd9proc:3893"),
        ("serum creatinine", "loinc:2160-0"),
        ("SCr", "loinc:2160-0"),
        ("K", "loinc:2823-3"),
        ("Na", "loinc:2951-2"),
        ("SBP", "loinc:8480-6"),
        ("Hgb", "loinc:718-7"),
        ("frusemide", "drug:furosemide"),
        ("metformin 500", "drug:metformin"),
        ("Lovenox", "atc:B01AB05"),
        ("statins", "epc:hmg-coa-reductase-inhibitor"),
    ],
)
def test_a_code_is_found_however_it_is_typed(clinic, typed, first):
    assert found(clinic, typed)[0] == first


def test_a_search_can_be_narrowed(clinic):
    assert found(clinic, "heart", field="procedures")[0] == "local:heart-scan"
    assert found(clinic, "CABG", field="procedures")[0] == "icd10pcs:021"
    assert found(clinic, "copd", field="observations") == ["History:copd"]
    assert "icd10cm:I00-I99" in found(clinic, "circulatory")
    assert "icd10cm:I00-I99" not in found(clinic, "circulatory", ranges=False)
    assert found(clinic, "ailure") == found(clinic, "(.*") == []
    for query in ("limit=0", "limit=101", "field=tags", "text=a", "q=" + "a" * 1001):
        assert clinic.http.get(f"/codes?{query}").status_code == 422


def test_observations_say_how_they_are_entered(clinic):
    assert [(item["code"], item["form"], item["units"]) for item in items(clinic, "", field="observations")] == [
        ("loinc:2160-0", "number", ["mg/dL", "umol/L"]),
        ("History:copd", "boolean", []),
        ("nyha", "text", []),
    ]


def test_everything_has_words(clinic):
    expected = {
        "ICD10CM:i509": "Heart failure, unspecified",
        "icd10cm:I50.99": "Heart failure, unspecified (I50.99)",
        "atc:B01AB": "Heparins",
        "atc:B01A": "ATC B01A",
        "namcs:bmi": "BMI",
        "history:copd": "COPD",
        "multum:angiotensin-ii-inhibitors": "Angiotensin II inhibitors",
        "history:hepatitis-b": "Hepatitis B",
        "nhanes:hba1c": "HbA1c",
        "loinc:2823-3": "Potassium",
        "local:heart-scan": "Heart scan",
        "cpt:93306": "CPT 93306",
        "readmitted_30d": "Readmitted within 30 days",
        "snomed:*-*": "All SNOMED codes",
    }
    described = clinic.http.post("/codes/describe", json={"codes": list(expected)}).json()["items"]
    assert [item["label"] for item in described] == list(expected.values())
    assert (described[0]["code"], described[0]["category"]) == ("icd10cm:I50.9", "icd10cm:I50")
    assert clinic.http.post("/codes/describe", json={"codes": ["a"] * 10_001}).status_code == 422


def test_codes_come_and_go_with_their_encounters(clinic):
    assert found(clinic, "local:zeb") == []
    clinic.store(copy_of({"diagnoses": ["local:zebra-bite"]}, "z"))
    assert found(clinic, "local:zeb") == ["local:zebra-bite"]
    clinic.http.delete("/patients/z")
    assert found(clinic, "local:zeb") == []


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=12))
def test_any_text_is_answered(clinic, text):
    assert len(found(clinic, text, limit=3)) <= 3
    assert clinic.http.post("/codes/describe", json={"codes": [text]}).json()["items"][0]["label"]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_added_concepts_are_found_under_the_field_of_their_system(empty):
    empty.store(copy_of({"medications": ["atc:C03CA01"], "diagnoses": ["icd10cm:I10"]}, "p"))
    added = [
        Concept("ndc:1", "Lasix tablet", None, "atc:C03CA01"),
        Concept("snomed:2", "Lasix rash", None, "icd10cm:L27"),
    ]
    concepts.add(empty.service.database, added)
    assert set(found(empty, "lasix", field="medications")) == {"drug:furosemide", "ndc:1", "atc:C03CA01", "atc:C03CA"}
    assert found(empty, "lasix", field="diagnoses") == ["snomed:2"]


def test_both_revisions_share_their_categories(clinic):
    described = clinic.http.post("/codes/describe", json={"codes": ["icd9cm:428.0", "icd10cm:I50.9"]}).json()["items"]
    assert [item["categories"] for item in described] == [["icd10cm:I50", "icd9cm:428"]] * 2


def test_a_result_is_described_under_any_of_its_names(clinic):
    names = ["mimic:50912", "loinc:2823-3", "local:nothing"]
    stored, unstored, unknown = clinic.http.post("/codes/describe", json={"codes": names}).json()["items"]
    assert (stored["count"], stored["units"]) == (3, ["mg/dL", "umol/L"])
    assert (unstored["count"], unstored["form"], unstored["units"]) == (0, "number", ["mmol/L", "mEq/L"])
    assert unknown["count"] == 0 and "form" not in unknown
