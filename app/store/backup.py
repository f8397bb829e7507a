"""A backup of the embedded store: a ZIP file of its two databases, with a note that says where they came from."""

import os
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import orjson
from sqlalchemy import select

from app.settings import Settings
from app.store import revisions
from app.store.atomic import check_target, replacing, work_folder
from app.store.opening import Store, embedded_files
from app.store.tables import writes
from ehr.errors import NearcaseError

MEMBERS, _ORIGIN = ("records.db", "audit.db"), "origin.json"


class Origin(TypedDict, total=False):
    """Empty for a backup of release 0.1.0."""

    store: str  # the random id of the store's first write, which a restored copy shares
    files: list[str]  # where the two databases were


def files_of(settings: Settings) -> tuple[Path, Path]:
    if paths := embedded_files(settings):
        return paths
    raise NearcaseError("not_embedded", "The store is PostgreSQL: back it up with pg_dump, and restore with pg_restore")


def origin_of(path: Path) -> Origin | None:
    """None if the file is not a backup."""
    with suppress(zipfile.BadZipFile, orjson.JSONDecodeError), zipfile.ZipFile(path) as archive:
        if set(names := archive.namelist()) - {_ORIGIN} == set(MEMBERS):
            origin: Origin = orjson.loads(archive.read(_ORIGIN) if _ORIGIN in names else b"{}")
            return origin
    return None


def _check_replaceable(target: Path, store_id: str, is_new: bool) -> None:
    check_target(target)
    if not target.exists() or not target.stat().st_size:
        return
    if (origin := origin_of(target)) is None:
        raise NearcaseError("file_exists", f"{target} exists and is not a backup. Choose another name")
    if origin.get("store", None if is_new else store_id) != store_id:
        detail = f"{target} is a backup of another store. Check NEARCASE_HOME, or choose another name"
        raise NearcaseError("file_exists", detail)


def back_up(settings: Settings, store: Store, target: Path) -> None:
    """The trail is copied last, so it covers every write in the copy. `VACUUM INTO` leaves deleted data behind."""
    files = [os.fsencode(path).decode(errors="replace") for path in files_of(settings)]
    with store.records.writing() as connection:  # this waits for any write that began before the backup did
        store_id = str(connection.scalar(select(writes.c.id).where(writes.c.revision == 0)))
        is_new = revisions.seen_by(connection).revision == 0
    _check_replaceable(target, store_id, is_new)
    with replacing(target) as out, zipfile.ZipFile(out, "w") as archive, work_folder(target.resolve().parent) as work:
        archive.writestr(_ORIGIN, orjson.dumps(Origin(store=store_id, files=files)))
        for member, database in zip(MEMBERS, (store.records, store.audit), strict=True):
            copy = work / member
            with database.connected() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(copy),))
            archive.write(copy, member)
            copy.unlink()


def unpack(source: Path, records: Path, trail: Path) -> None:
    try:
        with zipfile.ZipFile(source) as archive:
            for name, path in zip(MEMBERS, (records, trail), strict=True):
                with archive.open(name) as member, replacing(path) as out:
                    shutil.copyfileobj(member, out, 1 << 20)
    except (zipfile.BadZipFile, KeyError, EOFError):
        raise NearcaseError("bad_backup", f"{source} is damaged, or is not a Nearcase backup") from None
