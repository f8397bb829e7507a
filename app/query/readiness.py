"""Makes a worker ready for queries, and checks that it is."""

from contextlib import suppress

import numpy as np

from app.codebook.codes import codebook
from app.indexing.serving import Follower
from app.query.candidates import FIXED_PLACES
from app.query.predict import predict
from app.query.retrieve import retrieve
from app.query.schemas import RetrieveQuery
from app.store import reading
from app.store.audit import Event
from app.store.revisions import Stale
from ehr.encounter import Encounter
from ehr.errors import NearcaseError
from index.rows import NO_HITS
from index.where import Where
from model.retrieval.score import count_holders


def warm_up(follower: Follower) -> str | None:
    """Asks each kind of question once, so that no caller waits for tables or kernels. Gives the model's id."""
    database, serving = follower.service.database, follower.serving()
    with database.connected() as connection:
        records = reading.latest(connection, 1)
    encounter: Encounter = records[0] if records else {"age": 50, "diagnoses": ["icd10cm:I10"]}
    query: RetrieveQuery = {"encounter": encounter, "filter": {"age": {"min": 0}}, "cohort": 2 * FIXED_PLACES}
    with suppress(NearcaseError, Stale):
        retrieve(database, serving, query, Event("warm-up"))
    count_holders(np.zeros(1, np.uint32), NO_HITS.vectors, NO_HITS.starts)  # a small store's queries never call it
    with suppress(NearcaseError):
        predict(database, serving, {"history": [encounter]}, Event("warm-up"))
    codebook(serving).find("a1", None, 1)  # this text is looked up both as a word and as a code
    return serving.state.model_id


def check_ready(follower: Follower) -> None:
    """Raises whatever a query would raise through no fault of its own."""
    serving = follower.serving()
    if (retriever := serving.require_model().retriever) and serving.index is not None:
        with suppress(Stale):
            serving.index.search(np.zeros(retriever.bits // 8, np.uint8), 1, Where(any_of=((),)))
