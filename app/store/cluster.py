"""The shards that are attached to the main database, and the record of what has been merged into them."""

from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, text

from app.store.tables import compactions, shards

THIS_DATABASE = text(
    "(SELECT system_identifier || ' ' || oid FROM pg_control_system(), pg_database WHERE datname = current_database())"
)


class Compaction(NamedTuple):
    """One state of a generation: the table of that name on each of `servers`, which are separated by spaces."""

    number: int
    generation: str
    servers: str
    model_id: str
    write_id: int
    draft: int
    highest_row: int

    @property
    def tables(self) -> list[str]:
        """Its foreign tables, on the main database."""
        return [f"{self.generation}_{number}" for number in range(len(self.servers.split()))]


def attached(connection: Connection) -> list[str]:
    return list(connection.scalars(select(shards.c.server).where(shards.c.attached).order_by(shards.c.server)))


def urls(connection: Connection) -> dict[str, str]:
    """By server: this database's own, with those that have been detached and not yet cleared."""
    return {row.server: row.url for row in connection.execute(select(shards).where(shards.c.owner == THIS_DATABASE))}


def servers(connection: Connection) -> set[str]:
    """Its own, and those of the database that it was copied from."""
    return set(connection.scalars(select(shards.c.server)))


def forget_server(connection: Connection, server: str) -> None:
    connection.exec_driver_sql(f"DROP SERVER IF EXISTS {server} CASCADE")
    connection.execute(delete(shards).where(shards.c.server == server))


def listed(connection: Connection) -> list[Compaction]:
    return [Compaction(*row) for row in connection.execute(select(compactions).order_by(compactions.c.number))]


def record(connection: Connection, compaction: Compaction) -> None:
    columns = ", ".join(f"{table} (compaction)" for table in compaction.tables)
    connection.exec_driver_sql(f"ANALYZE {columns}")  # so that the planner knows the tables' sizes
    connection.execute(insert(compactions).values(compaction._asdict()))


def link(connection: Connection, compaction: Compaction, columns: str) -> None:
    """Makes a generation's tables readable from the main database."""
    for table, server in zip(compaction.tables, compaction.servers.split(), strict=True):
        options = f"SERVER {server} OPTIONS (table_name '{compaction.generation}')"
        connection.exec_driver_sql(f"CREATE FOREIGN TABLE {table} ({columns}) {options}")


def forget(connection: Connection, compaction: Compaction, generation_too: bool) -> None:
    connection.execute(delete(compactions).where(compactions.c.number == compaction.number))
    if generation_too:
        connection.exec_driver_sql(f"DROP FOREIGN TABLE IF EXISTS {', '.join(compaction.tables)}")
