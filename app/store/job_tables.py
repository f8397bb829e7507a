"""The tables of index builds: the re-index jobs, and the snapshot that replicas are asked to build."""

from sqlalchemy import Column, Double, Table, Text

from app.store.tables import Number, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("progress", Double, nullable=False),
    Column("error", Text),
    Column("number", Number),  # the order in which they were started
    Column("started", Double),  # null for a job of release 0.1.0
)

# At most one row: the snapshot that every server will need once the running model switch or load commits.
announcements = Table(
    "announcements",
    metadata,
    Column("model_id", Text, primary_key=True),
    Column("state", Text, nullable=False),  # the store's state at which to build it, as JSON
    Column("draft", Number, nullable=False),  # the load's write, or -1 for a model switch
)
