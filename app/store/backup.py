"""A backup of the embedded store: a ZIP file of its two databases."""

import shutil
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

from app.settings import Settings
from app.store.atomic import replacing
from app.store.opening import Store, embedded_files, migrate
from app.store.sqlite import SQLite
from ehr.errors import NearcaseError

MEMBERS = ("records", "audit")


def _files(settings: Settings) -> tuple[Path, Path]:
    if paths := embedded_files(settings):
        return paths
    raise NearcaseError("not_embedded", "The store is PostgreSQL: back it up with pg_dump, and restore with pg_restore")


def back_up(settings: Settings, store: Store, target: Path) -> None:
    """The trail is copied last, so it covers every write in the copy. `VACUUM INTO` leaves deleted data behind."""
    _files(settings)
    if target.is_file() and target.stat().st_size and not zipfile.is_zipfile(target):
        raise NearcaseError("file_exists", f"{target} exists and is not a backup. Choose another name")
    with replacing(target) as out, zipfile.ZipFile(out, "w") as archive, TemporaryDirectory(dir=target.parent) as work:
        for member, database in zip(MEMBERS, (store.records, store.audit), strict=True):
            copy = Path(work, member)
            with database.connected() as connection:
                connection.exec_driver_sql("VACUUM INTO ?", (str(copy.absolute()),))
            archive.write(copy, f"{member}.db")
            copy.unlink()


def restore(settings: Settings, source: Path) -> None:
    paths = _files(settings)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(path.exists() for path in paths) or any(p.name != "lost+found" for p in settings.home.iterdir()):
        detail = f"{settings.home} is in use or not empty. Point NEARCASE_HOME at a new folder, and restore there"
        raise NearcaseError("home_in_use", detail)
    with TemporaryDirectory(dir=paths[0].parent) as work:
        copies = [Path(work, member) for member in MEMBERS]
        try:
            with zipfile.ZipFile(source) as archive:
                for copy in copies:
                    with archive.open(f"{copy.name}.db") as member, replacing(copy) as out:
                        shutil.copyfileobj(member, out, 1 << 20)
        except (zipfile.BadZipFile, KeyError, EOFError):
            raise NearcaseError("bad_backup", f"{source} is damaged, or is not a Nearcase backup") from None
        for copy in copies:  # a backup from a newer release is refused before anything is in place
            database = SQLite(copy, "FULL")
            try:
                migrate(database, copy.name)
            finally:
                database.close()
        for copy, path in zip(copies[::-1], paths[::-1], strict=True):
            copy.rename(path)
