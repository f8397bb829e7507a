"""Writes rows and charts. They stay invisible while they are staged, until one transaction publishes them all."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection, delete, select, update

from app.store import charts, erasures, patients, revisions, sources, statistics
from app.store.database import Database
from app.store.encodings import written_since
from app.store.patients import Held, Standing
from app.store.reading import PAGE, VISIBLE
from app.store.revisions import Stale, State
from app.store.tables import encodings, encounters, models, state, tombstones, writes
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology
from ehr.timeline.filing import pages
from ehr.timeline.sources import Source

BULK = "bulk"  # the lock that loads, re-indexes and changes of terminology take in turn
TAKEN = "This encounter id belongs to another patient. Delete that encounter first, or give each source its own ids"


class NewRow(NamedTuple):
    record: Record
    text: str
    standing: Standing
    encoding: bytes  # empty where no model encodes


@dataclass
class Draft:
    """An unpublished write, made with the model and the terminology of `base`."""

    database: Database
    base: State
    terminology: Terminology
    sources: dict[str, Source]
    id: int | None = None  # None until it has something to stage
    rows: int = 0
    counts: statistics.Counts = field(default_factory=Counter)
    titles: dict[str, str] = field(default_factory=dict)
    # What changes in the published data when this write is published:
    outdated: set[int] = field(default_factory=set)
    restated: dict[int, Standing] = field(default_factory=dict)
    outdated_charts: list[int] = field(default_factory=list)
    outdated_names: set[charts.Name] = field(default_factory=set)
    remembered: set[int] = field(default_factory=set)  # erasures
    forgotten: set[int] = field(default_factory=set)
    secrets: list[str] = field(default_factory=list)  # those of another store's erasures

    def write_id(self, connection: Connection) -> int:
        if self.id is None:
            self.id = revisions.begin_write(connection)
        return self.id

    def changes_nothing(self, connection: Connection) -> bool:
        pending = self.outdated, self.restated, self.outdated_charts, self.remembered, self.forgotten
        return self.id is None and not any(pending) and not sources.changed(connection, self.sources.values())


def current_rows(connection: Connection, draft: Draft, patient_ids: Sequence[str]) -> dict[str, list[Held]]:
    """The patients' rows, oldest first, as they will be once the draft is published."""
    found = patients.rows_of(draft.database, connection, patient_ids, draft.id)
    for patient_id, rows in found.items():
        rows = [row._replace(standing=draft.restated.get(row.row_id, row.standing)) for row in rows]
        found[patient_id] = [row for row in rows if row.row_id not in draft.outdated]
        found[patient_id].sort(key=lambda row: row.standing.position)
    return found


def owners(connection: Connection, draft: Draft, encounter_ids: Sequence[str]) -> dict[str, str]:
    """The patient of each of these encounters that will be there once the draft is published."""
    wanted = select(encounters.c.encounter_id, encounters.c.patient_id, encounters.c.row_id).where(
        draft.database.among(encounters.c.encounter_id, "ids"),
        VISIBLE | (encounters.c.write_id + 0 == (draft.id or -1)),
    )
    found = connection.execute(wanted, {"ids": draft.database.listed(encounter_ids)})
    return {encounter_id: patient_id for encounter_id, patient_id, row in found if row not in draft.outdated}


def stage(connection: Connection, draft: Draft, rows: Sequence[NewRow], replaced: Sequence[Held]) -> range:
    """Inserts rows, and gives their numbers. `replaced` are rows of this same draft, which go at once."""
    database, write_id = draft.database, draft.write_id(connection)
    taken = _take(database, connection, [row.row_id for row in replaced])
    draft.counts.subtract(patients.count([(row.record, row.standing) for row in taken], draft.terminology))
    draft.rows += len(rows) - len(taken)
    numbers = revisions.reserve_rows(connection, len(rows))
    values = [
        (
            number,
            write_id,
            row.record["encounter_id"],
            row.record["patient_id"],
            row.text,
            *row.standing,
        )
        for number, row in zip(numbers, rows, strict=True)
    ]
    database.insert(connection, encounters, values)
    encoded = [(draft.base.model_id, n, row.encoding) for n, row in zip(numbers, rows, strict=True) if row.encoding]
    database.insert(connection, encodings, encoded)
    return numbers


def publish(connection: Connection, draft: Draft, touched: Sequence[int] = ()) -> None:
    """Makes the draft visible. `touched` has a request's patients as keyed hashes, for any load that is running."""
    database, now = draft.database, revisions.locked(connection)
    if (now.model_id, now.terminology) != (draft.base.model_id, draft.base.terminology):
        raise Stale
    revision, write_id = now.revision + 1, draft.write_id(connection)
    if now.revision > draft.base.revision:
        _refuse_rivals(connection, draft, write_id)
    for page in pages(sorted(draft.outdated), PAGE):
        taken = _take(database, connection, page)
        database.insert(connection, tombstones, [(row.row_id, revision) for row in taken])
        draft.counts.subtract(patients.count([(row.record, row.standing) for row in taken], draft.terminology))
    for page in pages(sorted(draft.restated), PAGE):
        _restate(connection, draft, page)
    charts.remove(database, connection, draft.outdated_charts, draft.outdated_names)
    erasures.forget(database, connection, draft.forgotten, draft.base.revision)
    erasures.remember(database, connection, draft.remembered, revision)
    if draft.secrets:
        erasures.add_secrets(connection, draft.secrets)
    draft.counts.update(sources.save(connection, draft.sources.values()))
    statistics.apply(database, connection, draft.counts, draft.titles, revision)
    erased = revision if draft.outdated or draft.outdated_charts else now.erased
    revisions.advance(connection, now, write_id, draft.rows, array("q", touched).tobytes() or None, erased=erased)


def _refuse_rivals(connection: Connection, draft: Draft, write_id: int) -> None:
    """Fails if a write since the draft began has given one of its encounter ids to another patient."""
    mine = encounters.alias()
    owner = select(mine.c.patient_id).where(mine.c.encounter_id == encounters.c.encounter_id)
    owner = owner.where(mine.c.write_id + 0 == write_id)  # + 0: look it up by its id, not among the whole write
    rivals = select(encounters.c.row_id, encounters.c.patient_id, owner.scalar_subquery())
    for row, theirs, ours in connection.execute(rivals.where(written_since(draft.base.revision))).all():
        if ours not in (None, theirs) and row not in draft.outdated:
            raise NearcaseError("id_conflict", TAKEN)


def _restate(connection: Connection, draft: Draft, rows: Sequence[int]) -> None:
    wanted = select(*patients.COLUMNS).where(draft.database.among(encounters.c.row_id, "rows"))
    found = list(map(patients.held, connection.execute(wanted, {"rows": draft.database.listed(rows)})))
    draft.counts.subtract(patients.count_standings([(row.record, row.standing) for row in found], draft.terminology))
    changed = [(row.record, draft.restated[row.row_id]) for row in found]
    draft.counts.update(patients.count_standings(changed, draft.terminology))
    patients.restate(connection, [(row.row_id, draft.restated[row.row_id]) for row in found])


def discard_drafts(database: Database) -> None:
    """Deletes what failed loads have left. The caller holds the bulk lock, so no load is running."""
    with database.writing() as connection:
        unpublished = update(writes).where(writes.c.revision.is_(None)).values(abandoned=True)
        drafts = connection.scalars(unpublished.returning(writes.c.id)).all()
    for write_id in drafts:
        more = True
        while more:
            with database.writing() as connection:
                now = revisions.locked(connection)
                page = select(encounters.c.row_id).where(encounters.c.write_id == write_id).limit(PAGE)
                more = bool(_take(database, connection, connection.scalars(page).all()))
                more |= charts.discard(database, connection, write_id)
                if not more:
                    connection.execute(delete(writes).where(writes.c.id == write_id))
                    connection.execute(update(state).values(erased=max(1, now.revision)))


def _take(database: Database, connection: Connection, rows: Sequence[int]) -> list[Held]:
    """Deletes rows with their encodings, and gives those that were still there."""
    if not rows:
        return []
    listed = {"rows": database.listed(rows)}
    theirs = delete(encodings).where(database.among(encodings.c.row_id, "rows"))
    for model_id in connection.scalars(select(models.c.id)).all():  # given a subquery, PostgreSQL may scan them all
        connection.execute(theirs.where(encodings.c.model_id == model_id), listed)
    taken = delete(encounters).where(database.among(encounters.c.row_id, "rows"))
    return list(map(patients.held, connection.execute(taken.returning(*patients.COLUMNS), listed)))
