"""The counter row, which puts all writes in one order."""

import secrets
from array import array
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ClauseElement, Connection, func, insert, select, update

from app.store.database import Database
from app.store.tables import state, writes


class State(NamedTuple):
    revision: int
    write_id: int
    model_id: str | None
    terminology: int
    reindexed: int
    erased: int


class Stale(Exception):
    """The store has moved on since this work began, so it must begin again."""


_STATE = select(*(state.c[name] for name in State._fields))


def _state(_: Database) -> ClauseElement:
    return _STATE


def current(database: Database) -> State:
    return State(*database.quick(_state)[0])


def seen_by(connection: Connection) -> State:
    return State(*connection.execute(_STATE).one())


def locked(connection: Connection) -> State:
    """The state, which nobody else can change until this transaction ends."""
    return State(*connection.execute(_STATE.with_for_update()).one())


def begin_write(connection: Connection) -> int:
    write_id = secrets.randbits(63)
    connection.execute(insert(writes).values(id=write_id, added=0, abandoned=False))
    return write_id


def advance(
    connection: Connection,
    now: State,
    write_id: int | None = None,
    added: int = 0,
    patients: bytes | None = None,
    **changes: object,
) -> None:
    """Makes revision `now.revision + 1` of the locked state, which publishes the write's rows."""
    write_id = begin_write(connection) if write_id is None else write_id
    mine = update(writes).where(writes.c.id == write_id, ~writes.c.abandoned)
    if not connection.execute(mine.values(revision=now.revision + 1, added=added, patients=patients)).rowcount:
        raise Stale
    connection.execute(update(state).values(revision=now.revision + 1, write_id=write_id, **changes))


def reserve_rows(connection: Connection, count: int) -> range:
    end = connection.execute(update(state).values(next_row=state.c.next_row + count).returning(state.c.next_row))
    stop: int = end.scalar_one()
    return range(stop - count, stop)


def published(connection: Connection, write_ids: Iterable[int]) -> dict[int, int]:
    """The revision of each of these writes that is part of this database's history."""
    found = select(writes.c.id, writes.c.revision).where(writes.c.id.in_(write_ids), writes.c.revision.is_not(None))
    return {row.id: row.revision for row in connection.execute(found)}


def added_since(connection: Connection, revision: int, besides: int = -1) -> int:
    total = select(func.sum(writes.c.added)).where(writes.c.revision > revision, writes.c.id != besides)
    return int(connection.scalar(total) or 0)


def touched_since(connection: Connection, revision: int) -> set[int]:
    """The keyed hashes of the patients whom requests have written or deleted after this revision."""
    lists = connection.scalars(select(writes.c.patients).where(writes.c.revision > revision))
    return {key for packed in lists if packed for key in array("q", packed)}


def forget_touched(connection: Connection) -> None:
    """The caller holds the bulk lock, so no load needs them."""
    connection.execute(update(writes).where(writes.c.patients.is_not(None)).values(patients=None))


def scrub(database: Database) -> None:
    """Clears deleted data out of the database's files, if anything was deleted or replaced since the last time."""
    if erased := current(database).erased:
        database.scrub()
        with database.writing() as connection:
            connection.execute(update(state).where(state.c.erased == erased).values(erased=0))
