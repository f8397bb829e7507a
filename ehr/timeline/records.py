"""The one function that makes a patient's records from their facts."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from ehr.encounter import MAX_FACTS, Record, to_record
from ehr.errors import NearcaseError
from ehr.timeline.chart import Chart
from ehr.timeline.diagnoses import with_systems
from ehr.timeline.events import NOUNS, STANDING, UNREAD, WINDOWED, Definitions, Event, unit_events
from ehr.timeline.facts import Field, Visit
from ehr.timeline.outcomes import DIED, LENGTH, READMITTED
from ehr.timeline.row_events import row_events
from ehr.timeline.rows import NO_TIME, joined
from ehr.timeline.times import DAY, HIDDEN_AGE, age_on, clock, day_of, is_placeholder, last_moment
from ehr.timeline.visits import LeaveOut, Visits, merged_fields, visits_of


@dataclass
class Timeline:
    """One patient's visits, with the events of each."""

    visits: Visits
    window_hours: float | None  # None is the whole stay
    own: list[list[Event]]  # of each visit
    loose: list[Event]  # of no visit
    standing: list[Event]  # problems and home drugs, which may hold at other visits
    passed: Counter[tuple[str, Field]]  # counts of the facts that reach no record, by cause
    leave_out: LeaveOut
    ready: dict[tuple[int, Field], Any]  # further codes and results that need no more work: see `Picked`


def _closes(visit: Visit, visits: Visits, hours: float | None) -> int:
    """When a visit's window closes. Where the hour of arrival is unknown, it runs from the end of that day."""
    if hours is None or not visit.start:
        return NO_TIME
    start = clock(visit.start, visits.zone)
    return min(NO_TIME, (start if start % DAY else start + DAY) + math.ceil(hours * 3600))


def _distinct(standing: Iterable[Event]) -> list[Event]:
    """Drops repeats, such as a monthly renewal. The two earliest visits show at which others a fact holds."""
    kept: dict[object, list[Event]] = {}
    for event in sorted(standing, key=lambda event: (event.time, event.visit, event.order)):
        repeats = event.field != "observations" and event.time != NO_TIME
        same = kept.setdefault(
            (event.field, event.code, event.role, event.until, event.visit < 0) if repeats else id(event), []
        )
        if len(same) < 2 and all(other.visit != event.visit for other in same):
            same.append(event)
    return [event for same in kept.values() for event in same]


def check_size(timeline: Timeline, most: int) -> None:
    """Refuses a patient who would take too long, since each problem and home drug is tested at each visit."""
    if len(timeline.visits.listed) * len(timeline.standing) > most:
        detail = f"A patient's encounters, times their problems and standing drugs, may be at most {most:,}"
        raise NearcaseError("invalid_input", detail)


def timeline_of(
    charts: Sequence[Chart], definitions: Definitions, hours: float | None, leave_out: LeaveOut
) -> Timeline:
    visits = visits_of(charts, leave_out)
    timeline = Timeline(visits, hours, [[] for _ in visits.listed], [], [], Counter(), leave_out, {})
    events = unit_events(charts, visits, definitions, leave_out)
    if rows := [chart.rows for chart in charts if chart.rows and len(chart.rows.array)]:
        closes = [_closes(visit, visits, hours) for visit in visits.listed]
        picked = row_events(joined(rows), visits, closes, timeline.passed, alone=not events)
        events, timeline.ready = events + picked.events, picked.ready
    timeline.standing = _distinct(event for event in events if event.role in STANDING)
    for event in events:
        (timeline.own[event.visit] if event.visit >= 0 else timeline.loose).append(event)
    return timeline


def _holding(timeline: Timeline, visit: Visit, number: int) -> Iterator[Event]:
    """The problems and the drugs at home that hold at a visit, from outside it."""
    visits = timeline.visits
    start = clock(visit.start, visits.zone) if visit.start else None
    end = last_moment(clock(visit.end or visit.start, visits.zone)) if visit.start else None
    for event in timeline.standing:
        since = event.time
        if since == NO_TIME and event.visit >= 0 and (first := visits.listed[event.visit].start):
            since = clock(first, visits.zone)
        if event.visit == number or (event.role == "resolved" and event.until == NO_TIME):
            continue
        if start is None or end is None:
            holds = event.until == NO_TIME and (event.visit < 0 or event.visit < number)
        else:
            begun = since == NO_TIME or since <= (start if event.field == "medications" else end)
            holds = begun and (event.until == NO_TIME or last_moment(event.until) >= start)
        if holds:
            yield event


def first_results(results: Iterable[Event]) -> dict[str, Any]:
    first: dict[str, Event] = {}

    def when(event: Event) -> tuple[Any, ...]:
        return event.time, math.inf if event.offset is None else event.offset, event.order, repr(event.value)

    for event in results:
        if (known := first.setdefault(event.code, event)) is not event and when(event) < when(known):
            first[event.code] = event
    return {code: first[code].value for code in sorted(first)}


def _ranked(events: Sequence[Event]) -> list[str]:
    if not events:
        return []
    pairs = sorted({(math.inf if event.rank is None else event.rank, event.code) for event in events})
    return list(dict.fromkeys(code for _, code in pairs))


def facts_of(timeline: Timeline, visit: Visit, own: Sequence[Event], holding: Iterable[Event]) -> dict[str, Any]:
    """The codes and results of one visit. No order is taken from a file."""
    hours = timeline.window_hours
    closes, longest = _closes(visit, timeline.visits, hours), math.inf if hours is None else hours * 3600
    found: dict[str, list[Event]] = {field: [] for field in (*NOUNS, "reason", "home")}
    for event in own:
        if event.role in ("reason", "home"):
            found[event.role].append(event)
        elif event.field in WINDOWED and (closes <= event.time < NO_TIME or (event.offset or 0) >= longest):
            timeline.passed["late", event.field] += 1
        else:
            found[event.field].append(event)
    results = first_results(found["observations"])
    timeline.passed["repeated", "observations"] += len(found["observations"]) - len(results)
    stated = found["diagnoses"]
    if all(event.role == "problem" and event.rank is None for event in stated):
        stated = found["reason"] + stated
    held: dict[str, list[Event]] = {field: [] for field in NOUNS}
    for event in holding:
        held[event.field].append(event._replace(rank=None))
    listed = list(dict.fromkeys(_ranked(stated) + _ranked(held["diagnoses"])))
    diagnoses = with_systems(listed)
    timeline.leave_out("diagnoses that could be ICD-9 or ICD-10", len(listed) - len(diagnoses))
    ranks = {event.rank for event in stated} or {None}
    tied = len(ranks) == 1 and (None in ranks or len({event.code for event in stated}) > 1)
    stated_results = merged_fields((timeline.visits.person.fields, visit.fields)).get("observations", {})
    fields = {
        "diagnoses": diagnoses,
        "procedures": _ranked(found["procedures"] + held["procedures"]),
        "medications": _ranked(found["medications"]),
        "home_medications": _ranked(found["home"] + held["medications"]),
        "observations": stated_results | first_results(held["observations"]) | results,
    }
    return {name: value for name, value in fields.items() if value} | (
        {"diagnoses_ranked": False} if diagnoses and tied else {}
    )


def _from_start(outcomes: dict[str, Any], start: str | None, leave_out: LeaveOut) -> Iterator[tuple[str, Any]]:
    """Turns the date of an event into the days from the visit's start."""
    for name, value in outcomes.items():
        if type(value) is not dict or "date" not in value:
            yield name, value
        elif (
            start and (days := (day_of(value["date"]) - day_of(start)).days) >= 0 and not is_placeholder(value["date"])
        ):
            yield name, {"event": value["event"], "days": days}
        else:
            leave_out("dated outcomes that do not follow their encounter's start", 1)


def about(timeline: Timeline, visit: Visit) -> dict[str, Any]:
    """A visit's fields besides its facts. Its dated outcomes are only named here, and `with_outcomes` fills them in."""
    person = timeline.visits.person
    fields: dict[str, Any] = {"start": visit.start, "end": visit.end, "kind": visit.kind, "sex": person.sex}
    if visit.start and person.birth:
        age = age_on(day_of(visit.start), day_of(person.birth))
        fields["age"] = age if 0 <= age <= 150 else HIDDEN_AGE if 290 <= age <= 320 else None
        timeline.leave_out("ages that are impossible", fields["age"] is None)
    fields["death"] = person.death if isinstance(person.death, str) else timeline.visits.fatal_end
    fields["followed_until"] = person.followed_until if person.death is not None else None
    fields = merged_fields((fields, person.fields, visit.fields))
    if "outcomes" in fields:
        fields["outcomes"] = dict(_from_start(fields["outcomes"], visit.start, timeline.leave_out))
    if visit.kind != "inpatient" or visit.ongoing:
        return fields
    given = fields.get("outcomes", {})
    if visit.start and visit.end:
        names = [DIED] * (visit.died is not None or person.death is not None) + [LENGTH, READMITTED]
        outcomes = {DIED: True} if visit.died else {}
        if person.death is True and not timeline.visits.fatal_end and timeline.visits.last_start <= visit.end:
            names = [DIED] * (visit.died is not None) + [LENGTH]  # they may have died in the stay, or soon after it
        fields["derived"] = [name for name in names if name not in given] or None
    elif visit.duration is not None:
        outcomes = merged_fields([{DIED: visit.died, LENGTH: round(max(0, visit.duration) / DAY, 2)}])
    else:
        return fields
    return fields | {"outcomes": outcomes | given or None}


def count_passed(timeline: Timeline) -> None:
    causes = {
        "nowhere": "{} outside any encounter",
        "unread": "{} of an encounter that was not read",
        "late": f"{{}} after the first {timeline.window_hours or 0:g} hours",
        "repeated": "repeated {}",
    }
    for (why, field), count in timeline.passed.items():
        if why != "repeated" or field == "observations":
            timeline.leave_out(causes[why].format(NOUNS[field]), count)


def encounter_at(timeline: Timeline, number: int, used: set[str]) -> dict[str, Any]:
    """One visit's fields, not yet validated. The standing codes that hold at it are added to `used`."""
    visit = timeline.visits.listed[number]
    holding = list(_holding(timeline, visit, number))
    used.update(event.code for event in holding)
    return about(timeline, visit) | facts_of(timeline, visit, timeline.own[number], holding)


def with_ready(record: Record, timeline: Timeline, number: int) -> Record:
    """Adds what `row_events` has settled. It is valid already, and checking it again would take a sixth of a load."""
    fields: dict[str, Any] = dict(record)
    for name in ("procedures", "medications"):
        if codes := timeline.ready.get((number, name)):
            fields[name] = list(dict.fromkeys(fields[name] + codes)) if name in fields else codes
    if results := timeline.ready.get((number, "observations")):
        fields["observations"] = fields["observations"] | results if "observations" in fields else results
    size = sum(len(fields.get(name, ())) for name in (*NOUNS, "home_medications"))
    return to_record(fields) if size > MAX_FACTS or (results and None in results.values()) else cast("Record", fields)


def records_of(timeline: Timeline, patient_id: str, id_prefix: str) -> Iterator[tuple[dict[str, Any], str]]:
    """The patient's records, oldest first and not yet validated, each with the place where this load read it."""
    used: set[str] = set()
    for number, visit in enumerate(timeline.visits.listed):
        ids = {"patient_id": id_prefix + patient_id, "encounter_id": id_prefix + visit.id}
        yield ids | encounter_at(timeline, number, used), timeline.visits.places[visit.id]
    for event in timeline.loose:
        if not (event.role in STANDING and event.code in used):
            timeline.passed["unread" if event.visit == UNREAD else "nowhere", event.field] += 1
    count_passed(timeline)
