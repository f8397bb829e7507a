"""The tables of the audit trail."""

from sqlalchemy import Column, Double, Index, Integer, Table, Text, text

from app.store.tables import Number, metadata

_IS_CHANGE = text("change IS NOT NULL")

# `patients` lists the subjects, then those shown, then the members of a small cohort. The two counts divide the list,
# and are null in entries of release 0.1.0.
audit = Table(
    "audit",
    metadata,
    Column("id", Number, primary_key=True),
    Column("at", Double, nullable=False),
    Column("actor", Text),
    Column("acting_user", Text),
    Column("client", Text),
    Column("action", Text, nullable=False),
    Column("target", Text),
    Column("outcome", Text, nullable=False),
    Column("model", Text),
    Column("request_id", Text),
    Column("patients", Text, nullable=False),
    Column("subjects", Integer),
    Column("shown", Integer),
    Column("change", Number),  # the id of the pending entry that this is a copy of
    Index("ix_audit_change", "change", unique=True, sqlite_where=_IS_CHANGE, postgresql_where=_IS_CHANGE),
)

# Entries that were committed with a change, and may not be in the trail yet. This table lives beside the records.
pending_entries = Table(
    "pending_entries",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("request_id", Text),
    Column("entry", Text, nullable=False),
)

# The trail is indexed in the background, one run of consecutive entries at a time.
audit_segments = Table(
    "audit_segments",
    metadata,
    Column("first_entry", Number, primary_key=True, autoincrement=False),
    Column("last_entry", Number, nullable=False),
    Column("earliest", Double, nullable=False),
    Column("latest", Double, nullable=False),
)

# The segment comes first in the key, so indexing only appends, and a search looks once in each segment.
audit_patients = Table(
    "audit_patients",
    metadata,
    Column("segment", Number, primary_key=True, autoincrement=False),
    Column("patient", Text, primary_key=True),  # the start of the id, since PostgreSQL limits the size of a key
    Column("entry", Number, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

# On SQLite these tables are in the trail's own file.
IN_TRAIL_FILE = {"audit", "audit_segments", "audit_patients", "used_tokens", "sign_ins", "patients_shown"}
