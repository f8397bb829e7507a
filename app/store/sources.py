"""The stored sources. Each one's as-of day is also in the statistics, which is how it reaches the workers."""

from collections import Counter
from collections.abc import Iterable

import orjson
from sqlalchemy import Connection, delete, insert, select

from app.store.statistics import Counts
from app.store.tables import sources
from ehr.follow_up import AS_OF
from ehr.timeline.sources import Source

JSON_LINES = "jsonl"  # also the source of what 0.1.0 stored
POSTED = "http"  # of the records that come by POST, unless they replace one


def read(connection: Connection) -> dict[str, Source]:
    rows = connection.execute(select(sources).order_by(sources.c.name))
    return {row.name: Source.from_json(orjson.loads(row.description)) for row in rows}


def changed(connection: Connection, known: Iterable[Source]) -> list[Source]:
    stored = read(connection)
    return [it for it in known if it.name not in stored or it.to_json() != stored[it.name].to_json()]


def save(connection: Connection, known: Iterable[Source]) -> Counts:
    """Stores these sources, with what other writes have seen of them meanwhile. Gives the change in the statistics."""
    stored, counts = read(connection), Counter[tuple[str, str, str]]()
    for source in known:
        if old := stored.get(source.name):
            source.learn_from(old)
            if source.to_json() == old.to_json():
                continue
            connection.execute(delete(sources).where(sources.c.name == source.name))
        connection.execute(
            insert(sources).values(name=source.name, description=orjson.dumps(source.to_json()).decode())
        )
        counts[AS_OF, source.name, ""] = source.coverage.as_of() - (old.coverage.as_of() if old else 0)
    return counts
