"""People's sign-ins. They are in the database, so that one ends on every worker and replica at once.

The browser holds a sign-in's secret, and only its SHA-256 is stored. A launch holds the EHR's access token, so it is
encrypted with that secret, and a copy of the database cannot open it.
"""

import base64
import hashlib
import secrets
import time
from typing import NamedTuple

import orjson
from cryptography.fernet import Fernet
from sqlalchemy import ClauseElement, bindparam, delete, insert, select, update

from app.store.access_tables import sign_ins
from app.store.database import Database
from app.store.keys import digest_of

MOST_LAUNCHES = 10
TOUCH_AFTER = 1.0  # seconds; a burst of requests is noted as activity once


class Person(NamedTuple):
    id: str
    name: str
    party: str  # the address of the provider or EHR that vouched for them
    groups: list[str]


class Launch(NamedTuple):
    """`stored_id` is the patient's id in the store, which is known once the chart has been read."""

    id: str
    access_token: str
    patient: str
    encounter: str | None
    stored_id: str | None = None


class SignIn(NamedTuple):
    secret: str
    person: Person
    ends: float
    sealed: str | None

    def launches(self) -> list[Launch]:
        """Oldest first. A clinician may have several charts open."""
        return [Launch(*it) for it in orjson.loads(_cipher(self.secret).decrypt(self.sealed))] if self.sealed else []


def _cipher(secret: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(f"launch {secret}".encode()).digest()))


def _sealed(secret: str, launches: list[Launch]) -> str | None:
    kept = list(map(tuple, launches[-MOST_LAUNCHES:]))
    return _cipher(secret).encrypt(orjson.dumps(kept)).decode() if kept else None


def start(database: Database, person: Person, launches: list[Launch], idle: float, longest: float) -> str:
    """Gives the new sign-in's secret, and clears away the sign-ins that have ended. Times are in seconds."""
    secret, now = secrets.token_urlsafe(32), time.time()
    row = {"person": orjson.dumps(tuple(person)).decode(), "launches": _sealed(secret, launches)}
    with database.connected() as connection:
        connection.execute(delete(sign_ins).where((sign_ins.c.seen < now - idle) | (sign_ins.c.began < now - longest)))
        connection.execute(insert(sign_ins).values(digest=digest_of(secret), began=now, seen=now, **row))
    return secret


def _by_digest(_: Database) -> ClauseElement:
    columns = sign_ins.c.person, sign_ins.c.began, sign_ins.c.seen, sign_ins.c.launches
    return select(*columns).where(sign_ins.c.digest == bindparam("digest"))


def _touch(_: Database) -> ClauseElement:
    return update(sign_ins).where(sign_ins.c.digest == bindparam("given")).values(seen=bindparam("now"))


def find(database: Database, secret: str, idle: float, longest: float, *, active: bool) -> SignIn | None:
    """None if it has ended. With `active`, its idle time starts again."""
    digest, now = digest_of(secret), time.time()
    for person, began, seen, sealed in database.quick(_by_digest, digest=digest):
        if now < min(seen + idle, began + longest):
            if active and now - seen > min(TOUCH_AFTER, idle / 100):
                database.quick(_touch, given=digest, now=now)
                seen = now
            return SignIn(secret, Person(*orjson.loads(person)), min(seen + idle, began + longest), sealed)
    return None


def replace_launch(database: Database, sign_in: SignIn, launch: Launch) -> None:
    own = sign_ins.c.digest == digest_of(sign_in.secret)
    with database.writing() as connection:
        now = sign_in._replace(sealed=connection.scalar(select(sign_ins.c.launches).where(own).with_for_update()))
        launches = [launch if it.id == launch.id else it for it in now.launches()]
        connection.execute(update(sign_ins).where(own).values(launches=_sealed(sign_in.secret, launches)))


def end(database: Database, *given: str) -> None:
    with database.connected() as connection:
        connection.execute(delete(sign_ins).where(sign_ins.c.digest.in_(list(map(digest_of, given)))))


def end_all(database: Database) -> None:
    with database.connected() as connection:
        connection.execute(delete(sign_ins))
