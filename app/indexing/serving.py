"""What a request sees: one model, its index and the overall figures, all at one revision."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sqlalchemy import Connection

from app.indexing import snapshots
from app.indexing.encoding import decode
from app.indexing.population import Population
from app.indexing.snapshots import Stored
from app.service import NO_MODEL, Service
from app.store import encodings, revisions, statistics
from app.store.revisions import State
from ehr.errors import NearcaseError
from ehr.readers.reading import ReadOptions
from ehr.terminology.trees import Terminology
from index.search import Index
from index.snapshot import DamagedSnapshot
from model.file import Model

MAX_BACKLOG = 10  # times `fold_after`: more changes than this are not worth holding in each worker's memory


@dataclass(frozen=True)
class ServingState:
    state: State
    model: Model | None
    index: Index | None
    snapshot: Stored | None
    terminology: Terminology
    population: Population
    bundles: ReadOptions  # how a Bundle's ids become the store's

    def require_model(self) -> Model:
        if not self.model:
            raise NearcaseError("no_model", NO_MODEL)
        return self.model


class _NoSnapshot(Exception):
    """There is no snapshot, or the newest is too far behind, or is `damaged`."""

    def __init__(self, damaged: Stored | None = None) -> None:
        self.damaged = damaged


class Follower:
    """Keeps one worker up with the store. Nothing writes to an index: each revision gets a new `ServingState`."""

    def __init__(self, service: Service) -> None:
        self.service = service
        self._serving: ServingState | None = None
        self._lock = threading.Lock()

    def if_current(self) -> ServingState | None:
        serving = self._serving
        return (
            serving if serving and serving.state.write_id == revisions.current(self.service.database).write_id else None
        )

    def serving(self) -> ServingState:
        """Holds every write that was acknowledged, by any worker, before this call."""
        if serving := self.if_current():
            return serving
        with self._lock:
            self._serving = serving = self.if_current() or self._follow(self._serving)
        return serving

    def reopen(self) -> None:
        """Moves to the newest snapshot. Queries go on meanwhile, and the next one catches up from it."""
        self._serving = self._follow(self._serving and replace(self._serving, index=None))

    def _follow(self, old: ServingState | None) -> ServingState:
        try:
            return self._read(old)
        except _NoSnapshot:
            with snapshots.lock(self.service):  # another worker may have built one while this one waited
                while True:
                    try:
                        return self._read(old)
                    except _NoSnapshot as lack:
                        snapshots.discard(lack.damaged and lack.damaged.place)
                        snapshots.compact(self.service)

    def _read(self, old: ServingState | None) -> ServingState:
        with self.service.database.reading() as connection:
            now = revisions.seen_by(connection)
            if old and not revisions.published(connection, [old.state.write_id]):
                old = None  # the database has been restored to another history
            model = self.service.model(now.model_id) if now.model_id else None
            index, snapshot = self._index(connection, model, now, old) if model and model.retriever else (None, None)
            terminology = self.service.terminology(now.terminology)
            if old and (old.state.terminology, old.state.reindexed) == (now.terminology, now.reindexed):
                population = old.population.updated(statistics.since(connection, old.state.revision), terminology)
            else:
                population = Population().updated(statistics.since(connection, 0), terminology)
        settings = self.service.settings
        bundles = ReadOptions(
            id_prefix=settings.bundle_id_prefix,
            identifier_system=settings.bundle_identifier_system,
            mapping=settings.bundle_mapping,
        )
        return ServingState(
            now, model, index, snapshot, terminology.with_titles(population.titles), population, bundles
        )

    def _index(
        self, connection: Connection, model: Model, now: State, old: ServingState | None
    ) -> tuple[Index, Stored | None]:
        fold_after = self.service.settings.fold_after

        def caught_up(index: Index, revision: int, besides: int = snapshots.NO_DRAFT) -> Index:
            added = decode(encodings.changes(connection, model.id, revision, besides), index.code_bytes)
            return index.apply(added, np.array(encodings.removed(connection, revision, now.revision), np.int64))

        # A mapped file stays readable after a re-index. Shard tables are dropped by one, so they must be reopened.
        if old and old.snapshot and old.index is not None and old.state.model_id == model.id:
            lasts = isinstance(old.snapshot.place, Path) or old.state.reindexed == now.reindexed
            if lasts and revisions.added_since(connection, old.state.revision) <= fold_after:
                return caught_up(old.index, old.state.revision), old.snapshot
        stored = snapshots.newest(self.service, connection, model.id)
        if not stored or revisions.added_since(connection, stored.revision, stored.draft) > MAX_BACKLOG * fold_after:
            raise _NoSnapshot
        try:
            return caught_up(snapshots.open_index(self.service, stored), stored.revision, stored.draft), stored
        except DamagedSnapshot:
            raise _NoSnapshot(stored) from None
