"""The stored encounters that training and evaluation read."""

import orjson
from sqlalchemy import select

from app.evaluation.events import Source
from app.service import Service
from app.store import reading, revisions, sources, statistics
from app.store.hashing import stable_key
from app.store.tables import encodings, encounters
from ehr.encounter import Record
from ehr.terminology.trees import Terminology

SAMPLE = 300_000


def sample(service: Service, model_id: str = "") -> tuple[list[Record], Terminology]:
    """The stored encounters or, past `SAMPLE`, about that many, as whole patients chosen by the hash of their id.

    Each is a `SourcedRecord`, because what followed an encounter depends on what its source records.
    With a `model_id` it is an `EncodedRecord` too, so that evaluation need not encode it again.
    """
    with service.database.reading() as connection:
        terminology = service.terminology(revisions.seen_by(connection).terminology)
        stored = sum(amount for key, amount, _ in statistics.since(connection, 0) if key == statistics.ENCOUNTERS)
        known = {name: Source(name, own.coverage.as_of()) for name, own in sources.read(connection).items()}
        columns = encounters.c.row_id, encounters.c.patient_id, encounters.c.source, encounters.c.record
        its_own = encodings.c.model_id == model_id, encodings.c.row_id == encounters.c.row_id
        encoded = select(encodings.c.encoding).where(*its_own).scalar_subquery()
        return [
            orjson.loads(text) | {"source": known.get(source) or Source(source, 0), "encoding": encoding}
            for page in reading.pages(connection, select(*columns, encoded).where(reading.VISIBLE))
            for _, patient_id, source, text, encoding in page
            if stored <= SAMPLE or stable_key(patient_id) % stored < SAMPLE
        ], terminology
