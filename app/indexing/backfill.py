"""Encodes the stored encounters that a model has not encoded yet."""

from app.indexing.encoding import encode
from app.service import Service
from app.store import encodings, reading, revisions
from ehr.history import histories_among


def encode_missing(service: Service, model_id: str) -> None:
    database, retriever = service.database, service.model(model_id).retriever
    with database.connected() as reader:
        for rows, records in encodings.missing(reader, model_id, reading.VISIBLE):
            encoded = encode(retriever, records, histories_among(records))
            with database.writing() as connection:
                revisions.locked(connection)
                encodings.add(database, connection, model_id, dict(zip(rows, encoded, strict=True)))
