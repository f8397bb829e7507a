"""Builds a model's index beside the live one, and switches model and index together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from app.indexing import backfill, replicas, snapshots
from app.service import Service
from app.store import audit, encodings, jobs, revisions, statistics, writing
from app.store.audit import Event
from app.store.database import Database
from app.store.writing import BULK
from ehr.errors import NearcaseError

_LOCK = "reindex"
_INTERRUPTED = "The re-index was interrupted. Nothing was lost, and it can be started again"


def reindex(service: Service, model_id: str, progress: Callable[[float], None], event: Event | None = None) -> None:
    """Also clears this machine's files of everything that was erased or replaced before it began."""
    database = service.database
    with database.lock(BULK), snapshots.lock(service):
        writing.discard_drafts(database)
        base = revisions.current(database)
        backfill.encode_missing(service, model_id, lambda share: progress(0.7 * share))
        snapshot = replicas.Announcement(model_id, base)
        with (
            replicas.built_everywhere(service, snapshot, lambda share: progress(0.7 + 0.2 * share)),
            database.writing() as connection,
        ):
            now = revisions.locked(connection)
            for encoded in backfill.missing(service, connection, model_id, encodings.written_since(base.revision)):
                encodings.add(database, connection, model_id, encoded)
            statistics.drop_zeros(connection)
            revisions.forget_touched(connection)
            revisions.advance(connection, now, model_id=model_id, reindexed=base.revision)
            if event:
                event.model = model_id
                audit.commit_with(connection, event)
        snapshots.prune(service)
        audit.settle(service.store)  # a pending entry holds the id of an erased patient
        revisions.scrub(database)


@contextmanager
def alone(database: Database) -> Iterator[None]:
    """Admits one re-index at a time among all processes."""
    with database.lock(_LOCK, timeout=0.3) as held:
        if not held:
            raise NearcaseError("reindex_running", "Another re-index is running")
        yield


@contextmanager
def job(database: Database, model_id: str) -> Iterator[jobs.Job]:
    """Records how a re-index ends."""
    with alone(database):
        jobs.update_running(database, state="failed", error=_INTERRUPTED)
        started = jobs.read(database, jobs.create(database, model_id))
        try:
            yield started
        except BaseException as error:
            known = isinstance(error, NearcaseError | OSError)
            with suppress(NearcaseError):
                jobs.update_running(database, state="failed", error=str(error) if known else _INTERRUPTED)
            raise
        jobs.update_running(database, state="done", progress=1)


def run(
    service: Service, model_id: str, show: Callable[[float], None] | None = None, event: Event | None = None
) -> None:
    """Re-indexes inside a job, and records the job's progress twice a second."""
    noted = time.monotonic()

    def progress(share: float) -> None:
        nonlocal noted
        if show:
            show(share)
        if time.monotonic() > noted + 0.5:
            jobs.update_running(service.database, progress=share)
            noted = time.monotonic()

    reindex(service, model_id, progress, event)


def activate(
    service: Service, model_id: str, show: Callable[[float], None] | None = None, event: Event | None = None
) -> None:
    with job(service.database, service.named_or_active(model_id)):
        run(service, model_id, show, event)


def status(database: Database, job_id: str) -> jobs.Job:
    """A job that says it is running while nobody holds the lock has lost its process."""
    if jobs.read(database, job_id)["state"] == "running":
        with database.try_lock(_LOCK) as held:
            if held:
                jobs.update_running(database, state="failed", error=_INTERRUPTED)
    return jobs.read(database, job_id)
