"""Lets the other servers on a PostgreSQL store build their snapshots before a model switch or a large load commits.

Otherwise they would all begin to build at the commit, and none of them would be ready until it had finished.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import orjson
from sqlalchemy import delete, func, insert, select

from app.indexing import snapshots
from app.service import Service
from app.store import cluster, reading
from app.store.database import Database
from app.store.hashing import stable_key
from app.store.job_tables import announcements
from app.store.revisions import State
from ehr.errors import NearcaseError

MIN_ROWS = 20_000  # a smaller snapshot is built too quickly for a server to report itself not ready
NOTICE = 3.0  # seconds within which a running server sees an announcement
LONGEST_WAIT = 600.0  # seconds. A server that takes longer finishes after the commit, and is not ready meanwhile.
_ANNOUNCING = "announcing"  # the lock whose holder made the announcement
_BUILDING = stable_key("nearcase replicas building")  # an advisory lock, which the servers that are building share


class Announcement(NamedTuple):
    model_id: str
    at: State
    draft: int = snapshots.NO_DRAFT


def _is_needed(database: Database, snapshot: Announcement) -> bool:
    """Shards are shared by all servers. A re-index with the same model leaves each server's snapshot usable."""
    is_new = snapshot.at.model_id not in (None, snapshot.model_id) or snapshot.draft != snapshots.NO_DRAFT
    if database.embedded or not is_new:
        return False
    with database.connected() as connection:
        return not cluster.attached(connection) and reading.last_row(connection) >= MIN_ROWS


def _wait_for_builders(database: Database, announced_at: float) -> None:
    time.sleep(max(0, announced_at + NOTICE - time.monotonic()))
    deadline = time.monotonic() + LONGEST_WAIT
    with database.connected() as connection:
        while not connection.scalar(select(func.pg_try_advisory_xact_lock(_BUILDING))) and time.monotonic() < deadline:
            time.sleep(0.1)


@contextmanager
def built_everywhere(
    service: Service, snapshot: Announcement, progress: Callable[[float], None] | None = None
) -> Iterator[None]:
    """Builds the snapshot here, and waits for the other servers to build it. Commit the change inside the block.

    The caller holds the bulk lock and the snapshots' lock.
    """
    database, (model_id, at, draft) = service.database, snapshot

    def build_here() -> None:
        snapshots.build(service, model_id, at, draft, afresh=draft == snapshots.NO_DRAFT, progress=progress)

    if not _is_needed(database, snapshot):
        build_here()
        yield
        return
    with database.lock(_ANNOUNCING):
        with database.writing() as connection:
            connection.execute(delete(announcements))
            state = orjson.dumps(list(at)).decode()
            connection.execute(insert(announcements).values(model_id=model_id, state=state, draft=draft))
        announced_at = time.monotonic()
        try:
            build_here()
            _wait_for_builders(database, announced_at)
            yield
        finally:
            with suppress(NearcaseError), database.writing() as connection:
                connection.execute(delete(announcements))


def announced(database: Database) -> Announcement | None:
    """An announcement whose lock is free was left by a process that has died, and is removed."""
    if database.embedded:
        return None
    with database.connected() as connection:
        if not (row := connection.execute(select(announcements)).first()):
            return None
        with database.try_lock(_ANNOUNCING) as abandoned:
            if abandoned:
                connection.execute(delete(announcements))
                return None
    return Announcement(row.model_id, State(*orjson.loads(row.state)), row.draft)


@contextmanager
def holding_up_commit(database: Database) -> Iterator[None]:
    """The announced change waits until this block ends, or this process does."""
    with database.connected() as connection:
        connection.execute(select(func.pg_advisory_lock_shared(_BUILDING)))
        try:
            yield
        finally:
            connection.execute(select(func.pg_advisory_unlock_shared(_BUILDING)))
