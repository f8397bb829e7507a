"""Format 2 of the audit trail."""

import sqlalchemy as sa
from alembic import context, op

revision = "0003"
down_revision = "0002"

Number = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    parts = context.config.attributes["parts"]
    if "records" in parts:
        op.create_table(
            "pending_entries",
            sa.Column("id", Number, primary_key=True, autoincrement=False),
            sa.Column("request_id", sa.Text),
            sa.Column("entry", sa.Text, nullable=False),
        )
        op.add_column("jobs", sa.Column("number", Number))
        op.add_column("jobs", sa.Column("started", sa.Double))
        op.execute("UPDATE jobs SET number = (SELECT count(*) FROM jobs AS other WHERE other.id <= jobs.id)")
    if "audit" in parts:
        extend_trail()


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
