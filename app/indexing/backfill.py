"""Encodes the stored rows that a model has not encoded."""

from collections.abc import Callable, Iterator

from sqlalchemy import ColumnElement, Connection

from app.indexing.encoding import encode
from app.service import Service
from app.store import encodings, patients, reading, revisions
from ehr.history import histories


def missing(
    service: Service, connection: Connection, model_id: str, which: ColumnElement[bool]
) -> Iterator[dict[int, bytes]]:
    """Yields pages of new encodings, by row. Each row's history is rebuilt from its patient's stored rows."""
    if not (retriever := service.model(model_id).retriever):
        return
    for page in encodings.missing(connection, model_id, which):
        wanted = [
            (row, history)
            for rows in patients.rows_of(service.database, connection, set(page.values())).values()
            for row, history in zip(rows, histories([row.record for row in rows]), strict=True)
            if row.row_id in page
        ]
        encoded = encode(retriever, [row.record for row, _ in wanted], [history for _, history in wanted])
        yield {row.row_id: encoding for (row, _), encoding in zip(wanted, encoded, strict=True)}


def encode_missing(service: Service, model_id: str, progress: Callable[[float], None] | None = None) -> None:
    """Encodes the rows published so far, in short transactions. Two processes can do so at once."""
    database = service.database
    with database.connected() as reader:
        last, present = reading.last_row(reader), encodings.written_by(revisions.seen_by(reader).revision)
        for encoded in missing(service, reader, model_id, present):
            with database.writing() as connection:
                revisions.locked(connection)
                encodings.add(database, connection, model_id, encoded)
            if progress and encoded:
                progress(min(1, max(encoded) / last))
