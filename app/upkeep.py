"""A worker's housekeeping, between requests: it follows the store, and keeps the snapshot recent."""

import logging
import threading
from contextlib import suppress

import numpy as np

from app import background, snapshots
from app.live import Follower
from app.predict import predict
from app.rank import FIXED_PLACES
from app.retrieve import retrieve
from app.schemas import RetrieveQuery
from app.store import reading
from app.store.audit import Event
from app.store.revisions import Stale
from ehr.encounter import Encounter
from ehr.errors import NearcaseError
from index.kernels.mask import Where

log = logging.getLogger(__name__)
INTERVAL, AFTER_FAILURE, FLUSH_EVERY = 1.0, 10.0, 0.2  # seconds


def warm_up(follower: Follower) -> str | None:
    """Answers an encounter, so that no caller waits for trees to load or kernels to compile. Gives the model's id."""
    database, live = follower.service.database, follower.live()
    with database.connected() as connection:
        records = reading.latest(connection, 1)
    encounter: Encounter = records[0] if records else {"age": 50, "diagnoses": ["icd10cm:I10"]}
    query: RetrieveQuery = {"encounter": encounter, "filter": {"age": {"min": 0}}, "cohort": 2 * FIXED_PLACES}
    with suppress(NearcaseError, Stale):
        retrieve(database, live, query, Event("warm-up"))
    with suppress(NearcaseError):
        predict(database, live, {"history": [encounter]}, Event("warm-up"))
    return live.state.model_id


def check_ready(follower: Follower) -> None:
    """Raises whatever a query would raise through no fault of its own."""
    live = follower.live()
    if (retriever := live.require_model().retriever) and live.index is not None:
        with suppress(Stale):
            live.index.search(np.zeros(retriever.bits // 8, np.uint8), 1, Where(any_of=((),)))


def tend(follower: Follower) -> None:
    """One round. It does at most one step, and the next round sees what that step has changed."""
    service, live = follower.service, follower.live()
    if live.index is None:
        return
    with service.database.connected() as connection:
        newest = snapshots.newest(service, connection, live.state.model_id)
    if newest and newest != live.snapshot:
        follower.reopen()
        with snapshots.lock(service, wait=False) as held:  # its old files, where the shards have taken over
            if held and live.snapshot and live.snapshot.place != newest.place:
                snapshots.discard(live.snapshot.place)
    elif not newest or newest.revision < live.state.reindexed or live.index.changes > service.settings.fold_after:
        background.fold(service)


def flush_trail(follower: Follower, stop: threading.Event) -> None:
    """Queries do not wait for the disk, so their audit entries are flushed from here. `keep` can be busy for long."""
    while not stop.wait(FLUSH_EVERY):
        try:
            follower.service.store.audit.flush()
        except NearcaseError as error:
            log.error("%s", error)


def keep(follower: Follower, stop: threading.Event) -> None:
    pause, model_id = INTERVAL, None
    while not stop.wait(pause):
        try:
            tend(follower)
            if model_id != follower.live().state.model_id:
                model_id = warm_up(follower)
            pause = INTERVAL
        except Exception:
            log.exception("Upkeep failed, and will be tried again")
            pause = AFTER_FAILURE
