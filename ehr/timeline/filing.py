"""Merges one source's new units and rows into its stored charts, and finds the patient of each chart."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple, Self, TypeVar

import numpy as np

from ehr.timeline.chart import PATIENT, UNIT, VISIT, Chart, drop_restated, later, owner_of, unpack
from ehr.timeline.facts import Person, Unit
from ehr.timeline.groups import Groups
from ehr.timeline.rows import ROW, Rows, Table, Terms, by_patient, joined, replaced

REPLACED = "earlier rows of an encounter that came again"
_PAGE = 200
_LONGEST_CHAIN = 20  # of merges and aliases
_ITEM_BYTES = 400
T = TypeVar("T")


class Stored(NamedTuple):
    number: int
    owner: str
    patient_id: str | None  # None while the chart has no patient
    packed: bytes


class Filed(NamedTuple):
    chart: Chart
    stored: Stored | None  # the version that it replaces


class Earlier:
    """The source's stored charts. This class has none, and the store's subclass reads them from the database."""

    def charts(self, owners: Collection[str]) -> list[Stored]:
        return []

    def of_patients(self, patient_ids: Collection[str]) -> list[Stored]:
        return []

    def holders(self, names: Collection[str]) -> list[tuple[str, str]]:
        """Pairs of a name and the owner of a chart whose `names` or `movable` may have it."""
        return []

    def dependents(self, names: Collection[str]) -> list[str]:
        """The owners of the charts that are filed under one of these names, or need one."""
        return []


class _Piece(NamedTuple):
    export: str
    array: bytes
    visits: list[str]


_Arrival = Unit | _Piece | Chart | str  # a text is the key of a unit that has moved to another chart


def pages(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while page := list(islice(remaining, size)):
        yield page


class Filing:
    """Call `add` with all that a load has read, and then iterate over `patients` once.

    A unit that was posted after revision `since` outranks what is added here. `posted` is the revision of a write
    that comes over HTTP, and 0 for a load.
    """

    def __init__(self, earlier: Earlier | None = None, since: float = np.inf, posted: int = 0) -> None:
        self.earlier, self.since, self.posted = earlier or Earlier(), since, posted
        self.left_out: Counter[str] = Counter()
        self.definition: Callable[[str], Unit | None] = lru_cache(1 << 14)(self._definition)
        self._names_in = lru_cache(1 << 10)(self._read_names)
        self._terms = Terms()
        self._held = ExitStack()
        self._movable: Groups[Unit] = self._held.enter_context(Groups())
        self._arrivals: Groups[_Arrival] = self._held.enter_context(Groups())
        self._charts: Groups[Filed] = self._held.enter_context(Groups())
        self._names: Groups[str] = self._held.enter_context(Groups())  # from a name to the chart that now has it
        self._links: Groups[tuple[str | None, str | None]] = self._held.enter_context(Groups())
        self._owners: Groups[str | None] = self._held.enter_context(Groups())  # from a patient to their charts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._held.__exit__(*error)  # type: ignore[arg-type]

    def add(self, read: Unit | Table) -> None:
        if isinstance(read, Table):
            for patient, array, visits in by_patient(read, self._terms):
                self._arrivals.add(PATIENT + patient, _Piece(read.export, array.tobytes(), visits), array.nbytes)
        elif read.movable:
            self._movable.add(read.key, read, _ITEM_BYTES * (1 + len(read.items)))
        else:
            self._arrivals.add(owner_of(read), read, _ITEM_BYTES * (1 + len(read.items)))

    def restore(self, chart: Chart) -> None:
        """Adds all that a chart of another store holds."""
        for unit in chart.units.values():
            if unit.movable and unit.items:
                self.add(unit)
        staying = {key: unit for key, unit in chart.units.items() if not (unit.movable and unit.items)}
        self._arrivals.add(chart.owner, Chart(chart.owner, staying, chart.rows, titles=chart.titles), _size(chart))

    def revisit(self, patient_id: str) -> None:
        """Makes `patients` include this stored patient, though nothing new has come for them."""
        self._owners.add(PATIENT + patient_id, None)

    def _latest(self, versions: Iterable[Unit]) -> Unit:
        """The unit that is kept of one key's versions in this load, which are given in order."""
        latest: Unit | None = None
        for export, run in groupby(versions, lambda unit: unit.export):
            units = list(run)
            if export is not None and len(units) > 1:
                units = [units[0]._replace(items=[item for unit in units for item in unit.items])]
            for unit in units:
                self.left_out[REPLACED] += latest is not None and not unit.movable and bool(unit.place)
                # A deletion belongs in the chart of what it deletes.
                owned = unit if unit.items or latest is None else unit._replace(patient=latest.patient)
                latest = later(latest, owned)
        assert latest
        return latest

    def _stands(self, chart: Chart, unit: Unit) -> Unit | None:
        """The unit as it enters the chart, or None where the chart's own version outranks it."""
        old = chart.units.get(unit.key)
        new = later(old, unit)
        return None if new is old or chart.posted.get(unit.key, 0) > self.since else new

    def _move(self) -> None:
        """Sends each movable unit to its chart, and takes it out of any other that held it."""
        for page in pages(self._movable, 10 * _PAGE):
            holders: dict[str, list[str]] = {}
            for name, holder in self.earlier.holders([UNIT + key for key, _ in page]):
                holders.setdefault(name[1:], []).append(holder)
            units = [self._latest(versions) for _, versions in page]
            moved = {holder for unit in units for holder in holders.get(unit.key, ()) if holder != owner_of(unit)}
            charts = {it.owner: unpack(it.owner, it.packed) for it in self.earlier.charts(moved)}
            for unit in units:
                owner = owner_of(unit)
                others = [charts[holder] for holder in holders.get(unit.key, ()) if holder != owner]
                others = [chart for chart in others if unit.key in chart.units]
                if others and not unit.items:
                    owner = others.pop().owner
                if all(self._stands(chart, unit) for chart in others):
                    self._arrivals.add(owner, unit, _ITEM_BYTES * (1 + len(unit.items)))
                    for chart in others:
                        self._arrivals.add(chart.owner, unit.key)

    def _merge(self, chart: Chart, arrivals: list[_Arrival]) -> None:
        if wholes := [it.export for it in arrivals if isinstance(it, Unit) and it.whole]:
            chart.units, chart.rows = (
                {key: chart.units[key] for key, at in chart.posted.items() if at > self.since},
                None,
            )
            chart.posted = {key: chart.posted[key] for key in chart.units}
            order = list(dict.fromkeys(it.export for it in arrivals if isinstance(it, Unit | _Piece) and it.export))
            outdated = order[: order.index(wholes[-1])] if wholes[-1] else []
            arrivals = [it for it in arrivals if not (isinstance(it, Unit | _Piece) and it.export in outdated)]
        versions: dict[str, list[Unit]] = {}
        exports: dict[str, list[Rows]] = {}
        for arrival in arrivals:
            if isinstance(arrival, Unit):
                versions.setdefault(arrival.key, []).append(arrival)
            elif isinstance(arrival, _Piece):
                rows = Rows(np.frombuffer(arrival.array, ROW), self._terms.listed, arrival.visits)
                exports.setdefault(arrival.export, []).append(rows)
            elif isinstance(arrival, Chart):
                versions |= {key: [unit] for key, unit in arrival.units.items()}
                chart.rows = replaced(chart.rows, arrival.rows) if arrival.rows else chart.rows
                chart.titles |= arrival.titles
            else:
                chart.units.pop(arrival, None)
                chart.posted.pop(arrival, None)
        for key, units in versions.items():
            if unit := self._stands(chart, self._latest(units)):
                chart.units[key] = unit
                if self.posted:
                    chart.posted[key] = self.posted
        drop_restated(chart, [it for it in arrivals if isinstance(it, Unit) and it.restates])
        for parts in exports.values():
            chart.rows = replaced(chart.rows, joined(parts))

    def _file(self, page: list[tuple[str, list[_Arrival]]]) -> set[str]:
        """Makes these charts anew, and gives the stored charts whose patient or codes may change with them."""
        stored = {it.owner: it for it in self.earlier.charts([owner for owner, _ in page])}
        names: set[str] = set()
        for owner, arrivals in page:
            old = stored.get(owner)
            chart = unpack(owner, old.packed) if old else Chart(owner)
            before, units = chart.names(), _stated(chart)
            self._merge(chart, arrivals)
            for name in (now := chart.names()):
                self._names.add(name, owner)
            # Thousands of patients may need one Medication, which a feed sends again every night.
            if not (chart.is_definition and arrivals and units == _stated(chart)):
                names |= {owner, *before, *now}
            self._links.add(owner, _link(chart))
            if chart.rows and chart.rows.terms is self._terms.listed:
                chart.rows = chart.rows._replace(terms=())  # they are not copied to the disk with each chart
            self._charts.add(owner, Filed(chart, old), _size(chart))
            if old and old.patient_id is not None:
                self.revisit(old.patient_id)
        return set(self.earlier.dependents(names))

    def _chart(self, owner: str) -> Filed | None:
        for filed in self._charts.get(owner):
            if filed.chart.rows and not filed.chart.rows.terms:
                filed.chart.rows = filed.chart.rows._replace(terms=self._terms.listed)
            return filed
        return next((Filed(unpack(owner, it.packed), it) for it in self.earlier.charts([owner])), None)

    def _holder(self, name: str) -> str | None:
        if owners := self._names.get(name):
            return min(owners)
        return min((owner for _, owner in self.earlier.holders([name]) if name in self._names_in(owner)), default=None)

    def _read_names(self, owner: str) -> set[str]:
        return filed.chart.names() if (filed := self._chart(owner)) else set()

    def _definition(self, name: str) -> Unit | None:
        filed = self._chart(UNIT + name)
        if not filed and (owner := self._holder(UNIT + name)) and owner.startswith(UNIT):
            filed = self._chart(owner)
        return next(iter(filed.chart.units.values()), None) if filed else None

    def _patient_of(self, owner: str) -> str | None:
        """Follows aliases and merges. Patients who are merged into each other share the least of their ids."""
        seen: list[str] = []
        while not owner.startswith(UNIT) and len(seen) < _LONGEST_CHAIN:
            if owner in seen:
                return min((it[1:] for it in seen[seen.index(owner) :] if it[1:2] != "?"), default=None)
            seen.append(owner)
            if not (links := self._links.get(owner)) and (filed := self._chart(owner)):
                links = [_link(filed.chart)]
            patient_id, following = links[0] if links else _link(Chart(owner))
            if following is None and patient_id is None:
                following = self._holder(owner)
            if following is None:
                return patient_id
            owner = following
        return None

    def patients(self) -> Iterator[tuple[str | None, list[Filed]]]:
        """Each patient whom the load touches, with all their charts. A chart with no patient comes alone."""
        self._move()
        waiting: set[str] = set()
        for page in pages(self._arrivals, _PAGE):
            waiting |= self._file(page)
        while waiting := {owner for owner in waiting if not self._links.get(owner)}:
            waiting = {it for page in pages(sorted(waiting), _PAGE) for it in self._file([(o, []) for o in page])}
        for owner, _ in self._links:
            patient_id = self._patient_of(owner)
            self._owners.add(UNIT + owner if patient_id is None else PATIENT + patient_id, owner)
        for group in pages(self._owners, _PAGE):
            others: dict[str | None, list[Filed]] = {}
            for it in self.earlier.of_patients([key[1:] for key, _ in group if key.startswith(PATIENT)]):
                if not self._links.get(it.owner):
                    others.setdefault(it.patient_id, []).append(Filed(unpack(it.owner, it.packed), it))
            for key, owners in group:
                patient_id = key[1:] if key.startswith(PATIENT) else None
                filed = [it for it in map(self._chart, filter(None, owners)) if it] + others.get(patient_id, [])
                yield patient_id, sorted(filed, key=lambda it: it.chart.owner)


def _size(chart: Chart) -> int:
    items = sum(1 + len(unit.items) for unit in chart.units.values())
    return _ITEM_BYTES * items + (chart.rows.array.nbytes if chart.rows else 0)


def _stated(chart: Chart) -> list[object]:
    return [(list(unit.items), list(unit.aliases)) for unit in chart.units.values()] if chart.is_definition else []


def _link(chart: Chart) -> tuple[str | None, str | None]:
    """The chart's own patient id, and the name of the patient whom it was merged into."""
    if chart.owner.startswith((VISIT, UNIT)):
        return None, None
    people = list(chart.items(Person))
    if any(person.deleted for person in people):
        return None, None
    name = chart.owner[1:]
    own = next((person.id for person in people if person.id), None if name.startswith("?") else name)
    merged = next(
        (PATIENT + it.merged_into for it in people if it.merged_into not in (None, name) and it.merged_into), None
    )
    return own, merged
