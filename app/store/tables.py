"""The schema as the code sees it. `migrations/` creates it, and a test holds the two equal."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, text

# On SQLite only a column declared INTEGER is the row id.
Number = BigInteger().with_variant(Integer, "sqlite")
metadata = MetaData()

# One row. Every write locks it, so revisions commit in order.
state = Table(
    "state",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("revision", Number, nullable=False),
    Column("write_id", Number, nullable=False),  # the write that made this revision
    Column("model_id", Text),
    Column("terminology", Number, nullable=False),  # the revision that last changed the concepts
    Column("reindexed", Number, nullable=False),  # a snapshot from before this revision may hold erased patients
    Column("erased", Number, nullable=False),  # the revision of the last delete, or 0 once the files are scrubbed
    Column("next_row", Number, nullable=False),
    Column("recount", Boolean, nullable=False, server_default="0"),  # set by an upgrade, until `recount` has run
)

# A write's rows are invisible until it has a revision. Its id is random, so it also tells one database's history
# from that of another, or of a restored copy that has since gone its own way.
writes = Table(
    "writes",
    metadata,
    Column("id", Number, primary_key=True, autoincrement=False),
    Column("revision", Number, index=True),
    Column("added", Number, nullable=False),
    Column("abandoned", Boolean, nullable=False),
    Column("patients", LargeBinary),  # keyed hashes of those whom it touched, for a load that was running meanwhile
)

# A row's record and history never change, and its number is never used again: a replacement is a new row.
# The columns after `record` do not affect the index, and change in place. `patients.Standing` explains them.
# PostgreSQL's hash indexes take an id of any length, and its B-trees do not.
encounters = Table(
    "encounters",
    metadata,
    Column("row_id", Number, primary_key=True, autoincrement=False),
    Column("write_id", Number, nullable=False, index=True),
    Column("encounter_id", Text, nullable=False),
    Column("patient_id", Text, nullable=False),
    Column("record", Text, nullable=False),
    Column("source", Text, nullable=False, server_default="jsonl"),
    Column("origin", Integer, nullable=False, server_default="2"),
    Column("posted", Number, nullable=False, server_default="0"),
    Column("position", Integer, nullable=False, server_default="0"),
    Column("due", Integer),
    Column("follow_up", Text),
    Column("kept_outcomes", Text),
    Column("first_answers", Text),
    Index("ix_encounters_due", "due", sqlite_where=text("due IS NOT NULL"), postgresql_where=text("due IS NOT NULL")),
    Index("ix_encounters_encounter_id", "encounter_id", postgresql_using="hash"),
    Index("ix_encounters_patient_id", "patient_id", postgresql_using="hash"),
)

sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    Column("description", Text, nullable=False),  # JSON
)

# The timeline. Queries never read it. Like an encounter, a chart is replaced by a new row.
charts = Table(
    "charts",
    metadata,
    Column("number", Number, primary_key=True, autoincrement=False),
    Column("write_id", Number, nullable=False, index=True),
    Column("key", Number, nullable=False, index=True),  # a hash of the source and the owner
    Column("source", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("patient_id", Text),
    Column("packed", LargeBinary, nullable=False),
    Index("ix_charts_patient_id", "patient_id", postgresql_using="hash"),
)

# From the hash of a name to the key of each chart that has or needs it. A reader checks the chart itself.
chart_names = Table(
    "chart_names",
    metadata,
    Column("name", Number, primary_key=True, autoincrement=False),
    Column("chart", Number, primary_key=True, autoincrement=False),
    sqlite_with_rowid=False,
)

# Keyed hashes of the ids of erased patients and deleted encounters.
erasures = Table(
    "erasures",
    metadata,
    Column("key", Number, primary_key=True, autoincrement=False),
    Column("revision", Number, nullable=False),
)

# The first is this store's. The others came with exports of other stores.
erasure_secrets = Table(
    "erasure_secrets",
    metadata,
    Column("number", Number, primary_key=True, autoincrement=False),
    Column("secret", Text, nullable=False),
)

encodings = Table(
    "encodings",
    metadata,
    Column("model_id", Text, primary_key=True),
    Column("row_id", Number, primary_key=True, autoincrement=False),
    Column("encoding", LargeBinary, nullable=False),  # the encounter's row of the index
    sqlite_with_rowid=False,
)

tombstones = Table(
    "tombstones",
    metadata,
    Column("row_id", Number, primary_key=True, autoincrement=False),
    Column("revision", Number, nullable=False, index=True),
)

statistics = Table(
    "statistics",
    metadata,
    Column("key", Number, primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("form", Text, nullable=False),
    Column("amount", Text, nullable=False),  # an integer of any size, so that a delete undoes an add exactly
    Column("title", Text),
    Column("revision", Number, nullable=False, index=True),
)

concepts = Table(
    "concepts",
    metadata,
    Column("key", Number, primary_key=True, autoincrement=False),
    Column("code", Text, nullable=False),
    Column("title", Text),
    Column("parent", Text),
    Column("maps_to", Text),
)

models = Table(
    "models",
    metadata,
    Column("number", Number, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("created", Double, nullable=False),
    Column("code_bytes", Integer, nullable=False),  # 0 for a model that only predicts
    Column("card", Text, nullable=False),
    Column("file", LargeBinary, nullable=False),
)

shards = Table(
    "shards",
    metadata,
    Column("server", Text, primary_key=True),  # the foreign server's name
    Column("url", Text, nullable=False),
    Column("owner", Text, nullable=False),  # the database that attached it, which a restored copy is not
    Column("attached", Boolean, nullable=False),
)

compactions = Table(
    "compactions",
    metadata,
    Column("number", Number, primary_key=True, autoincrement=False),
    Column("generation", Text, nullable=False),
    Column("servers", Text, nullable=False),
    Column("model_id", Text, nullable=False),
    Column("write_id", Number, nullable=False),
    Column("draft", Number, nullable=False),
    Column("highest_row", Number, nullable=False),
)
