"""Which patients each person was shown in the last day, as hashes, so that their number can be limited."""

import math
import time
from collections.abc import Iterable

from sqlalchemy import delete, func, select

from app.store.access_tables import patients_shown
from app.store.database import Database
from app.store.hashing import stable_key

DAY = 24 * 60 * 60


def add(database: Database, person: str, patients: Iterable[str], limit: int) -> int:
    """Notes the patients and gives 0. If they would pass the limit, it notes none and gives the seconds to wait."""
    who, now, table = stable_key(person), time.time(), patients_shown
    asked = {stable_key(f"{person}\n{patient}") for patient in patients}
    own = table.c.person == who
    with database.writing() as connection:
        if not database.embedded:  # SQLite has one writer at a time already
            connection.execute(select(func.pg_advisory_xact_lock(who)))
        connection.execute(delete(table).where(own, table.c.at <= now - DAY))
        new = asked.difference(connection.scalars(select(table.c.patient).where(own, table.c.patient.in_(asked))))
        if not new:
            return 0
        excess = (connection.scalar(select(func.count()).where(own)) or 0) + len(new) - limit
        if excess > 0:
            oldest_first = select(table.c.at).where(own).order_by(table.c.at)
            return math.ceil((connection.scalar(oldest_first.offset(excess - 1).limit(1)) or now) + DAY - now)
        database.insert(connection, table, [(who, patient, now) for patient in new])
    return 0


def forget_old(database: Database) -> None:
    with database.connected() as connection:
        connection.execute(delete(patients_shown).where(patients_shown.c.at <= time.time() - DAY))
