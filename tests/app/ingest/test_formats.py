import pytest

from ehr.readers.source import ReadOptions, Summary, read
from ehr.terminology.trees import Terminology

PATIENT = {
    "age": 71,
    "sex": "female",
    "diagnoses": ["icd10cm:I50.23", "icd10cm:E11.9", "icd10cm:I10"],
    "observations": {"loinc:2160-0": {"value": 1.9, "unit": "mg/dL"}, "loinc:30934-4": {"value": 950, "unit": "pg/mL"}},
}
ROW = """\
Patient ID;Encounter ID;Age;Sex;Diagnoses;loinc:2160-0 (mg/dl);loinc:30934-4 (pg/ml)
new;new-1;71;F;I5023|E119|I10;1,9;950
"""


def bundle():
    subject = {"subject": {"reference": "Patient/new"}}
    about = subject | {"encounter": {"reference": "Encounter/new-1"}}
    ranks = [{"condition": {"reference": f"Condition/{rank}"}, "rank": rank} for rank in (3, 1, 2)]
    resources = [
        {"resourceType": "Patient", "id": "new", "gender": "female", "birthDate": "1952-11-30"},
        {"resourceType": "Encounter", "id": "new-1", "period": {"start": "2024-03-14"}, "diagnosis": ranks} | subject,
    ]
    for rank, code in enumerate(PATIENT["diagnoses"], 1):
        coding = {"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": code.partition(":")[2]}
        resources.append({"resourceType": "Condition", "id": str(rank), "code": {"coding": [coding]}} | about)
    for code, amount in PATIENT["observations"].items():
        coding = {"system": "http://loinc.org", "code": code.partition(":")[2]}
        resources.append({"resourceType": "Observation", "code": {"coding": [coding]}, "valueQuantity": amount} | about)
    return {"resourceType": "Bundle", "type": "collection", "entry": [{"resource": it} for it in reversed(resources)]}


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_patient_has_the_same_neighbours_as_json_as_a_row_and_as_a_bundle(site, tmp_path):
    (tmp_path / "row.csv").write_text(ROW)
    ((row, _),) = read([tmp_path / "row.csv"], ReadOptions(), Summary(), Terminology())
    expected = site.retrieve(PATIENT)["neighbors"]
    assert len(expected) == 10
    assert site.retrieve(row)["neighbors"] == expected
    assert site.http.post("/retrieve", json={"bundle": bundle()}).json()["neighbors"] == expected
