"""Model files, and what can be said of a model without opening its file."""

import time
from typing import Any

import orjson
from sqlalchemy import ColumnElement, Row, RowMapping, delete, insert, select, update
from typing_extensions import TypedDict

from app.store import audit, revisions
from app.store.audit import Event
from app.store.database import Database
from app.store.paging import Page, iso_time, page
from app.store.reading import PAGE
from app.store.tables import encodings, models, state
from ehr.errors import NearcaseError


class ModelItem(TypedDict):
    """`card` has the settings, the data, and the scores beside the baselines on held-out patients."""

    id: str
    created: str
    active: bool
    card: dict[str, Any]


def add(
    database: Database, model_id: str, code_bytes: int, card: dict[str, Any], file: bytes, event: Event | None = None
) -> None:
    """A model's id is made from its content, so adding it again changes nothing."""
    values = {"id": model_id, "created": time.time(), "card": orjson.dumps(card).decode(), "file": file}
    with database.writing() as connection:
        revisions.locked(connection)
        if not connection.scalar(select(models.c.id).where(models.c.id == model_id)):
            connection.execute(insert(models).values(**values, code_bytes=code_bytes))
            if event:
                audit.commit_with(connection, event)


def remove(database: Database, model_id: str, event: Event | None = None) -> None:
    """The encodings go first, in short transactions. If that is cut short, activating the model makes them again.

    Removing the active model leaves the store with none active.
    """
    its = encodings.c.model_id == model_id
    page, more = select(encodings.c.row_id).where(its).order_by(encodings.c.row_id).limit(PAGE), True
    while more:
        with database.writing() as connection:
            now = revisions.locked(connection)
            if now.model_id == model_id:
                revisions.advance(connection, now, model_id=None)
            more = connection.execute(delete(encodings).where(its, encodings.c.row_id.in_(page))).rowcount > 0
            if not more:
                connection.execute(delete(models).where(models.c.id == model_id))
                connection.execute(update(state).values(erased=now.revision))  # so the next re-index scrubs the files
                if event:
                    audit.commit_with(connection, event)


def ids(database: Database) -> set[str]:
    with database.connected() as connection:
        return set(connection.scalars(select(models.c.id)))


def _one(database: Database, model_id: str, *columns: ColumnElement[Any]) -> Row[*tuple[Any, ...]]:
    with database.connected() as connection:
        if row := connection.execute(select(*columns).where(models.c.id == model_id)).first():
            return row
    raise NearcaseError("not_found", "No model has this id. `nearcase models list` shows them", "model")


def file(database: Database, model_id: str) -> bytes:
    return bytes(_one(database, model_id, models.c.file).file)


def code_bytes(database: Database, model_id: str) -> int:
    """The length of the model's hash codes. It is 0 for a model that only predicts."""
    return int(_one(database, model_id, models.c.code_bytes).code_bytes)


def listing(database: Database, limit: int, cursor: str | None = None) -> Page[ModelItem]:
    active = revisions.current(database).model_id

    def item(row: RowMapping) -> ModelItem:
        card = orjson.loads(row["card"])
        return {"id": row["id"], "created": iso_time(row["created"]), "active": row["id"] == active, "card": card}

    wanted = select(models.c.number, models.c.id, models.c.created, models.c.card)
    return page(database, wanted, models.c.number, limit, cursor, item)
