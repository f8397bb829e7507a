"""Writes encounters: staged out of sight in any number of transactions, then published by one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import orjson
from sqlalchemy import Connection, delete, select, update

from app.store import revisions, statistics
from app.store.database import Database
from app.store.encodings import written_since
from app.store.reading import PAGE, VISIBLE
from app.store.revisions import Stale, State
from app.store.tables import encodings, encounters, models, tombstones, writes
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology

BULK = "bulk"  # the lock that loads, re-indexes and changes of terminology take in turn
TAKEN = "This encounter id belongs to another patient. Delete that encounter first, or give each source its own ids"


class Batch(NamedTuple):
    """Records with all that can be worked out before the database is locked."""

    records: Sequence[Record]
    texts: Sequence[str]
    attributes: Sequence[bytes]
    encodings: Sequence[bytes]  # empty where no model encodes
    counts: statistics.Counts


@dataclass
class Draft:
    """An unpublished write, made with the model and the terminology of `base`."""

    database: Database
    base: State
    terminology: Terminology
    id: int
    rows: int = 0
    repeated: int = 0  # records that a later one in this same write replaced
    replaced: int = 0
    counts: statistics.Counts = field(default_factory=Counter)
    outdated: list[int] = field(default_factory=list)  # visible rows that its own will replace


def stage(connection: Connection, draft: Draft, batch: Batch, refuse: Callable[[int], None]) -> None:
    """Inserts a batch. `refuse` gets the position of a record whose id is another patient's, and may raise."""
    database, records = draft.database, batch.records
    numbers = revisions.reserve_rows(connection, len(records))
    namesakes = select(encounters.c.encounter_id, encounters.c.patient_id, encounters.c.row_id, encounters.c.write_id)
    namesakes = namesakes.where(
        database.among(encounters.c.encounter_id, "ids"), VISIBLE | (encounters.c.write_id == draft.id)
    )
    found = connection.execute(namesakes, {"ids": database.listed([r["encounter_id"] for r in records])}).all()
    owners = {row.encounter_id: row.patient_id for row in found}
    kept: dict[str, int] = {}
    for position, record in enumerate(records):
        if owners.setdefault(record["encounter_id"], record["patient_id"]) != record["patient_id"]:
            refuse(position)
        else:
            draft.repeated += record["encounter_id"] in kept
            kept[record["encounter_id"]] = position
    draft.outdated += [row.row_id for row in found if row.encounter_id in kept and row.write_id != draft.id]
    own = [row.row_id for row in found if row.encounter_id in kept and row.write_id == draft.id]
    dropped = [records[position] for position in set(range(len(records))).difference(kept.values())]
    draft.counts.update(batch.counts)
    draft.counts.subtract(
        statistics.count(dropped + [r for _, r in _take(database, connection, own)], draft.terminology)
    )
    draft.rows += len(kept) - len(own)
    draft.repeated += len(own)
    rows = [
        (numbers[i], draft.id, encounter_id, records[i]["patient_id"], batch.attributes[i], batch.texts[i])
        for encounter_id, i in kept.items()
    ]
    database.insert(connection, encounters, rows)
    if batch.encodings:
        encoded = [(draft.base.model_id, numbers[i], batch.encodings[i]) for i in kept.values()]
        database.insert(connection, encodings, encoded)


def publish(connection: Connection, draft: Draft, titles: Mapping[str, str]) -> None:
    now = revisions.locked(connection)
    if (now.model_id, now.terminology) != (draft.base.model_id, draft.base.terminology):
        raise Stale
    if now.revision > draft.base.revision:  # others have written meanwhile, perhaps under the same ids
        mine = encounters.alias()
        owner = select(mine.c.patient_id).where(mine.c.encounter_id == encounters.c.encounter_id)
        owner = owner.where(mine.c.write_id + 0 == draft.id)  # + 0: look it up by its id, not among the whole write
        rivals = select(encounters.c.row_id, encounters.c.patient_id, owner.scalar_subquery())
        for row, theirs, ours in connection.execute(rivals.where(written_since(draft.base.revision))).all():
            if ours not in (None, theirs):
                raise NearcaseError("id_conflict", TAKEN)
            if ours:
                draft.outdated.append(row)
    draft.replaced = _remove(draft.database, connection, draft.outdated, now, draft.counts, draft.terminology)
    statistics.apply(draft.database, connection, draft.counts, titles, now.revision + 1)
    revisions.advance(connection, now, draft.id, draft.rows)


def erase(
    database: Database, column: Literal["encounter_id", "patient_id"], value: str, base: State, terminology: Terminology
) -> str | None:
    """Deletes the encounters with this id, and gives their patient's id if there were any."""
    with database.writing() as connection:
        now = revisions.locked(connection)
        if now.terminology != base.terminology:
            raise Stale
        matching = select(encounters.c.row_id, encounters.c.patient_id).where(encounters.c[column] == value)
        found = connection.execute(matching.where(VISIBLE)).all()
        if not found:
            return None
        counts: statistics.Counts = Counter()
        _remove(database, connection, [row.row_id for row in found], now, counts, terminology)
        statistics.apply(database, connection, counts, {}, now.revision + 1)
        revisions.advance(connection, now, erased=now.revision + 1)
    return str(found[0].patient_id)


def discard_drafts(database: Database) -> None:
    """Deletes what failed loads have left. The caller holds the bulk lock, so no load is running."""
    with database.writing() as connection:
        unpublished = update(writes).where(writes.c.revision.is_(None)).values(abandoned=True)
        drafts = connection.scalars(unpublished.returning(writes.c.id)).all()
    for write_id in drafts:
        more = True
        while more:
            with database.writing() as connection:
                page = select(encounters.c.row_id).where(encounters.c.write_id == write_id).limit(PAGE)
                more = bool(_take(database, connection, connection.scalars(page).all()))
                if not more:
                    connection.execute(delete(writes).where(writes.c.id == write_id))


def _take(database: Database, connection: Connection, rows: Sequence[int]) -> list[tuple[int, Record]]:
    """Deletes rows with their encodings, and gives those that were still there."""
    if not rows:
        return []
    listed = {"rows": database.listed(rows)}
    theirs = delete(encodings).where(database.among(encodings.c.row_id, "rows"))
    for model_id in connection.scalars(select(models.c.id)).all():  # given a subquery, PostgreSQL may scan them all
        connection.execute(theirs.where(encodings.c.model_id == model_id), listed)
    taken = delete(encounters).where(database.among(encounters.c.row_id, "rows"))
    found = connection.execute(taken.returning(encounters.c.row_id, encounters.c.record), listed)
    return [(row, orjson.loads(text)) for row, text in found]


def _remove(
    database: Database,
    connection: Connection,
    rows: Sequence[int],
    now: State,
    counts: statistics.Counts,
    terminology: Terminology,
) -> int:
    """Takes visible rows out of the next revision and out of `counts`, and gives their number."""
    removed = 0
    for start in range(0, len(rows), PAGE):
        taken = _take(database, connection, rows[start : start + PAGE])
        database.insert(connection, tombstones, [(row, now.revision + 1) for row, _ in taken])
        counts.subtract(statistics.count([record for _, record in taken], terminology))
        removed += len(taken)
    return removed
