"""The embedded store: one SQLite file in write-ahead mode."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import orjson
from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Insert,
    Table,
    TableValuedAlias,
    bindparam,
    create_engine,
    event,
    exc,
    func,
    select,
)
from sqlalchemy.dialects.sqlite import insert

from app.store.database import ENGINE_OPTIONS, Database
from ehr.errors import NearcaseError

BUSY_SECONDS = 120
OLDEST = (3, 35)  # the first version with RETURNING
_PRAGMAS = ("secure_delete=ON", f"journal_size_limit={64 << 20}", "cache_size=-16000")


class SQLite(Database):
    embedded = True
    begin_read = "BEGIN"
    faults = (sqlite3.DatabaseError, exc.TimeoutError)

    def __init__(self, path: Path, synchronous: Literal["FULL", "NORMAL"]) -> None:
        if sqlite3.sqlite_version_info < OLDEST:
            detail = f"This Python has SQLite {sqlite3.sqlite_version}. Nearcase needs 3.35 or later, or PostgreSQL"
            raise NearcaseError("store_unavailable", detail)
        super().__init__()
        self.path = path
        if not path.exists():  # closing a handle to a file in use would drop this process's SQLite locks on it
            path.touch(mode=0o600)
        url = URL.create("sqlite", database=str(path))
        self.engine = create_engine(url, paramstyle="named", connect_args={"timeout": BUSY_SECONDS}, **ENGINE_OPTIONS)

        @event.listens_for(self.engine, "connect")
        def configure(driver: sqlite3.Connection, _: object) -> None:
            for pragma in (f"synchronous={synchronous}", *_PRAGMAS):
                driver.execute(f"PRAGMA {pragma}")

        @event.listens_for(self.engine, "checkin")
        def wait_as_usual(driver: sqlite3.Connection | None, _: object) -> None:
            if driver:  # a transaction may have set a shorter wait
                driver.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")

        with self.lock("journal"), self.connected() as connection:  # this switch does not wait for a rival
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")

    def begin_write(self, milliseconds: int) -> Sequence[str]:
        return f"PRAGMA busy_timeout={milliseconds}", "BEGIN IMMEDIATE"

    def among(self, column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return column.in_(select(self.each_of(parameter)))

    def each_of(self, parameter: str) -> TableValuedAlias:
        return func.json_each(bindparam(parameter)).table_valued("value")

    def listed(self, values: Sequence[int] | Sequence[str]) -> object:
        return orjson.dumps(values).decode()

    def contains(self, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
        return func.instr(column, text) > 0

    def insert(self, connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        names = table.c.keys()
        sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        connection.connection.cursor().executemany(sql, rows)

    def insert_new(self, table: Table) -> Insert:
        return insert(table).on_conflict_do_nothing()

    def texts_in(self, column: ColumnElement[str]) -> TableValuedAlias:
        return func.json_each(column).table_valued("value")

    def inserts_ended(self, table: Table) -> bool:
        """SQLite has one writer at a time, so ids commit in order."""
        return True

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        lock = FileLock(f"{self.path}.{name}.lock", timeout=0, mode=0o600, thread_local=False)
        with suppress(Timeout):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def flush(self) -> None:
        """SQLite holds no lock on its log, so closing it here drops none. With no log, all is in the synced file."""
        try:
            with suppress(FileNotFoundError), Path(f"{self.path}-wal").open("rb") as log:
                os.fdatasync(log)
        except OSError as error:
            raise self.unavailable(error) from None

    def scrub(self) -> None:
        """`secure_delete` zeroes a deleted row, but not the copies that moving it between pages has left behind."""
        with self.connected() as connection:
            connection.exec_driver_sql("VACUUM")
            # A checkpoint holds up writers while it waits for readers, so it waits in short spells.
            connection.exec_driver_sql("PRAGMA busy_timeout=200")
            deadline = time.monotonic() + BUSY_SECONDS
            while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                if time.monotonic() > deadline:
                    detail = "An export or backup kept erased data in the database's log. Re-index when it ends"
                    raise NearcaseError("store_unavailable", detail)
                time.sleep(0.2)
