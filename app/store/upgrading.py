"""Finishes the upgrade of a store from release 0.1.0. It needs the terminology and the trail, so no migration can."""

import orjson
from sqlalchemy import Connection, select

from app.store import concepts, erasures, revisions
from app.store.audit_tables import audit
from app.store.erasures import Kind
from app.store.opening import Store
from app.store.recount import recount
from app.store.tables import encounters, state


def _deleted(store: Store) -> dict[Kind, set[str]]:
    """The ids that the audit trail says were deleted."""
    done = select(audit.c.target, audit.c.patients).where(audit.c.outcome == "ok")
    with store.audit.connected() as connection:
        patients = connection.execute(done.where(audit.c.action == "DELETE /patients/{id}")).all()
        singles = connection.execute(done.where(audit.c.action == "DELETE /encounters/{id}")).all()
    return {
        "patient_id": {it for row in patients for it in orjson.loads(row.patients)},
        "encounter_id": {row.target for row in singles},
    }


def _remember_erasures(store: Store, connection: Connection, revision: int) -> None:
    """Release 0.1.0 did not remember them, so the next load would bring them back. One that is stored again stays."""
    database, secret = store.records, erasures.secrets(connection)[0]
    for kind, ids in _deleted(store).items():
        again = select(encounters.c[kind]).where(database.among(encounters.c[kind], "ids"))
        gone = ids.difference(connection.scalars(again, {"ids": database.listed(list(ids))}))
        erasures.remember(database, connection, {erasures.key(secret, kind, it) for it in gone}, revision)


def finish_upgrade(store: Store) -> None:
    database = store.records
    with database.connected() as connection:
        if not connection.scalar(select(state.c.recount)):
            return
    with database.lock("migrate"), database.writing() as connection:
        now = revisions.locked(connection)
        if connection.scalar(select(state.c.recount)):
            _remember_erasures(store, connection, now.revision + 1)
            recount(database, connection, concepts.read(connection), now.revision + 1, upgrade=True)
            revisions.advance(connection, now, recount=False)
