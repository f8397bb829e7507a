"""Delimited text, workbooks and Parquet, all as a header and numbered rows of text."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from ehr.errors import NearcaseError
from ehr.readers.files import head, open_text, suffix
from ehr.readers.reading import Reading

Rows = Iterator[tuple[int, Sequence[str]]]
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TABLES = {".csv", ".tsv", ".tab", ".psv", ".parquet", *WORKBOOKS}
_HEADER_WITHIN = 50  # rows


def column_key(name: str) -> str:
    """A header without its letter case and spacing: `Patient ID` is `patient_id`."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def cell_text(cell: str) -> str:
    """A cell without its padding, and without the marks that make a spreadsheet keep it as text."""
    text = cell.strip("\0").strip()
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")


@dataclass(frozen=True)
class Sheet:
    path: Path
    name: str | None  # within a workbook
    delimiter: str | None
    header: list[str]
    header_line: int
    source: Callable[[], Rows]
    quoted: bool = True

    def place(self, line: int) -> str:
        where = f"{self.path}, sheet {self.name}" if self.name else self.path
        return f"{where}, {'line' if self.delimiter else 'row'} {line}"

    def rows(self, reading: Reading | None) -> Rows:
        """The rows below the header that hold something. With no `reading`, bad rows are passed over in silence."""
        width, header = len(self.header), self.header
        for line, row in dropwhile(lambda row: row[0] <= self.header_line, self.source()):
            if len(row) == width and (row[0].isdigit() or (row[0].strip()[:1] not in "#" and row[0] != header[0])):
                yield line, row
                continue
            filled = [cell.strip("\ufeff\x1a \t\xa0") for cell in row]
            if not any(filled) or filled[:width] == header or (filled[0].startswith("#") and not any(filled[1:])):
                continue
            if len(row) >= width and not any(filled[width:]):
                yield line, row[:width]
            elif reading:
                cause = f"The row has {len(row)} cells where the header has {width}"
                reading.reject(NearcaseError("invalid_input", cause), self.place(line))

    def select(self, columns: Sequence[str], required: int, reading: Reading) -> Rows:
        """The cells of these columns, of which the first `required` must be there. `a|b` is either name."""
        keys = [column_key(name) for name in self.header]
        places = [next((keys.index(name) for name in names.split("|") if name in keys), -1) for names in columns]
        if missing := [name for name, place in zip(columns[:required], places, strict=False) if place < 0]:
            detail = f"{self.place(self.header_line)}: No column named {missing[0].replace('|', ' or ')}"
            raise NearcaseError("invalid_input", detail)
        cells = itemgetter(*places)
        if -1 in places:
            return ((line, cells([*row, ""])) for line, row in self.rows(reading))
        return ((line, cells(row)) for line, row in self.rows(reading))


def _delimited(path: Path, delimiter: str, quoted: bool, strict: bool = True) -> Rows:
    with open_text(path) as text:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(text, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                detail = f"{path}, line {line}: A quote is not closed, or a cell is too long ({error})"
                raise NearcaseError("invalid_input", detail) from None


def _parquet(path: Path) -> Rows:
    import polars as pl

    def text(name: str, dtype: pl.DataType) -> pl.Expr:
        column = pl.col(name) if re.match(r"[^*^]", name) else pl.selectors.by_name(name).as_expr()
        if isinstance(dtype, pl.List):
            return column.cast(pl.List(pl.String)).list.join("|")
        if dtype.is_float():
            return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        return column.cast(pl.String)

    try:
        table = pl.scan_parquet(path, glob=False)
        schema = table.collect_schema()
        yield 0, schema.names()
        table = table.select(text(name, dtype).fill_null("") for name, dtype in schema.items())
        size = max(1, 2_000_000 // len(schema))
        for start in range(0, table.select(pl.len()).collect().item(), size):
            yield from enumerate(table.slice(start, size).collect().iter_rows(), start + 1)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise NearcaseError("unreadable_file", f"{path}: Not a flat Parquet table: {error}") from None


def _workbook(path: Path) -> Iterator[tuple[str, Callable[[], Rows]]]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                cells = sheet.to_polars().fill_null("")
                yield name, partial(lambda cells: enumerate(cells.iter_rows(), 1), cells)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise NearcaseError("unreadable_file", f"{path}: Not a workbook, or one with a password: {cause}") from None


def _header(rows: Rows, wanted: Collection[str]) -> tuple[tuple[int, ...], int, list[str]] | None:
    """The header's fit, line and cells: the first row with most of the wanted names, else the first full one."""
    top = [(line, [cell.strip() for cell in row]) for line, row in islice(rows, _HEADER_WITHIN) if any(row)]
    if not top:
        return None
    fullest = max(sum(map(bool, cells)) for _, cells in top)
    widths = Counter(len(cells) for _, cells in top)

    def fit(cells: list[str]) -> tuple[int, ...]:
        names = len({column_key(cell) for cell in cells}.intersection(wanted))
        return names, len(cells) > 1, sum(map(bool, cells)) > 0.7 * fullest, widths[len(cells)], len(cells)

    line, cells = max(top, key=lambda row: fit(row[1]))
    score = fit(cells)
    while cells and not cells[-1]:
        cells.pop()
    return score, line, cells


def sheets(path: Path, wanted: Collection[str]) -> list[Sheet]:
    """A file's tables. The `wanted` column keys tell the delimiter, and the header from a title above it.

    Athena's tables are separated by tabs and never quoted, so that a quote in a concept's name is only a character.
    """
    if suffix(path) == ".parquet":
        return [Sheet(path, None, None, list(next(_parquet(path))[1]), 0, partial(_parquet, path))]
    if suffix(path) in WORKBOOKS:
        tabs = ((name, rows, _header(rows(), wanted)) for name, rows in _workbook(path))
        return [Sheet(path, name, None, header[2], header[1], rows) for name, rows, header in tabs if header]
    headers = {mark: found for mark in ",;\t|" if (found := _header(_delimited(path, mark, True, False), wanted))}
    if not headers:
        return []
    mark = max(headers, key=lambda mark: headers[mark][0])
    _, line, header = headers[mark]
    quoted = not (mark == "\t" and "concept_code" in map(column_key, header) and not head(path).startswith('"'))
    return [Sheet(path, None, mark, header, line, partial(_delimited, path, mark, quoted), quoted)]
