"""OMOP straight from a database, through any driver that SQLAlchemy has."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import quote

import polars as pl
import sqlalchemy as sa

from ehr.errors import NearcaseError
from ehr.readers.batches import Batch, Columns
from ehr.readers.columnar import Export
from ehr.readers.omop.reader import NEEDED, TABLES, read_cdm
from ehr.readers.omop.standard import ROOTS
from ehr.readers.reading import Reading
from ehr.timeline.facts import Unit
from ehr.timeline.rows import Table

_FETCHED_ROWS = 50_000


def shown(url: str) -> str:
    """The URL without its user, its password and its options, which can hold a password too.

    >>> shown("postgresql://ann:p@ss/w@rd@db:5432/cdm?sslpassword=secret")
    'postgresql://db:5432/cdm'
    """
    scheme, _, rest = url.partition("://")
    before, _, place = rest.rpartition("@")
    # After an @ in the options, or with no host at all, what follows could be part of a password.
    certain = "?" not in before and re.fullmatch(r"[\w.\[\]-]*(:\d+)?(/[^:=;]*)?", place := place.partition("?")[0])
    return f"{scheme}://{place if certain else '...'}"


def _engine(text: str) -> sa.Engine:
    try:
        url = sa.make_url(re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", text))
        if "@" in f"{url.host}{url.database}" or re.search(r"\?.*=.*@", text):  # the host would be part of a password
            raise ValueError
    except (sa.exc.ArgumentError, ValueError):
        detail = "Not a database URL. Write any @ in a password or an option as %40."
        raise NearcaseError("invalid_input", f"{shown(text)}: {detail}") from None
    if url.get_backend_name() == "sqlite" and not Path(url.database or "").is_file():  # connecting would create it
        raise NearcaseError("unreadable_file", f"{shown(text)}: No such file")
    try:
        return sa.create_engine(url, poolclass=sa.NullPool)
    except (ImportError, sa.exc.NoSuchModuleError):
        detail = f"No driver for {url.drivername} is installed. Install its SQLAlchemy driver beside Nearcase."
        raise NearcaseError("invalid_input", f"{shown(text)}: {detail}") from None


@contextmanager
def _connected(text: str) -> Iterator[sa.Connection]:
    """One transaction, so that the tables agree with each other even while an ETL job writes to them."""
    engine = _engine(text)
    if engine.dialect.name == "postgresql":
        engine = engine.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
    try:
        with engine.connect() as connection:
            yield connection
    except sa.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or type(error).__name__).strip().partition("\n")[0]
        options = (value for values in engine.url.normalized_query.values() for value in values)
        for secret in filter(None, (engine.url.password, *options)):
            cause = re.sub(rf"(?<!\w)({re.escape(secret)}|{re.escape(quote(secret))})(?!\w)", "***", cause)
        raise NearcaseError("unreadable_file", f"{shown(text)}: {cause}") from None


def _batches(connection: sa.Connection, table: sa.TableClause, name: str, wanted: Columns) -> Iterator[Batch]:
    with connection.execute(sa.select(sa.text("*")).select_from(table).where(sa.false())) as empty:
        header = list(empty.keys())
    found = wanted.find(header, name)
    selected: dict[str, sa.ColumnClause[int]] = {key: sa.column(header[position]) for key, position in found.items()}
    query = sa.select(*(column.label(key) for key, column in selected.items())).select_from(table)
    if "ancestor_concept_id" in selected:
        query = query.where(selected["ancestor_concept_id"].in_(list(ROOTS)))
    key = next((key for key in (f"{table.name.lower()}_id", "person_id") if key in found), next(iter(found)))
    with connection.execute(query, execution_options={"yield_per": _FETCHED_ROWS}) as result:
        for rows in result.partitions(_FETCHED_ROWS):
            cells = ([None if cell is None else str(cell) for cell in column] for column in zip(*rows, strict=True))
            frame = pl.DataFrame(dict(zip(found, cells, strict=True)), dict.fromkeys(found, pl.String))
            yield Batch(frame, partial(lambda keys, row: f"{name}, {keys.name} {keys[row]}", frame[key]))


def read_database(url: str, reading: Reading) -> Iterator[Unit | Table]:
    schema, name = reading.options.schema, shown(url)
    with _connected(url) as connection:
        inspector = sa.inspect(connection)
        if schema:
            schemas = inspector.get_schema_names()
            schema = schema if schema in schemas else next((s for s in schemas if s.lower() == schema.lower()), schema)
        names = [*inspector.get_table_names(schema), *inspector.get_view_names(schema)]
        if connection.dialect.name == "postgresql":
            names += inspector.get_materialized_view_names(schema)
        tables = {
            table.lower(): partial(_batches, connection, sa.table(table, schema=schema), f"{name}, table {table}")
            for table in names
            if table.lower() in TABLES
        }
        if missing := [table for table in NEEDED if table not in tables]:
            where = f"The schema {schema}" if schema else "The default schema"
            detail = f"{where} has no table {missing[0]}. Name the CDM's schema with --schema."
            raise NearcaseError("invalid_input", f"{name}: {detail}")
        yield from read_cdm(Export(name, tables, reading, complete=True))
