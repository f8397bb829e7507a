"""The FHIR requests that fetch a chart, for a CDS Hooks prefetch and for a launch alike, and their results."""

from typing import Any, NamedTuple

PATIENT, ENCOUNTER = "{{context.patientId}}", "{{context.encounterId}}"
Resource = dict[str, Any]
Sent = dict[str, Any]  # by the key of its search, a resource or a Bundle


class Search(NamedTuple):
    title: str
    template: str


def _search(title: str, resource: str, more: str = "") -> Search:
    """There is no `_sort`, which Cerner does not offer, and 200 is the largest page that it gives."""
    return Search(title, f"{resource}?patient={PATIENT}{more}&_count=200")


SEARCHES = {
    "patient": Search("The patient", f"Patient/{PATIENT}"),
    # The present encounter is read by its id, since it need not be on the first page of a search.
    "encounter": Search("The present encounter", f"Encounter/{ENCOUNTER}"),
    "encounters": _search("Encounters", "Encounter"),
    "conditions": _search("Conditions", "Condition"),
    "procedures": _search("Procedures", "Procedure"),
    # Epic needs a category, and US Core does not oblige a server to take several at once.
    "labs": _search("Laboratory results", "Observation", "&category=laboratory"),
    "vitals": _search("Vital signs", "Observation", "&category=vital-signs"),
    "surveys": _search("Scores and surveys", "Observation", "&category=survey"),
    "social": _search("Social history", "Observation", "&category=social-history"),
    "medications": _search("Medications", "MedicationRequest", "&_include=MedicationRequest:medication"),
}


def objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def resources(value: object, kind: str | None = None) -> list[Resource]:
    """A Bundle's resources, or the resource itself."""
    found = objects([value])
    if found and found[0].get("resourceType") == "Bundle":
        found = objects([entry.get("resource") for entry in objects(found[0].get("entry"))])
    return [it for it in found if kind in (None, it.get("resourceType"))]


def failed(value: object) -> bool:
    """An EHR sends an OperationOutcome in place of what it could not fetch, or inside the search's Bundle."""
    outcomes = resources(value, "OperationOutcome")
    severities = [issue.get("severity") for it in outcomes for issue in objects(it.get("issue"))]
    return outcomes == [value] or "error" in severities or "fatal" in severities


def link(bundle: Resource, *relations: str) -> object:
    return next((it.get("url", "") for it in objects(bundle.get("link")) if it.get("relation") in relations), None)


def lacks_matches(bundle: Resource) -> bool:
    """Whether a search says that it found more than it holds. Included resources are no matches."""
    matches = [it for it in resources(bundle) if it.get("resourceType") not in ("Medication", "OperationOutcome")]
    return isinstance(total := bundle.get("total"), int) and total > len(matches)
