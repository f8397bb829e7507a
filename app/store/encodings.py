"""Each model's encoding of each encounter, and the changes that an index needs to follow the store."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from app.store.database import Database
from app.store.reading import REVISION, pages
from app.store.tables import encodings, encounters, tombstones, writes

Encoded = Sequence[tuple[int, bytes | None]]  # row id, and its encoding if it has one


def _encoding(model_id: str) -> Select[Any]:
    return select(encodings.c.encoding).where(
        encodings.c.model_id == model_id, encodings.c.row_id == encounters.c.row_id
    )


def _encoded(model_id: str) -> Select[*tuple[Any, ...]]:
    return select(encounters.c.row_id, _encoding(model_id).scalar_subquery())


def written_by(revision: int) -> ColumnElement[bool]:
    return revision >= REVISION


def written_since(revision: int, besides: int = -1) -> ColumnElement[bool]:
    return encounters.c.write_id.in_(select(writes.c.id).where(writes.c.revision > revision, writes.c.id != besides))


def drafted_in(write_id: int) -> ColumnElement[bool]:
    return encounters.c.write_id == write_id


def encoded(connection: Connection, model_id: str, which: ColumnElement[bool]) -> Iterator[Encoded]:
    """Pages of the chosen rows' encodings. A row that is deleted meanwhile may be missing, but has a tombstone."""
    for page in pages(connection, _encoded(model_id).where(which)):
        yield [(row, encoding) for row, encoding in page]


def changes(connection: Connection, model_id: str, revision: int, besides: int) -> Encoded:
    """The rows added since this revision that are still there."""
    added = connection.execute(_encoded(model_id).where(written_since(revision, besides)))
    return [(row, encoding) for row, encoding in added]


def removed(connection: Connection, after: int, until: int) -> list[int]:
    return list(connection.scalars(select(tombstones.c.row_id).where(tombstones.c.revision.between(after + 1, until))))


def missing(connection: Connection, model_id: str, which: ColumnElement[bool]) -> Iterator[dict[int, str]]:
    """Pages of the chosen rows that this model has not encoded, each with its patient's id."""
    wanted = select(encounters.c.row_id, encounters.c.patient_id).where(which, ~_encoding(model_id).exists())
    for page in pages(connection, wanted):
        yield {row.row_id: row.patient_id for row in page}


def add(database: Database, connection: Connection, model_id: str, encoded: dict[int, bytes]) -> None:
    """Stores encodings under the state's lock, except those of rows that were erased or encoded meanwhile."""
    if not encoded:
        return
    remaining = select(encounters.c.row_id).where(encounters.c.row_id.between(min(encoded), max(encoded)))
    remaining = remaining.where(~_encoding(model_id).exists())
    rows = [(model_id, row, encoded[row]) for row in connection.scalars(remaining) if row in encoded]
    database.insert(connection, encodings, rows)
