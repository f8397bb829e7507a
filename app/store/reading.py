"""Reads stored encounters. A row is visible once its write has a revision."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import orjson
from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Connection,
    Row,
    Select,
    bindparam,
    func,
    select,
)

from app.store.database import Database
from app.store.revisions import Stale
from app.store.tables import encounters, writes
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.follow_up import FollowUp

PAGE = 5_000
# A subquery, not a join, so that the planner always starts from the encounters.
REVISION = select(writes.c.revision).where(writes.c.id == encounters.c.write_id).scalar_subquery()
VISIBLE = REVISION.is_not(None)


class Found(NamedTuple):
    """Some stored encounters, what followed each, and how many earlier encounters its patient has."""

    records: list[Record]
    followed: list[FollowUp]
    earlier: list[int]


def _by_rows(database: Database) -> ClauseElement:
    rows = database.each_of("rows")
    wanted = select(rows.c.value, encounters.c.record, encounters.c.follow_up, encounters.c.position)
    return wanted.join_from(rows, encounters, encounters.c.row_id == rows.c.value)


def _with(column: ColumnElement[str]) -> ClauseElement:
    return select(encounters.c.record).where(column == bindparam("id"), VISIBLE).order_by(encounters.c.position)


def _by_encounter(_: Database) -> ClauseElement:
    return _with(encounters.c.encounter_id)


def _by_patient(_: Database) -> ClauseElement:
    return _with(encounters.c.patient_id)


def by_rows(database: Database, rows: Sequence[int]) -> Found:
    """In this order. Raises `Stale` if one of the rows has been deleted or replaced since the search."""
    by_row = {row[0]: row for row in database.quick(_by_rows, rows=database.listed(rows))}
    if len(by_row) < len(rows):
        raise Stale
    found = [by_row[row] for row in rows]
    return Found(
        [orjson.loads(record) for _, record, _, _ in found],
        [orjson.loads(follow_up) if follow_up else {} for _, _, follow_up, _ in found],
        [position for _, _, _, position in found],
    )


def encounter(database: Database, encounter_id: str) -> Record:
    for (text,) in database.quick(_by_encounter, id=encounter_id):
        record: Record = orjson.loads(text)
        return record
    raise NearcaseError("not_found", "No stored encounter has this id", "encounter_id")


def patient(database: Database, patient_id: str) -> list[Record]:
    """Oldest first, in the order from which their histories were made."""
    if rows := database.quick(_by_patient, id=patient_id):
        return [orjson.loads(text) for (text,) in rows]
    raise NearcaseError("not_found", "No stored patient has this id", "patient_id")


def latest(connection: Connection, count: int) -> list[Record]:
    newest = select(encounters.c.record).where(VISIBLE).order_by(encounters.c.row_id.desc()).limit(count)
    return list(map(orjson.loads, connection.scalars(newest)))


def last_row(connection: Connection) -> int:
    return connection.scalar(select(func.max(encounters.c.row_id))) or 0


def pages(connection: Connection, statement: Select[*tuple[Any, ...]]) -> Iterator[Sequence[Row[*tuple[Any, ...]]]]:
    """A selection whose first column is the row id, in pages, so that any number of rows fits in memory."""
    ordered = statement.where(encounters.c.row_id > bindparam("after")).order_by(encounters.c.row_id).limit(PAGE)
    after = 0
    while page := connection.execute(ordered, {"after": after}).all():
        yield page
        after = page[-1][0]


def everything(connection: Connection) -> Iterator[list[tuple[str, str]]]:
    """Pages of every encounter's patient id and JSON, in the order in which they were stored."""
    wanted = select(encounters.c.row_id, encounters.c.patient_id, encounters.c.record).where(VISIBLE)
    for page in pages(connection, wanted):
        yield [(patient_id, text) for _, patient_id, text in page]
