"""The tables of the audit trail."""

from sqlalchemy import Column, Double, Table, Text

from app.store.tables import Number, metadata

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
)
