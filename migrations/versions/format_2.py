"""Format 2 of the schema."""

import secrets

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

Number = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    parts = context.config.attributes["parts"]
    if "records" in parts:
        rename_to_plain_words()
        derive_by_patient()
        add_timeline()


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
    op.execute("UPDATE state SET recount = EXISTS (SELECT 1 FROM encounters)")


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
