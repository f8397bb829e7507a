"""What followed all stored encounters, from the store's counts, and how one encounter's times are read beside them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.store.statistics import Key
from ehr.encounter import MAX_DAYS
from ehr.follow_up import AS_OF, CENSORED, EVENTS, OCCURRED, FollowUp, parse_form
from ehr.timeline.as_of import SHIFTED
from model.survival import Incidence, Integers, incidence

Series = tuple[str, str | None]  # an event's name, and the source that it was derived for, or None where it is stated
DAYS, STATUS, DISCHARGED, AMOUNT = range(4)  # the columns of a table of times; DISCHARGED is 0 for a settled time


class Reach(NamedTuple):
    """How far a source has seen. One whose dates are shifted has no real as-of day, and its longest time serves."""

    as_of: int
    longest: int  # days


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
    def recorded(self) -> dict[Series, Reach]:
        """The series that may be shown. A source that has never recorded an event is taken not to record it."""
        found: dict[Series, Reach] = {}
        for (name, source), counted in self.series.items():
            table = counted.table[counted.table[:, AMOUNT] > 0]
            if source is None and len(table):
                found[name, source] = Reach(0, MAX_DAYS)
            elif source is not None and (table[:, STATUS] == OCCURRED).any():
                as_of = self.as_of.get(source) or int(table[:, DISCHARGED].max())
                found[name, source] = Reach(as_of, int(table[:, DAYS].max()) if as_of == SHIFTED else MAX_DAYS)
        return found

    def overall(self, name: str) -> Incidence | None:
        if name not in self._overall:
            own = [(self.series[key].table, reach) for key, reach in self.recorded.items() if key[0] == name]
            parts = [np.stack((*_seen_by(table, *reach), table[:, AMOUNT])) for table, reach in own]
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
                rows[name] += (days, status, 0, 0, 0, place)
            for name, time in follow_up.get("derived", {}).items():
                if reach := recorded.get((name, follow_up["source"])):
                    rows[name] += (time[DAYS], time[STATUS], time[DISCHARGED] if len(time) > 2 else 0, *reach, place)
        found = {}
        for name, numbers in rows.items():
            table = np.array(numbers).reshape(-1, 6)
            seen = np.array((*_seen_by(table, table[:, 3], table[:, 4]), table[:, 5]))
            if (seen := seen[:, seen[DAYS] >= 0]).size:
                found[name] = seen
        return found


def _seen_by(table: Integers, as_of: Integers | int, longest: Integers | int) -> tuple[Integers, Integers]:
    """Days and statuses as they are known on the as-of day. The days are negative for a discharge after it."""
    days, status, discharged = table[:, DAYS], table[:, STATUS], table[:, DISCHARGED]
    elapsed = np.minimum(as_of - discharged, longest)
    cut = (discharged > 0) & ((status == CENSORED) | (days > elapsed))
    return np.where(cut, elapsed, days), np.where(cut, CENSORED, status)
