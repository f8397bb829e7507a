"""Builders of small FHIR resources about the patient `p`."""

from ehr.readers.fhir.bundle import bundle_history

ICD, SNOMED, LOINC = "http://hl7.org/fhir/sid/icd-10-cm", "http://snomed.info/sct", "http://loinc.org"


def coded(system, code, display=None):
    return {"coding": [{"system": system, "code": code} | ({"display": display} if display else {})]}


def resource(kind, name=None, visit=None, /, **elements):
    links = {"subject": {"reference": "Patient/p"}} if kind not in ("Patient", "Medication") else {}
    if visit:
        links["context" if kind.endswith(("Statement", "Administration")) else "encounter"] = {"reference": visit}
    return {"resourceType": kind} | ({"id": name} if name else {}) | links | elements


def bundle(*resources):
    return {"resourceType": "Bundle", "entry": [r if "resource" in r else {"resource": r} for r in resources]}


def bundle_query(*arguments, **options):
    """The encounter that a Bundle asks about, and the warnings."""
    history, notices = bundle_history(*arguments, **options)
    return history[-1], notices
