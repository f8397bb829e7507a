"""A chart: the current units that one source has filed under one name, and the bytes in which it is stored.

A chart's owner is a name with a prefix: `P` and a patient's id, `V` and a visit's id, or `U` and a unit's key. Most
patients have one chart for each source. They have more after a merge, or where facts name only their visit.
"""

import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import orjson

from ehr.timeline.facts import Fact, Item, Person, Unit, Visit
from ehr.timeline.rows import ROW, Rows, Term, compact

PATIENT, VISIT, UNIT = "P", "V", "U"
_ITEMS = (Person, Visit, Fact)
_COLUMNS = ("key", "time", "number", "term", "visit")
_STEPPED = ("key", "time")  # stored as differences, which are small
I = TypeVar("I", Person, Visit, Fact)  # noqa: E741


@dataclass
class Chart:
    owner: str
    units: dict[str, Unit] = field(default_factory=dict)
    rows: Rows | None = None
    posted: dict[str, int] = field(default_factory=dict)  # the revision of each unit that came over HTTP
    titles: dict[str, str] = field(default_factory=dict)  # of its codes, as the source gave them

    def items(self, kind: type[I]) -> Iterator[I]:
        return (item for unit in self.units.values() for item in unit.items if type(item) is kind)

    @property
    def is_definition(self) -> bool:
        return self.owner.startswith(UNIT)

    @property
    def is_empty(self) -> bool:
        return not self.units and not (self.rows and len(self.rows.array))

    def names(self) -> set[str]:
        """The names by which other charts may refer to this one's patient, visits or units."""
        names = {PATIENT + name for person in self.items(Person) for name in (person.id, *person.aliases) if name}
        if self.owner.startswith(PATIENT):
            names |= {VISIT + name for visit in self.items(Visit) for name in (visit.id, *visit.aliases)}
        if self.is_definition:
            names |= {UNIT + name for unit in self.units.values() for name in unit.aliases}
        return names - {self.owner}

    def codes(self) -> set[str]:
        terms = [self.rows.terms[n] for n in np.unique(self.rows.array["term"]).tolist()] if self.rows else []
        return {code for code in [it.code for it in self.items(Fact)] + [it.code for it in terms] if code}

    def movable(self) -> set[str]:
        return {UNIT + key for key, unit in self.units.items() if unit.movable} - {self.owner}

    def needs(self) -> set[str]:
        """The names outside this chart on which its patient or its codes depend."""
        own = {name for unit in self.units.values() for name in (unit.key, *unit.aliases)}
        needs = {UNIT + fact.ref for fact in self.items(Fact) if fact.ref and fact.ref not in own}
        return needs | {PATIENT + person.merged_into for person in self.items(Person) if person.merged_into}


def owner_of(unit: Unit) -> str:
    if unit.patient is not None:
        return PATIENT + unit.patient
    for item in unit.items:
        if name := item.id if isinstance(item, Visit) else item.visit if isinstance(item, Fact) else None:
            return VISIT + name
    return UNIT + unit.key


def later(old: Unit | None, new: Unit) -> Unit:
    """Which of two versions is kept, when `new` arrives after `old`."""
    if old is None or old.version is None:
        return new
    if new.version is None:  # a deletion has no version, and must outrank the version that it deleted
        return new if new.items else new._replace(version=math.nextafter(old.version, math.inf)) if old.items else old
    return old if new.version < old.version else new


def drop_restated(chart: Chart, arrivals: Sequence[Unit]) -> None:
    """Removes the units that a later one replaces under another key. `arrivals` are in the chart already."""
    turns = {unit.key: turn for turn, unit in enumerate(arrivals)}
    by_ending: dict[str, list[str]] = {}
    for key in chart.units if arrivals else ():
        by_ending.setdefault(key.rpartition("/")[2], []).append(key)
    for turn, unit in enumerate(arrivals):
        for key in by_ending[unit.key.rpartition("/")[2]]:
            if turns.get(key, -1) < turn and key in chart.units and unit.restates and unit.restates(chart.units[key]):
                del chart.units[key]


def _short(item: Item) -> list[Any]:
    """An item's kind and values, without the defaults at its end."""
    values, defaults = [None if value in ((), []) else value for value in item], item._field_defaults
    while values and values[-1] in (None, defaults.get(item._fields[len(values) - 1])):
        values.pop()
    return [_ITEMS.index(type(item)), *values]


def _item(kind: int, *values: Any) -> Item:
    item: Item = _ITEMS[kind](*values, *(None,) * (kind == 2 and len(values) == 1))
    return item._replace(aliases=()) if not isinstance(item, Fact) and item.aliases is None else item


def pack(chart: Chart) -> bytes:
    """The same chart always gives the same bytes, so that a load can tell that it changes nothing."""
    rows = compact(chart.rows) if chart.rows and len(chart.rows.array) else None
    units = [(u.key, list(map(_short, u.items)), u.movable, u.version, u.aliases) for u in chart.units.values()]
    text = orjson.dumps(
        [units, chart.posted, chart.titles, rows and rows.terms, rows and rows.visits], tuple, orjson.OPT_SORT_KEYS
    )
    parts = [struct.pack("<I", len(text)), text]
    for name in _COLUMNS if rows else ():
        assert rows
        column = np.ascontiguousarray(rows.array[name])
        if name in _STEPPED:
            column = np.diff(column, prepend=column.dtype.type(0))
        # Byte shuffle: all the values' first bytes come first, then their second bytes, which compresses far better.
        parts.append((column if name == "number" else column.view(np.uint8).reshape(len(column), -1).T).tobytes())
    return zlib.compress(b"".join(parts), 4)


def unpack(owner: str, packed: bytes) -> Chart:
    data = zlib.decompress(packed)
    start = 4 + struct.unpack_from("<I", data)[0]
    units, posted, titles, terms, visits = orjson.loads(data[4:start])
    patient = owner[1:] if owner.startswith(PATIENT) else None
    chart = Chart(owner, posted=posted, titles=titles)
    for key, items, movable, version, aliases in units:
        chart.units[key] = Unit(key, patient, [_item(*item) for item in items], "", movable, version, aliases)
    if terms:
        array = np.empty((len(data) - start) // ROW.itemsize, ROW)
        for name in _COLUMNS:
            kind = ROW[name]
            raw = np.frombuffer(data, np.uint8, len(array) * kind.itemsize, start)
            column = (raw if name == "number" else raw.reshape(kind.itemsize, -1).T.ravel()).view(kind)
            array[name] = column.cumsum() if name in _STEPPED else column
            start += len(raw)
        chart.rows = Rows(array, [Term(*term) for term in terms], visits)
    return chart
