"""Transactions, locks and bulk statements, behind one interface for SQLite and PostgreSQL."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from sqlalchemy import ClauseElement, ColumnElement, Connection, Engine, Insert, Select, Table, TableValuedAlias, exc

from ehr.errors import NearcaseError

Build = Callable[["Database"], ClauseElement]
LOCK_WAIT = ContextVar("lock_wait", default=120.0)  # seconds for which a write waits for another
ENGINE_OPTIONS: dict[str, Any] = {
    "isolation_level": "AUTOCOMMIT",  # transactions are begun by name, and a lone statement needs none
    "hide_parameters": True,  # they are patient data
    "pool_size": 6,
    "max_overflow": 44,
    "pool_use_lifo": True,
}


class Database(ABC):
    engine: Engine
    embedded: bool
    begin_read: str
    faults: tuple[type[Exception], ...]  # the errors, of the driver and the pool, that mean "the store is away"

    def __init__(self) -> None:
        self._compiled: dict[Build, tuple[str, bool]] = {}  # the SQL, and whether it is a SELECT
        self._idle: list[Any] = []  # cursors

    @abstractmethod
    def begin_write(self, milliseconds: int) -> Sequence[str]:
        """The statements that begin a transaction which waits at most this long for a lock."""

    @abstractmethod
    def among(self, column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        """`column IN` a list of any length, which is bound as one `listed` parameter."""

    @abstractmethod
    def each_of(self, parameter: str) -> TableValuedAlias:
        """A `listed` parameter of integers, as a table with the column `value`. SQLite joins faster than it does IN."""

    @abstractmethod
    def listed(self, values: Sequence[int] | Sequence[str]) -> object: ...

    @abstractmethod
    def contains(self, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
        """An exact substring test. LIKE would ignore case on SQLite."""

    @abstractmethod
    def insert(self, connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        """Inserts tuples of all the table's columns, by the driver's fastest way."""

    @abstractmethod
    def insert_new(self, table: Table) -> Insert:
        """An INSERT that skips a row whose unique key is already there."""

    @abstractmethod
    def texts_in(self, column: ColumnElement[str]) -> TableValuedAlias:
        """The JSON array of texts in a column, as a table with the column `value`."""

    @abstractmethod
    def inserts_ended(self, table: Table) -> bool:
        """Waits briefly for the inserts under way. If they end, no row can later appear below the ids now seen."""

    @abstractmethod
    def try_lock(self, name: str) -> AbstractContextManager[bool]:
        """Whether this holder got a lock among all who share the database. It ends with the process."""

    @abstractmethod
    def flush(self) -> None:
        """Returns once every commit so far would survive a power cut."""

    @abstractmethod
    def scrub(self) -> None:
        """Removes deleted data from the database's files."""

    @contextmanager
    def lock(self, name: str, timeout: float | None = None) -> Iterator[bool]:
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            with self.try_lock(name) as held:
                if held or (deadline is not None and time.monotonic() >= deadline):
                    yield held
                    return
            time.sleep(0.05)

    def close(self) -> None:
        """Closes the connections that are not in use. Any later statement opens a new one."""
        self.engine.dispose()
        with suppress(IndexError):
            while True:
                self._idle.pop().connection.close()

    def unavailable(self, fault: BaseException) -> NearcaseError:
        if getattr(fault, "sqlite_errorname", None) == "SQLITE_BUSY" or getattr(fault, "sqlstate", None) == "55P03":
            return NearcaseError("busy", "Another write has held the database for too long. Nothing was changed")
        self.close()  # after one lost connection, the others are lost too
        cause = str(fault).partition("\n")[0]
        if "disk is full" in cause or "No space left" in cause:
            return NearcaseError("disk_full", "The database's disk is full. Free some space and try again")
        return NearcaseError("store_unavailable", f"The database cannot be used: {cause}")

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except exc.DBAPIError as error:
            if not isinstance(error.orig, self.faults):
                raise
            raise self.unavailable(error.orig) from None
        except self.faults as error:
            raise self.unavailable(error) from None

    @contextmanager
    def _transaction(self, *begin: str) -> Iterator[Connection]:
        with self.connected() as connection:
            for statement in begin:
                connection.exec_driver_sql(statement)
            try:
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                with suppress(exc.SQLAlchemyError):  # a full disk or a lost connection has rolled back already
                    connection.exec_driver_sql("ROLLBACK")
                raise

    def reading(self) -> AbstractContextManager[Connection]:
        """A transaction that sees the database as it stood at one moment."""
        return self._transaction(self.begin_read)

    def writing(self) -> AbstractContextManager[Connection]:
        return self._transaction(*self.begin_write(int(LOCK_WAIT.get() * 1000)))

    def quick(self, build: Build, **parameters: object) -> list[Any]:
        """Runs a statement of the query path. It is compiled once, and given straight to the driver."""
        if build not in self._compiled:
            statement = build(self)
            self._compiled[build] = str(statement.compile(self.engine)), isinstance(statement, Select)
        sql, selects = self._compiled[build]
        try:
            cursor = self._cursor()
            cursor.execute(sql, parameters)
            rows: list[Any] = cursor.fetchall() if selects else []
        except self.faults as error:
            raise self.unavailable(error) from None
        if len(self._idle) < ENGINE_OPTIONS["pool_size"]:
            self._idle.append(cursor)
        else:
            cursor.connection.close()
        return rows

    def _cursor(self) -> Any:
        """These statements keep a few connections of their own, outside SQLAlchemy's pool.

        A query runs three of them. Borrowing from the pool for each would add about a tenth to its time on SQLite.
        """
        try:
            return self._idle.pop()
        except IndexError:
            pooled = self.engine.raw_connection()
            pooled.detach()
            return pooled.cursor()
