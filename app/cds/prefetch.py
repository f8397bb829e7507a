"""What an EHR sends with a `patient-view` call, and the patient that the FHIR reader makes of it."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from ehr.encounter import MAX_TEXT, Name
from ehr.errors import NearcaseError, Notice
from ehr.readers.reading import ReadOptions
from ehr.terminology.trees import Terminology

T = TypeVar("T")

# Newest first, so that a first page holds what matters most.
CHART = {
    "patient": "Patient/{{context.patientId}}",
    "encounters": "Encounter?patient={{context.patientId}}&_sort=-date&_count=200",
    "conditions": "Condition?patient={{context.patientId}}&_count=1000",
    "procedures": "Procedure?patient={{context.patientId}}&_sort=-date&_count=1000",
    "observations": "Observation?patient={{context.patientId}}&_sort=-date&_count=1000",
}
# Only the predictor reads drugs, so only its service asks for them.
WITH_DRUGS = CHART | {"medications": "MedicationRequest?patient={{context.patientId}}&_count=1000"}


class Context(TypedDict):
    userId: Name
    patientId: Name


class HookCall(TypedDict):
    """Other fields are ignored, `fhirServer` and `fhirAuthorization` among them: Nearcase calls no other server."""

    hook: Literal["patient-view"]
    hookInstance: Name
    context: Context
    prefetch: NotRequired[dict[str, Any] | None]


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _resources(value: dict[str, Any]) -> list[dict[str, Any]]:
    if value.get("resourceType") != "Bundle":
        return [value]
    return _objects([entry.get("resource") for entry in _objects(value.get("entry"))])


def _failed(value: object) -> bool:
    """An EHR sends an OperationOutcome in place of what it could not fetch, or inside the search's Bundle."""
    if not isinstance(value, dict):
        return False
    outcomes = [it for it in _resources(value) if it.get("resourceType") == "OperationOutcome"]
    severities = [issue.get("severity") for it in outcomes for issue in _objects(it.get("issue"))]
    return value.get("resourceType") == "OperationOutcome" or "error" in severities or "fatal" in severities


def _partial(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    paged = any(link.get("relation") in ("next", "previous", "prev") for link in _objects(value.get("link")))
    total = value.get("total")
    return paged or (isinstance(total, int) and total > len(_resources(value)))


def sent_with(hook: HookCall, templates: Mapping[str, str]) -> dict[str, Any]:
    """The prefetched values that hold data. Half a chart would give a confident card about another sort of patient."""
    prefetch = hook.get("prefetch") or {}
    if lacking := [key for key in templates if key not in prefetch or _failed(prefetch[key])]:
        detail = f"The prefetch lacks {', '.join(lacking)}. Send every key of the discovery, with null for no data"
        raise NearcaseError("prefetch_required", detail, "prefetch")
    viewed = hook["context"]["patientId"]
    sent = {key: prefetch[key] for key in templates if prefetch[key] is not None}
    # The reader takes one patient only, so with this it refuses resources about any other.
    patient = sent.setdefault("patient", {"resourceType": "Patient", "id": viewed})
    found = _resources(patient) if isinstance(patient, dict) else []
    if [it.get("id") for it in found if it.get("resourceType") == "Patient"] != [viewed]:
        raise NearcaseError("invalid_input", "Expected the Patient whose id is context.patientId", "prefetch.patient")
    return sent


def displays(sent: dict[str, Any]) -> dict[str, str]:
    """The EHR's own words for its codes, by the part of a code after the colon."""
    resources = [it for value in _objects(list(sent.values())) for it in _resources(value)]
    concepts = _objects([part.get("code") for it in resources for part in (it, *_objects(it.get("component")))])
    codings = (coding for concept in concepts for coding in _objects(concept.get("coding")))
    return {str(it.get("code")): it["display"][:MAX_TEXT] for it in codings if isinstance(it.get("display"), str)}


def read(
    sent: dict[str, Any],
    reader: Callable[[object, Terminology, ReadOptions], tuple[T, list[Notice]]],
    terminology: Terminology,
    options: ReadOptions,
) -> tuple[T, list[Notice]]:
    bundle = {"resourceType": "Bundle", "entry": [{"resource": value} for value in sent.values()]}
    try:
        patient, notices = reader(bundle, terminology, options)
    except NearcaseError as error:
        keys = list(sent)
        field = re.sub(r"^bundle\.entry\[(\d+)\]\.resource", lambda at: f"bundle.{keys[int(at[1])]}", error.field or "")
        raise NearcaseError(error.code, error.detail, "prefetch" + field.removeprefix("bundle")) from None
    if partial := [key for key, value in sent.items() if _partial(value)]:
        detail = f"The EHR sent only one page of several for {', '.join(partial)}, so this rests on part of the chart"
        notices.insert(0, Notice(code="partial_prefetch", detail=detail, items=[]))
    return patient, notices
