"""${message}"""

import sqlalchemy as sa
from alembic import context, op
${imports if imports else ""}
revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}


def upgrade() -> None:
    # On SQLite this runs once for each file. Move any change to the audit trail under `"audit" in parts`.
    parts = context.config.attributes["parts"]
    if "records" in parts:
        upgrade_records()


def upgrade_records() -> None:
    ${upgrades if upgrades else "pass"}
