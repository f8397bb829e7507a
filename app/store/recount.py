"""Recomputes what depends on the terminology: each row's follow-up, and the statistics."""

from collections import Counter

import orjson
from sqlalchemy import Connection

from app.store import patients, reading, sources, statistics
from app.store.database import Database
from ehr.encounter import Record, in_order
from ehr.follow_up import AS_OF
from ehr.terminology.trees import Terminology
from ehr.timeline.sources import Source


def recount(
    database: Database, connection: Connection, terminology: Terminology, revision: int, upgrade: bool = False
) -> None:
    """The caller holds the state's lock. An `upgrade` also puts the rows in order, and finds their as-of day."""
    change = Counter({key: -amount for key, amount, _ in statistics.since(connection, -1) if key[0] != AS_OF})
    if upgrade:
        source = Source(sources.JSON_LINES)
        for texts in reading.everything(connection):
            for record in (orjson.loads(text) for _, text in texts):
                source.coverage.note(record.get("start"), record["encounter_id"])
        change.update(sources.save(connection, [source]))
    as_of = {name: source.coverage.as_of() for name, source in sources.read(connection).items()}
    for page in patients.everyone(database, connection):
        counted: list[tuple[Record, patients.Standing]] = []
        restated = []
        for rows in page:
            by_id = {row.record["encounter_id"]: row for row in rows}
            records = in_order(row.record for row in rows) if upgrade else [row.record for row in rows]
            ordered = [by_id[record["encounter_id"]] for record in records]
            earliest = min(as_of.get(row.standing.source, 0) for row in rows)
            standings = patients.followed(records, [row.standing for row in ordered], terminology, earliest)
            counted += zip(records, standings, strict=True)
            restated += [(row.row_id, new) for row, new in zip(ordered, standings, strict=True) if new != row.standing]
        patients.restate(connection, restated)
        change.update(patients.count(counted, terminology))
    statistics.apply(database, connection, change, {}, revision)
