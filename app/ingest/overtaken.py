"""Reapplies the requests that came while a load was running, so that they win over it."""

from sqlalchemy import Connection

from app.ingest.feed import Feed, open_filing
from app.ingest.update import Update
from app.ingest.versions import Change
from app.store import charts, patients, revisions, writing
from app.store.charts import Kept
from app.store.revisions import State
from ehr.timeline.chart import Chart, unpack
from ehr.timeline.filing import pages
from ehr.timeline.groups import Groups


def _erased_elsewhere(update: Update) -> set[str]:
    """The stored patients who are named by the erasures that another store's export has brought."""
    found: set[str] = set()
    for page in patients.everyone(update.draft.database, update.connection):
        owners = {row.record["encounter_id"]: row.record["patient_id"] for rows in page for row in rows}
        found |= update.erased("patient_id", set(owners.values()))
        found |= {owners[key] for key in update.erased("encounter_id", owners)}
    return found


def _withdraw(update: Update, theirs: list[Kept], load: int | None) -> None:
    """Removes each request's chart that the load wrote too. `resolve` then adds the posted facts to the load's."""
    database, connection = update.draft.database, update.connection
    both = charts.having(database, connection, "key", [it.key for it in theirs])
    loaded = {(it.source, it.owner) for it in both if it.write_id == load}
    charts.remove(database, connection, [it.number for it in theirs if (it.source, it.owner) in loaded])


def resolve(load: Update, connection: Connection, before: State, seen: Groups[str]) -> None:
    """Runs in the transaction that publishes the load, as a second write: the load's snapshot may be built already.

    `before` is the state just before the load was published, and `seen` has its patients by their keyed hashes.
    """
    since = load.since
    if before.revision == since and not load.draft.remembered:
        return
    update = Update(load.service, connection, revisions.seen_by(connection))
    update.since, update.after_load = since, load.draft.id
    ids = {it for key in revisions.touched_since(connection, since) for it in seen.get(str(key))}
    if load.draft.remembered:
        ids |= _erased_elsewhere(update)
    theirs = charts.written_between(connection, since, before.revision)
    _withdraw(update, theirs, load.draft.id)
    for page in pages(sorted(ids), patients.PAGE):
        update.apply([Change(patient_id, afresh=True) for patient_id in page])
    charted = charts.having(update.draft.database, connection, "patient_id", ids)
    for name in sorted({it.source for it in theirs + charted}):
        source = update.draft.sources[name]
        with open_filing(update, source, posted=before.revision) as filing:
            for it in (it for it in theirs if it.source == name):
                chart = unpack(it.owner, it.packed)
                posted = {key: unit for key, unit in chart.units.items() if chart.posted.get(key, 0) > since}
                filing.restore(Chart(chart.owner, posted, titles=chart.titles))
            for it in (it for it in charted if it.source == name):
                filing.restore(Chart(it.owner))
            Feed(update, source, filing).run()
    update.settle_due()
    if not update.draft.changes_nothing(connection):
        writing.publish(connection, update.draft)
