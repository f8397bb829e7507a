"""The signed tokens that have been used, so that none is taken twice by any worker or replica."""

import hashlib
import json
import time

from sqlalchemy import delete

from app.store.access_tables import used_tokens
from app.store.database import Database

GRACE = 600  # seconds; a replica whose clock is behind still takes a token that has expired here


def first_use(database: Database, issuer: str, token_id: str, expires: float) -> bool:
    digest = hashlib.sha256(json.dumps([issuer, token_id]).encode()).hexdigest()
    claim = database.insert_new(used_tokens).values(digest=digest, expires=expires).returning(used_tokens.c.digest)
    with database.connected() as connection:
        connection.execute(delete(used_tokens).where(used_tokens.c.expires < time.time() - GRACE))
        return bool(connection.execute(claim).all())
