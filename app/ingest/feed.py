"""Writes one source's new facts: it leaves out what was erased, stores the charts, and makes their records."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from app.ingest.update import DELETED_ENCOUNTERS, ERASED_PATIENTS, Update
from app.ingest.versions import Change, Made, Version
from app.store import charts, revisions, writing
from app.store.charts import Kept, StoredCharts
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.reading import Reading
from ehr.timeline.chart import PATIENT, Chart, pack, unpack
from ehr.timeline.erasing import erase_visits, visit_names
from ehr.timeline.facts import Unit, Visit
from ehr.timeline.filing import Filed, Filing, pages
from ehr.timeline.groups import Groups
from ehr.timeline.sources import Source, count_waiting
from ehr.timeline.visits import uncounted

PAGE = 200  # patients
_PAGE_FACTS = 200_000
_ENCOUNTER = "Encounter/"  # a FHIR resource's key, which is all that its deletion gives
Patient = tuple[str | None, list[Filed]]


def open_filing(update: Update, source: Source, posted: int = 0) -> Filing:
    """A filing over the source's stored charts. A first load has none, and skips the look-ups."""
    is_new = update.on_load and not charts.any_of(update.connection, source.name)
    earlier = None if is_new else StoredCharts(update.draft.database, update.connection, source)
    return Filing(earlier, posted or update.since, posted)


def _pages(patients: Iterator[Patient]) -> Iterator[list[Patient]]:
    page, facts = [], 0
    for patient in patients:
        page.append(patient)
        facts += sum(8 * len(chart.units) + (len(chart.rows.array) if chart.rows else 0) for chart, _ in patient[1])
        if len(page) >= PAGE or facts > _PAGE_FACTS:
            yield page
            page, facts = [], 0
    if page:
        yield page


def patient_names(chart: Chart) -> set[str]:
    return {name[1:] for name in (chart.owner, *chart.names()) if name.startswith(PATIENT)}


def _ignore(error: NearcaseError, place: str) -> None:
    """A record that stored facts cannot make was reported when they were loaded."""


class Feed:
    """One source's part in a write. `reading` is that of the export or Bundle, if there is one."""

    def __init__(self, update: Update, source: Source, filing: Filing, reading: Reading | None = None) -> None:
        self.update, self.source, self.filing, self.reading = update, source, filing, reading
        self.afresh = False

    def run(self) -> None:
        update = self.update
        with Groups[tuple[Version, Sequence[str]]]() as waiting:

            def wait(change: Change, version: Version) -> None:
                waiting.add(change.patient_id, (version, list(change.made.former_ids if change.made else ())), 4_000)

            for page in _pages(self.filing.patients()):
                self._leave_out_erased(page)
                changes = [self._change(patient_id, filed) for patient_id, filed in page if patient_id is not None]
                self._stage(page)
                update.apply(changes, wait)
                self._end_released(page, changes)
            for some in pages(waiting, PAGE):
                self._take_over(some)
        for cause, count in self.filing.left_out.items():
            update.leave_out(cause, count)

    def _leave_out_erased(self, page: list[Patient]) -> None:
        update, prefix = self.update, self.source.id_prefix
        if not update.has_erasures:
            return
        all_charts = [chart for _, filed in page for chart, _ in filed]
        ids = [it for it, _ in page if it is not None] + [it for chart in all_charts for it in patient_names(chart)]
        gone = update.erased("patient_id", [prefix + name for name in ids])
        deleted = update.erased("encounter_id", [prefix + name for it in all_charts for name in visit_names(it)])
        for patient_id, filed in page:
            is_gone = patient_id is not None and prefix + patient_id in gone
            for chart, _ in filed:
                if is_gone or (chart.owner.startswith(PATIENT) and prefix + chart.owner[1:] in gone):
                    update.leave_out(ERASED_PATIENTS, len({visit.id for visit in chart.items(Visit)}))
                    chart.units, chart.rows = {}, None
            own = [chart for chart, _ in filed]
            if names := {name for chart in own for name in visit_names(chart) if prefix + name in deleted}:
                update.leave_out(DELETED_ENCOUNTERS, len(names))
                erase_visits(own, names)

    def _change(self, patient_id: str, filed: list[Filed]) -> Change:
        source, reading = self.source, self.reading
        own = [chart for chart, _ in filed if not chart.is_empty]
        reject = reading.reject if reading else _ignore
        found = source.records(patient_id, own, self.filing.definition, self.update.leave_out, reject) if own else ()
        records = list(found)
        for record, place in records:
            if place and reading:
                reading.summary.count(record)
        former = {source.id_prefix + name for chart in own for name in patient_names(chart)}
        made = Made(source.name, records, cache(partial(self._before, patient_id)), former)
        return Change(source.id_prefix + patient_id, made=made, afresh=self.afresh)

    def _before(self, patient_id: str) -> Mapping[str, Record]:
        earlier = self.filing.earlier
        stored = sorted(
            (unpack(it.owner, it.packed) for it in earlier.of_patients([patient_id])), key=lambda c: c.owner
        )
        made = self.source.records(patient_id, stored, self.filing.definition, uncounted, _ignore)
        return {record["encounter_id"]: record for record, _ in made}

    def _stage(self, page: list[Patient]) -> None:
        draft, name = self.update.draft, self.source.name
        titles = self.reading.summary.titles if self.reading else {}
        rows: list[tuple[str, str | None, bytes]] = []
        names: set[charts.Name] = set()
        for patient_id, filed in page:
            for chart, stored in filed:
                if patient_id is None:
                    count_waiting(chart, self.update.leave_out)
                if titles or chart.titles:
                    given = ((code, titles.get(code) or chart.titles.get(code)) for code in chart.codes())
                    chart.titles = {code: title for code, title in given if title}
                    draft.titles.update(chart.titles)
                packed = None if chart.is_empty else pack(chart)
                if (packed, packed and patient_id) == ((stored.packed, stored.patient_id) if stored else (None, None)):
                    continue
                old = charts.names_of(name, unpack(stored.owner, stored.packed)) if stored else set()
                new = charts.names_of(name, chart)
                names |= new - old
                draft.outdated_names |= old - new
                draft.outdated_charts += [stored.number] if stored else []
                if packed:
                    rows.append((chart.owner, patient_id and self.source.id_prefix + patient_id, packed))
        if rows:
            with self.update.transaction() as connection:
                write_id, numbers = draft.write_id(connection), revisions.reserve_rows(connection, len(rows))
                kept = [
                    Kept(number, write_id, charts.key(name, row[0]), name, *row)
                    for number, row in zip(numbers, rows, strict=True)
                ]
                charts.add(draft.database, connection, kept, names)

    def _end_released(self, page: list[Patient], changes: Sequence[Change]) -> None:
        """Removes the records that 0.1.0 stored for visits which are now retracted, or are parts of another stay."""
        prefix = self.source.id_prefix
        units = [unit for _, filed in page for chart, _ in filed for unit in chart.units.values()]
        visits = {prefix + item.id for unit in units for item in unit.items if type(item) is Visit}
        visits |= {prefix + unit.key.removeprefix(_ENCOUNTER) for unit in units if _retracts_encounter(unit)}
        visits -= {record["encounter_id"] for it in changes if it.made for record, _ in it.made.records}
        if visits and (owners := writing.owners(self.update.connection, self.update.draft, sorted(visits))):
            self.update.apply([Change(patient_id, void=visits) for patient_id in sorted(set(owners.values()))])

    def _take_over(self, waiting: list[tuple[str, list[tuple[Version, Sequence[str]]]]]) -> None:
        """Retries the records whose id was another patient's, who may since have lost it or been merged."""
        update = self.update
        former = {version.record["encounter_id"]: ids for _, some in waiting for version, ids in some}
        merged: dict[str, set[str]] = {}
        for key, owner in writing.owners(update.connection, update.draft, list(former)).items():
            if owner in former[key]:
                merged.setdefault(owner, set()).add(key)
        update.apply([Change(patient_id, removed=keys) for patient_id, keys in merged.items()])
        update.apply([Change(patient_id, [version for version, _ in some]) for patient_id, some in waiting])


def _retracts_encounter(unit: Unit) -> bool:
    return not unit.items and unit.key.startswith(_ENCOUNTER)
