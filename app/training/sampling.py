"""The stored encounters that training and evaluation read."""

import orjson

from app.service import Service
from app.store import reading, revisions, statistics
from app.store.hashing import stable_key
from ehr.encounter import Record
from ehr.terminology.trees import Terminology

SAMPLE = 300_000


def sample(service: Service) -> tuple[list[Record], Terminology]:
    """The stored encounters or, past `SAMPLE`, about that many, as whole patients chosen by the hash of their id."""
    with service.database.reading() as connection:
        terminology = service.terminology(revisions.seen_by(connection).terminology)
        stored = sum(amount for key, amount, _ in statistics.since(connection, 0) if key == statistics.ENCOUNTERS)
        return [
            orjson.loads(text)
            for page in reading.everything(connection)
            for patient_id, text in page
            if stored <= SAMPLE or stable_key(patient_id) % stored < SAMPLE
        ], terminology
