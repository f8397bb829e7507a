"""Makes shards foreign servers of the main database."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import insert, select, update

from app.store.cluster import THIS_DATABASE
from app.store.database import Database
from app.store.tables import shards
from ehr.errors import NearcaseError
from index.postgres.libpq import CONNECTION

PASSWORD_ADVICE = (
    "Nearcase stores no password of a shard. Put it in ~/.pgpass or PGPASSWORD, both for Nearcase and for the user "
    "that runs the main PostgreSQL server"
)
# These are set on the shard's side of each connection. A SET on the main database would not reach it.
_SHARD_SETTINGS = {
    # HNSW starts small, and goes on until enough rows have passed the filter, or it has visited this many.
    "hnsw.ef_search": 200,
    "hnsw.iterative_scan": "relaxed_order",
    "hnsw.max_scan_tuples": 60_000,
    "hnsw.scan_mem_multiplier": 8,
    # With the usual costs the planner takes HNSW even for a narrow filter, where the index of terms is far faster.
    "cpu_index_tuple_cost": 1,
    "random_page_cost": 1.1,
    "jit": "off",
    "cursor_tuple_fraction": 1,
}
_SEARCH = " ".join(f"-c {name}={value}" for name, value in _SHARD_SETTINGS.items())
_SERVER = {"extensions": "vector", "async_capable": "true", "fetch_size": "10000", "options": _SEARCH}


def _options(options: Mapping[str, object]) -> sql.Composable:
    return sql.SQL(", ").join(sql.SQL("{} {}").format(sql.Identifier(k), str(v)) for k, v in options.items())


def without_password(url: str) -> str:
    """A dump of the main database holds each shard's address, so passwords are left to libpq's own files."""
    try:
        options = conninfo_to_dict(url)
    except psycopg.Error:
        options = {}
    # An @ or a / in a password would make libpq read part of it as the host, and quote that in its errors.
    if not {"host", "user", "dbname"} <= options.keys() or "@" in f"{options['host']}{options['dbname']}":
        raise NearcaseError("invalid_input", "Expected postgresql://USER@HOST/DATABASE", "--shard")
    return make_conninfo(**{key: str(value) for key, value in sorted(options.items()) if "password" not in key})


def _add_server(cursor: Any, url: str) -> str:
    name, options = f"nearcase_shard_{secrets.token_hex(4)}", {**CONNECTION, **conninfo_to_dict(url), **_SERVER}
    del options["user"]
    server = sql.SQL("CREATE SERVER {} FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({})")
    cursor.execute(server.format(sql.Identifier(name), _options(options)))
    return name


def _sign_in(cursor: Any, server: str, url: str) -> None:
    """Replaces the user mapping, which release 0.1.0 gave a password, and checks that the main database gets in."""
    name, login = sql.Identifier(server), {"user": conninfo_to_dict(url)["user"], "password_required": "false"}
    cursor.execute(sql.SQL("DROP USER MAPPING IF EXISTS FOR CURRENT_USER SERVER {}").format(name))
    mapping = sql.SQL("CREATE USER MAPPING FOR CURRENT_USER SERVER {} OPTIONS ({})")
    cursor.execute(mapping.format(name, _options(login)))
    try:
        cursor.execute(
            sql.SQL("IMPORT FOREIGN SCHEMA public LIMIT TO (nothing) FROM SERVER {} INTO pg_temp").format(name)
        )
    except psycopg.OperationalError as error:
        cause = (error.diag.message_detail or str(error)).partition("\n")[0]
        detail = f"The main database cannot reach a shard: {cause}. {PASSWORD_ADVICE}"
        raise NearcaseError("store_unavailable", detail) from None


def attach(database: Database, urls: Sequence[str]) -> None:
    """These become the shards of every later generation. The present one keeps its own until it is replaced."""
    with database.writing() as connection:
        cursor = connection.connection.cursor()
        cursor.execute("CREATE EXTENSION IF NOT EXISTS postgres_fdw; CREATE EXTENSION IF NOT EXISTS vector")
        connection.execute(update(shards).values(attached=False))
        known = {without_password(row.url): row.server for row in connection.execute(select(shards))}
        for url in map(without_password, urls):
            ours = {"url": url, "attached": True, "owner": THIS_DATABASE}
            if server := known.get(url):
                connection.execute(update(shards).where(shards.c.server == server).values(ours))
                cursor.execute(
                    sql.SQL("ALTER SERVER {} OPTIONS (SET options {})").format(sql.Identifier(server), _SEARCH)
                )
            else:
                server = _add_server(cursor, url)
                connection.execute(insert(shards).values(server=server, **ours))
            _sign_in(cursor, server, url)
