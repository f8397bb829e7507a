"""The snapshots in this machine's home. They are disposable: each is named for the point in history that it shows."""

import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, FileLock
from sqlalchemy import Connection

from app import facets
from app.service import Service
from app.store import encodings, models, reading, revisions
from app.store.revisions import State
from index.rows import Rows
from index.snapshot import write_snapshot

NO_DRAFT = -1


class Stored(NamedTuple):
    """A snapshot of the rows at `revision`, and of those of the load `draft`, which was published later."""

    newest: int
    revision: int
    draft: int
    folder: Path


def root(service: Service) -> Path:
    return service.settings.home / "snapshots"


def lock(service: Service, timeout: float = -1) -> BaseFileLock:
    """Held from the start of a build until the store can use it, so that nobody clears it away in between."""
    return FileLock(service.settings.home / "snapshots.lock", timeout=timeout, mode=0o600)


def newest(service: Service, connection: Connection, model_id: str | None) -> Stored | None:
    """A snapshot from another model, another database or a load that never finished is passed over."""
    names = (re.fullmatch(rf"{re.escape(str(model_id))}\.(\d+)\.(-?\d+)", p.name) for p in root(service).glob("*"))
    found = [(int(name[1]), int(name[2]), root(service) / name[0]) for name in names if name]
    known = {NO_DRAFT: 0} | revisions.published(connection, [n for base, draft, _ in found for n in (base, draft)])
    usable = (
        Stored(max(known[base], known[draft]), known[base], draft, folder)
        for base, draft, folder in found
        if base in known and draft in known
    )
    return max(usable, default=None)


def build(
    service: Service, model_id: str, at: State, draft: int = NO_DRAFT, progress: Callable[[float], None] | None = None
) -> None:
    shape = models.shape(service.database, model_id)

    def chunks() -> Iterator[Rows]:
        yield facets.unpack([], shape)
        with service.database.connected() as connection:
            last = reading.last_row(connection)
            for page in encodings.up_to(connection, model_id, at.revision, draft):
                yield facets.unpack(page, shape)
                if progress:
                    progress(min(1, page[-1][0] / last))

    if shape.code_bytes:
        root(service).mkdir(mode=0o700, exist_ok=True)
        folder = root(service) / f"{model_id}.{at.write_id}.{draft}"
        shutil.rmtree(folder, ignore_errors=True)
        write_snapshot(folder, chunks(), device=service.settings.device)


def prune(service: Service) -> None:
    """Deletes all but the snapshot in use. A worker that has an older one mapped keeps its pages until it moves on."""
    with service.database.reading() as connection:
        keep = newest(service, connection, revisions.seen_by(connection).model_id)
    for folder in root(service).glob("*"):
        if not keep or folder != keep.folder:
            shutil.rmtree(folder, ignore_errors=True)


def rebuild(service: Service) -> None:
    """Folds all changes into a new snapshot for the active model. The caller holds the lock."""
    prune(service)
    now = revisions.current(service.database)
    if now.model_id:
        build(service, now.model_id, now)
        prune(service)
