"""A subject and their visits, from the events that describe them."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ehr.timeline.facts import Item, Person, Visit
from ehr.timeline.visits import LeaveOut

_SEXES = {"F": "female", "FEMALE": "female", "8532": "female", "M": "male", "MALE": "male", "8507": "male"}
_SEXES |= {"OTHER": "other", "UNKNOWN": "unknown"}
# The codes of OMOP's Visit vocabulary.
_KINDS = {"IP": "inpatient", "ERIP": "inpatient", "ER": "emergency", "OP": "outpatient", "LTCP": "other"}
_DIED = re.compile(r"(?i)//(died|dead|expired|deceased)\b")
# How long after leaving the emergency department, or after arriving there, an admission continues that visit.
_AFTER_LEAVING, _AFTER_ARRIVING = timedelta(hours=12), timedelta(hours=24)


class Event(NamedTuple):
    code: str
    time: str | None
    visit: str | None
    end: str | None
    number: float | None


def _paired(
    events: Sequence[Event], opening: tuple[str, ...], closing: tuple[str, ...]
) -> Iterator[tuple[Event | None, Event | None]]:
    """Each start with its end: the one that has its id or, without ids, the next."""
    starts = [event for event in events if event.code.upper().partition("/")[0] in opening]
    ends = [event for event in events if event.code.upper().partition("/")[0] in closing]
    by_id = {event.visit: event for event in ends if event.visit}
    free = [event for event in ends if not event.visit or all(not start.visit for start in starts)]
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        end = by_id.pop(start.visit, None) if start.visit else None
        while not end and free and start.time and (free[0].time or "") < start.time:
            yield None, free.pop(0)
        if not end and free and not (following and (free[0].time or "") > (following.time or "")):
            end = free.pop(0)
        yield start, end
    yield from ((None, end) for end in {*free, *(by_id.values() if any(it.visit for it in starts) else ())})


def _visits(subject: str, events: Sequence[Event], leave_out: LeaveOut) -> list[Visit]:
    visits = []
    for start, end in _paired(events, ("HOSPITAL_ADMISSION", "ADMISSION"), ("HOSPITAL_DISCHARGE", "DISCHARGE")):
        if start and start.time:
            died = bool(_DIED.search(end.code)) if end and "//" in end.code and not end.code.endswith("UNK") else None
            key, until = start.visit or f"{subject}/{start.time}", end.time if end else start.end
            visits.append(Visit(key, start.time, until, "inpatient", died, ongoing=not until, separate=True))
        else:
            leave_out("discharges with no admission, and admissions with no time", 1)
    stays = list(enumerate(visits))
    for start, end in _paired(list(dict.fromkeys(events)), ("ED_REGISTRATION",), ("ED_OUT",)):
        if not (start and start.time):
            leave_out("ends of emergency visits that have no start", 1)
            continue
        left = end and end.time
        last = (datetime.fromisoformat(left or start.time) + (_AFTER_LEAVING if left else _AFTER_ARRIVING)).isoformat()
        admitted = [
            (at, it)
            for at, it in stays
            if (it.start or "") <= last and start.time <= max(it.end or "~", it.start or "")
        ]
        for place, stay in admitted:
            visits[place] = stay._replace(start=min(start.time, stay.start or ""))
        if not admitted:
            visits.append(Visit(start.visit or f"{subject}/{start.time}", start.time, left or None, "emergency"))
    for event in events:
        prefix, _, sort = event.code.upper().partition("/")
        if prefix in ("VISIT", "VISIT_START") and event.time:
            key = event.visit or f"{subject}/{event.time}"
            visits.append(Visit(key, event.time, event.end, _KINDS.get(sort.lstrip("/"))))
    return visits


def subject_items(subject: str, events: Sequence[Event], leave_out: LeaveOut) -> list[Item]:
    events = sorted(events, key=lambda event: event.time or "")
    people = []
    fields: dict[str, Any] = {}
    for event in events:
        prefix, _, rest = event.code.upper().partition("/")
        if prefix == "MEDS_BIRTH":
            people.append(Person(birth=event.time and event.time[:10]))
        elif prefix == "MEDS_DEATH":
            people.append(Person(death=event.time or True))
        elif prefix == "FOLLOWED_UNTIL":
            people.append(Person(followed_until=event.time))
        elif prefix in ("GENDER", "SEX") and (sex := _SEXES.get(rest.rpartition("/")[2])):
            people.append(Person(sex=sex))
        elif prefix == "AGE" and event.number is not None and 0 <= event.number <= 150:
            fields.setdefault("age", int(event.number) if event.number >= 2 else round(event.number, 1))
        elif prefix in ("GENDER", "SEX", "AGE", "PATIENT", "VISIT_END"):
            leave_out("events whose code is not understood", 1)
    visits = _visits(subject, events, leave_out)
    # An age holds only when it was taken, and a birth date is better.
    if fields and len(visits) == 1 and not any(person.birth for person in people):
        visits[0] = visits[0]._replace(fields=fields)
    else:
        leave_out("ages of subjects who have a birth date or several encounters", bool(fields))
    return [*people, *visits]
