"""The terminology that the user has added."""

from collections import Counter
from collections.abc import Iterable

import orjson
from sqlalchemy import Connection, delete, select

from app.store import reading, revisions, statistics
from app.store.database import Database
from app.store.hashing import stable_key
from app.store.tables import concepts
from ehr.terminology.trees import Concept, Terminology


def read(connection: Connection) -> Terminology:
    return Terminology(map(Concept._make, connection.execute(select(*(concepts.c[name] for name in Concept._fields)))))


def add(database: Database, added: Iterable[Concept]) -> int:
    """Lays concepts over the stored ones, field by field. Mappings change drugs' classes, so those are recounted."""
    new = list(added)
    with database.writing() as connection:
        now = revisions.locked(connection)
        known = read(connection).added
        for concept in new:
            old = known.get(concept.code, concept)
            known[concept.code] = Concept._make(mine or theirs for mine, theirs in zip(concept, old, strict=True))
        rows = {stable_key(concept.code): known[concept.code] for concept in new}
        connection.execute(
            delete(concepts).where(database.among(concepts.c.key, "keys")), {"keys": database.listed(list(rows))}
        )
        database.insert(connection, concepts, [(key, *concept) for key, concept in sorted(rows.items())])
        terminology = Terminology(known.values())
        change = Counter({key: -amount for key, amount, _ in statistics.since(connection, 0) if key[0] == "treatments"})
        for page in reading.everything(connection):
            classes = statistics.treatments((orjson.loads(text) for _, text in page), terminology)
            change.update({("treatments", code, ""): count for code, count in classes.items()})
        statistics.apply(database, connection, change, {}, now.revision + 1)
        revisions.advance(connection, now, terminology=now.revision + 1)
    return len(rows)
