"""The audit trail: who did what, when, with which model, and to which patients. It is only ever added to."""

import time
from dataclasses import dataclass, field
from typing import cast

import orjson
from sqlalchemy import ClauseElement, RowMapping, bindparam, insert, select
from typing_extensions import TypedDict

from app.store.audit_tables import audit
from app.store.database import Database
from app.store.paging import Page, iso_time, page


@dataclass
class Event:
    action: str  # a route's template, or a command
    actor: str | None = None  # the key's name, or the system's user
    acting_user: str | None = None
    client: str | None = None
    target: str | None = None  # the encounter, key, job or file that was acted on
    outcome: str = "ok"  # or the error's code
    model: str | None = None
    request_id: str | None = None
    patients: list[str] = field(default_factory=list)


class AuditItem(TypedDict):
    """`outcome` is `ok` or the code of the error. `patients` were asked about, shown, written or deleted."""

    id: int
    at: str
    actor: str | None
    acting_user: str | None
    client: str | None
    action: str
    target: str | None
    outcome: str
    model: str | None
    request_id: str | None
    patients: list[str]


def _insert(_: Database) -> ClauseElement:
    return insert(audit).inline().values({column: bindparam(column.name) for column in audit.c if column.name != "id"})


def _listed(patients: list[str]) -> str:
    """A JSON array with one id to a line. No JSON string holds a line break, so a substring search for one is exact."""
    return orjson.dumps(patients, option=orjson.OPT_INDENT_2).decode()


def record(database: Database, event: Event, flush: bool = True) -> None:
    """An entry that is not flushed survives a crash of the process at once, and a power cut after the next flush."""
    patients = _listed(list(dict.fromkeys(event.patients)))
    database.quick(_insert, **{**vars(event), "at": time.time(), "patients": patients})
    if flush:
        database.flush()


def search(
    database: Database, limit: int, cursor: str | None, patient_id: str | None = None, actor: str | None = None
) -> Page[AuditItem]:
    """There is no index by patient: it would cost every query fifty writes, to speed up a rare search."""
    wanted = select(audit)
    if patient_id is not None:
        wanted = wanted.where(database.contains(audit.c.patients, _listed([patient_id])[1:-2]))
    if actor is not None:
        wanted = wanted.where((audit.c.actor == actor) | (audit.c.acting_user == actor))

    def item(row: RowMapping) -> AuditItem:
        fields = {name: row[name] for name in AuditItem.__annotations__}
        return cast(AuditItem, {**fields, "at": iso_time(row["at"]), "patients": orjson.loads(row["patients"])})

    return page(database, wanted, audit.c.id, limit, cursor, item)
