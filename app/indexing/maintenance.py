"""A worker's housekeeping, between requests: it follows the store, and keeps the snapshot recent."""

import logging
import threading
from collections.abc import Callable

from app.indexing import background, snapshots
from app.indexing.serving import Follower
from app.store import audit
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
INTERVAL, AFTER_FAILURE, FLUSH_EVERY = 1.0, 10.0, 0.2  # seconds


def maintain_once(follower: Follower) -> None:
    """One round. It does at most one step, and the next round sees what that step has changed."""
    service, serving = follower.service, follower.serving()
    if serving.index is None:
        return
    with service.database.connected() as connection:
        newest = snapshots.newest(service, connection, serving.state.model_id)
    if newest and newest != serving.snapshot:
        follower.reopen()
        with snapshots.lock(service, wait=False) as held:  # its old files, where the shards have taken over
            if held and serving.snapshot and serving.snapshot.place != newest.place:
                snapshots.discard(serving.snapshot.place)
    elif not newest or newest.revision < serving.state.reindexed or serving.index.changes > service.settings.fold_after:
        background.compact(service)


def flush_trail(follower: Follower, stop: threading.Event) -> None:
    """Queries do not wait for the disk, so their audit entries are flushed here, on a thread that no build holds up."""
    while not stop.wait(FLUSH_EVERY):
        try:
            follower.service.store.audit.flush()
        except NearcaseError as error:
            log.error("%s", error)


def maintain(follower: Follower, stop: threading.Event, warm_up: Callable[[Follower], str | None]) -> None:
    pause, model_id = INTERVAL, None
    while not stop.wait(pause):
        try:
            audit.settle(follower.service.store)
            maintain_once(follower)
            if model_id != follower.serving().state.model_id:
                model_id = warm_up(follower)
            pause = INTERVAL
        except Exception:
            log.exception("Maintenance failed, and will be tried again")
            pause = AFTER_FAILURE
