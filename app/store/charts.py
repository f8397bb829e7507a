"""The stored timeline: each source's charts, and the index by which a later load finds them."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select

from app.store.database import Database
from app.store.hashing import stable_key
from app.store.reading import VISIBLE
from app.store.tables import chart_names, charts, encounters, writes
from ehr.timeline.chart import UNIT, Chart, unpack
from ehr.timeline.filing import Earlier, Stored
from ehr.timeline.sources import Source

_PAGE = 200
_REVISION = select(writes.c.revision).where(writes.c.id == charts.c.write_id).scalar_subquery()
_VISIBLE = _REVISION.is_not(None)
Name = tuple[int, int]  # a row of `chart_names`


class Kept(NamedTuple):
    """A row of `charts`."""

    number: int
    write_id: int
    key: int
    source: str
    owner: str
    patient_id: str | None  # with the source's id prefix
    packed: bytes


def _short_hash(*parts: str) -> int:
    """SQLite stores 48 bits in six bytes. Two texts may share a hash, so whatever it finds is checked."""
    return stable_key("\0".join(parts)) >> 16


def key(source: str, owner: str) -> int:
    return _short_hash(source, "chart", owner)


def _has(source: str, name: str) -> int:
    return _short_hash(source, "has", name)


def _needs(source: str, name: str) -> int:
    return _short_hash(source, "needs", name)


def names_of(source: str, chart: Chart) -> set[Name]:
    own = key(source, chart.owner)
    held = {(_has(source, name), own) for name in chart.names() | chart.movable()}
    return held | {(_needs(source, name), own) for name in chart.needs()}


def having(database: Database, connection: Connection, column: str, values: Collection[Any]) -> list[Kept]:
    """The published charts with one of these values in a column."""
    if not values:
        return []
    wanted = select(charts).where(database.among(charts.c[column], "values"), _VISIBLE).order_by(charts.c.number)
    return list(map(Kept._make, connection.execute(wanted, {"values": database.listed(list(values))})))


def _pages(connection: Connection, *conditions: ColumnElement[bool]) -> Iterator[list[Kept]]:
    wanted = select(charts).where(*conditions, charts.c.number > bindparam("after")).order_by(charts.c.number)
    after = 0
    while page := list(map(Kept._make, connection.execute(wanted.limit(_PAGE), {"after": after}))):
        yield page
        after = page[-1].number


def without_records(connection: Connection) -> Iterator[Kept]:
    """The charts that have no patient, or whose patient has no encounter."""
    has_record = select(encounters.c.row_id).where(encounters.c.patient_id == charts.c.patient_id, VISIBLE).exists()
    return (it for page in _pages(connection, _VISIBLE, ~has_record) for it in page)


def written_between(connection: Connection, after: int, until: int) -> list[Kept]:
    theirs = charts.c.write_id.in_(select(writes.c.id).where(writes.c.revision.between(after + 1, until)))
    return list(map(Kept._make, connection.execute(select(charts).where(theirs).order_by(charts.c.number))))


def any_of(connection: Connection, source: str) -> bool:
    return connection.scalar(select(charts.c.number).where(charts.c.source == source, _VISIBLE).limit(1)) is not None


def add(database: Database, connection: Connection, rows: Sequence[Kept], names: Collection[Name]) -> None:
    database.insert(connection, charts, rows)
    if names:
        known = select(chart_names).where(database.among(chart_names.c.name, "names"))
        known = known.where(database.among(chart_names.c.chart + 0, "charts"))  # + 0: look each up by its name alone
        both = {
            "names": database.listed(list({n for n, _ in names})),
            "charts": database.listed([it.key for it in rows]),
        }
        found = {(name, chart) for name, chart in connection.execute(known, both)}
        database.insert(connection, chart_names, sorted(set(names) - found))


def remove(database: Database, connection: Connection, numbers: Sequence[int], names: Collection[Name] = ()) -> None:
    if numbers:
        connection.execute(delete(charts).where(database.among(charts.c.number, "n")), {"n": database.listed(numbers)})
    if names:
        one = delete(chart_names).where(chart_names.c.name == bindparam("n"), chart_names.c.chart == bindparam("c"))
        connection.execute(one, [{"n": name, "c": chart} for name, chart in sorted(names)])


def discard(database: Database, connection: Connection, write_id: int) -> bool:
    """Deletes some charts of a write that was never published, and says whether there were any."""
    page = next(_pages(connection, charts.c.write_id == write_id), [])
    published = having(database, connection, "key", [it.key for it in page])
    mine, theirs = (
        {name for it in some for name in names_of(it.source, unpack(it.owner, it.packed))} for some in (page, published)
    )
    remove(database, connection, [it.number for it in page], mine - theirs)
    return bool(page)


class StoredCharts(Earlier):
    def __init__(self, database: Database, connection: Connection, source: Source) -> None:
        self.database, self.connection, self.name, self.prefix = database, connection, source.name, source.id_prefix

    def _stored(self, column: str, values: Collection[Any]) -> list[Stored]:
        return [
            Stored(it.number, it.owner, it.patient_id and it.patient_id.removeprefix(self.prefix), it.packed)
            for it in having(self.database, self.connection, column, values)
            if it.source == self.name
        ]

    def charts(self, owners: Collection[str]) -> list[Stored]:
        wanted = set(owners)
        return [it for it in self._stored("key", [key(self.name, owner) for owner in wanted]) if it.owner in wanted]

    def of_patients(self, patient_ids: Collection[str]) -> list[Stored]:
        return self._stored("patient_id", [self.prefix + patient_id for patient_id in patient_ids])

    def _listed_under(self, hashes: Collection[int]) -> list[tuple[int, str]]:
        wanted = select(chart_names.c.name, charts.c.owner).join(charts, charts.c.key == chart_names.c.chart)
        wanted = wanted.where(self.database.among(chart_names.c.name, "names"), _VISIBLE)
        wanted = wanted.where(charts.c.source == self.name)
        return [
            (n, owner) for n, owner in self.connection.execute(wanted, {"names": self.database.listed(list(hashes))})
        ]

    def holders(self, names: Collection[str]) -> list[tuple[str, str]]:
        hashed = {_has(self.name, name): name for name in names}
        own = [(it, it) for it in self._owners(names) if it.startswith(UNIT)]
        return own + [(hashed[number], owner) for number, owner in self._listed_under(hashed)]

    def _owners(self, names: Collection[str]) -> list[str]:
        wanted = select(charts.c.owner).where(self.database.among(charts.c.key, "keys"), _VISIBLE)
        wanted = wanted.where(charts.c.source == self.name)
        keys = self.database.listed([key(self.name, name) for name in names])
        return sorted(set(self.connection.scalars(wanted, {"keys": keys})).intersection(names))

    def dependents(self, names: Collection[str]) -> list[str]:
        return self._owners(names) + [owner for _, owner in self._listed_under([_needs(self.name, n) for n in names])]
