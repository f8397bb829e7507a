"""Snapshots on PostgreSQL shards. A re-index makes a new generation of tables, which compactions then change."""

import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import psycopg
from sqlalchemy import exc

from app.indexing.attributes import VALUES
from app.service import Service
from app.store import attaching, cluster, models, reading, revisions
from app.store.cluster import Compaction
from app.store.revisions import Stale
from ehr.errors import NearcaseError
from index.postgres import shard_writing
from index.postgres.shard_writing import Shards
from index.postgres.shards import ShardSnapshot
from index.rows import Rows

log = logging.getLogger(__name__)


def _unavailable(error: BaseException | str) -> NearcaseError:
    cause = str(error).partition("\n")[0]
    return NearcaseError("store_unavailable", f"A shard cannot be used: {cause}")


@contextmanager
def _reaching(urls: Sequence[str]) -> Iterator[Shards]:
    try:
        with shard_writing.connected(urls) as shards:
            yield shards
    except psycopg.Error as error:
        raise _unavailable(error) from None


def _urls(service: Service, servers: Sequence[str]) -> list[str]:
    """A copy of the database may not use the shards, since it would spoil the index of its original."""
    with service.database.connected() as connection:
        own = cluster.urls(connection)
    if not own.keys() >= set(servers):
        raise _unavailable("it belongs to the database that this one was copied from, so run `nearcase cluster init`")
    return [own[server] for server in servers]


def attach(service: Service, urls: Sequence[str]) -> None:
    if service.database.embedded:
        raise NearcaseError("bad_setting", "Shards need a main database on PostgreSQL", "NEARCASE_DATABASE_URL")
    with _reaching(urls) as shards:
        mark = secrets.randbits(63)  # only a second connection to one database fails to get this lock
        if not all(next(shard.execute("SELECT pg_try_advisory_lock(%s)", [mark]))[0] for shard in shards):
            raise NearcaseError("invalid_input", "Two of these are the same database", "--shard")
        shard_writing.everywhere(shards, "CREATE EXTENSION IF NOT EXISTS vector")
    attaching.attach(service.database, urls)


def build(
    service: Service,
    base: Compaction | None,
    wanted: tuple[str, int, int],
    added: Iterable[Rows],
    removed: Sequence[int],
) -> None:
    """Adds to `base`, or makes a new generation. `wanted` is the model, the write and the draft that it will show."""
    with service.database.connected() as connection:
        number = 1 + max((compaction.number for compaction in cluster.listed(connection)), default=0)
        servers, highest = " ".join(cluster.attached(connection)), reading.last_row(connection)
    # The name begins with the first server's, so that `clear` takes only this installation's tables.
    generation = base.generation if base else f"{servers.split()[0]}_{secrets.token_hex(4)}"
    compaction = Compaction(number, generation, servers, *wanted, max(highest, base.highest_row if base else 0))
    widths = (models.code_bytes(service.database, compaction.model_id), VALUES)
    with _reaching(_urls(service, servers.split())) as shards:
        if base:
            _check_history(service, shards, base)
        else:
            shard_writing.create(shards, generation, widths, number, added)
            shard_writing.index(shards, generation)
        # Each shard notes how far into the store's history its deletes go, before it makes them.
        shard_writing.everywhere(shards, f"COMMENT ON TABLE {generation} IS '{compaction.write_id}'")
        if base:
            shard_writing.apply_changes(shards, generation, base.number, number, added, removed)
    with service.database.writing() as connection:
        if not base:
            cluster.link(connection, compaction, shard_writing.columns(widths))
        cluster.record(connection, compaction)


def _check_history(service: Service, shards: Shards, compaction: Compaction) -> None:
    """After the main database is rolled back, the shards may lack rows that it has again."""
    asking = "SELECT obj_description(%s::regclass, 'pg_class')::bigint"
    marks = {next(shard.execute(asking, [compaction.generation]))[0] for shard in shards}
    with service.database.connected() as connection:
        if revisions.published(connection, marks).keys() != marks:
            raise _unavailable("it is ahead of the main database, so re-index")


def open_snapshot(service: Service, compaction: Compaction) -> ShardSnapshot:
    """It reaches no shard until it is searched, so all else works while one is down."""

    @cache
    def check() -> None:
        with _reaching(_urls(service, compaction.servers.split())) as shards:
            _check_history(service, shards, compaction)

    def run(statement: str) -> Sequence[Sequence[Any]]:
        try:
            check()
            with service.database.connected() as connection:
                return connection.connection.cursor(binary=True).execute(statement).fetchall()  # type: ignore[no-any-return]
        except (NearcaseError, psycopg.Error, exc.DBAPIError) as error:
            with service.database.connected() as connection:
                if all(other.generation != compaction.generation for other in cluster.listed(connection)):
                    raise Stale from None  # a re-index has replaced it since this query began
            raise (error if isinstance(error, NearcaseError) else _unavailable(error)) from None

    widths = (models.code_bytes(service.database, compaction.model_id), VALUES)
    return ShardSnapshot(
        run, compaction.tables, compaction.number, widths, compaction.highest_row, service.settings.exact_shards
    )


def clear(service: Service, keep: Compaction | None) -> None:
    """Drops every other generation, finished or not, and the shards that are no longer used."""
    with service.database.writing() as connection:
        for compaction in cluster.listed(connection):
            if compaction != keep:
                cluster.forget(
                    connection, compaction, generation_too=not keep or compaction.generation != keep.generation
                )
        urls, servers = cluster.urls(connection), cluster.servers(connection)
        in_use = {*cluster.attached(connection), *(keep.servers.split() if keep else ())}
    ours = "SELECT tablename FROM pg_tables WHERE tablename ^@ ANY(%s) AND tablename <> %s"
    for server, url in urls.items():
        try:
            with _reaching([url]) as (shard,):
                for (table,) in shard.execute(ours, [list(servers), keep.generation if keep else ""]).fetchall():
                    shard.execute(f"DROP TABLE {table}")
        except NearcaseError as error:
            if server in in_use:
                raise
            log.warning("A detached shard keeps its tables, so wipe it if it returns. %s", error)
    with service.database.writing() as connection:
        for server in servers - in_use:
            cluster.forget_server(connection, server)
