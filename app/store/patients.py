"""A patient's rows, with what is kept beside each record."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, bindparam, func, select, update

from app.store import statistics
from app.store.database import Database
from app.store.reading import VISIBLE
from app.store.tables import encounters
from ehr import follow_up
from ehr.encounter import Record
from ehr.terminology.trees import Terminology
from ehr.timeline.filing import pages

PAGE = 1_000


class Origin(IntEnum):
    FACTS = 0  # made from the timeline
    GIVEN = 1  # sent as JSON
    RELEASED = 2  # stored by Nearcase 0.1.0, which kept no facts


class Standing(NamedTuple):
    """The columns of a row that change in place. The last three are JSON, or None where it would be empty."""

    source: str
    origin: int
    posted: int = 0  # the revision at which the record was last sent over HTTP
    position: int = 0  # among the patient's encounters
    due: int | None = None  # the as-of day on which an outcome will become known
    follow_up: str | None = None
    kept_outcomes: str | None = None  # those that the user gave in a record which facts have since replaced
    first_answers: str | None = None  # the names of the text results that the patient had not given before


class Held(NamedTuple):
    """One row of the table of encounters, as read from the store."""

    row_id: int
    write_id: int
    record: Record
    standing: Standing


COLUMNS = (
    encounters.c.row_id,
    encounters.c.write_id,
    encounters.c.record,
    *(encounters.c[n] for n in Standing._fields),
)


def held(row: Sequence[Any]) -> Held:
    return Held(row[0], row[1], orjson.loads(row[2]), Standing._make(row[3:]))


def json_or_none(value: object) -> str | None:
    return orjson.dumps(value).decode() if value else None


def rows_of(
    database: Database, connection: Connection, patient_ids: Iterable[str], draft: int | None = None
) -> dict[str, list[Held]]:
    """Each patient's rows, oldest first: the published ones, and those of the write `draft`."""
    wanted = select(*COLUMNS).where(
        database.among(encounters.c.patient_id, "ids"), VISIBLE | (encounters.c.write_id + 0 == (draft or -1))
    )  # + 0 keeps the planner from going through the whole write
    found: dict[str, list[Held]] = {}
    for row in map(held, connection.execute(wanted, {"ids": database.listed(list(patient_ids))})):
        found.setdefault(row.record["patient_id"], []).append(row)
    for rows in found.values():
        rows.sort(key=lambda row: (row.standing.position, row.row_id))
    return found


def ids(connection: Connection, source: str | None = None) -> Sequence[str]:
    """All patients, or those with a record from one source, in the order in which they were stored."""
    wanted = select(encounters.c.patient_id).where(VISIBLE, *([encounters.c.source == source] if source else []))
    return connection.scalars(wanted.group_by(encounters.c.patient_id).order_by(func.min(encounters.c.row_id))).all()


def everyone(database: Database, connection: Connection) -> Iterator[list[list[Held]]]:
    """Pages of patients. The connection is in a transaction."""
    for page in pages(ids(connection), PAGE):
        found = rows_of(database, connection, page)
        yield [found[patient_id] for patient_id in page]


def due(connection: Connection, source: str, as_of: int) -> Sequence[str]:
    """The patients who have an outcome that has become known by this day."""
    wanted = select(encounters.c.patient_id).where(encounters.c.due <= as_of, encounters.c.source == source, VISIBLE)
    return sorted(set(connection.scalars(wanted)))


def restate(connection: Connection, changes: Sequence[tuple[int, Standing]]) -> None:
    if changes:
        statement = update(encounters).where(encounters.c.row_id == bindparam("row"))
        connection.execute(statement, [{"row": row, **standing._asdict()} for row, standing in changes])


def followed(
    records: Sequence[Record], standings: Sequence[Standing], terminology: Terminology, as_of: int
) -> list[Standing]:
    """Recomputes the position, follow-up and first answers of one patient's records, which are given oldest first."""
    follow_ups = follow_up.follow_ups(records, terminology, [standing.source for standing in standings], as_of or None)
    seen: set[tuple[str, str]] = set()
    found = []
    for position, (record, standing, value) in enumerate(zip(records, standings, follow_ups, strict=True)):
        names = None
        if (answers := statistics.answers(record)) and (first := answers.items() - seen):
            seen |= first
            names = json_or_none(sorted(name for name, _ in first))
        source, origin, posted, _, due, _, kept, _ = standing
        found.append(Standing(source, origin, posted, position, due, json_or_none(value), kept, names))
    return found


def count_standings(rows: Sequence[tuple[Record, Standing]], terminology: Terminology) -> statistics.Counts:
    counts = follow_up.count((orjson.loads(it.follow_up) for _, it in rows if it.follow_up), terminology)
    keys = (
        ("values", name, answers[name])
        for record, standing in rows
        if standing.first_answers and (answers := statistics.answers(record))
        for name in orjson.loads(standing.first_answers)
    )
    counts.update(Counter(keys))
    return counts


def count(rows: Sequence[tuple[Record, Standing]], terminology: Terminology) -> statistics.Counts:
    counts = statistics.count([record for record, _ in rows], terminology)
    counts.update(count_standings(rows, terminology))
    return counts
