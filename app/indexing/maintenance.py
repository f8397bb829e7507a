"""A worker's background threads. One keeps its index up to date, and the other flushes and indexes the audit trail."""

import logging
import threading
import time
from collections.abc import Callable

from app.indexing import background, replicas, snapshots
from app.indexing.serving import Follower
from app.store import audit, audit_index
from app.store.database import LOCK_WAIT
from app.store.opening import Store
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
INTERVAL, AFTER_FAILURE, FLUSH_EVERY, SHORT_WAIT = 1.0, 10.0, 0.2, 0.02  # seconds
SEGMENTS_A_ROUND = 5


def maintain_once(follower: Follower) -> None:
    """One round. It does at most one step, and the next round sees what that step has changed."""
    service, serving = follower.service, follower.serving()
    if coming := replicas.announced(service.database):
        service.model(coming.model_id)  # loaded now, so that no query waits for it
        background.build_announced(service, coming)
        return
    if serving.index is None:
        return
    with service.database.connected() as connection:
        newest = snapshots.newest(service, connection, serving.state.model_id)
    if newest and newest != serving.snapshot:
        follower.reopen()
        with snapshots.lock(service, wait=False) as held:  # the old snapshot's files are no longer needed
            if held and serving.snapshot and serving.snapshot.place != newest.place:
                snapshots.discard(serving.snapshot.place)
    elif not newest or newest.revision < serving.state.reindexed or serving.index.changes > service.settings.fold_after:
        background.compact(service)
    elif len(list(snapshots.root(service).glob("*"))) > 1:  # left over from an announced switch or load
        with snapshots.lock(service, wait=False) as held:
            if held:
                snapshots.prune(service)


def _attempt(task: str, step: Callable[[], None]) -> float:
    """Runs a step, and returns the seconds to wait before the next."""
    try:
        step()
    except Exception as error:
        if not (isinstance(error, NearcaseError) and error.code in ("busy", "not_ready")):
            log.exception("Maintenance of the %s failed, and will be tried again", task)
            return AFTER_FAILURE
    return INTERVAL


def maintain_index(follower: Follower, stop: threading.Event, warm_up: Callable[[Follower], str | None]) -> None:
    pause, warmed = INTERVAL, None

    def step() -> None:
        nonlocal warmed
        maintain_once(follower)
        if warmed != follower.serving().state.model_id:
            warmed = warm_up(follower)

    while not stop.wait(pause):
        pause = _attempt("index", step)


def maintain_trail(store: Store, stop: threading.Event, count_refusals: Callable[[], None]) -> None:
    """Flushes the entries of queries, which do not wait for the disk. No index build holds up this thread."""
    LOCK_WAIT.set(SHORT_WAIT)  # whatever has to wait for a writer can be done in a later round

    def step() -> None:
        count_refusals()
        for _ in range(SEGMENTS_A_ROUND):
            if not audit_index.index_segment(store.audit):
                break
            time.sleep(SHORT_WAIT)  # so that queries get the trail's lock in between
        audit.settle(store)

    due = time.monotonic() + INTERVAL
    while not stop.wait(FLUSH_EVERY):
        _attempt("audit trail", store.audit.flush)
        if time.monotonic() >= due:
            due = time.monotonic() + _attempt("audit trail", step)
