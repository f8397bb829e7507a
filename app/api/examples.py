"""The examples of the OpenAPI document. Each works on the demo's data, when they are run in the page's order."""

from typing import Any

from app.cds.searches import SEARCHES

ENCOUNTER: dict[str, Any] = {
    "age": 67,
    "sex": "female",
    "diagnoses": ["icd10cm:I50.23", "icd10cm:E11.9"],
    "observations": {"loinc:2160-0": {"value": 1.4, "unit": "mg/dL"}},
}
# The examples delete this patient, so no real patient may be likely to have the id.
PATIENT = "nearcase-example"
RECORD: dict[str, Any] = {
    "patient_id": PATIENT,
    "encounter_id": f"{PATIENT}-2",
    "start": "2024-03-14",
    **ENCOUNTER,
    "medications": ["atc:C03CA01"],
    "outcomes": {"readmitted_30d": True, "length_of_stay_days": 6},
    "tags": {"site": "north"},
}
# The earlier encounter is what is left to read and delete, once the example has deleted the later one.
RECORDS = [{"patient_id": PATIENT, "encounter_id": f"{PATIENT}-1", "start": "2023-11-02", **ENCOUNTER}, RECORD]
RETRIEVE = [
    {"encounter": ENCOUNTER, "k": 10, "cohort": 50},
    {"encounter": ENCOUNTER, "filter": {"age": {"min": 60, "max": 80}, "diagnoses": {"none": ["icd10cm:N18"]}}},
]
PREDICT = [{"history": [ENCOUNTER], "k": 10}]


def _matches(*resources: dict[str, Any]) -> dict[str, Any]:
    entries = {"entry": [{"resource": resource} for resource in resources]} if resources else {}
    return {"resourceType": "Bundle", "type": "searchset", "total": len(resources), **entries}


_SUBJECT = {"subject": {"reference": f"Patient/{PATIENT}"}}
_VISIT = {"resourceType": "Encounter", "id": "visit", **_SUBJECT, "period": {"start": "2024-03-14"}}
_CONDITION = {
    "resourceType": "Condition",
    **_SUBJECT,
    "encounter": {"reference": "Encounter/visit"},
    "code": {"coding": [{"system": "http://hl7.org/fhir/sid/icd-10-cm", "code": "I50.23"}]},
}
HOOK_CALL = {
    "hook": "patient-view",
    "hookInstance": "5d1f0c1e-6a7b-4c39-9e55-0b8f2f6d7a10",
    "context": {"userId": "Practitioner/example", "patientId": PATIENT, "encounterId": "visit"},
    "prefetch": {
        **dict.fromkeys(SEARCHES, _matches()),  # Swagger UI would drop a null, which also means no data
        "encounter": _VISIT,
        "patient": {"resourceType": "Patient", "id": PATIENT, "gender": "female", "birthDate": "1957-01-20"},
        "encounters": _matches(_VISIT),
        "conditions": _matches(_CONDITION),
    },
}
