"""Conditions, Procedures, Observations and drugs, as facts."""

from collections.abc import Iterator
from typing import Any, cast

from ehr.encounter import timestamp
from ehr.readers.dates import is_placeholder
from ehr.readers.fhir.codings import concept_codes, denial, has_code, in_category, label
from ehr.readers.fhir.drugs import drug_facts, is_reported
from ehr.readers.fhir.references import Scope
from ehr.readers.fhir.resources import Resource, is_vague, read_time
from ehr.readers.fhir.results import value_of
from ehr.readers.reading import Reading
from ehr.timeline.facts import Fact, Field, Role

DRUGS = ("MedicationRequest", "MedicationStatement", "MedicationAdministration")
EVENTS = ("Condition", "Procedure", "Observation", *DRUGS)
_VOID = {"entered-in-error", "cancelled", "planned", "draft", "not-done", "not-taken", "intended", "preparation"}
# Epic files nursing goals, genetic markers and the like as Conditions, under categories of its own.
_NO_DIAGNOSES = ("care-plan-problem", "genomics", "dental-finding")
_PROBLEMS = ("problem-list-item", "health-concern", "problem")
_HISTORIES = ("medical history", "surgical history")
_TIMES = (
    "effectiveDateTime", "effectiveInstant", "effectivePeriod", "performedDateTime", "performedPeriod", "authoredOn",
    "dateAsserted", "issued", "recordedDate", "onsetDateTime", "onsetPeriod",
)  # fmt: skip
_UNCODED = "with no usable code, and no text that is safe to store"
_ABATEMENTS = [f"abatement{kind}" for kind in ("DateTime", "Period", "Age", "Range", "String")]


def void_cause(resource: Resource) -> str | None:
    """Why a resource states no fact about the patient, if it states none."""
    kind, status = resource["resourceType"], resource.get("status", "").lower()
    if status in _VOID:
        return f"{kind} resources that are {status}"
    if checked := resource.get("verificationStatus"):
        for code in ("refuted", "entered-in-error", "differential"):
            if has_code(checked, code):
                return f"{kind} resources that are {code}"
    if kind not in EVENTS:
        return None
    if resource.get("doNotPerform") or resource.get("intent") in ("proposal", "option"):
        return f"{kind} resources that are not orders to give"
    # FHIR forbids using a resource whose modifier extension is not understood, since it may mean "not".
    if any(it.get("valueBoolean", True) for it in resource.get("modifierExtension", ())):
        return f"{kind} resources with a modifier extension"
    if kind == "Condition" and in_category(resource, *_NO_DIAGNOSES):
        return "Conditions that are care-plan headings or other notes, and no diagnoses"
    # Epic attaches what a patient tells of their past to the encounter at which they told it.
    if kind in ("Condition", "Procedure") and not in_category(resource, *_PROBLEMS):
        names = (label(category) or "" for category in resource.get("category", ()))
        if in_category(resource, "medical-history") or any(name.lower() in _HISTORIES for name in names):
            return "entries of a past medical or surgical history"
    if any(it.get("reference") != resource.get("subject", {}).get("reference") for it in resource.get("focus", ())):
        return "Observations of something other than the patient, such as a fetus"
    return (
        None if kind == "Observation" else denial(resource.get("code") or resource.get("medicationCodeableConcept", {}))
    )


def _time(resource: Resource, reading: Reading) -> tuple[str | None, bool]:
    """The first usable time that a resource gives, and whether it is only a year or a month."""
    elements = cast("dict[str, Any]", resource)
    for name in filter(elements.__contains__, _TIMES):
        text = elements[name].get("start") or elements[name].get("end") if name.endswith("Period") else elements[name]
        if time := read_time(text, name):
            if not is_placeholder(time):
                return time, is_vague(text)
            reading.summary.leave_out("placeholder dates, such as 1900-01-01")
    return None, False


def _first_dose(request: Resource, ordered: str | None) -> str | None:
    """When an order takes effect, which may be days after it was written. A bare date of that same day says less."""
    bounds = (
        it.get("timing", {}).get("repeat", {}).get("boundsPeriod", {}) for it in request.get("dosageInstruction", ())
    )
    periods = [it for it in bounds if "start" in it] or [request.get("dispenseRequest", {}).get("validityPeriod", {})]
    starts = (_real_time(it.get("start"), "period.start") for it in periods if not is_vague(it.get("start")))
    start = min(filter(None, starts), key=timestamp, default=None)
    return ordered if not start or (ordered and ordered.startswith(start)) else start


def _real_time(text: str | None, element: str) -> str | None:
    time = read_time(text, element)
    return None if time and is_placeholder(time) else time


def _condition_role(condition: Resource, placed: bool) -> tuple[Role, str | None]:
    """Whether a condition outlasts its visit, and until when. Epic leaves every visit's diagnosis `active`."""
    if not in_category(condition, *_PROBLEMS):
        if placed and in_category(condition, "encounter-diagnosis", "visit-diagnosis", "diagnosis"):
            return "event", None
        if in_category(condition, "reason-for-visit"):
            return "reason", None
    period, status = condition.get("abatementPeriod", {}), condition.get("clinicalStatus", {})
    stated = condition.get("abatementDateTime") or period.get("end") or period.get("start")
    until = _real_time(stated, "abatementDateTime")
    if has_code(status, "active", "recurrence", "relapse"):  # a recurrence may keep the date of its last abatement
        if not in_category(condition, *_PROBLEMS) and not placed:
            return "unfiled", None
        return ("resolved", until) if until and has_code(status, "active") else ("problem", None)
    abated = until if stated else any(map(condition.get, _ABATEMENTS))
    if abated or has_code(status, "inactive", "remission", "resolved"):
        return "resolved", until
    if in_category(condition, *_PROBLEMS):
        return "problem", None
    return "unfiled", None


def _results(observation: Resource, reading: Reading) -> Iterator[tuple[str, Any]]:
    for result in (observation, *observation.get("component", ())):
        if result is observation and "component" in observation and not any(key[:5] == "value" for key in result):
            continue  # a panel, whose values are its components'
        codes = concept_codes(result.get("code", {}), "observations", reading)
        value, cause = value_of(result, codes[0]) if codes else (None, f"results {_UNCODED}")
        if value is None:
            reading.summary.leave_out(cause, name=label(result.get("code", {})) or next(iter(codes), None))
        else:
            yield codes[0], value


def event_facts(resource: Resource, scope: Scope) -> list[Fact]:
    kind, reading = resource["resourceType"], scope.reading
    visit = scope.visit(resource.get("encounter") or resource.get("context"))
    (time, vague), until = _time(resource, reading), None
    role: Role = "event"
    if kind == "Observation":
        facts = [Fact("observations", code, value=value) for code, value in _results(resource, reading)]
    elif kind in DRUGS:
        concept = resource.get("medicationCodeableConcept")
        facts = drug_facts(concept, resource.get("medicationReference"), scope)
        cause = "drugs with no name or code, and flushes and diluents"
        reading.summary.leave_out(cause, not facts, label(concept or {}))
        active = resource.get("status") == "active"
        role = "home" if is_reported(resource, visit, scope) else "active" if active else "event"
        if kind == "MedicationRequest" and visit and not vague:  # with no visit, the order's time has to find one
            time = _first_dose(resource, time)
        period = resource.get("effectivePeriod") or resource.get("dispenseRequest", {}).get("validityPeriod", {})
        until = _real_time(period.get("end"), "period.end") if role != "event" else None
    else:
        field: Field = "diagnoses" if kind == "Condition" else "procedures"
        facts = [Fact(field, code) for code in concept_codes(resource.get("code", {}), field, reading)]
        reading.summary.leave_out(f"{kind} resources {_UNCODED}", not facts, label(resource.get("code", {})))
        if kind == "Condition":
            role, until = _condition_role(resource, placed=bool(visit or time))
            # One that says nothing of its standing belongs to its visit. A query may lack that visit: see bundle.py.
            role = "event" if role == "unfiled" and visit and not scope.query else role
    if vague and role == "event":  # a year or a month is too long to tell the visit, or the hours within it
        if not visit and kind != "Condition":
            reading.summary.leave_out("facts with no encounter that are dated only by a year or a month", len(facts))
            return []
        time = None
    return [fact._replace(visit=visit, time=time, role=role, until=until) for fact in facts]
