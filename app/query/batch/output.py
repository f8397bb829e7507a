"""The file of a batch's answers, as JSON Lines, CSV or Parquet. It appears whole or not at all."""

import codecs
import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import orjson

from app.query.batch.rows import Columns, Row
from app.store.atomic import replacing
from app.store.audit_export import as_text
from ehr.errors import NearcaseError

if TYPE_CHECKING:
    import pyarrow as pa

FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".parquet": "parquet"}
ROW_GROUP = 50_000


class Layout(NamedTuple):
    format: str
    columns: Columns  # of a table


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise NearcaseError("invalid_input", "The name must end in .jsonl, .csv or .parquet", "--output")
    return FORMATS[path.suffix.lower()]


def encode(rows: Sequence[Row], layout: Layout) -> Any:
    """Some rows in the form in which `writing` takes them, so that workers can share this work."""
    if layout.format == "jsonl":
        return b"".join([orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE) for row in rows])
    if layout.format == "csv":
        return _csv(map(as_text, map(row.get, layout.columns)) for row in rows)
    import pyarrow as pa

    return pa.Table.from_pylist(rows, _schema(layout.columns))


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


def _schema(columns: Columns) -> "pa.Schema":
    import pyarrow as pa

    types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    return pa.schema([(name, types[kind]) for name, kind in columns.items()])


@contextmanager
def writing(path: Path, layout: Layout) -> Iterator[Callable[[Any], object]]:
    with replacing(path) as file:
        if layout.format == "parquet":
            with _parquet(file, layout.columns) as write:
                yield write
            return
        if layout.format == "csv":
            file.write(codecs.BOM_UTF8 + _csv([layout.columns]))  # without the mark, Excel misreads UTF-8
        yield file.write


@contextmanager
def _parquet(file: IO[bytes], columns: Columns) -> Iterator[Callable[["pa.Table"], None]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pq.ParquetWriter(file, _schema(columns)) as writer:
        waiting: list[pa.Table] = []

        def write(table: pa.Table) -> None:
            if sum(map(len, waiting)) >= ROW_GROUP:
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()
            waiting.append(table)

        yield write
        if waiting:
            writer.write_table(pa.concat_tables(waiting))
