"""Format 2 of the schema. On SQLite the records and the audit trail are two files, and each gets its own part."""

import json
import secrets

import sqlalchemy as sa
from alembic import context, op

from model.cards import converted_card

revision = "0002"
down_revision = "0001"

Number = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    parts = context.config.attributes["parts"]
    if "records" in parts:
        rename_to_plain_words()
        derive_by_patient()
        add_timeline()
        add_pending_entries_and_job_order()
        create_announcements()
        forget_encodings()
        convert_cards()
        forget_typed_titles()
    if "audit" in parts:
        extend_trail()
        create_sign_ins()


def rename_to_plain_words() -> None:
    op.rename_table("folds", "compactions")
    op.drop_index("ix_tallies_revision")
    op.rename_table("tallies", "statistics")
    op.create_index("ix_statistics_revision", "statistics", ["revision"])
    op.drop_column("encounters", "facets")


def derive_by_patient() -> None:
    """The rows of format 1 get the origin RELEASED. The store fills in the rest when it next opens."""
    op.add_column("encounters", sa.Column("source", sa.Text, nullable=False, server_default="jsonl"))
    op.add_column("encounters", sa.Column("origin", sa.Integer, nullable=False, server_default="2"))
    op.add_column("encounters", sa.Column("posted", Number, nullable=False, server_default="0"))
    op.add_column("encounters", sa.Column("position", sa.Integer, nullable=False, server_default="0"))
    op.add_column("encounters", sa.Column("due", sa.Integer))
    for name in ("follow_up", "kept_outcomes", "first_answers"):
        op.add_column("encounters", sa.Column(name, sa.Text))
    is_due = sa.text("due IS NOT NULL")
    op.create_index("ix_encounters_due", "encounters", ["due"], sqlite_where=is_due, postgresql_where=is_due)
    op.add_column("writes", sa.Column("patients", sa.LargeBinary))
    op.add_column("state", sa.Column("recount", sa.Boolean, nullable=False, server_default="0"))
    op.execute("UPDATE state SET recount = (revision > 0)")


def add_timeline() -> None:
    op.create_table(
        "sources", sa.Column("name", sa.Text, primary_key=True), sa.Column("description", sa.Text, nullable=False)
    )
    op.create_table(
        "charts",
        sa.Column("number", Number, primary_key=True, autoincrement=False),
        sa.Column("write_id", Number, nullable=False, index=True),
        sa.Column("key", Number, nullable=False, index=True),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("patient_id", sa.Text),
        sa.Column("packed", sa.LargeBinary, nullable=False),
    )
    op.create_index("ix_charts_patient_id", "charts", ["patient_id"], postgresql_using="hash")
    op.create_table(
        "chart_names",
        sa.Column("name", Number, primary_key=True, autoincrement=False),
        sa.Column("chart", Number, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "erasures",
        sa.Column("key", Number, primary_key=True, autoincrement=False),
        sa.Column("revision", Number, nullable=False),
    )
    table = op.create_table(
        "erasure_secrets",
        sa.Column("number", Number, primary_key=True, autoincrement=False),
        sa.Column("secret", sa.Text, nullable=False),
    )
    op.bulk_insert(table, [{"number": 0, "secret": secrets.token_hex(16)}])


def add_pending_entries_and_job_order() -> None:
    op.create_table(
        "pending_entries",
        sa.Column("id", Number, primary_key=True, autoincrement=False),
        sa.Column("request_id", sa.Text),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.add_column("jobs", sa.Column("number", Number))
    op.add_column("jobs", sa.Column("started", sa.Double))
    op.execute("UPDATE jobs SET number = (SELECT count(*) FROM jobs AS other WHERE other.id <= jobs.id)")


def create_announcements() -> None:
    op.create_table(
        "announcements",
        sa.Column("model_id", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("draft", Number, nullable=False),
    )


def forget_encodings() -> None:
    """An encoding is now a whole row of the index. The first snapshot that is built makes them again."""
    connection = op.get_bind()
    for generation, servers in connection.execute(
        sa.text("SELECT DISTINCT generation, servers FROM compactions")
    ).all():
        for number in range(len(servers.split())):
            op.execute(f"DROP FOREIGN TABLE IF EXISTS {generation}_{number}")
    op.execute("DELETE FROM compactions")
    op.execute("DELETE FROM encodings")
    op.drop_column("models", "vector_bytes")


def convert_cards() -> None:
    connection, models = op.get_bind(), sa.table("models", sa.column("id"), sa.column("card"))
    for model_id, card in connection.execute(sa.select(models)).all():
        converted = json.dumps(converted_card(json.loads(card)))
        connection.execute(sa.update(models).where(models.c.id == model_id).values(card=converted))


def forget_typed_titles() -> None:
    """Release 0.1.0 could title a result or a drug with a FHIR `code.text`, which is typed about one patient.

    It did not record where a title came from. So only those that cannot be such a text stay: the titles made from a
    drug's code, and those from OMOP's and MIMIC's dictionaries. What users added is in `concepts`, and is not touched.
    """
    rows = sa.table("statistics", sa.column("kind"), sa.column("name", sa.Text), sa.column("title"))
    safe = sa.or_(*(rows.c.name.startswith(system) for system in ("drug:", "omop:", "mimic:")))
    doubtful = sa.select(rows.c.name).where(rows.c.kind.in_(["observations", "medications"]), ~safe).correlate(None)
    clear = sa.update(rows).where(rows.c.name.in_(doubtful), rows.c.title.is_not(None)).values(title=None)
    if op.get_bind().execute(clear).rowcount:
        op.execute("UPDATE state SET erased = revision")  # so that the next re-index clears them from the files


def extend_trail() -> None:
    for name, kind in (("subjects", sa.Integer()), ("shown", sa.Integer()), ("change", Number)):
        op.add_column("audit", sa.Column(name, kind))
    is_change = sa.text("change IS NOT NULL")
    op.create_index(
        "ix_audit_change", "audit", ["change"], unique=True, sqlite_where=is_change, postgresql_where=is_change
    )
    op.create_table(
        "audit_segments",
        sa.Column("first_entry", Number, primary_key=True, autoincrement=False),
        sa.Column("last_entry", Number, nullable=False),
        sa.Column("earliest", sa.Double, nullable=False),
        sa.Column("latest", sa.Double, nullable=False),
    )
    op.create_table(
        "audit_patients",
        sa.Column("segment", Number, primary_key=True, autoincrement=False),
        sa.Column("patient", sa.Text, primary_key=True),
        sa.Column("entry", Number, primary_key=True, autoincrement=False),
        sqlite_with_rowid=False,
    )


def create_sign_ins() -> None:
    op.create_table(
        "sign_ins",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("person", sa.Text, nullable=False),
        sa.Column("began", sa.Double, nullable=False),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("launches", sa.Text),
    )
    op.create_table(
        "patients_shown",
        sa.Column("person", sa.BigInteger, primary_key=True),
        sa.Column("patient", sa.BigInteger, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
    )
