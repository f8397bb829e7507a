"""What a request sees: one model, its index and the overall figures, all at one revision."""

import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from app import facets, snapshots
from app.encoding import shape_of
from app.overall import Overall
from app.service import NO_MODEL, Service
from app.store import encodings, revisions, tallies
from app.store.revisions import State
from ehr.errors import NearcaseError
from ehr.terminology import Terminology
from index.search import Index
from index.snapshot import DamagedSnapshot, Snapshot
from model.file import Model

MAX_BACKLOG = 10  # times `fold_after`: more changes than this are not worth holding in each worker's memory


@dataclass(frozen=True)
class Live:
    state: State
    model: Model | None
    index: Index | None
    snapshot: snapshots.Stored | None
    terminology: Terminology
    overall: Overall

    def require_model(self) -> Model:
        if not self.model:
            raise NearcaseError("no_model", NO_MODEL)
        return self.model


class _NoSnapshot(Exception):
    """No snapshot can be used. `passed_over` is the newest, which is damaged or too far behind."""

    def __init__(self, passed_over: Path | None = None) -> None:
        self.passed_over = passed_over


class Follower:
    """Keeps one worker up with the store. Nothing writes to an index: each revision gets a new `Live`."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self._live: Live | None = None
        self._lock = threading.Lock()

    def if_current(self) -> Live | None:
        live = self._live
        return live if live and live.state.write_id == revisions.current(self.service.database).write_id else None

    def live(self) -> Live:
        """Holds every write that was acknowledged, by any worker, before this call."""
        if live := self.if_current():
            return live
        with self._lock:
            self._live = live = self.if_current() or self._follow(self._live)
        return live

    def reopen(self) -> None:
        """Moves to the newest snapshot. Queries go on meanwhile, and the next one catches up from it."""
        self._live = self._follow(self._live and replace(self._live, index=None))

    def _follow(self, old: Live | None) -> Live:
        try:
            return self._read(old)
        except _NoSnapshot:
            with snapshots.lock(self.service):  # another worker may have built one while this one waited
                while True:
                    try:
                        return self._read(old)
                    except _NoSnapshot as lack:
                        if lack.passed_over:
                            shutil.rmtree(lack.passed_over, ignore_errors=True)
                        snapshots.rebuild(self.service)

    def _read(self, old: Live | None) -> Live:
        with self.service.database.reading() as connection:
            now = revisions.seen_by(connection)
            if old and not revisions.published(connection, [old.state.write_id]):
                old = None  # the database has been restored to another history
            model = self.service.model(now.model_id) if now.model_id else None
            index, snapshot = self._index(connection, model, old) if model and model.retriever else (None, None)
            terminology = self.service.terminology(now.terminology)
            if old and (old.state.terminology, old.state.reindexed) == (now.terminology, now.reindexed):
                overall = old.overall.updated(tallies.since(connection, old.state.revision), terminology)
            else:
                overall = Overall().updated(tallies.since(connection, 0), terminology)
        return Live(now, model, index, snapshot, terminology.with_titles(overall.titles), overall)

    def _index(self, connection: Connection, model: Model, old: Live | None) -> tuple[Index, snapshots.Stored | None]:
        settings = self.service.settings

        def caught_up(index: Index, revision: int, besides: int = snapshots.NO_DRAFT) -> Index:
            added, removed = encodings.changes(connection, model.id, revision, besides)
            return index.apply(facets.unpack(added, shape_of(model.retriever)), np.array(removed, np.int64))

        same_model = old and old.state.model_id == model.id
        if (
            old
            and same_model
            and old.index is not None
            and revisions.added_since(connection, old.state.revision) <= settings.fold_after
        ):
            return caught_up(old.index, old.state.revision), old.snapshot
        stored = snapshots.newest(self.service, connection, model.id)
        if not stored:
            raise _NoSnapshot
        if revisions.added_since(connection, stored.revision, stored.draft) > MAX_BACKLOG * settings.fold_after:
            raise _NoSnapshot(stored.folder)
        try:
            index = Index(Snapshot.open(stored.folder), settings.device)
        except DamagedSnapshot:
            raise _NoSnapshot(stored.folder) from None
        return caught_up(index, stored.revision, stored.draft), stored
