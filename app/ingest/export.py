"""All that a store holds of its patients, as JSON Lines that `load` takes, or as timelines."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from app.service import Service
from app.store import charts, erasures, patients, sources, statistics
from app.store.charts import Kept, StoredCharts
from app.store.database import Database
from app.store.patients import Held, Origin
from ehr.encounter import TIMELINE
from ehr.readers.store_export import encoded
from ehr.timeline.chart import unpack
from ehr.timeline.facts import Item
from ehr.timeline.filing import Filing, pages
from ehr.timeline.items import items_of, stated_items

_PAGE = 200
_LOOSE = 2_000  # charts that one line carries for no record
Line = dict[str, Any]


def _patients(database: Database, connection: Connection) -> Iterator[list[tuple[str, list[Held], list[Kept]]]]:
    for page in pages(patients.ids(connection), _PAGE):
        rows, kept = patients.rows_of(database, connection, page), dict[str | None, list[Kept]]()
        for chart in charts.having(database, connection, "patient_id", page):
            kept.setdefault(chart.patient_id, []).append(chart)
        yield [(patient_id, rows[patient_id], kept.get(patient_id, [])) for patient_id in page]


def _shared(connection: Connection) -> Line:
    """The sources and erasures. It is empty where the records say it all, as those of plain JSON Lines do."""
    known, erased = sources.read(connection), erasures.everything(connection)
    shared: Line = {"erasures": list(map(str, erased)), "secrets": erasures.secrets(connection)} if erased else {}
    if shared or any(name != sources.JSON_LINES or it.coverage.stated for name, it in known.items()):
        shared["sources"] = [source.to_json() for source in known.values()]
    return shared


def lines(database: Database, connection: Connection, timeline: bool = True) -> Iterator[list[Line]]:
    """Pages of records, each patient's together. The connection is in a transaction.

    A patient's first record carries their facts. What belongs to no record goes with the first patients too, and has
    lines of its own only where they are too few.
    """
    shared = _shared(connection) if timeline else {}
    loose = (encoded(it.source, it.owner, it.packed) for it in charts.without_records(connection) if timeline)
    has_sources = "sources" in shared
    for page in _patients(database, connection):
        found: list[Line] = []
        for _, rows, kept in page:
            own = list(islice(loose, _LOOSE)) + [encoded(it.source, it.owner, it.packed) for it in kept]
            carried, shared = shared | ({"charts": own} if own else {}), {}
            for row in rows:
                carried |= {"source": row.standing.source} if has_sources else {}
                carried |= {"released": True} if has_sources and row.standing.origin == Origin.RELEASED else {}
                found.append({**row.record, TIMELINE: carried} if carried and timeline else dict(row.record))
                carried = {}
        yield found
    while (rest := list(islice(loose, _LOOSE))) or "erasures" in shared:
        yield [{TIMELINE: shared | {"charts": rest}}]
        shared = {}


def _timelines(database: Database, connection: Connection) -> Iterator[list[tuple[str, list[Item]]]]:
    """Pages of each patient's id and items. A record that was sent as JSON stands in place of its visit's facts."""
    known = sources.read(connection)
    filings = {name: Filing(StoredCharts(database, connection, source)) for name, source in known.items()}
    for page in _patients(database, connection):
        found = []
        for patient_id, rows, kept in page:
            items = stated_items([row.record for row in rows if row.standing.origin != Origin.FACTS])
            for name in sorted({it.source for it in kept}):
                own = sorted((unpack(it.owner, it.packed) for it in kept if it.source == name), key=lambda c: c.owner)
                made = {r.record["encounter_id"]: r.record for r in rows if r.standing[:2] == (name, Origin.FACTS)}
                items += items_of(own, filings[name].definition, known[name], made)
            found.append((patient_id, items))
        yield found


def to_meds(service: Service, connection: Connection, folder: Path, note: Callable[[Sequence[str]], None]) -> int:
    """Gives the number of patients. `note` is called with each page of their ids before it is written."""
    from ehr.readers.meds.writer import write_meds

    def timelines() -> Iterator[tuple[str, list[Item]]]:
        for page in _timelines(service.database, connection):
            note([patient_id for patient_id, _ in page])
            yield from page

    titles = {key[1]: title for key, amount, title in statistics.since(connection, 0) if title and amount}
    return write_meds(timelines(), folder, service.current_terminology().with_titles(titles).title)
