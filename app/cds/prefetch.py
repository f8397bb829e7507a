"""What an EHR sends with a `patient-view` call."""

from collections.abc import Collection
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from app.cds import searches
from app.cds.searches import SEARCHES, Sent
from ehr.encounter import Name
from ehr.errors import NearcaseError, Notice

NEEDED = ("patient", "encounters", "conditions", "procedures", "labs", "vitals")
# An EHR that read the discovery of release 0.1.0 sends all observations under one key, in place of these.
ALL_OBSERVATIONS, BY_CATEGORY = "observations", ("labs", "vitals", "surveys", "social")


class Context(TypedDict):
    userId: Name
    patientId: Name
    encounterId: NotRequired[str | None]


class HookCall(TypedDict):
    """Other fields are ignored, `fhirServer` and `fhirAuthorization` among them: a card calls no other server."""

    hook: Literal["patient-view"]
    hookInstance: Name
    context: Context
    prefetch: NotRequired[dict[str, Any] | None]


def _partial(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    return searches.link(value, "next", "previous", "prev") is not None or searches.lacks_matches(value)


def sent_with(hook: HookCall, needed: Collection[str]) -> tuple[Sent, list[Notice]]:
    """The prefetched values that hold data. Raises if a needed key is missing, since half a chart would mislead."""
    prefetch = hook.get("prefetch") or {}
    given = [key for key in (*SEARCHES, ALL_OBSERVATIONS) if key in prefetch and not searches.failed(prefetch[key])]
    covered = {*given, *(BY_CATEGORY if ALL_OBSERVATIONS in given else ())}
    if lacking := [key for key in needed if key not in covered]:
        detail = f"The prefetch lacks {', '.join(lacking)}. Send every key of the discovery, with null for no data"
        raise NearcaseError("prefetch_required", detail, "prefetch")
    sent, notices = {key: prefetch[key] for key in given if prefetch[key] is not None}, []
    if partial := [key for key, value in sent.items() if _partial(value)]:
        detail = f"The EHR sent only one page of several for {', '.join(partial)}, so this rests on part of the chart"
        notices.append(Notice(code="partial_prefetch", detail=detail, items=[]))
    if absent := [it.title for key, it in SEARCHES.items() if key not in covered and key != "encounter"]:
        notices.append(Notice(code="not_prefetched", detail="The EHR did not send", items=absent))
    return sent, notices
