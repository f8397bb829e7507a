"""Remembers erased patients and deleted encounters, by a keyed hash of the id."""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Literal

from sqlalchemy import Connection, delete, insert, select

from app.store.database import Database
from app.store.tables import erasure_secrets, erasures

Kind = Literal["patient_id", "encounter_id"]


def key(secret: str, kind: Kind, name: str) -> int:
    return int.from_bytes(blake2b(f"{kind}\0{name}".encode(), digest_size=8, key=secret.encode()).digest(), signed=True)


def secrets(connection: Connection) -> list[str]:
    """The keys of the hash. The first is this store's own, and the others came with exports of other stores."""
    return list(connection.scalars(select(erasure_secrets.c.secret).order_by(erasure_secrets.c.number)))


def add_secrets(connection: Connection, others: Iterable[str]) -> None:
    known = secrets(connection)
    for number, secret in enumerate(sorted(set(others).difference(known)), len(known)):
        connection.execute(insert(erasure_secrets).values(number=number, secret=secret))


def any_stored(connection: Connection) -> bool:
    return connection.scalar(select(erasures.c.key).limit(1)) is not None


def everything(connection: Connection) -> list[int]:
    return list(connection.scalars(select(erasures.c.key).order_by(erasures.c.key)))


def revisions_of(database: Database, connection: Connection, keys: Collection[int]) -> dict[int, int]:
    wanted = select(erasures).where(database.among(erasures.c.key, "keys"))
    return {row.key: row.revision for row in connection.execute(wanted, {"keys": database.listed(list(keys))})}


def forget(database: Database, connection: Connection, keys: Collection[int], until: float) -> None:
    """Forgets those of the erasures that were made at or before the revision `until`."""
    if keys:
        old = delete(erasures).where(database.among(erasures.c.key, "keys"), erasures.c.revision <= until)
        connection.execute(old, {"keys": database.listed(list(keys))})


def remember(database: Database, connection: Connection, keys: Collection[int], revision: int) -> None:
    if keys:
        forget(database, connection, keys, revision)
        database.insert(connection, erasures, [(it, revision) for it in sorted(keys)])
