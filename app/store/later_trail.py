"""Reads what a store's audit trail recorded after a backup of it was made.

That store may be damaged, in use, or of an older release. So it is only read, and its schema is not upgraded.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from sqlalchemy import URL, Connection, MetaData, NullPool, Table, create_engine, exc, func, make_url, select

from app.settings import Settings
from app.store import backup
from app.store.atomic import work_folder
from app.store.audit_tables import audit, pending_entries
from app.store.opening import embedded_files
from ehr.errors import NearcaseError

Entry = dict[str, Any]
OVERLAP = 600  # seconds. An entry can reach the trail a little after a later one has.


class Source(NamedTuple):
    records: URL
    trail: URL
    name: str  # for messages, so it never holds a URL's password


def in_files(records: Path, trail: Path, name: str) -> Source:
    def read_only(path: Path) -> URL:
        return URL.create("sqlite", database=path.absolute().as_uri(), query={"mode": "ro", "uri": "true"})

    return Source(read_only(records), read_only(trail), name)


@contextmanager
def named(place: str, scratch: Path) -> Iterator[Source]:
    """`place` is a home, a later backup or a database's URL."""
    if "://" in place:
        files = embedded_files(Settings(database_url=place))
        url = make_url(place).set(drivername="postgresql+psycopg")
        yield in_files(*files, str(files[0])) if files else Source(url, url, "that database")
    elif Path(place).is_dir():
        yield in_files(*backup.files_of(Settings(home=Path(place), database_url=None)), place)
    else:
        with work_folder(scratch) as folder:
            records, trail = (folder / name for name in backup.MEMBERS)
            backup.unpack(Path(place), records, trail)
            yield in_files(records, trail, place)


def _connect(url: URL) -> Connection:
    return create_engine(url, poolclass=NullPool, hide_parameters=True).connect()


def _identity(entry: Any) -> tuple[float, str | None, str]:
    """Ids cannot match entries across two trails, since each numbers its own after they part."""
    return entry["at"], entry["request_id"], entry["outcome"]


def _last_shared(ours: Connection, theirs: Connection) -> Any:
    """The last entry that the two trails have in common, or None. Up to it they are equal, so a bisection finds it."""

    def entry_up_to(connection: Connection, number: int) -> Any:
        found = select(audit.c.id, audit.c.at, audit.c.request_id).where(audit.c.id <= number)
        return connection.execute(found.order_by(audit.c.id.desc()).limit(1)).first()

    numbers = range((ours.scalar(select(func.max(audit.c.id))) or 0) + 1)
    parted = bisect_left(numbers, True, key=lambda number: entry_up_to(ours, number) != entry_up_to(theirs, number))
    return entry_up_to(ours, parted - 1)


def _pending(records: URL) -> list[Entry]:
    with suppress(exc.DBAPIError), _connect(records) as connection:  # the records may be what was lost
        found = connection.execute(select(pending_entries.c.id, pending_entries.c.entry))
        return [{**orjson.loads(entry), "change": number} for number, entry in found]
    return []


def new_entries(ours: Connection, source: Source) -> Iterator[Entry]:
    """The entries that `source` has and our trail lacks."""
    with ExitStack() as stack:
        try:
            pending = _pending(source.records)  # read first, since they may move to the trail meanwhile
            theirs = stack.enter_context(_connect(source.trail))
            table = Table("audit", MetaData(), autoload_with=theirs)
            if not (shared := _last_shared(ours, theirs)):
                raise NearcaseError("no_later_trail", "That audit trail belongs to another store")
            recent = select(audit.c.at, audit.c.request_id, audit.c.outcome).where(audit.c.at >= shared.at - OVERLAP)
            known = set(map(_identity, ours.execute(recent).mappings()))
            later = select(table).where((table.c.id > shared.id) | (table.c.at >= shared.at - OVERLAP))
            rows = theirs.execute(later.order_by(table.c.id), execution_options={"yield_per": 1_000})
            for row in rows.mappings():
                if _identity(row) not in known:
                    yield {column.name: row.get(column.name) for column in audit.c if column.name != "id"}
        except (exc.DBAPIError, exc.NoSuchTableError) as error:
            cause = str(getattr(error, "orig", "it has none")).partition("\n")[0]
            raise NearcaseError("no_later_trail", f"That audit trail cannot be read: {cause}") from None
    yield from (entry for entry in pending if _identity(entry) not in known)


def during_backup(ours: Connection) -> list[Entry]:
    """A backup copies the records and then the trail, so its trail may end with changes that its records lack."""
    of_backups = select(audit.c.at, audit.c.outcome).where(audit.c.action == "nearcase backup")
    last = ours.execute(of_backups.order_by(audit.c.id.desc()).limit(1)).first()
    if not last or last.outcome != "started":
        return []
    return [dict(row) for row in ours.execute(select(audit).where(audit.c.at >= last.at)).mappings()]
