"""A patient as they are now, made by the rules that make their stored records."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from ehr.encounter import Encounter, to_encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.reading import Reading
from ehr.timeline.chart import PATIENT, Chart
from ehr.timeline.events import Event
from ehr.timeline.facts import Person, Unit, Visit
from ehr.timeline.filing import Filing
from ehr.timeline.records import Timeline, about, check_size, count_passed, encounter_at, facts_of, timeline_of
from ehr.timeline.rows import NO_TIME
from ehr.timeline.times import DAY, clock, day_of, last_moment
from ehr.timeline.visits import ONGOING_DAYS

RECENT_DAYS = 180
_EMERGENCY_DAYS = 3
_MOST_TESTS = 300_000


def _was_left_open(visit: Visit, last_start: str) -> bool:
    """An EHR may never close a visit, which a much later one shows to be over."""
    days = ONGOING_DAYS if visit.kind == "inpatient" else _EMERGENCY_DAYS
    return bool(visit.start) and (day_of(last_start) - day_of(visit.start or last_start)).days > days


def _present_visit(timeline: Timeline, encounter_id: str | None) -> int | None:
    """The visit that was named, else a stay in progress, else the latest that has a diagnosis or a result."""
    visits = timeline.visits
    if encounter_id in visits.numbers:
        return visits.numbers[encounter_id]
    # An encounter with no date cannot be shown to be the latest.
    numbers = sorted(range(len(visits.listed)), key=lambda number: visits.listed[number].start is not None)
    acute = [number for number in numbers if visits.listed[number].kind in ("inpatient", "emergency")]
    for number in reversed(acute):
        visit = visits.listed[number]
        if visit.ongoing and not _was_left_open(visit, visits.last_start):
            return number
        if visit.kind == "inpatient":
            break
    clinical = [n for n in numbers if any(e.field in ("diagnoses", "observations") for e in timeline.own[n])]
    return max([*clinical[-1:], *acute[-1:]] or numbers[-1:], key=numbers.index, default=None)


def _leave_out(reading: Reading, cause: str, codes: set[str]) -> None:
    for code in sorted(codes):
        reading.summary.leave_out(cause, 1, reading.terminology.title(code) or reading.summary.titles.get(code, code))


def _recent_results(
    timeline: Timeline, visit: Visit, number: int | None, first: dict[str, Any], reading: Reading
) -> dict[str, Any]:
    """The visit's first value of each result, else the newest. One taken since the visit ended replaces both."""
    zone = timeline.visits.zone
    results = [event for events in (timeline.loose, *timeline.own) for event in events if event.field == "observations"]
    times = [event.time for event in results if event.time != NO_TIME]
    since = max([*times, clock(visit.start, zone)] if visit.start else times, default=0) - RECENT_DAYS * DAY
    results.sort(key=lambda event: (event.time != NO_TIME, event.time, event.visit == number))
    newest = {event.code: event for event in results if event.time >= since}
    ended = last_moment(clock(visit.end, zone)) if visit.end else NO_TIME
    later = {code for code, event in newest.items() if ended < event.time < NO_TIME and event.visit != number}
    older = {event.code for event in results} - newest.keys()
    _leave_out(reading, f"results over {RECENT_DAYS} days older than the newest", older)
    return {code: event.value if code in later else first.get(code, event.value) for code, event in newest.items()}


def _present_state(timeline: Timeline, number: int | None, reading: Reading) -> dict[str, Any]:
    """The visit, with the problems and drugs that still hold, and the recent results."""
    today = datetime.now(UTC).date().isoformat()
    visit, own = (Visit(""), []) if number is None else (timeline.visits.listed[number], timeline.own[number])
    now = clock(today, timeline.visits.zone)

    def ended(event: Event) -> bool:
        return event.until < now or (event.role == "resolved" and event.until == NO_TIME)

    holding = [event for event in timeline.standing if event.visit != number and not ended(event)]
    active = [event._replace(time=NO_TIME) for event in holding if event.role == "active" and event.visit < 0]
    current = [event for event in own if event.field != "diagnoses" or not ended(event)]
    fields = about(timeline, visit if visit.id else Visit("", today)) | facts_of(
        timeline, visit, current + active, holding
    )
    resolved = {event.code for event in timeline.standing if event.field == "diagnoses" and ended(event)}
    _leave_out(reading, "conditions that have resolved", resolved - set(fields.get("diagnoses", ())))
    for event in timeline.loose:
        if event.role == "event" and event.field != "observations":
            timeline.passed["nowhere", event.field] += 1
    results = _recent_results(timeline, visit, number, fields.pop("observations", {}), reading)
    return fields | {"observations": results or None, "start": visit.start}


def _only_patient(filing: Filing) -> tuple[str | None, list[Chart]]:
    found = list(filing.patients())
    charts = [filed.chart for _, some in found for filed in some]
    ids = {patient_id for patient_id, some in found if patient_id is not None}
    nameless = [c for patient_id, some in found if patient_id is None for c in (filed.chart for filed in some)]
    people = [c for c in nameless if any(not person.merged_into for person in c.items(Person))]
    if len(ids) + max(len(people), sum(c.owner.startswith(PATIENT) for c in nameless) - bool(ids or people)) > 1:
        raise NearcaseError("invalid_input", "A query's Bundle is about one patient, and this has more")
    return next(iter(ids), None), charts


def history(
    units: Iterable[Unit], reading: Reading, encounter_id: str | None = None
) -> tuple[list[Encounter], list[Notice]]:
    """One patient's encounters, oldest first. The last is the query, and those that began after it are left out."""
    prefix = reading.options.id_prefix
    with Filing() as filing:
        for unit in units:
            filing.add(unit)
        patient_id, charts = _only_patient(filing)
        # A definition that no fact refers to has named neither its patient nor a visit, and here there is only one.
        referred = {name[1:] for chart in charts for name in chart.needs()}
        charts = [c for c in charts if not c.is_definition or _is_stray(c, referred)]
        timeline = timeline_of(charts, filing.definition, reading.options.window_hours, reading.summary.leave_out)
    check_size(timeline, _MOST_TESTS)
    listed, present = timeline.visits.listed, _present_visit(timeline, encounter_id)
    undated = [n for n, visit in enumerate(listed) if not visit.start and n != present]
    earlier = undated + [n for n in range(present or 0) if listed[n].start]
    encounters = []
    for number in (*earlier, present):
        fields = (
            _present_state(timeline, number, reading)
            if number == present
            else encounter_at(timeline, number or 0, set())
        )
        own = None if number is None or listed[number].id.startswith("?") else prefix + listed[number].id
        ids = {"patient_id": patient_id and prefix + patient_id, "encounter_id": own}
        encounters.append(to_encounter(ids | fields | {"derived": None, "outcomes": None}))
    count_passed(timeline)
    times = [event.time for event in timeline.loose if event.field == "observations" and event.time != NO_TIME]
    if not listed and times and max(times) < datetime.now(UTC).timestamp() - RECENT_DAYS * DAY:
        return encounters, [
            Notice(code="old_results", detail=f"Every result is over {RECENT_DAYS} days old.", items=[])
        ]
    return encounters, []


def _is_stray(definition: Chart, referred: set[str]) -> bool:
    """A Medication only defines a drug. Any other unit with no patient states a fact, unless it is referred to."""
    return any(
        referred.isdisjoint((unit.key, *unit.aliases)) and not unit.key.startswith("Medication/")
        for unit in definition.units.values()
    )
