"""The examples of the OpenAPI document. Each works on the demo's data."""

from typing import Any

ENCOUNTER: dict[str, Any] = {
    "age": 67,
    "sex": "female",
    "diagnoses": ["icd10cm:I50.23", "icd10cm:E11.9"],
    "observations": {"loinc:2160-0": {"value": 1.4, "unit": "mg/dL"}},
}
RECORD = {
    "patient_id": "p17",
    "encounter_id": "p17-3",
    "start": "2024-03-14",
    **ENCOUNTER,
    "medications": ["atc:C03CA01"],
    "outcomes": {"readmitted_30d": True, "length_of_stay_days": 6},
    "tags": {"site": "north"},
}
RETRIEVE = [
    {"encounter": ENCOUNTER, "k": 10, "cohort": 50},
    {"encounter": ENCOUNTER, "filter": {"age": {"min": 60, "max": 80}, "diagnoses": {"none": ["icd10cm:N18"]}}},
]
PREDICT = [{"history": [ENCOUNTER], "k": 10}]
