"""Format 2 of the schema."""

from alembic import context, op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    parts = context.config.attributes["parts"]
    if "records" in parts:
        rename_to_plain_words()


def rename_to_plain_words() -> None:
    op.rename_table("folds", "compactions")
    op.drop_index("ix_tallies_revision")
    op.rename_table("tallies", "statistics")
    op.create_index("ix_statistics_revision", "statistics", ["revision"])
    op.alter_column("encounters", "facets", new_column_name="attributes")
