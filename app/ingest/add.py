"""Stores what a request brings: records, or the facts of a FHIR Bundle."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NoReturn

from app.ingest.feed import Feed, open_filing
from app.ingest.update import Update, request
from app.ingest.versions import Change, Version
from app.service import Service
from app.store import audit, sources
from app.store.patients import Origin, Standing
from app.store.writing import TAKEN
from ehr.encounter import Record
from ehr.errors import NearcaseError, Notice
from ehr.readers.reading import Reading
from ehr.terminology.codes import ICD, system_of
from ehr.timeline.facts import Unit
from ehr.timeline.filing import pages
from ehr.timeline.sources import Source, default_name

_PAGE = 1_000  # patients


def _refuse(field: str) -> NoReturn:
    raise NearcaseError("id_conflict", TAKEN, field)


def store(
    service: Service, records: Sequence[Record], titles: Mapping[str, str], event: audit.Event | None = None
) -> None:
    """Stores all or none, durably. Sending a record is deliberate, so it stores one that was erased too."""

    def write(update: Update) -> None:
        update.restores, update.refuse = True, _refuse
        update.draft.titles.update(titles)
        source = update.draft.sources.setdefault(sources.POSTED, Source(sources.POSTED))
        standing = Standing(source.name, Origin.GIVEN, posted=update.since + 1)
        given: dict[str, list[Version]] = {}
        for position, record in enumerate(records):
            source.coverage.note(record.get("start"), record["encounter_id"])
            given.setdefault(record["patient_id"], []).append(Version(record, standing, f"[{position}].encounter_id"))
        for page in pages(given.items(), _PAGE):
            update.apply([Change(patient_id, versions) for patient_id, versions in page])
        update.settle_due()
        if event:
            event.patients = list(given)

    request(service, write, event)


def feed(
    service: Service, units: Sequence[Unit], reading: Reading, name: str | None, event: audit.Event | None = None
) -> int:
    """Adds a Bundle's facts to a source, and gives the number of encounters that it holds or has changed.

    Unless `name` says otherwise, that is the store's one FHIR source. A Bundle is about some patients only,
    so it moves the source's as-of day only where it states one.
    """
    prefix, summary = reading.options.id_prefix, reading.summary

    def write(update: Update) -> int:
        update.leave_out, update.refuse = summary.leave_out, lambda _: _refuse("bundle")
        known = update.draft.sources
        feeds = [it.name for it in known.values() if (it.format, it.id_prefix) == ("fhir", prefix)]
        new = Source(name or (feeds[0] if len(feeds) == 1 else default_name("fhir", prefix)), prefix, format="fhir")
        source = known.setdefault(new.name, new)
        source.state_as_of(reading.options.as_of)
        with open_filing(update, source, posted=update.since + 1) as filing:
            for unit in units:
                filing.add(unit)
                if source is new:
                    source.note(unit, dates=False)
            Feed(update, source, filing, reading).run()
        stored = update.tally()
        if event:
            event.patients = list(update.patients)
        update.settle_due()
        return stored.added + stored.changed + stored.unchanged

    return request(service, write, event)


def unrecognised(service: Service, codes: Iterable[str]) -> list[Notice]:
    """Warns of ICD and ATC codes that are not in their trees, which are often typing errors."""
    terminology = service.current_terminology()
    odd = sorted(code for code in set(codes) if system_of(code) in (*ICD, "atc") and not terminology.known(code))
    detail = "These codes are not in their system's tree. They were stored, and count through their nearest ancestor"
    return [{"code": "unknown_codes", "detail": detail, "items": odd}] if odd else []
