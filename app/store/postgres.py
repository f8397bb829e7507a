"""The shared store: PostgreSQL, through psycopg."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from sqlalchemy import (
    ARRAY,
    JSON,
    URL,
    BigInteger,
    ColumnElement,
    Connection,
    Insert,
    Table,
    TableValuedAlias,
    any_,
    bindparam,
    cast,
    create_engine,
    exc,
    func,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import insert

from app.store.database import ENGINE_OPTIONS, Database
from app.store.hashing import stable_key
from index.postgres.libpq import CONNECTION

_INSERTING = text(
    "SELECT virtualtransaction FROM pg_locks JOIN pg_database ON pg_database.oid = database "
    "WHERE datname = current_database() AND relation = to_regclass(:table) AND mode = 'RowExclusiveLock'"
)


class PostgreSQL(Database):
    embedded = False
    begin_read = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
    faults = (
        psycopg.OperationalError,
        psycopg.InterfaceError,
        psycopg.errors.FeatureNotSupported,  # an extension that the server lacks
        psycopg.errors.InsufficientPrivilege,
        psycopg.errors.ReadOnlySqlTransaction,
        exc.TimeoutError,
    )

    def __init__(self, url: URL) -> None:
        super().__init__()
        url = url.set(drivername="postgresql+psycopg", query={**CONNECTION, "client_encoding": "utf8", **url.query})
        self.engine = create_engine(url, **ENGINE_OPTIONS)

    def begin_write(self, milliseconds: int) -> Sequence[str]:
        return (f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds}",)

    def among(self, column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        return column == any_(bindparam(parameter, type_=ARRAY(column.type)))

    def each_of(self, parameter: str) -> TableValuedAlias:
        return func.unnest(bindparam(parameter, type_=ARRAY(BigInteger))).table_valued("value").render_derived()

    def listed(self, values: Sequence[int] | Sequence[str]) -> object:
        return list(values)

    def contains(self, column: ColumnElement[str], text: str) -> ColumnElement[bool]:
        return func.strpos(column, text) > 0

    def insert(self, connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
        cursor = connection.connection.cursor()
        with cursor.copy(f"COPY {table.name} ({', '.join(table.c.keys())}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def insert_new(self, table: Table) -> Insert:
        return insert(table).on_conflict_do_nothing()

    def texts_in(self, column: ColumnElement[str]) -> TableValuedAlias:
        return func.json_array_elements_text(cast(column, JSON)).table_valued("value")

    def inserts_ended(self, table: Table) -> bool:
        """Ids come from a sequence, and commit out of order. A transaction locks the table before it takes one."""
        with self.connected() as connection:
            waiting = set(connection.scalars(_INSERTING, {"table": table.name}))
            for _ in range(20):
                if not waiting:
                    break
                time.sleep(0.01)
                waiting &= set(connection.scalars(_INSERTING, {"table": table.name}))
        return not waiting

    @contextmanager
    def try_lock(self, name: str) -> Iterator[bool]:
        key = stable_key(f"nearcase {name}")
        with self.connected() as connection:
            held = bool(connection.scalar(select(func.pg_try_advisory_lock(key))))
            try:
                yield held
            finally:
                if held:
                    with suppress(exc.DBAPIError):  # a lost connection has released it
                        connection.execute(select(func.pg_advisory_unlock(key)))

    def flush(self) -> None:
        """The server has done so before it acknowledged each."""

    def scrub(self) -> None:
        """Frees the dead rows for reuse. The server's log and its archives are the administrator's."""
        with self.connected() as connection:
            connection.exec_driver_sql("VACUUM encounters, encodings, statistics, charts, chart_names, writes")
