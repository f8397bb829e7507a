"""The tables that say who may call."""

from sqlalchemy import Column, Double, Table, Text

from app.store.tables import metadata

keys = Table(
    "keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("scopes", Text, nullable=False),
    Column("rate", Text),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
)

# The CDS Hooks tokens that have been used and have not expired. It lives beside the audit trail.
used_tokens = Table(
    "used_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
)
