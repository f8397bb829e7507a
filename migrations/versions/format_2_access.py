"""Format 2 of keys and sign-ins."""

import sqlalchemy as sa
from alembic import context, op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    if "audit" in context.config.attributes["parts"]:
        create_sign_ins()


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
