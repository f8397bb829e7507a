"""Builds a model's index beside the live one, and switches model and index together."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import Connection

from app.indexing import snapshots
from app.indexing.encoding import encode
from app.service import Service
from app.store import encodings, jobs, reading, revisions, statistics, writing
from app.store.database import Database
from app.store.writing import BULK
from ehr.errors import NearcaseError
from ehr.history import histories_among

_LOCK = "reindex"
_INTERRUPTED = "The re-index was interrupted. Nothing was lost, and it can be started again"


def reindex(service: Service, model_id: str, progress: Callable[[float], None]) -> None:
    """Afterwards no file of this machine's holds a patient who was erased before it began."""
    database, retriever = service.database, service.model(model_id).retriever

    def add_encodings(connection: Connection, rows: list[int], encoded: list[bytes]) -> None:
        encodings.add(database, connection, model_id, dict(zip(rows, encoded, strict=True)))

    with database.lock(BULK), snapshots.lock(service):
        writing.discard_drafts(database)
        base = revisions.current(database)
        if retriever and base.model_id != model_id:
            with database.connected() as reader:
                last = reading.last_row(reader)
                for rows, records in encodings.missing(reader, model_id, encodings.written_by(base.revision)):
                    encoded = encode(retriever, records, histories_among(records))
                    with database.writing() as connection:
                        revisions.locked(connection)
                        add_encodings(connection, rows, encoded)
                    progress(0.7 * min(1, rows[-1] / last))
        snapshots.build(service, model_id, base, afresh=True, progress=lambda share: progress(0.7 + 0.2 * share))
        with database.writing() as connection:
            now = revisions.locked(connection)
            if retriever:
                for rows, records in encodings.missing(connection, model_id, encodings.written_since(base.revision)):
                    add_encodings(connection, rows, encode(retriever, records, histories_among(records)))
            statistics.drop_zeros(connection)
            revisions.advance(connection, now, model_id=model_id, reindexed=base.revision)
        snapshots.prune(service)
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


def run(service: Service, model_id: str, show: Callable[[float], None] | None = None) -> None:
    """The work of a job, whose progress it records twice a second."""
    noted = time.monotonic()

    def progress(share: float) -> None:
        nonlocal noted
        if show:
            show(share)
        if time.monotonic() > noted + 0.5:
            jobs.update_running(service.database, progress=share)
            noted = time.monotonic()

    reindex(service, model_id, progress)


def activate(service: Service, model_id: str, show: Callable[[float], None] | None = None) -> None:
    with job(service.database, service.named_or_active(model_id)):
        run(service, model_id, show)


def status(database: Database, job_id: str) -> jobs.Job:
    """A job that says it is running while nobody holds the lock has lost its process."""
    if jobs.read(database, job_id)["state"] == "running":
        with database.try_lock(_LOCK) as held:
            if held:
                jobs.update_running(database, state="failed", error=_INTERRUPTED)
    return jobs.read(database, job_id)
