"""Restores a backup without bringing back the patients, keys and models that were removed after it was made."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import orjson

from app.indexing import reindex
from app.ingest.delete import delete
from app.service import Service
from app.settings import Settings
from app.store import audit, backup, keys, later_trail, models, revisions, sign_ins
from app.store.atomic import PARTIAL, work_folder
from app.store.audit import Event
from app.store.audit_tables import audit as audit_table
from app.store.later_trail import Entry, Source
from ehr.errors import NearcaseError

_UNFINISHED = "restore-unfinished"  # marks a home into which only one of the two databases has been moved
_BATCH = 1_000


@dataclass
class Replayed:
    """What the trail says was erased, revoked or deleted after the backup began."""

    patients: set[str] = field(default_factory=set)
    encounters: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    models: set[str] = field(default_factory=set)
    deactivated: str | None = None  # the backup's active model, if it is one of those that were deleted
    place: str | None = None  # where the later trail was read, if anywhere
    entries: int = 0

    def note(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry["outcome"] != "ok":
                continue
            if entry["action"] == "DELETE /patients/{id}":
                self.patients.update(orjson.loads(entry["patients"]))
            elif entry["action"] == "DELETE /encounters/{id}":
                self.encounters.add(entry["target"])
            elif entry["action"] == "nearcase keys revoke":
                self.keys.add(entry["target"])
            elif entry["action"] == "nearcase models delete":
                self.models.add(entry["model"])
            elif entry["action"] in ("nearcase models import", "nearcase train"):  # a deleted model can be added again
                self.models.discard(entry["model"])


def _replay(service: Service, source: Source | None, replayed: Replayed) -> None:
    """Applies the erasures before it copies their entries, so that a run that is cut short can be repeated."""
    trail = service.store.audit
    if source:
        with trail.connected() as ours:
            replayed.note(later_trail.new_entries(ours, source))
        replayed.place = source.name
    for patient_id in replayed.patients:
        delete(service, "patient_id", patient_id, missing_ok=True)
    for encounter_id in replayed.encounters:
        delete(service, "encounter_id", encounter_id, missing_ok=True)
    for name in replayed.keys & {key.name for key in keys.listing(service.database) if not key.revoked}:
        keys.revoke(service.database, name)
    for model_id in replayed.models & models.ids(service.database):
        if model_id == revisions.current(service.database).model_id:
            replayed.deactivated = model_id
        with reindex.alone(service.database):
            models.remove(service.database, model_id)
    sign_ins.end_all(trail)
    if source:
        with trail.connected() as ours:
            entries = later_trail.new_entries(ours, source)
            while batch := list(islice(entries, _BATCH)):
                with trail.writing() as connection:
                    connection.execute(trail.insert_new(audit_table), batch)
                replayed.entries += len(batch)


def catch_up(service: Service, place: str) -> Replayed:
    """Applies a later trail to a store that has been restored already, as by `pg_restore`."""
    replayed = Replayed()
    with later_trail.named(place, service.settings.home) as source:
        _replay(service, source, replayed)
    return replayed


def _check_empty(settings: Settings, records: Path, trail: Path) -> None:
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if (settings.home / _UNFINISHED).exists() and not records.exists():
        trail.unlink(missing_ok=True)
        (settings.home / _UNFINISHED).unlink()
    others = [path for path in settings.home.iterdir() if not path.name.startswith(("lost+found", PARTIAL))]
    if records.exists() or trail.exists() or others:
        detail = f"{settings.home} is in use or not empty. Point NEARCASE_HOME at a new folder, and restore there"
        raise NearcaseError("home_in_use", detail)


def _from_origin(service: Service, file: Path, replayed: Replayed) -> None:
    """Uses the store that the backup was made from, if it is still there."""
    files = list(map(Path, (backup.origin_of(file) or {}).get("files", [])))
    if files and files[1].exists():
        try:
            return _replay(service, later_trail.in_files(files[0], files[1], str(files[1].parent)), replayed)
        except NearcaseError as error:
            if error.code != "no_later_trail":
                raise
    return _replay(service, None, replayed)


def restore(settings: Settings, file: Path, place: str | None, event: Event) -> Replayed:
    """Works in a temporary folder, so the home never holds a store in which an erased patient is back."""
    records, trail = backup.files_of(settings)
    _check_empty(settings, records, trail)
    with work_folder(records.parent) as work, ExitStack() as stack:
        draft = settings.model_copy(update={"home": work, "database_url": None})
        new_records, new_trail = backup.files_of(draft)
        backup.unpack(file, new_records, new_trail)
        service, replayed = Service(draft), Replayed()
        with closing(service.store):
            with service.store.audit.connected() as ours:
                replayed.note(later_trail.during_backup(ours))
            if place:
                _replay(service, stack.enter_context(later_trail.named(place, work)), replayed)
            else:
                _from_origin(service, file, replayed)
            audit.settle(service.store)
            audit.record(service.store.audit, event)
            revisions.scrub(service.database)
            for database in (service.database, service.store.audit):  # so that each file is whole without its log
                with database.connected() as connection:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        _check_empty(settings, records, trail)  # a server may have been started meanwhile
        (settings.home / _UNFINISHED).touch()
        new_trail.rename(trail)
        new_records.rename(records)
        (settings.home / _UNFINISHED).unlink()
    return replayed
