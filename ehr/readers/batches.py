"""A table's file as a series of data frames, so that memory does not grow with the file."""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from io import BufferedReader
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from ehr.errors import NearcaseError
from ehr.readers.files import suffix
from ehr.readers.reading import Reading
from ehr.readers.sheets import Sheet, column_key, sheets

BLOCK_BYTES = 1 << 23
BATCH_ROWS = 250_000
_QUOTED = re.compile(rb'"[^"]*"')


class Columns(NamedTuple):
    """The columns to read. `a|b` takes either name, and calls it `a`. The first `required` must be there."""

    names: tuple[str, ...]
    required: int

    @property
    def keys(self) -> set[str]:
        return {key for name in self.names for key in name.split("|")}

    def find(self, header: Sequence[str], place: str) -> dict[str, int]:
        """The position in `header` of each column that it has."""
        keys, found = [column_key(name) for name in header], {}
        for position, name in enumerate(self.names):
            if present := [key for key in name.split("|") if key in keys]:
                if keys.count(present[0]) > 1:
                    raise NearcaseError("invalid_input", f"{place}: Two columns are named {present[0]}")
                found[name.partition("|")[0]] = keys.index(present[0])
            elif position < self.required:
                raise NearcaseError("invalid_input", f"{place}: No column named {name.replace('|', ' or ')}")
        return found


def columns(text: str) -> Columns:
    """Reads a list such as `person_id death_date|death_datetime; cause`, in which those after the `;` may be absent."""
    return Columns(tuple(text.replace(";", " ").split()), len(text.partition(";")[0].split()))


class Batch(NamedTuple):
    frame: pl.DataFrame  # text, unless the source has types. A column that the source lacks is absent.
    place: Callable[[int], str]  # where a row of the frame stands in the source


def _opened(path: Path) -> BufferedReader:
    unpacked = path.suffix.lower() != ".gz"
    return path.open("rb") if unpacked else igzip.open(path)  # type: ignore[no-untyped-call]


def _blocks(path: Path, quoted: bool) -> Iterator[bytes]:
    """The file's bytes, cut at the ends of rows."""
    with _opened(path) as stream:
        while block := stream.read(BLOCK_BYTES) + stream.readline(BLOCK_BYTES):
            lines, quotes = [block], int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"'))) if quoted else 0
            while quotes % 2 and len(lines) < 10_000 and (line := stream.readline(BLOCK_BYTES)):
                lines.append(line)
                quotes += line.count(b'"')
            whole = b"".join(lines)
            yield whole if stream.peek(1) else whole.rstrip(b"\r\n")


def _last_lines(block: bytes, delimiter: bytes, width: int, quoted: bool) -> NDArray[np.int64] | None:
    """The line on which each row ends, or None unless all have `width` cells. Polars would pad or cut the others."""
    marks = delimiter + (b'"\n' if quoted else b"\n")
    outline = block.translate(None, bytes(set(range(256)) - set(marks))) + (b"" if block.endswith(b"\n") else b"\n")
    unquoted = _QUOTED.sub(b"", outline.replace(b'""', b"")) if b'"' in outline else outline
    count = len(unquoted) // width
    if unquoted != (delimiter * (width - 1) + b"\n") * count:
        return None
    signs = np.frombuffer(outline, np.uint8)
    if np.count_nonzero(signs == ord("\n")) == count:
        return np.arange(1, count + 1)
    within_quotes = np.logical_xor.accumulate(signs == ord('"'))
    return np.flatnonzero(~within_quotes[signs == ord("\n")]) + 1


def _tidy_batches(sheet: Sheet, delimiter: str, found: dict[str, int]) -> Generator[Batch, None, int | None]:
    """Parses tidy UTF-8 text with Polars. If the file turns out not to be, it returns the last line that it read."""
    positions, quote, header, done = sorted({0, *found.values()}), '"' if sheet.quoted else None, None, 0
    try:
        for block in _blocks(sheet.path, sheet.quoted):
            ends = _last_lines(block, delimiter.encode(), len(sheet.header), sheet.quoted)
            if ends is None or f'{delimiter} "'.encode() in block[:4096]:
                return done
            frame = pl.read_csv(
                block, has_header=False, separator=delimiter, quote_char=quote, columns=positions, infer_schema=False
            )
            lines = np.concatenate([[0], ends[:-1]]) + done + 1
            if header is None:
                header, frame, lines = frame.item(0, 0) or "", frame[1:], lines[1:]
            # Only the slower reader passes over empty rows, comments and repeated headers.
            first = frame.to_series(0)
            if len(lines) != frame.height or (first.str.starts_with("#") | first.str.ends_with(header)).any():
                return done
            if first.has_nulls() or (first.str.starts_with(" ") | (first == "")).any():
                return done
            named = pl.DataFrame({name: frame.to_series(positions.index(at)) for name, at in found.items()})
            yield Batch(named, partial(_place, sheet, lines))
            done += int(ends[-1])
    except (pl.exceptions.PolarsError, OSError, EOFError, isal_zlib.error):  # type: ignore[misc]
        return done
    return None


def _place(sheet: Sheet, lines: NDArray[np.int64] | Sequence[int], row: int) -> str:
    return sheet.place(int(lines[row]))


def _sheet_batches(sheet: Sheet, wanted: Columns, reading: Reading) -> Iterator[Batch]:
    found = wanted.find(sheet.header, sheet.place(sheet.header_line))
    done: int | None = 0
    if sheet.delimiter and sheet.header_line == 1:
        done = yield from _tidy_batches(sheet, sheet.delimiter, found)
    if done is None:
        return
    rows = ((line, [row[at] or None for at in found.values()]) for line, row in sheet.rows(reading) if line > done)
    while some := list(islice(rows, BATCH_ROWS // 4)):
        lines, cells = zip(*some, strict=True)
        yield Batch(pl.DataFrame(cells, dict.fromkeys(found, pl.String), orient="row"), partial(_place, sheet, lines))


def _parquet_batches(path: Path, wanted: Columns) -> Iterator[Batch]:
    try:
        table = pl.scan_parquet(path, glob=False)
        header, done = table.collect_schema().names(), 0
        chosen = (pl.nth(position).alias(name) for name, position in wanted.find(header, str(path)).items())
        for frame in table.select(chosen).collect_batches(chunk_size=BATCH_ROWS):
            yield Batch(frame, lambda row, done=done: f"{path}, row {done + row + 1}")  # type: ignore[misc]
            done += frame.height
    except (pl.exceptions.PolarsError, OSError) as error:
        raise NearcaseError("unreadable_file", f"{path}: Not a Parquet table: {error}") from None


def _file_batches(paths: Collection[Path], wanted: Columns, reading: Reading) -> Generator[Batch, None, None]:
    for path in paths:
        if suffix(path) == ".parquet":
            yield from _parquet_batches(path, wanted)
        elif found := sheets(path, wanted.keys):
            for sheet in found:
                yield from _sheet_batches(sheet, wanted, reading)
        else:
            raise NearcaseError("invalid_input", f"{path}: The file is empty, with not even a header")


def file_batches(paths: Collection[Path], wanted: Columns, reading: Reading) -> Iterator[Batch]:
    """A thread reads the next batch while this one is in use."""
    with closing(_file_batches(paths, wanted, reading)) as batches, ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while batch := coming.result():
            coming = thread.submit(next, batches, None)
            yield batch
