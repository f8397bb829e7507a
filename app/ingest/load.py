"""Stores an export of any size. Its rows are staged in short transactions, and one last commit makes them visible."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import orjson
from sqlalchemy import Connection

from app.ingest.feed import Feed, open_filing
from app.ingest.overtaken import resolve
from app.ingest.update import Tally, Update
from app.ingest.versions import Change, Version
from app.service import Service
from app.store import audit, charts, erasures, patients, revisions, sources, writing
from app.store.patients import Origin, Standing
from app.store.revisions import Stale
from app.store.writing import BULK
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.reading import Reading
from ehr.readers.source import Statement
from ehr.readers.store_export import Carried
from ehr.timeline.facts import Unit
from ehr.timeline.filing import Filing
from ehr.timeline.groups import Groups
from ehr.timeline.rows import Table
from ehr.timeline.sources import Source, default_name

BATCH = 2_000  # records
_Given = tuple[str, str, str, int]  # a record's JSON, place, source and origin


@dataclass(frozen=True)
class LoadOptions:
    source: str | None = None  # None: one for each format and id prefix
    sets_window: bool = False  # whether the reading's window replaces that of a source which exists
    restore_erased: bool = False


class _Load:
    """Collects what the readers emit, grouped by patient, and then stages it."""

    def __init__(self, update: Update, reading: Reading, options: LoadOptions, held: ExitStack) -> None:
        self.update, self.reading, self.options, self.held = update, reading, options, held
        self.before = sources.read(update.connection)
        self.given: Groups[_Given] = held.enter_context(Groups())
        self.filings: dict[str, Filing] = {}
        self.by_format: dict[str, Source] = {}
        self.carried = False

    def source(self, format: str) -> Source:
        if format not in self.by_format:
            read = self.reading.options
            name = self.options.source or default_name(format, read.id_prefix)
            source = self.update.draft.sources.setdefault(
                name, Source(name, read.id_prefix, read.window_hours, format=format)
            )
            if format and source.id_prefix != read.id_prefix:
                detail = f"The source {name!r} has the id prefix {source.id_prefix!r}. Give that, or another source"
                raise NearcaseError("invalid_input", detail)
            if self.options.sets_window:
                source.window_hours = read.window_hours
            source.state_as_of(read.as_of)
            self.by_format[format] = source
        return self.by_format[format]

    def filing(self, source: Source) -> Filing:
        if source.name not in self.filings:
            self.filings[source.name] = self.held.enter_context(open_filing(self.update, source))
        return self.filings[source.name]

    def take(self, format: str, statement: Statement) -> None:
        dates = not self.reading.options.as_of
        if isinstance(statement, Carried):
            self._take_carried(statement)
        elif isinstance(statement, Unit | Table):
            self.filing(source := self.source(format)).add(statement)
            if isinstance(statement, Unit):
                source.note(statement, dates)
        else:
            record, place = statement
            source = self.source(format)
            if dates:
                source.coverage.note(record.get("start"), record["encounter_id"])
            self._keep(record, place, source.name, Origin.GIVEN)

    def _take_carried(self, carried: Carried) -> None:
        """Takes a line of `nearcase export`, which may hold sources, erasures and facts besides its record."""
        update, known = self.update, self.update.draft.sources
        for source in carried.sources:
            if (own := known.setdefault(source.name, source)).id_prefix != source.id_prefix:
                raise NearcaseError("invalid_input", f"This store's source {source.name!r} has another id prefix")
            own.learn_from(source)
        update.draft.secrets += carried.secrets
        if not self.options.restore_erased:
            stored = erasures.revisions_of(update.draft.database, update.connection, carried.erasures)
            update.remember(set(carried.erasures) - stored.keys())
        if {*(name for name, _ in carried.charts), carried.source} - {None, *known}:
            raise NearcaseError("invalid_input", f"{carried.place}: The export lacks its first line, with its sources")
        for name, chart in carried.charts:
            self.filing(known[name]).restore(chart)
            self.carried = True
        if record := carried.record:
            origin = Origin.RELEASED if carried.released else Origin.GIVEN
            self._keep(record, carried.place, carried.source or self.source("jsonl").name, origin)

    def _keep(self, record: Record, place: str, source: str, origin: Origin) -> None:
        text = orjson.dumps(record).decode()  # orjson's own bytes hold on to a buffer of several kilobytes
        self.given.add(record["patient_id"], (text, place, source, int(origin)), len(text) + 300)

    def _given_pages(self) -> Iterator[list[Change]]:
        page, size = [], 0
        for patient_id, some in self.given:
            versions = [Version(orjson.loads(text), Standing(name, origin), at) for text, at, name, origin in some]
            page.append(Change(patient_id, versions))
            if (size := size + len(versions)) >= BATCH:
                yield page
                page, size = [], 0
        if page:
            yield page

    def _all_again(self, source: Source) -> bool:
        """Whether all of a source's records must be made again, as after a change of its window."""
        if not (old := self.before.get(source.name)):
            return False
        slipped = source.coverage.as_of() < old.coverage.as_of()  # its latest date was a typing error
        remade = (source.window_hours, source.has_deaths) != (old.window_hours, old.has_deaths)
        return slipped or (remade and charts.any_of(self.update.connection, source.name))

    def stage(self) -> None:
        update = self.update
        for source in list(update.draft.sources.values()):
            everyone = patients.ids(update.connection, source.name) if self._all_again(source) else ()
            for patient_id in everyone:
                self.filing(source).revisit(patient_id.removeprefix(source.id_prefix))
            if filing := self.filings.get(source.name):
                feed = Feed(update, source, filing, None if self.carried else self.reading)
                feed.afresh = bool(everyone) and update.as_of(source.name) < self.before[source.name].coverage.as_of()
                feed.run()
        for page in self._given_pages():
            update.apply(page)
        update.settle_due()


def _publish(update: Update, connection: Connection, seen: Groups[str], event: audit.Event | None) -> None:
    now = revisions.locked(connection)
    if not update.draft.changes_nothing(connection):
        writing.publish(connection, update.draft)
        resolve(update, connection, now, seen)
        revisions.forget_touched(connection)
        if event:
            audit.commit_with(connection, event)


def load(
    service: Service,
    statements: Iterable[tuple[str, Statement]],
    reading: Reading,
    options: LoadOptions | None = None,
    staged: Callable[[Sequence[str]], None] = lambda patient_ids: None,
    event: audit.Event | None = None,
) -> Tally:
    """Stores all of the statements, or none. Each is paired with the name of its format.

    `staged` is called with each page of patient ids. With no statements, this only applies a new as-of day or window
    to the source that `options` names.
    """
    database, options = service.database, options or LoadOptions()
    with database.lock(BULK), ExitStack() as held:
        writing.discard_drafts(database)
        base = revisions.current(database)
        update = Update(service, held.enter_context(database.connected()), base, database.writing)
        seen: Groups[str] = held.enter_context(Groups())  # from a patient's keyed hash to their id

        def on_page(patient_ids: Sequence[str]) -> None:
            for patient_id in patient_ids:
                seen.add(str(update.key("patient_id", patient_id)), patient_id, 100)
            staged(patient_ids)

        update.on_page, update.restores, update.leave_out = on_page, options.restore_erased, reading.summary.leave_out
        if reading.options.skip_invalid:
            update.refuse = lambda _: reading.summary.leave_out("rows whose encounter id belongs to another patient")
        work = _Load(update, reading, options, held)
        try:
            for format, statement in statements:
                work.take(format, statement)
            if options.source:
                work.source("")
            update.draft.titles.update(reading.summary.titles)
            work.stage()
            if base.model_id and update.draft.id and update.draft.rows > service.settings.fold_after:
                from app.indexing import replicas, snapshots  # FAISS and Numba are slow to import

                # Built before the commit, so that workers find the load indexed and no query waits for it.
                held.enter_context(snapshots.lock(service))
                held.callback(snapshots.prune, service)
                snapshot = replicas.Announcement(base.model_id, revisions.current(database), update.draft.id)
                held.enter_context(replicas.built_everywhere(service, snapshot))
            with database.writing() as connection:
                _publish(update, connection, seen, event)
        except BaseException as error:
            with suppress(NearcaseError):  # the rows stay invisible, and the next load or re-index clears them
                writing.discard_drafts(database)
            if isinstance(error, Stale):
                raise NearcaseError("store_unavailable", "The load lost its lock and stored nothing") from None
            raise
    return update.tally()
