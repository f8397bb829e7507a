"""Brings patients' rows up to date. Every write goes through here, whether it loads, posts or deletes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import takewhile
from typing import NamedTuple, TypeVar

import orjson
from sqlalchemy import Connection

from app.indexing.encoding import encode
from app.ingest.versions import Change, Version, is_same, versions_after
from app.service import Service
from app.store import audit, erasures, patients, revisions, sources, writing
from app.store.erasures import Kind
from app.store.patients import Held, Origin, Standing
from app.store.revisions import Stale, State
from app.store.writing import TAKEN, Draft, NewRow
from ehr.encounter import Record, in_order
from ehr.errors import NearcaseError
from ehr.history import NO_HISTORY, History, histories
from ehr.timeline.filing import pages
from ehr.timeline.outcomes import STILL_OPEN, with_outcomes
from ehr.timeline.visits import LeaveOut, uncounted

ERASED_PATIENTS = "encounters of patients who were erased (--restore-erased stores them)"
DELETED_ENCOUNTERS = "encounters that were deleted (--restore-erased stores them)"
T = TypeVar("T")
Transaction = Callable[[], AbstractContextManager[Connection]]


class Tally(NamedTuple):
    """How many encounters a write has added, changed, removed and left as they were."""

    added: int
    changed: int
    removed: int
    unchanged: int


class _Fresh(NamedTuple):
    record: Record
    standing: Standing
    history: History
    replaces: Held | None


def refuse_id(place: str) -> None:
    raise NearcaseError("id_conflict", f"{place}: {TAKEN}")


class Update:
    """One write to the store, which `apply` builds up a page of patients at a time.

    A request reads and writes in the one transaction of `connection`. A load passes `transaction`, and stages each page
    in a new one. Whatever was posted or erased after the revision `since` wins over this write.
    """

    def __init__(
        self, service: Service, connection: Connection, base: State, transaction: Transaction | None = None
    ) -> None:
        self.service, self.connection, self.since = service, connection, base.revision
        self.on_load = transaction is not None
        self.transaction: Transaction = transaction or (lambda: nullcontext(connection))
        self.draft = Draft(service.database, base, service.terminology(base.terminology), sources.read(connection))
        self.secrets = erasures.secrets(connection)
        self.has_erasures = erasures.any_stored(connection)
        self.restores = False  # whether it stores what was erased, and forgets the erasure
        self.refuse: Callable[[str], None] = refuse_id  # called with the place of a record whose id is taken
        self.leave_out: LeaveOut = uncounted
        self.patients: list[str] = []  # the ids of the patients whom a request has touched
        self.on_page: Callable[[Sequence[str]], None] = self.patients.extend
        self.after_load: int | None = None  # the write of the load whose conflicts this one resolves
        self.unchanged = 0
        self._replacing: dict[int, bool] = {}  # new rows that replace a published one, and whether they differ
        self._as_of: dict[str, int] = {}

    def key(self, kind: Kind, name: str) -> int:
        return erasures.key(self.secrets[0], kind, name)

    def erased(self, kind: Kind, names: Iterable[str]) -> set[str]:
        """Which of these ids were erased, and so must be left out."""
        draft = self.draft
        if not self.has_erasures:
            return set()
        secrets = {*self.secrets, *draft.secrets}
        keys = {erasures.key(secret, kind, name): name for name in names for secret in secrets}
        found = erasures.revisions_of(draft.database, self.connection, keys)
        if self.restores:
            draft.forgotten.update(key for key, revision in found.items() if revision <= self.since)
        standing = found.keys() - draft.forgotten
        return {name for key, name in keys.items() if key in draft.remembered or key in standing}

    def remember(self, keys: Iterable[int]) -> None:
        self.draft.remembered.update(keys)
        self.has_erasures |= bool(self.draft.remembered)

    def as_of(self, source: str) -> int:
        """A source's as-of day. It is cached, so call this only after all of the input has been read."""
        if source not in self._as_of:
            self._as_of[source] = self.draft.sources[source].coverage.as_of() if source in self.draft.sources else 0
        return self._as_of[source]

    def tally(self) -> Tally:
        added = self.draft.rows - len(self._replacing)
        removed = len(self.draft.outdated) - len(self._replacing)
        return Tally(added, sum(self._replacing.values()), removed, self.unchanged)

    def apply(self, changes: Sequence[Change], wait: Callable[[Change, Version], None] | None = None) -> None:
        """Stages a page of changes, at most one for each patient.

        A record whose id belongs to another patient is refused. If it was made from facts, it goes to `wait` instead,
        because a later page of the same load may take the encounter away from that patient.
        """
        if not changes:
            return
        draft = self.draft
        held = writing.current_rows(self.connection, draft, [change.patient_id for change in changes])
        self._leave_out_erased(changes, held)
        planned = [
            versions_after(change, held.get(change.patient_id, []), self.since, self.after_load) for change in changes
        ]
        new_ids = [key for versions in planned for key, version in versions.items() if version.row is None]
        owners = writing.owners(self.connection, draft, new_ids) if new_ids else {}
        fresh: list[_Fresh] = []
        dropped: list[Held] = []
        for change, versions in zip(changes, planned, strict=True):
            for key, version in list(versions.items()):
                if version.row is None and owners.setdefault(key, change.patient_id) != change.patient_id:
                    del versions[key]
                    wait(change, version) if wait and change.made else self.refuse(version.place)
            new, old = self._settle(versions.values(), held.get(change.patient_id, []), change.afresh)
            fresh += new
            dropped += old
        self.on_page([change.patient_id for change in changes])
        self._stage(fresh, dropped)

    def _leave_out_erased(self, changes: Sequence[Change], held: dict[str, list[Held]]) -> None:
        """Stored rows are looked at too, since another store's erasures or a request's may be newer than they are."""
        if not self.has_erasures:
            return
        records = [it.record for change in changes for it in (*change.given, *held.get(change.patient_id, ()))]
        gone = self.erased("patient_id", [change.patient_id for change in changes])
        deleted = self.erased("encounter_id", [record["encounter_id"] for record in records])
        for change in changes:
            if change.patient_id in gone:
                self.leave_out(ERASED_PATIENTS, len(change.given))
                change.removed = None
            elif deleted and change.removed is not None:
                self.leave_out(DELETED_ENCOUNTERS, sum(it.record["encounter_id"] in deleted for it in change.given))
                change.removed = deleted.union(change.removed)

    def _settle(self, versions: Collection[Version], held: list[Held], afresh: bool) -> tuple[list[_Fresh], list[Held]]:
        """Derives one patient's outcomes, follow-up and histories. Returns the rows to write and those to drop."""
        draft, ordered = self.draft, _in_order(versions)
        as_of = [self.as_of(version.standing.source) for version in ordered]
        records, standings, same = [], [], []
        for version, (record, due) in zip(ordered, with_outcomes([it.record for it in ordered], as_of), strict=True):
            row, standing = version.row, version.standing
            records.append(record)
            standings.append(standing if due == standing.due else standing._replace(due=due))
            is_same_record = row is not None and is_same(row.record, record)
            # A posted record always gets a new row, so that a running load cannot remove it with the old one.
            same.append(row is not None and is_same_record and not afresh and standing.posted <= row.standing.posted)
            if version.place:
                self.unchanged += row is not None and is_same_record and row.write_id != draft.id
                if due:
                    self.leave_out(STILL_OPEN, 1)
        if all(same) and [it.row for it in ordered] == held and standings == [row.standing for row in held]:
            return [], []
        standings = patients.followed(records, standings, draft.terminology, min(as_of, default=0))
        # Usually the new encounters are the latest, so the rows before them keep their histories with no comparison.
        leading = (is_kept and it.row is row for it, row, is_kept in zip(ordered, held, same, strict=False))
        unaffected = sum(takewhile(bool, leading))
        compares = any(same[unaffected:])
        pasts = histories(records) if draft.base.model_id or compares else [NO_HISTORY] * len(records)
        old_pasts = histories([row.record for row in held]) if compares else []
        before = dict(zip((row.row_id for row in held), old_pasts, strict=False))
        fresh, staying = [], set()
        for place, (record, standing, past) in enumerate(zip(records, standings, pasts, strict=True)):
            row = ordered[place].row
            if row and same[place] and (place < unaffected or before[row.row_id] == past):
                staying.add(row.row_id)
                if standing != row.standing:
                    draft.restated[row.row_id] = standing
            else:
                fresh.append(_Fresh(record, standing, past, row))
        return fresh, [row for row in held if row.row_id not in staying]

    def _stage(self, fresh: list[_Fresh], dropped: list[Held]) -> None:
        draft = self.draft
        own = [row for row in dropped if row.write_id == draft.id]
        draft.outdated.update(row.row_id for row in dropped if row.write_id != draft.id)
        earlier = {row.row_id: self._replacing.pop(row.row_id) for row in own if row.row_id in self._replacing}
        for row in dropped:
            draft.restated.pop(row.row_id, None)
        if not fresh and not own:
            return
        records = [it.record for it in fresh]
        retriever = self.service.model(draft.base.model_id).retriever if draft.base.model_id and fresh else None
        encoded = encode(retriever, records, [it.history for it in fresh]) or [b""] * len(fresh)
        rows = [
            NewRow(it.record, orjson.dumps(it.record).decode(), it.standing, encoding)
            for it, encoding in zip(fresh, encoded, strict=True)
        ]
        draft.counts.update(patients.count([(it.record, it.standing) for it in fresh], draft.terminology))
        with self.transaction() as connection:
            numbers = writing.stage(connection, draft, rows, own)
        for number, (record, _, _, old) in zip(numbers, fresh, strict=True):
            if old and (old.write_id != draft.id or old.row_id in earlier):
                self._replacing[number] = earlier.get(old.row_id, False) or not is_same(old.record, record)

    def settle_due(self) -> None:
        """Derives the outcomes, such as `readmitted_30d`, whose horizon the as-of day has now reached."""
        for source in self.draft.sources:
            for page in pages(patients.due(self.connection, source, self.as_of(source)), patients.PAGE):
                self.apply([Change(patient_id) for patient_id in page])


def request(service: Service, write: Callable[[Update], T], event: audit.Event | None) -> T:
    """Makes a request's write in one transaction, together with its audit entry."""
    database = service.database
    while True:
        base = revisions.current(database)
        service.terminology(base.terminology)  # these two can take seconds, so they are read before the lock is taken
        if base.model_id:
            service.model(base.model_id)
        with suppress(Stale), database.writing() as connection:
            now = revisions.locked(connection)
            if (now.model_id, now.terminology) != (base.model_id, base.terminology):
                raise Stale
            update = Update(service, connection, now)
            result = write(update)
            writing.publish(connection, update.draft, [update.key("patient_id", it) for it in update.patients])
            if event:
                event.model = now.model_id
                audit.commit_with(connection, event)
            return result


def _in_order(versions: Collection[Version]) -> list[Version]:
    """Oldest first. Ties among records made from facts go by end and id, so the order of the loads does not matter."""
    if len(versions) < 2:
        return list(versions)
    by_id = {version.record["encounter_id"]: version for version in versions}
    dated = {key for key, it in by_id.items() if it.standing.origin == Origin.FACTS and "start" in it.record}
    by_name = iter(sorted(dated, key=lambda key: (by_id[key].record.get("end", "~"), key)))
    records = (by_id[next(by_name) if key in dated else key].record for key in by_id)
    return [by_id[record["encounter_id"]] for record in in_order(records)]
