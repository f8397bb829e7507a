"""Lists that are read newest first, a page at a time."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, RowMapping, Select
from typing_extensions import TypedDict

from app.store.database import Database

T = TypeVar("T")


class Page(TypedDict, Generic[T]):
    """`next` is the `cursor` of the following page, or null on the last."""

    items: list[T]
    next: str | None


def page(
    database: Database,
    statement: Select[*tuple[Any, ...]],
    order: ColumnElement[int],
    limit: int,
    cursor: str | None,
    item: Callable[[RowMapping], T],
) -> Page[T]:
    if cursor:
        statement = statement.where(order < int(cursor))
    with database.connected() as connection:
        rows = connection.execute(statement.order_by(order.desc()).limit(limit + 1)).mappings().all()
    following = str(rows[limit - 1][order]) if len(rows) > limit else None
    return {"items": list(map(item, rows[:limit])), "next": following}


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
