"""The tables that say who may call."""

from sqlalchemy import BigInteger, Column, Double, Table, Text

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

# These two also live beside the audit trail, so that a load never holds up a signed-in person.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("person", Text, nullable=False),
    Column("began", Double, nullable=False),
    Column("seen", Double, nullable=False),
    Column("launches", Text),
)

patients_shown = Table(
    "patients_shown",
    metadata,
    Column("person", BigInteger, primary_key=True),
    Column("patient", BigInteger, primary_key=True),
    Column("at", Double, nullable=False),
)
