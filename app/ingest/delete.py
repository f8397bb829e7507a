"""Deletes an encounter or erases a patient, with their facts, and remembers that they must not come back."""

from app.ingest.feed import Feed, open_filing, patient_names
from app.ingest.update import Update, request
from app.ingest.versions import Change
from app.service import Service
from app.store import audit, charts, patients, writing
from app.store.erasures import Kind
from ehr.errors import NearcaseError
from ehr.timeline.chart import PATIENT, Chart, unpack
from ehr.timeline.erasing import erase_visits
from ehr.timeline.facts import Visit


def _charts_of(update: Update, patient_id: str) -> dict[str, list[Chart]]:
    """By source. A chart that is filed under the id may belong to no patient, as when the source has deleted them."""
    database, known = update.draft.database, update.draft.sources.values()
    prefixed = (it for it in known if patient_id.startswith(it.id_prefix))
    filed = {(it.name, PATIENT + patient_id.removeprefix(it.id_prefix)) for it in prefixed}
    nameless = charts.having(database, update.connection, "key", [charts.key(*it) for it in filed])
    nameless = [it for it in nameless if it.patient_id is None and (it.source, it.owner) in filed]
    found: dict[str, list[Chart]] = {}
    for it in charts.having(database, update.connection, "patient_id", [patient_id]) + nameless:
        found.setdefault(it.source, []).append(unpack(it.owner, it.packed))
    return found


def _erase(update: Update, patient_id: str, encounter_id: str | None) -> bool:
    """Remembers every name under which an export could bring it back. The write then leaves it out."""
    by_source = _charts_of(update, patient_id)
    rows = patients.rows_of(update.draft.database, update.connection, [patient_id]).get(patient_id, [])
    ids = set() if encounter_id else {patient_id}
    encounters = {encounter_id} if encounter_id else {row.record["encounter_id"] for row in rows}
    for name, own in by_source.items():
        prefix = update.draft.sources[name].id_prefix
        if not encounter_id:
            ids |= {prefix + it for chart in own for it in patient_names(chart)}
            visits = (visit for chart in own for visit in chart.items(Visit))
            encounters |= {prefix + it for visit in visits for it in (visit.id, *visit.aliases)}
        elif encounter_id.startswith(prefix):
            encounters |= {prefix + it for it in erase_visits(own, [encounter_id.removeprefix(prefix)])}
    update.remember(
        [update.key("patient_id", it) for it in ids] + [update.key("encounter_id", it) for it in encounters]
    )
    for name, own in by_source.items():
        source = update.draft.sources[name]
        with open_filing(update, source) as filing:
            for chart in own:
                filing.restore(Chart(chart.owner))
            Feed(update, source, filing).run()
    update.apply([Change(patient_id)])
    return bool(rows or by_source)


def delete(
    service: Service, column: Kind, value: str, event: audit.Event | None = None, missing_ok: bool = False
) -> str | None:
    """Deletes an encounter or all of a patient's, and gives the patient's id.

    With `missing_ok`, an id that is not stored is remembered all the same, and the result is None.
    """

    def write(update: Update) -> str | None:
        patient_id: str | None = value
        if column == "encounter_id":
            patient_id = writing.owners(update.connection, update.draft, [value]).get(value)
        found = patient_id is not None and _erase(update, patient_id, value if column == "encounter_id" else None)
        if not found and not missing_ok:
            raise NearcaseError("not_found", f"No stored {column.removesuffix('_id')} has this id", column)
        update.remember([update.key(column, value)])
        if event and patient_id is not None:
            event.patients = [patient_id]
        return patient_id if found else None

    return request(service, write, event)
