"""A patient's facts, with their references followed and each placed in its visit."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ehr.timeline.chart import Chart
from ehr.timeline.facts import Fact, Field, Role, Unit
from ehr.timeline.rows import NO_TIME
from ehr.timeline.times import clock, is_placeholder
from ehr.timeline.visits import NOWHERE, LeaveOut, Visits

Definitions = Callable[[str], Unit | None]
UNREAD = -2  # in place of a visit's number: the fact names a visit that the timeline lacks
NOUNS = {"diagnoses": "diagnoses", "procedures": "procedures", "medications": "drugs", "observations": "results"}
WINDOWED = ("medications", "observations")
STANDING = ("problem", "resolved", "home", "active")
_DEEPEST = 5  # mixtures within mixtures
_MOST_INGREDIENTS = 30


class Event(NamedTuple):
    visit: int  # a place in `Visits.listed`, NOWHERE or UNREAD
    field: Field
    code: str
    time: int  # on the patient's clock, or NO_TIME
    order: tuple[str, int]  # decides between results of one moment, whatever order they were loaded in
    rank: float | None = None
    value: Any = None
    role: Role = "event"
    until: int = NO_TIME
    offset: float | None = None


def _meanings(find: Definitions) -> Callable[[Fact], list[Fact]]:
    """A function from a fact to those that give it its codes."""

    @cache
    def referred_to(ref: str, field: Field, depth: int) -> list[Fact] | None:
        if depth == _DEEPEST or not (unit := find(ref)):
            return None
        parts = (part for part in unit.items[:_MOST_INGREDIENTS] if isinstance(part, Fact) and part.field == field)
        return [it for part in parts for it in meant(part, depth + 1)][:_MOST_INGREDIENTS]

    def meant(fact: Fact, depth: int = 0) -> list[Fact]:
        found = referred_to(fact.ref, fact.field, depth) if fact.ref else None
        # A condition that was retracted stays so, whatever its display said.
        if found or (found is not None and fact.field != "medications"):
            return found
        return [fact] if fact.code else []

    return meant


def resolved(
    charts: Sequence[Chart], definitions: Definitions, leave_out: LeaveOut
) -> Iterator[tuple[Unit, int, Fact]]:
    """Each fact with its references followed, as a triple of its unit, its place in that unit, and the fact."""
    units = [unit for chart in charts for unit in chart.units.values()]
    referring = [item for unit in units for item in unit.items if type(item) is Fact and item.ref]
    own = {name: unit for unit in units for name in unit.aliases} | {u.key: u for u in units} if referring else {}
    listed = {own[fact.ref].key for fact in referring if fact.ref in own and fact.visit and fact.role != "reason"}
    meanings_of = _meanings(lambda name: own.get(name) or definitions(name))
    for unit in units:
        for place, fact in enumerate(unit.items):
            if type(fact) is not Fact or (unit.key in listed and not fact.visit and fact.role in ("event", "unfiled")):
                continue
            if fact.role == "unfiled":
                fact = fact._replace(role="problem")
            meanings = meanings_of(fact)
            if not meanings and fact.ref:
                known = fact.field == "medications" and (own.get(fact.ref) or definitions(fact.ref))
                absent = f"{NOUNS[fact.field]} that refer to something absent or retracted"
                leave_out("drugs whose Medication is a flush, a diluent or unnamed" if known else absent, 1)
            for order, meant in enumerate(meanings):
                rank = None if fact.rank is None else fact.rank + order / 1000  # one condition may have several codes
                ended = meant.role == "resolved" and fact.role == "event"
                whole = fact._replace(role="resolved", until=meant.until, time=meant.time) if ended else fact
                yield unit, place, fact if meant is fact else whole._replace(code=meant.code, rank=rank, ref=None)


def moment(text: str | None, visits: Visits) -> int:
    return clock(text, visits.zone) if text and not is_placeholder(text) else NO_TIME


def visit_numbers(facts: Sequence[Fact], visits: Visits) -> list[int]:
    """An ordinary fact that names no visit belongs to the one during which it happened."""
    numbers = [visits.numbers.get(fact.visit, UNREAD) if fact.visit else NOWHERE for fact in facts]
    if timed := [place for place, fact in enumerate(facts) if not fact.visit and fact.time]:
        times = np.array([moment(facts[place].time, visits) for place in timed])
        for place, number in zip(timed, visits.during(times).tolist(), strict=True):
            numbers[place] = number
    return numbers


def unit_events(charts: Sequence[Chart], visits: Visits, definitions: Definitions, leave_out: LeaveOut) -> list[Event]:
    found = list(resolved(charts, definitions, leave_out))
    events = []
    for (unit, place, fact), number in zip(found, visit_numbers([fact for _, _, fact in found], visits), strict=True):
        time, until, rank = moment(fact.time, visits), moment(fact.until, visits), fact.rank
        rank = None if visits.is_part(fact.visit) else rank
        code, order = fact.code or "", (unit.key, place)
        events.append(Event(number, fact.field, code, time, order, rank, fact.value, fact.role, until, fact.offset))
    return events
