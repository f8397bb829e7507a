"""Opens the databases that the settings name, and brings their schema up to date."""

from dataclasses import dataclass
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import exc, make_url

from app.settings import Settings
from app.store.database import Database
from app.store.sqlite import SQLite
from ehr.errors import NearcaseError

# Found by path, since an import could find another project's `migrations` package first.
MIGRATIONS = Path(__file__).parents[2] / "migrations"


@dataclass(frozen=True)
class Store:
    """SQLite has one writer, so there the audit trail is a file of its own, and a load never holds up a query."""

    records: Database
    audit: Database

    def close(self) -> None:
        self.records.close()
        self.audit.close()


def embedded_files(settings: Settings) -> tuple[Path, Path] | None:
    """The files of the records and of the audit trail, or None where the store is PostgreSQL."""
    if not settings.database_url:
        return settings.home / "nearcase.db", settings.home / "audit.db"
    try:
        url = make_url(settings.database_url)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgresql", "postgres"):
        if url.password and "@" in f"{url.host}{url.database}":  # the driver's error would quote part of the password
            raise NearcaseError("bad_setting", "Write any @ in the password as %40", "NEARCASE_DATABASE_URL")
        return None
    if url and url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return Path(url.database).absolute(), Path(f"{url.database}.audit").absolute()
    detail = "Expected postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE"
    raise NearcaseError("bad_setting", detail, "NEARCASE_DATABASE_URL")


def _no_store(place: str) -> NearcaseError:
    return NearcaseError("no_store", f"There is no store {place}. Check that setting, or begin with `nearcase load`")


def _revision(database: Database) -> str | None:
    with database.connected() as connection:
        return MigrationContext.configure(connection).get_current_revision()


def open_store(settings: Settings, create: bool = True) -> Store:
    paths = embedded_files(settings)
    if paths and not create and not paths[0].exists():
        raise _no_store(f"at {paths[0]}, where NEARCASE_{'DATABASE_URL' if settings.database_url else 'HOME'} points")
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if paths:
        store = Store(SQLite(paths[0], "FULL"), SQLite(paths[1], "NORMAL"))
        migrate(store.records, "records")
        migrate(store.audit, "audit")
        return store
    from app.store.postgres import PostgreSQL

    database = PostgreSQL(make_url(str(settings.database_url)))
    if not create and not _revision(database):
        database.close()
        raise _no_store("in the database that NEARCASE_DATABASE_URL names")
    migrate(database, "records", "audit")
    return Store(database, database)


def migrate(database: Database, *parts: str) -> None:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    scripts = ScriptDirectory.from_config(config)
    found = _revision(database)
    if found == scripts.get_current_head():
        return
    if found and found not in {script.revision for script in scripts.walk_revisions()}:
        raise NearcaseError("too_new", "This database was written by a newer Nearcase. Upgrade Nearcase to open it")
    with database.lock("migrate"), database.writing() as connection:
        config.attributes.update(connection=connection, parts=parts)
        command.upgrade(config, "head")
