"""The first schema. On SQLite the records and the audit trail are two files, and each gets its own part."""

import secrets
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0001"
down_revision = None

Number = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def key(name: str, kind: Any = Number) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def required(kind: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, **options) for name in names]


def optional(kind: Any, *names: str, **options: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, **options) for name in names]


def upgrade() -> None:
    parts = context.config.attributes["parts"]
    if "records" in parts:
        create_records()
    if "audit" in parts:
        op.create_table(
            "audit",
            sa.Column("id", Number, primary_key=True),
            *required(sa.Double, "at"),
            *required(sa.Text, "action", "outcome"),
            *optional(sa.Text, "actor", "acting_user", "client", "target", "model", "request_id"),
            *required(sa.Text, "patients"),
        )
        op.create_table("used_tokens", key("digest", sa.Text), *required(sa.Double, "expires", index=True))


def create_records() -> None:
    counters = {"revision": 0, "write_id": secrets.randbits(63), "terminology": 0, "reindexed": 0, "erased": 0}
    state = op.create_table(
        "state", key("id"), *required(Number, *counters, "next_row"), *optional(sa.Text, "model_id")
    )
    writes = op.create_table(
        "writes",
        key("id"),
        *optional(Number, "revision", index=True),
        *required(Number, "added"),
        *required(sa.Boolean, "abandoned"),
    )
    op.bulk_insert(state, [{"id": 1, "next_row": 1, **counters}])
    op.bulk_insert(writes, [{"id": counters["write_id"], "revision": 0, "added": 0, "abandoned": False}])
    op.create_table(
        "encounters",
        key("row_id"),
        *required(Number, "write_id", index=True),
        *required(sa.Text, "encounter_id", "patient_id"),
        *required(sa.LargeBinary, "facets"),
        *required(sa.Text, "record"),
    )
    for column in ("encounter_id", "patient_id"):
        op.create_index(f"ix_encounters_{column}", "encounters", [column], postgresql_using="hash")
    op.create_table(
        "encodings",
        key("model_id", sa.Text),
        key("row_id"),
        *required(sa.LargeBinary, "encoding"),
        sqlite_with_rowid=False,
    )
    op.create_table("tombstones", key("row_id"), *required(Number, "revision", index=True))
    op.create_table(
        "tallies",
        key("key"),
        *required(sa.Text, "kind", "name", "form", "amount"),
        *optional(sa.Text, "title"),
        *required(Number, "revision", index=True),
    )
    op.create_table(
        "concepts", key("key"), *required(sa.Text, "code"), *optional(sa.Text, "title", "parent", "maps_to")
    )
    op.create_table(
        "models",
        sa.Column("number", Number, primary_key=True),
        *required(sa.Text, "id", unique=True),
        *required(sa.Double, "created"),
        *required(sa.Integer, "code_bytes", "vector_bytes"),
        *required(sa.Text, "card"),
        *required(sa.LargeBinary, "file"),
    )
    op.create_table(
        "shards", key("server", sa.Text), *required(sa.Text, "url", "owner"), *required(sa.Boolean, "attached")
    )
    op.create_table(
        "folds",
        key("number"),
        *required(sa.Text, "generation", "servers", "model_id"),
        *required(Number, "write_id", "draft", "highest_row"),
    )
    op.create_table(
        "keys",
        key("digest", sa.Text),
        *required(sa.Text, "name", "scopes"),
        *optional(sa.Text, "rate"),
        *required(sa.Double, "created"),
        *optional(sa.Double, "revoked"),
    )
    op.create_table(
        "jobs",
        key("id", sa.Text),
        *required(sa.Text, "model", "state"),
        *required(sa.Double, "progress"),
        *optional(sa.Text, "error"),
    )
