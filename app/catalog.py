"""Models into the store, and the store's encounters out to training and evaluation."""

import orjson

from app.encoding import shape_of
from app.service import Service
from app.store import models, reading, revisions, tallies
from app.store.hashing import stable_key
from ehr.encounter import Record
from ehr.terminology import Terminology
from model.file import Model, to_bytes

SAMPLE = 300_000


def add(service: Service, model: Model) -> None:
    models.add(service.database, model.id, shape_of(model.retriever), model.card, to_bytes(model))


def sample(service: Service) -> tuple[list[Record], Terminology]:
    """The stored encounters or, past `SAMPLE`, about that many, as whole patients chosen by the hash of their id."""
    with service.database.reading() as connection:
        terminology = service.terminology(revisions.seen_by(connection).terminology)
        stored = sum(amount for key, amount, _ in tallies.since(connection, 0) if key == tallies.ENCOUNTERS)
        return [
            orjson.loads(text)
            for page in reading.everything(connection)
            for patient_id, text in page
            if stored <= SAMPLE or stable_key(patient_id) % stored < SAMPLE
        ], terminology
