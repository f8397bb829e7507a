"""Format 2 of the index."""

import json

import sqlalchemy as sa
from alembic import context, op

from model.cards import converted_card

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    if "records" in context.config.attributes["parts"]:
        forget_encodings()
        convert_cards()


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
