"""What a worker does between requests: it follows the store, keeps the snapshot recent, and looks after the trail."""

import logging
import threading
import time
from collections.abc import Callable

from app.indexing import background, snapshots
from app.indexing.serving import Follower
from app.store import audit, audit_index
from app.store.database import LOCK_WAIT
from app.store.opening import Store
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
INTERVAL, FLUSH_EVERY, SHORT_WAIT = 1.0, 0.2, 0.2  # seconds
SLOWER_AFTER_FAILURE, SEGMENTS_A_ROUND = 10, 10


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


def _keep_trail(store: Store) -> None:
    """Moves pending entries to the trail, and indexes some of it."""
    LOCK_WAIT.set(SHORT_WAIT)  # whatever has to wait for a writer can be done in a later round
    for _ in range(SEGMENTS_A_ROUND):
        if not audit_index.index_segment(store.audit):
            break
        time.sleep(0.05)  # so that queries get the trail's lock in between
    audit.settle(store)


def _repeat(name: str, interval: float, stop: threading.Event, step: Callable[[], None]) -> None:
    def run() -> None:
        pause = interval
        while not stop.wait(pause):
            try:
                step()
                pause = interval
            except Exception as error:
                if not (isinstance(error, NearcaseError) and error.code in ("busy", "not_ready")):
                    log.exception("Maintenance of the %s failed, and will be tried again", name)
                    pause = interval * SLOWER_AFTER_FAILURE

    threading.Thread(target=run, name=name, daemon=True).start()


def start(
    follower: Follower,
    stop: threading.Event,
    warm_up: Callable[[Follower], str | None],
    count_refusals: Callable[[], None],
) -> None:
    """Each task has a thread of its own, so that a long build holds up neither the trail nor its flushes."""
    store = follower.service.store
    warmed: str | None = None

    def keep_index() -> None:
        nonlocal warmed
        maintain_once(follower)
        if warmed != follower.serving().state.model_id:
            warmed = warm_up(follower)

    def keep_trail() -> None:
        count_refusals()
        _keep_trail(store)

    _repeat("index", INTERVAL, stop, keep_index)
    _repeat("audit trail", INTERVAL, stop, keep_trail)
    if store.audit.embedded:  # queries do not wait for the disk, so their entries are flushed here
        _repeat("audit log file", FLUSH_EVERY, stop, store.audit.flush)
