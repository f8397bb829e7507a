"""Who a patient is and which visits they had, from all that their charts say."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ehr.timeline.chart import Chart
from ehr.timeline.facts import Person, Visit
from ehr.timeline.rows import NO_TIME
from ehr.timeline.times import DAY, clock, day_of, is_placeholder, last_moment, plausible_end, zone_of

LeaveOut = Callable[[str, int], None]
NOWHERE = -1
_UNIX_EPOCH = ("1970-01-01", "1970-01-01T00:00:00", "1970-01-01T00:00:00Z", "1970-01-01T00:00:00+00:00")
ONGOING_DAYS = 90  # how long a stay that is said to be in progress is believed to be
_DEEPEST = 20  # parts within parts


def uncounted(cause: str, count: int) -> None:
    """Stands for `leave_out` where nobody reads a summary."""


def merged_fields(all_fields: Iterable[Any]) -> dict[str, Any]:
    """Later values replace earlier ones, and outcomes and tags are added together."""
    merged: dict[str, Any] = {}
    for fields in all_fields:
        for name, value in (fields or {}).items():
            if value is not None:
                merged[name] = merged.get(name, {}) | value if type(value) is dict else value
    return merged


def _person(charts: Sequence[Chart], starts: Sequence[str], last_admitted: str, leave_out: LeaveOut) -> Person:
    """A patient who was merged into another adds only what the other lacks."""
    people = [person for chart in charts for person in chart.items(Person)]
    first_seen, last_seen = (starts[0][:10], starts[-1][:10]) if starts else ("", "")
    if not people and any(unit.movable for chart in charts for unit in chart.units.values()):
        leave_out("ages and sexes of patients whose own resource has not come", 1)
    agreed = {}
    for name, noun in (("sex", "sexes"), ("birth", "dates of birth")):
        said = [(person.merged_into, value) for person in people if (value := getattr(person, name))]
        values = {value for merged, value in said if not merged} or {value for _, value in said}
        leave_out(f"{noun} on which a patient's rows disagree", len(values) > 1)
        agreed[name] = values.pop() if len(values) == 1 else None
    if (birth := agreed["birth"]) and first_seen and birth[:10] > first_seen and any(it.short_year for it in people):
        agreed["birth"] = f"{int(birth[:4]) - 100}{birth[4:].replace('-02-29', '-02-28')}"
    dated = {person.death for person in people if isinstance(person.death, str)}
    deaths = sorted(death for death in dated if not is_placeholder(death))
    leave_out("placeholder dates of death", len(dated) - len(deaths))
    leave_out("further dates of one patient's death", max(0, len({death[:10] for death in deaths}) - 1))
    # Nobody is admitted or first seen after their death. A day's grace covers time zones.
    alive = max(last_admitted, first_seen, (agreed["birth"] or "")[:10])
    possible = [it for it in deaths if not alive or (day_of(alive) - day_of(it)).days <= 1]
    leave_out("deaths that are dated before the birth, the first visit or an admission", bool(deaths and not possible))
    stated = [person.death for person in people if person.death is not None]
    death = possible[0] if possible else (True in stated or len(dated) > len(deaths)) if stated else None
    followed = [until for it in people if (until := it.followed_until) and not is_placeholder(until)]
    followed = [until for until in followed if until[:10] <= last_seen or plausible_end(last_seen or None, until)]
    ordered = sorted(people, key=lambda person: (not person.merged_into, repr(person.fields)))
    return Person(
        agreed["sex"],
        agreed["birth"],
        death,
        max(followed, default=None),
        fields=merged_fields(person.fields for person in ordered),
    )


def _combined(versions: Sequence[Visit], leave_out: LeaveOut) -> Visit:
    visit = versions[0]
    for other in versions[1:]:
        visit = Visit._make(mine if theirs is None else theirs for mine, theirs in zip(visit, other, strict=True))
    if len(versions) > 1:
        aliases = [alias for version in versions for alias in version.aliases]
        visit = visit._replace(aliases=aliases, fields=merged_fields(version.fields for version in versions))
    if visit.start and (is_placeholder(visit.start) or visit.start in _UNIX_EPOCH):
        leave_out("placeholder starts of encounters", 1)
        visit = visit._replace(start=None)
    if visit.end and (visit.ongoing or not plausible_end(visit.start, visit.end)):
        leave_out("ends that are placeholders or impossible, whose encounters count as open", not visit.ongoing)
        visit = visit._replace(end=None, ongoing=visit.ongoing or visit.end > (visit.start or ""))
    return visit


def _wholes(visits: dict[str, Visit], names: dict[str, str], zone: timedelta) -> dict[str, str]:
    """From each visit to the one that it is a part of, or to itself. A stay within another stay is a part of it."""
    parents = {key: names[visit.part_of] for key, visit in visits.items() if visit.part_of in names}
    stays = sorted(
        (clock(visit.start, zone), -clock(visit.end, zone), key)
        for key, visit in visits.items()
        if visit.kind == "inpatient" and visit.start and visit.end and key not in parents and not visit.separate
    )
    outer, reach = "", None
    for start, end, key in stays:
        if reach is not None and max(start, -end) <= reach:
            parents[key] = outer
        else:
            outer, reach = key, last_moment(-end)
    wholes = {}
    for key in visits:
        whole, seen = key, {key}
        while whole in parents and parents[whole] not in seen and len(seen) <= _DEEPEST:
            seen.add(whole := parents[whole])
        wholes[key] = key if whole in parents else whole  # visits that are parts of each other stay apart
    return wholes


@dataclass
class Visits:
    person: Person
    zone: timedelta  # of the patient's clock
    listed: list[Visit]  # oldest first, and then those with no date, as they came
    numbers: dict[str, int]  # from every name of a visit, and of its parts, to its place in `listed`
    places: dict[str, str]  # where each visit was read

    @cached_property
    def fatal_end(self) -> str | None:
        """The end of the visit in which the patient died."""
        return next((visit.end for visit in self.listed if visit.died and visit.end), None)

    @cached_property
    def last_start(self) -> str:
        return max((visit.start or "" for visit in self.listed), default="")

    def is_part(self, name: str | None) -> bool:
        """A part of a stay may have a principal diagnosis of its own, which is not the stay's."""
        if name not in self.numbers:
            return False
        whole = self.listed[self.numbers[name]]
        return name != whole.id and name not in whole.aliases

    def during(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The visit during which each time falls, or NOWHERE: the latest that has begun, else the one that lasts."""
        spans = []
        for visit in self.listed:
            if visit.start:
                start = clock(visit.start, self.zone)
                open_until = start + DAY * (ONGOING_DAYS if visit.ongoing and visit.kind == "inpatient" else 1) - 1
                spans.append((start, last_moment(max(start, clock(visit.end, self.zone))) if visit.end else open_until))
        if not spans or not len(times):
            return np.full(len(times), NOWHERE)
        starts, ends = np.array(spans).T
        longest = np.maximum.accumulate(np.where(ends >= np.maximum.accumulate(ends), np.arange(len(ends)), 0))
        latest = np.searchsorted(starts, np.where(times % DAY, times, times + DAY - 1), "right") - 1
        found = np.where(times <= ends[latest], latest, longest[latest])
        return np.where((latest >= 0) & (times <= ends[found]) & (times != NO_TIME), found, NOWHERE)


def visits_of(charts: Sequence[Chart], leave_out: LeaveOut) -> Visits:
    versions: dict[str, list[tuple[str, Visit]]] = {}
    places: dict[str, str] = {}
    for chart in charts:
        for unit in chart.units.values():
            for item in unit.items:
                if type(item) is Visit:
                    versions.setdefault(item.id, []).append((unit.key, item))
                    places[item.id] = places.get(item.id) or unit.place
    visits = {
        key: _combined([visit for _, visit in sorted(found, key=lambda pair: pair[0])], leave_out)
        for key, found in versions.items()
    }
    starts = sorted(visit.start for visit in visits.values() if visit.start)
    zone = next((zone for zone in map(zone_of, reversed(starts)) if zone is not None), timedelta())
    names = {alias: key for key in sorted(visits) for alias in visits[key].aliases} | {key: key for key in visits}
    wholes = _wholes(visits, names, zone)
    unknown = sum(visit.part_of is not None and visit.part_of not in names for visit in visits.values())
    leave_out("links from an encounter to one that it is part of, which has not come", unknown)
    for key, whole in wholes.items():
        if key != whole:
            leave_out("encounters that are part of another, which gets their facts", 1)
            if visits.pop(key).died:
                visits[whole] = visits[whole]._replace(died=True)
    listed = sorted(
        visits.values(), key=lambda v: (clock(v.start, zone), v.end or "~", v.id) if v.start else (NO_TIME,)
    )
    numbers = {visit.id: number for number, visit in enumerate(listed)}
    admitted = max((visit.start[:10] for visit in listed if visit.start and visit.kind == "inpatient"), default="")
    person = _person(charts, starts, admitted, leave_out)
    return Visits(person, zone, listed, {name: numbers[wholes[key]] for name, key in names.items()}, places)
