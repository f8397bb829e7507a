"""The terminology that the user has added."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, select

from app.store import audit, revisions
from app.store.database import Database
from app.store.hashing import stable_key
from app.store.recount import recount
from app.store.tables import concepts
from ehr.terminology.trees import Concept, Terminology


def read(connection: Connection) -> Terminology:
    return Terminology(map(Concept._make, connection.execute(select(*(concepts.c[name] for name in Concept._fields)))))


def add(database: Database, added: Iterable[Concept], event: audit.Event | None = None) -> int:
    """Lays concepts over the stored ones, field by field. They may regroup codes, so the store is recounted."""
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
        recount(database, connection, Terminology(known.values()), now.revision + 1)
        revisions.advance(connection, now, terminology=now.revision + 1)
        if event:
            audit.commit_with(connection, event)
    return len(rows)
