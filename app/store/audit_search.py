"""Searches the audit trail, newest first."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Row, Select, func, select
from typing_extensions import TypedDict

from app.store.audit import listed
from app.store.audit_index import KEY_LENGTH, indexed_until
from app.store.audit_tables import audit, audit_patients, audit_segments
from app.store.database import Database
from app.store.paging import Page, iso_time

Part = Literal["subject", "shown", "small_cohort"]
_ROWS, _SEGMENTS = 200, 256  # read at a time


class Wanted(NamedTuple):
    patient_id: str | None = None
    actor: str | None = None
    since: float | None = None
    until: float | None = None  # the first moment that is left out
    with_patients: bool = False


class AuditItem(TypedDict):
    """`outcome` is `ok` or the code of the error. `patients` has everyone whom the entry concerns.

    Of them, `subjects` were asked about, read, written or deleted, `shown` were listed as neighbours, and
    `small_cohort` were in a cohort of under ten. These three are null for a `/retrieve` of release 0.1.0, which
    did not tell them apart.
    """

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
    subjects: list[str] | None
    shown: list[str] | None
    small_cohort: list[str] | None


class Person(TypedDict):
    """One person, under one key, whose requests about the patient were answered. The three parts count entries."""

    actor: str | None
    acting_user: str | None
    entries: int
    subject: int
    shown: int
    small_cohort: int
    first: str
    last: str


def _item(row: Row[*tuple[Any, ...]]) -> AuditItem:
    patients: list[str] = orjson.loads(row.patients)
    parts: dict[Part, list[str]] = {}
    if row.subjects is not None:
        end = row.subjects + row.shown
        parts = {
            "subject": patients[: row.subjects],
            "shown": patients[row.subjects : end],
            "small_cohort": patients[end:],
        }
    elif row.action != "POST /retrieve":  # no other action of release 0.1.0 showed neighbours
        parts = {"subject": patients, "shown": [], "small_cohort": []}
    return {
        "id": row.id,
        "at": iso_time(row.at),
        "actor": row.actor,
        "acting_user": row.acting_user,
        "client": row.client,
        "action": row.action,
        "target": row.target,
        "outcome": row.outcome,
        "model": row.model,
        "request_id": row.request_id,
        "patients": patients,
        "subjects": parts.get("subject"),
        "shown": parts.get("shown"),
        "small_cohort": parts.get("small_cohort"),
    }


def parts_in(item: AuditItem) -> dict[str | None, Part]:
    """Whether each patient was a subject, was shown or was in a small cohort. Empty for a /retrieve of 0.1.0."""
    members: dict[Part, list[str] | None] = {
        "subject": item["subjects"],
        "shown": item["shown"],
        "small_cohort": item["small_cohort"],
    }
    return {patient: part for part, patients in members.items() for patient in patients or ()}


def _conditions(database: Database, wanted: Wanted) -> Iterator[ColumnElement[bool]]:
    if wanted.patient_id is not None:
        yield database.contains(audit.c.patients, listed([wanted.patient_id])[1:-2])
    if wanted.actor is not None:
        yield (audit.c.actor == wanted.actor) | (audit.c.acting_user == wanted.actor)
    if wanted.since is not None:
        yield audit.c.at >= wanted.since
    if wanted.until is not None:
        yield audit.c.at < wanted.until
    if wanted.with_patients:
        yield audit.c.patients != listed([])


def _rows(database: Database, statement: Select[*tuple[Any, ...]]) -> Sequence[Row[*tuple[Any, ...]]]:
    """Each read borrows a connection briefly, so that a slow download holds none."""
    with database.connected() as connection:
        return connection.execute(statement).all()


def _id_ranges(database: Database, wanted: Wanted, before: int) -> Iterator[ColumnElement[bool]]:
    """Where to look, newest first: the entries that are not indexed yet, and then those that the index points to."""
    with database.connected() as connection:
        indexed = indexed_until(connection)
    yield audit.c.id > indexed
    segments = select(audit_segments).order_by(audit_segments.c.first_entry.desc()).limit(_SEGMENTS)
    if wanted.since is not None:
        segments = segments.where(audit_segments.c.latest >= wanted.since)
    if wanted.until is not None:
        segments = segments.where(audit_segments.c.earliest < wanted.until)
    before = min(before, indexed + 1)
    while found := _rows(database, segments.where(audit_segments.c.first_entry < before)):
        before = found[-1].first_entry
        if wanted.patient_id is None:
            yield audit.c.id.between(before, found[0].last_entry)
            continue
        pointed = select(audit_patients.c.entry).where(
            audit_patients.c.segment.in_([segment.first_entry for segment in found]),
            audit_patients.c.patient == wanted.patient_id[:KEY_LENGTH],
        )
        ids = sorted((row.entry for row in _rows(database, pointed)), reverse=True)
        for start in range(0, len(ids), _ROWS):
            yield audit.c.id.in_(ids[start : start + _ROWS])


def entries(database: Database, wanted: Wanted, cursor: str | None = None) -> Iterator[AuditItem]:
    """Every matching entry, read a little at a time."""
    matching = select(audit).where(*_conditions(database, wanted)).order_by(audit.c.id.desc()).limit(_ROWS)
    before = int(cursor) if cursor else (_rows(database, select(func.max(audit.c.id)))[0][0] or 0) + 1
    for id_range in _id_ranges(database, wanted, before):
        more = True
        while more:
            rows = _rows(database, matching.where(id_range, audit.c.id < before))
            yield from map(_item, rows)
            before, more = rows[-1].id if rows else before, len(rows) == _ROWS


def search(database: Database, wanted: Wanted, limit: int, cursor: str | None = None) -> Page[AuditItem]:
    items = list(islice(entries(database, wanted, cursor), limit + 1))
    return {"items": items[:limit], "next": str(items[limit - 1]["id"]) if len(items) > limit else None}


def people(database: Database, wanted: Wanted) -> list[Person]:
    """Who saw or changed the patient, the most recent first. A refused request showed nothing, so it is not counted."""
    found: dict[tuple[str | None, str | None], Person] = {}
    for item in entries(database, wanted):
        if item["outcome"] not in ("ok", "batch"):
            continue
        actor, acting_user, at = item["actor"], item["acting_user"], item["at"]
        new = Person(
            actor=actor, acting_user=acting_user, entries=0, subject=0, shown=0, small_cohort=0, first=at, last=at
        )
        person = found.setdefault((actor, acting_user), new)
        person["entries"] += 1
        person["first"], person["last"] = min(person["first"], at), max(person["last"], at)
        if part := parts_in(item).get(wanted.patient_id):
            person[part] += 1
    return list(found.values())
