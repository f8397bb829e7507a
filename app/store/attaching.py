"""Makes shards foreign servers of the main database."""

import secrets
from collections.abc import Mapping, Sequence

from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import insert, update

from app.store.cluster import THIS_DATABASE
from app.store.database import Database
from app.store.tables import shards
from index.postgres.libpq import CONNECTION

# These are set on the shard's side of each connection. A SET on the main database would not reach it.
_SEARCH = "-c hnsw.ef_search=1000 -c hnsw.iterative_scan=relaxed_order -c jit=off -c cursor_tuple_fraction=1"
_SERVER = {"extensions": "vector", "async_capable": "true", "fetch_size": "10000", "options": _SEARCH}


def _options(options: Mapping[str, object]) -> sql.Composable:
    return sql.SQL(", ").join(sql.SQL("{} {}").format(sql.Identifier(k), str(v)) for k, v in options.items())


def attach(database: Database, urls: Sequence[str]) -> None:
    """These become the shards of every later generation. The present one keeps its own until it is replaced."""
    with database.writing() as connection:
        cursor = connection.connection.cursor()
        cursor.execute("CREATE EXTENSION IF NOT EXISTS postgres_fdw; CREATE EXTENSION IF NOT EXISTS vector")
        connection.execute(update(shards).values(attached=False))
        ours = {"attached": True, "owner": THIS_DATABASE}
        for url in urls:
            if connection.execute(update(shards).where(shards.c.url == url).values(ours)).rowcount:
                continue
            name, options = f"nearcase_shard_{secrets.token_hex(4)}", {**CONNECTION, **conninfo_to_dict(url), **_SERVER}
            login: dict[str, object] = {key: options.pop(key) for key in ("user", "password") if key in options}
            server = sql.SQL("CREATE SERVER {} FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({})")
            cursor.execute(server.format(sql.Identifier(name), _options(options)))
            mapping = sql.SQL("CREATE USER MAPPING FOR CURRENT_USER SERVER {} OPTIONS ({})")
            cursor.execute(mapping.format(sql.Identifier(name), _options(login)))
            connection.execute(insert(shards).values(server=name, url=url, **ours))
