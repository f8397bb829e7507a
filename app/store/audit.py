"""Writes the audit trail: who did what, when, with which model, and to which patients. It is only ever added to.

A change and its entry must commit together, and on SQLite the trail is a file of its own. So the entry of a change is
first committed beside the records, as a pending entry, and is copied to the trail afterwards.
"""

import logging
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import orjson
from sqlalchemy import ClauseElement, Connection, bindparam, delete, insert, select

from app.store.audit_tables import audit, pending_entries
from app.store.database import Database
from app.store.opening import Store
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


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
    patients: list[str] = field(default_factory=list)  # the subjects: asked about, read, written or deleted
    shown: list[str] = field(default_factory=list)  # the neighbours in an answer
    small_cohort: list[str] = field(default_factory=list)  # the members of a cohort of under ten
    committed: dict[str, Any] | None = field(default=None, repr=False)  # what `commit_with` last wrote


def listed(patients: list[str]) -> str:
    """A JSON array with one id to a line. No JSON string holds a line break, so a substring search for one is exact."""
    return orjson.dumps(patients, option=orjson.OPT_INDENT_2).decode()


def _entry(event: Event) -> dict[str, Any]:
    """A patient is listed once, in the first part that they have."""
    patients = dict.fromkeys(event.patients)
    subjects = len(patients)
    patients.update(dict.fromkeys(event.shown))
    shown = len(patients) - subjects
    patients.update(dict.fromkeys(event.small_cohort))
    return {
        "actor": event.actor,
        "acting_user": event.acting_user,
        "client": event.client,
        "action": event.action,
        "target": event.target,
        "outcome": event.outcome,
        "model": event.model,
        "request_id": event.request_id,
        "patients": listed(list(patients)),
        "subjects": subjects,
        "shown": shown,
    }


def _insert(database: Database) -> ClauseElement:
    names = [column.name for column in audit.c if column.name != "id"]
    return database.insert_new(audit).inline().values({name: bindparam(name) for name in names})


def record(database: Database, event: Event, flush: bool = True) -> None:
    """An entry that is not flushed survives a crash of the process at once, and a power cut after the next flush."""
    database.quick(_insert, **_entry(event), at=time.time(), change=None)
    if flush:
        database.flush()


def check_writable(database: Database) -> None:
    """Raises what writing an entry would raise, and leaves the trail as it was."""
    # SQLite only meets a full disk as it commits, so there the entry is deleted and not rolled back. It is a large
    # one, or it might fit in a last free page that a real entry would overflow.
    padding = "." * (1 << 15 if database.embedded else 0)
    trial = {"id": 0, "at": 0, "action": padding, "outcome": "", "patients": listed([])}
    with database.writing() as connection:
        connection.exec_driver_sql("SAVEPOINT trial")
        connection.execute(insert(audit), trial)
        if database.embedded:
            connection.execute(delete(audit).where(audit.c.id == 0))
        else:
            connection.exec_driver_sql("ROLLBACK TO trial")


def commit_with(connection: Connection, event: Event) -> None:
    """Adds the event, as it stands now, to a transaction on the records. So fill the event in first."""
    event.committed = _entry(event)
    entry = orjson.dumps({**event.committed, "at": time.time()}).decode()
    pending = {"id": secrets.randbits(63), "request_id": event.request_id, "entry": entry}
    connection.execute(insert(pending_entries), pending)


def conclude(store: Store, event: Event, flush: bool = True) -> None:
    """Records how a request or a command ended, unless `commit_with` has already recorded just that."""
    if event.committed is not None:
        try:
            copy_pending(store, event.request_id)
        except NearcaseError as error:  # the entry is safe where it is, so the change must not be reported as failed
            log.error("An audit entry will be copied to the trail later: %s", error)
        if event.committed == _entry(event):
            return
    record(store.audit, event, flush)


def copy_pending(store: Store, request_id: str | None = None) -> list[int]:
    """Copies pending entries to the trail, and gives their ids. One that is already there is not copied twice."""
    wanted = select(pending_entries.c.id, pending_entries.c.entry)
    if request_id:
        wanted = wanted.where(pending_entries.c.request_id == request_id)
    with store.records.connected() as connection:
        entries = [{**orjson.loads(entry), "change": number} for number, entry in connection.execute(wanted)]
    for entry in sorted(entries, key=lambda entry: entry["at"]):
        store.audit.quick(_insert, **entry)
    return [entry["change"] for entry in entries]


def settle(store: Store) -> None:
    """Moves all pending entries to the trail, those of a process that was killed included."""
    if copied := copy_pending(store):
        store.audit.flush()
        done = delete(pending_entries).where(store.records.among(pending_entries.c.id, "ids"))
        with store.records.writing() as connection:
            connection.execute(done, {"ids": store.records.listed(copied)})
