"""Indexes the audit trail by patient and by time, in the background, so that a query pays for one row only."""

from sqlalchemy import Connection, func, insert, literal, select, true

from app.store.audit_tables import audit, audit_patients, audit_segments
from app.store.database import Database

SEGMENT = 1_024  # entries. Fewer than this are left unindexed, since a search reads them in about a millisecond.
SEGMENT_TEXT = 200_000  # characters of patient ids, which bounds the time for which indexing holds the trail's lock
KEY_LENGTH = 100
_STEP = 64


def indexed_until(connection: Connection) -> int:
    newest = select(audit_segments.c.last_entry).order_by(audit_segments.c.first_entry.desc()).limit(1)
    return connection.scalar(newest) or 0


def _segment_end(connection: Connection, after: int, newest: int) -> int:
    last, size = after, 0
    while last < min(newest, after + SEGMENT):
        step = select(audit.c.id, func.length(audit.c.patients)).where(audit.c.id > last, audit.c.id <= newest)
        for entry, length in connection.execute(step.order_by(audit.c.id).limit(_STEP)).all():
            last, size = int(entry), size + length
            if size > SEGMENT_TEXT:
                return last
    return last


def index_segment(database: Database) -> bool:
    """Indexes the next segment if there is a whole one, and says whether there was."""
    with database.connected() as connection:
        after, newest = indexed_until(connection), connection.scalar(select(func.max(audit.c.id))) or 0
        if newest - after < SEGMENT or not database.inserts_ended(audit):
            return False
        last = _segment_end(connection, after, newest)
    within = audit.c.id.between(after + 1, last)
    span = select(literal(after + 1), literal(last), func.min(audit.c.at), func.max(audit.c.at)).where(within)
    each = database.texts_in(audit.c.patients)
    patient = func.substr(each.c.value, 1, KEY_LENGTH).label("patient")
    pairs = select(literal(after + 1), patient, audit.c.id).distinct().join_from(audit, each, true()).where(within)
    claim = database.insert_new(audit_segments).from_select(audit_segments.c.keys(), span)
    with database.writing() as connection:
        if connection.scalar(claim.returning(audit_segments.c.first_entry)):  # or another worker was first
            in_order = pairs.order_by(patient, audit.c.id)
            connection.execute(insert(audit_patients).from_select(audit_patients.c.keys(), in_order))
    return True
