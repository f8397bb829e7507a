"""The times to events of all stored encounters, from the store's counts, and how far each source has followed them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from app.store.statistics import Key
from ehr import follow_up as readings
from ehr.encounter import MAX_DAYS
from ehr.follow_up import AS_OF, CENSORED, DEATH, EVENTS, OCCURRED, READMISSION, FollowUp, Time, parse_form
from ehr.timeline.as_of import SHIFTED
from model.survival import Incidence, Integers, incidence

Series = tuple[str, str | None]  # a time's name, and the source that it was derived for, or None where it is stated
DAYS, STATUS, FIRST_DAY, AMOUNT = range(4)  # the columns of a table of times; FIRST_DAY is 0 for a settled time
# Until when a patient without the event is followed: a day that the records state, the source's as-of date, or the
# patient's last encounter. It is unknown where a source records later deaths, and does not say that it knows of all.
Censoring = Literal["stated", "as_of", "last_contact", "unknown"]
_LATER_DEATHS = 0.25  # a source knows of deaths outside its care if at least this share of its deaths are such
_MISDATED = 0.05  # this share of deaths may precede a "last seen alive" date, by mistake


class Shown(NamedTuple):
    """The event that a series counts for, and how far its source has followed it.

    A source whose dates are shifted has no real as-of day, so its longest time serves instead.
    """

    event: str
    censoring: Censoring
    as_of: int = SHIFTED
    longest: int = MAX_DAYS


@dataclass(frozen=True)
class Counted:
    """One series' distinct times. `rows` finds a time in `table` by the form of its key."""

    rows: dict[str, int]
    table: Integers

    def updated(self, amounts: Mapping[str, int]) -> "Counted":
        unseen = [form for form in amounts if form not in self.rows]
        rows = self.rows | {form: row for row, form in enumerate(unseen, len(self.rows))}
        added = [(*parse_form(form)[0], 0, 0)[:4] for form in unseen]
        table = np.concatenate((self.table, np.array(added, np.int64).reshape(-1, 4)))
        table[[rows[form] for form in amounts], AMOUNT] = list(amounts.values())
        return Counted(rows, table)

    @cached_property
    def present(self) -> Integers:
        """The times that some stored encounter still has."""
        return np.asarray(self.table[self.table[:, AMOUNT] > 0])

    def total(self, status: int) -> int:
        return int(self.table[self.table[:, STATUS] == status, AMOUNT].sum())


NOTHING = Counted({}, np.empty((0, 4), np.int64))


@dataclass(frozen=True, eq=False)
class Followed:
    """The times of all stored encounters at one revision."""

    series: dict[Series, Counted] = field(default_factory=dict)
    as_of: dict[str, int] = field(default_factory=dict)  # each source's day number
    knows_all_deaths: bool = False  # what to assume where the censoring is unknown
    _overall: dict[str, Incidence | None] = field(default_factory=dict, init=False)

    def updated(self, amounts: Iterable[tuple[Key, int]]) -> "Followed":
        """Takes the present amounts of the statistics that have changed, and ignores those of other kinds."""
        changed: dict[Series, dict[str, int]] = defaultdict(dict)
        as_of = self.as_of.copy()
        for (kind, name, form), amount in amounts:
            if kind == EVENTS:
                changed[name, parse_form(form)[1]][form] = amount
            elif kind == AS_OF:
                as_of[name] = amount
        if not changed and as_of == self.as_of:
            return self
        series = {key: self.series.get(key, NOTHING).updated(own) for key, own in changed.items()}
        return Followed(self.series | series, as_of)

    @cached_property
    def shown(self) -> dict[Series, Shown]:
        """The series that count. A source that has never recorded an event is taken not to record it."""
        found: dict[Series, Shown] = {}
        by_source: dict[str, dict[str, Counted]] = defaultdict(lambda: defaultdict(lambda: NOTHING))
        for (name, source), counted in self.series.items():
            if source is None:
                found[name, source] = Shown(name, "stated")
            else:
                by_source[source][name] = counted
        for source, own in by_source.items():
            as_of = self.as_of.get(source) or max(int(it.present[:, FIRST_DAY].max(initial=0)) for it in own.values())
            deaths = _death_readings(own, as_of, self.knows_all_deaths)
            found |= {(name, source): shown for name, shown in deaths.items()}
            if own[READMISSION].total(OCCURRED):
                found[READMISSION, source] = Shown(READMISSION, "as_of", as_of, _longest(own[READMISSION], as_of))
        return {key: shown for key, shown in found.items() if len(self.series.get(key, NOTHING).present)}

    @cached_property
    def censoring(self) -> dict[str, Censoring]:
        """For each event, the censoring that most of the stored encounters have."""
        counts: Counter[tuple[str, Censoring]] = Counter()
        for key, shown in self.shown.items():
            counts[shown.event, shown.censoring] += int(self.series[key].table[:, AMOUNT].sum())
        return dict(sorted(counts, key=lambda pair: (counts[pair], pair)))

    @cached_property
    def at_best(self) -> "Followed":
        """The same times, where everybody with no recorded death is taken to be alive if the censoring is unknown."""
        return Followed(self.series, self.as_of, knows_all_deaths=True)

    def overall(self, event: str) -> Incidence | None:
        if event not in self._overall:
            own = [(self.series[key].present, shown) for key, shown in self.shown.items() if shown.event == event]
            parts = [np.stack((*_seen_by(table, it), table[:, AMOUNT])) for table, it in own]
            days, status, amounts = np.concatenate([np.empty((3, 0), np.int64), *parts], axis=1)
            if self.censoring.get(event) == "unknown":
                _end_with_the_living(days, status)
            kept = days >= 0
            self._overall[event] = incidence(days[kept], status[kept], amounts[kept]) if kept.any() else None
        return self._overall[event]

    def times(self, follow_ups: Sequence[FollowUp]) -> dict[str, Integers]:
        """For each event that may be shown, the days, statuses and places of the encounters that have a time for it."""
        rows: dict[str, list[int]] = defaultdict(list)
        shown = self.shown
        for place, follow_up in enumerate(follow_ups if shown else ()):
            if "stated" in follow_up:
                for name, time in follow_up["stated"].items():
                    rows[name] += (*time, place)
            if "derived" in follow_up:
                source = follow_up["source"]
                for name, time in follow_up["derived"].items():
                    if own := shown.get((name, source)):
                        days, status = time if len(time) == 2 else _one_seen_by(time, own)
                        if days >= 0:
                            rows[own.event] += (days, status, place)
        found = {name: np.array(numbers, np.int64).reshape(-1, 3).T for name, numbers in rows.items()}
        if DEATH in found and self.censoring.get(DEATH) == "unknown":
            _end_with_the_living(found[DEATH][DAYS], found[DEATH][STATUS])
        return found


def _end_with_the_living(days: Integers, status: Integers) -> None:
    """Ends follow-up with that of the last living patient. Past it only the dead are followed, and the risk is 1."""
    if (status == CENSORED).any():
        last = days[status == CENSORED].max()
        status[days > last] = CENSORED
        days[days > last] = last


def _death_readings(own: Mapping[str, Counted], as_of: int, knows_all_deaths: bool) -> dict[str, Shown]:
    """Chooses the readings of one source's times to death. Nobody counts as alive for longer than the records say."""
    dead = own[readings.DEAD_AT_DEATH]
    later = dead.total(OCCURRED) - own[readings.DEAD_AT_CONTACT].total(OCCURRED)
    # Nobody dies before they were last seen alive, while a source that states a cutoff has many deaths before it.
    is_last_seen = own[DEATH].total(OCCURRED) <= _MISDATED * own[readings.DEAD_AFTER_LAST_SEEN].total(OCCURRED)
    chosen: dict[str, Censoring] = {DEATH: "stated"}
    chosen[readings.DEAD_AFTER_LAST_SEEN if is_last_seen else readings.DEAD_AT_CUTOFF] = "stated"
    if own[DEATH].total(CENSORED) > own[readings.ALIVE_AT_CONTACT].total(CENSORED):
        # Most of the living have a `followed_until`. The dead need none.
        chosen |= {readings.DEAD_AT_DEATH: "stated", readings.ALIVE_AT_CONTACT: "stated"}
    elif later and later >= _LATER_DEATHS * dead.total(OCCURRED):
        alive = readings.ALIVE_AT_AS_OF if knows_all_deaths else readings.ALIVE_AT_CONTACT
        chosen |= dict.fromkeys((readings.DEAD_AT_DEATH, alive), "as_of" if knows_all_deaths else "unknown")
    else:
        chosen |= {readings.DEAD_AT_CONTACT: "last_contact", readings.ALIVE_AT_CONTACT: "last_contact"}
    if not any(own[name].total(OCCURRED) for name in chosen):
        return {}
    # A source may know of deaths for years after its latest encounter. A death in the future is a typing error.
    death_days = dead.present[:, FIRST_DAY] + dead.present[:, DAYS]
    as_of = int(death_days[death_days <= date.today().toordinal()].max(initial=as_of))
    return {name: Shown(DEATH, censoring, as_of, _longest(dead, as_of)) for name, censoring in chosen.items()}


def _longest(counted: Counted, as_of: int) -> int:
    return int(counted.present[:, DAYS].max(initial=0)) if as_of == SHIFTED else MAX_DAYS


def _one_seen_by(time: Time, shown: Shown) -> tuple[int, int]:
    """The days and status as they are known on the as-of day. The days are negative for a time that starts after it."""
    days, status, first_day = time
    elapsed = min(shown.as_of - first_day, shown.longest)
    return (elapsed, CENSORED) if status == CENSORED or days > elapsed else (days, status)


def _seen_by(table: Integers, shown: Shown) -> tuple[Integers, Integers]:
    """`_one_seen_by` for a whole table."""
    days, status, first_day = table[:, DAYS], table[:, STATUS], table[:, FIRST_DAY]
    elapsed = np.minimum(shown.as_of - first_day, shown.longest)
    cut = (first_day > 0) & ((status == CENSORED) | (days > elapsed))
    return np.where(cut, elapsed, days), np.where(cut, CENSORED, status)
