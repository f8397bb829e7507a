"""The snapshots, in this machine's home or on shards. They are disposable: each shows one point in the store's history.

Only a store that has shards imports `app.indexing.sharding`, and with it PostgreSQL's driver.
"""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout
from sqlalchemy import Connection

from app.indexing.backfill import encode_missing
from app.indexing.encoding import NotEncoded, decode
from app.service import Service
from app.store import cluster, encodings, models, reading, revisions
from app.store.cluster import Compaction
from app.store.revisions import State
from index.rows import Rows
from index.search import Index
from index.snapshot import Snapshot, write_snapshot

NO_DRAFT = -1


class Stored(NamedTuple):
    """A snapshot of the rows at `revision`, and of those of the load `draft`, which was published later."""

    newest: int
    revision: int
    draft: int
    place: Path | Compaction


def root(service: Service) -> Path:
    return service.settings.home / "snapshots"


def folder_of(service: Service, model_id: str, at: State, draft: int) -> Path:
    return root(service) / f"{model_id}.{at.write_id}.{draft}"


def _shards(service: Service) -> str:
    with service.database.connected() as connection:
        return " ".join(cluster.attached(connection))


@contextmanager
def lock(service: Service, wait: bool = True) -> Iterator[bool]:
    """Held from the start of a build until the store can use it, so that nobody clears it away in between."""
    with ExitStack() as locks:
        try:
            locks.enter_context(FileLock(f"{root(service)}.lock", timeout=-1 if wait else 0, mode=0o600))
        except Timeout:
            held = False
        else:
            held = not _shards(service) or locks.enter_context(service.database.lock("shards", None if wait else 0))
        yield held


def newest(service: Service, connection: Connection, model_id: str | None) -> Stored | None:
    """A snapshot from another model, another database or a load that never finished is passed over."""
    names = (re.fullmatch(rf"{re.escape(str(model_id))}\.(\d+)\.(-?\d+)", p.name) for p in root(service).glob("*"))
    files = [(int(name[1]), int(name[2]), root(service) / name[0]) for name in names if name]
    compactions = [
        (compaction.write_id, compaction.draft, compaction)
        for compaction in cluster.listed(connection)
        if compaction.model_id == model_id
    ]
    found: list[tuple[int, int, Path | Compaction]] = [*compactions[::-1], *files]  # the first of equals is taken
    known = {NO_DRAFT: 0} | revisions.published(connection, [n for base, draft, _ in found for n in (base, draft)])
    usable = (
        Stored(max(known[base], known[draft]), known[base], draft, place)
        for base, draft, place in found
        if base in known and draft in known
    )
    return max(usable, key=lambda stored: stored[:2], default=None)


def open_index(service: Service, stored: Stored) -> Index:
    """Raises `DamagedSnapshot`."""
    if isinstance(stored.place, Path):
        return Index(Snapshot.open(stored.place), service.settings.device)
    from app.indexing import sharding

    return Index(sharding.open_snapshot(service, stored.place))


def build(
    service: Service,
    model_id: str,
    at: State,
    draft: int = NO_DRAFT,
    afresh: bool = False,
    progress: Callable[[float], None] | None = None,
) -> None:
    """Files are always written whole. Shards get only the changes, unless `afresh` or they are other shards."""
    database, code_bytes, shards = service.database, models.code_bytes(service.database, model_id), _shards(service)
    if not code_bytes:
        return
    with database.connected() as connection:
        base = None if afresh or not shards else newest(service, connection, model_id)
        compaction = (
            base.place if base and isinstance(base.place, Compaction) and base.place.servers == shards else None
        )
        wanted, removed = encodings.written_by(at.revision), []
        if base and compaction:
            wanted &= encodings.written_since(base.revision, besides=base.draft)
            removed = encodings.removed(connection, base.revision, at.revision)

    def chunks() -> Iterator[Rows]:
        yield decode([], code_bytes)
        with database.connected() as connection:
            last = reading.last_row(connection)
            for which in (wanted, encodings.drafted_in(draft)):
                for page in encodings.encoded(connection, model_id, which):
                    yield decode(page, code_bytes)
                    if progress:
                        progress(min(1, page[-1][0] / last))

    def write() -> None:
        if shards:
            from app.indexing import sharding

            sharding.build(service, compaction, (model_id, at.write_id, draft), chunks(), removed)
        else:
            write_snapshot(folder_of(service, model_id, at, draft), chunks(), service.settings.device)

    try:
        write()
    except NotEncoded:
        encode_missing(service, model_id)
        write()


def discard(place: Path | Compaction | None) -> None:
    """A worker that has a deleted snapshot mapped keeps its pages until it moves on."""
    if isinstance(place, Path):
        shutil.rmtree(place, ignore_errors=True)


def prune(service: Service) -> None:
    """Deletes all but the snapshot in use. The caller holds the lock."""
    with service.database.reading() as connection:
        stored = newest(service, connection, revisions.seen_by(connection).model_id)
    keep = stored.place if stored else None
    for folder in set(root(service).glob("*")) - {keep}:
        discard(folder)
    if _shards(service):
        from app.indexing import sharding

        sharding.clear(service, keep if isinstance(keep, Compaction) else None)


def compact(service: Service) -> None:
    """Merges all changes into the active model's snapshot. The caller holds the lock."""
    prune(service)
    now = revisions.current(service.database)
    if now.model_id:
        build(service, now.model_id, now)
        prune(service)
