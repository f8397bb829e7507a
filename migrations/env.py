"""Alembic's entry point.

Nearcase hands it a connection that is already in a transaction. The `alembic` command has none, and works on the file
`scratch.db`, so that writing a migration can never change a real store.
"""

from alembic import context
from sqlalchemy import Connection, create_engine

from app.store import access_tables, audit_tables, job_tables  # noqa: F401 (they add their tables to the metadata)
from app.store.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


attributes = context.config.attributes
if "connection" in attributes:
    run(attributes["connection"])
else:
    attributes["parts"] = ("records", "audit")
    with create_engine("sqlite:///scratch.db").begin() as scratch:
        run(scratch)
