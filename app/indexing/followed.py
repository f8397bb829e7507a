"""What followed all stored encounters, from the store's counts, and how one encounter's times are read beside them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

import numpy as np

from app.store.statistics import Key
from ehr.follow_up import AS_OF, CENSORED, EVENTS, OCCURRED, FollowUp, parse_form
from model.survival import Incidence, Integers, incidence

Series = tuple[str, str | None]  # an event's name, and the source that it was derived for, or None where it is stated
DAYS, STATUS, DISCHARGED, AMOUNT = range(4)  # the columns of a table of times; DISCHARGED is 0 for a settled time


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


NOTHING = Counted({}, np.empty((0, 4), np.int64))


@dataclass(frozen=True, eq=False)
class Followed:
    """The times of all stored encounters at one revision."""

    series: dict[Series, Counted] = field(default_factory=dict)
    as_of: dict[str, int] = field(default_factory=dict)  # each source's day number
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
    def recorded(self) -> dict[Series, int]:
        """The series that may be shown, each with its as-of day.

        A source that has never once recorded a death or a readmission is taken not to record it.
        """
        found: dict[Series, int] = {}
        for (name, source), counted in self.series.items():
            table = counted.table[counted.table[:, AMOUNT] > 0]
            if source is None and len(table):
                found[name, source] = 0
            elif source is not None and (table[:, STATUS] == OCCURRED).any():
                found[name, source] = self.as_of.get(source) or latest_day(table[:, DISCHARGED])
        return found

    def overall(self, name: str) -> Incidence | None:
        if name not in self._overall:
            own = [(self.series[key].table, as_of) for key, as_of in self.recorded.items() if key[0] == name]
            parts = [np.stack((*_seen_by(table, as_of), table[:, AMOUNT])) for table, as_of in own]
            days, status, amounts = np.concatenate([np.empty((3, 0), np.int64), *parts], axis=1)
            kept = (days >= 0) & (amounts > 0)
            self._overall[name] = incidence(days[kept], status[kept], amounts[kept]) if kept.any() else None
        return self._overall[name]

    def times(self, follow_ups: Sequence[FollowUp]) -> dict[str, Integers]:
        """For each event that may be shown, the days, statuses and places of the encounters that have a time for it."""
        rows: dict[str, list[int]] = defaultdict(list)
        recorded = self.recorded
        for place, follow_up in enumerate(follow_ups):
            for name, (days, status) in follow_up.get("stated", {}).items():
                rows[name] += (days, status, 0, 0, place)
            for name, time in follow_up.get("derived", {}).items():
                if (as_of := recorded.get((name, follow_up["source"]))) is not None:
                    rows[name] += (time[DAYS], time[STATUS], time[DISCHARGED] if len(time) > 2 else 0, as_of, place)
        found = {}
        for name, numbers in rows.items():
            table = np.array(numbers).reshape(-1, 5)
            seen = np.array((*_seen_by(table, table[:, 3]), table[:, 4]))
            if (seen := seen[:, seen[DAYS] >= 0]).size:
                found[name] = seen
        return found


def latest_day(days: Integers) -> int:
    """The as-of day of a source that has none: its latest day up to today, unless most of them are in the future."""
    days = days[days > 0]
    past = days[days <= date.today().toordinal()]
    return int((past if 2 * len(past) > len(days) else days).max(initial=0))


def _seen_by(table: Integers, as_of: Integers | int) -> tuple[Integers, Integers]:
    """Days and statuses as they are known on the as-of day. The days are negative for a discharge after it."""
    days, status, discharged = table[:, DAYS], table[:, STATUS], table[:, DISCHARGED]
    elapsed = as_of - discharged
    cut = (discharged > 0) & ((status == CENSORED) | (days > elapsed))
    return np.where(cut, elapsed, days), np.where(cut, CENSORED, status)
