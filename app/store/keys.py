"""API keys. Only a key's SHA-256 is stored: it has 256 random bits, so a slow hash would add nothing."""

import hashlib
import re
import secrets
import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ClauseElement, bindparam, insert, select, update

from app.store import audit, revisions
from app.store.access_tables import keys
from app.store.audit import Event
from app.store.database import Database
from app.store.tables import state
from ehr.errors import NearcaseError

RATE = r"[1-9][0-9]{0,8}/(second|minute|hour|day)"


class Key(NamedTuple):
    name: str
    scopes: str  # separated by spaces
    rate: str | None
    created: float
    revoked: float | None


_KEYS = select(*(keys.c[name] for name in Key._fields))


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _by_digest(_: Database) -> ClauseElement:
    return _KEYS.add_columns(select(state.c.write_id).scalar_subquery()).where(keys.c.digest == bindparam("digest"))


def find_with_state(database: Database, secret: str) -> tuple[Key | None, int | None]:
    """The key, and the id of the store's last write, which saves a query a second round trip.

    It is read afresh for every request, so that a revocation holds at once everywhere.
    """
    rows = database.quick(_by_digest, digest=digest_of(secret))
    return (Key(*rows[0][:-1]), rows[0][-1]) if rows else (None, None)


def create(
    database: Database, name: str, scopes: Collection[str], rate: str | None = None, event: Event | None = None
) -> str:
    """`event` is committed with the key, so that there is no key without its audit entry."""
    if not re.fullmatch(r"\w[\w .@-]{0,99}", name):
        raise NearcaseError("invalid_input", "A key's name has 1 to 100 letters, digits, spaces or .@_-")
    if rate and not re.fullmatch(RATE, rate):
        raise NearcaseError("invalid_input", "A rate is a number per second, minute, hour or day, such as 100/minute")
    secret = f"nc_{secrets.token_hex(32)}"
    key = Key(name, " ".join(sorted(set(scopes))), rate, time.time(), None)
    with database.writing() as connection:
        revisions.locked(connection)
        if connection.scalar(_KEYS.where(keys.c.name == name, keys.c.revoked.is_(None))):
            raise NearcaseError("name_taken", f"There is a key named {name}. Revoke it, or choose another name")
        connection.execute(insert(keys).values(digest=digest_of(secret), **key._asdict()))
        if event:
            audit.commit_with(connection, event)
    return secret


def revoke(database: Database, name: str, event: Event | None = None) -> None:
    in_use = update(keys).where(keys.c.name == name, keys.c.revoked.is_(None))
    with database.writing() as connection:
        if not connection.execute(in_use.values(revoked=time.time())).rowcount:
            raise NearcaseError("not_found", f"No key in use is named {name}")
        if event:
            audit.commit_with(connection, event)


def listing(database: Database) -> list[Key]:
    with database.connected() as connection:
        return [Key(*row) for row in connection.execute(_KEYS.order_by(keys.c.created))]
