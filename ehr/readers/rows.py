"""Turns a batch's cells into ids, times, numbers and codes.

Polars reads the usual spellings. Python sees each other spelling once, however many rows have it.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.batches import Batch, Columns
from ehr.readers.dates import is_placeholder, iso_date, order_shown
from ehr.readers.numbers import marks_shown, number
from ehr.readers.reading import BadValue, Reading
from ehr.timeline.rows import distinct

# How databases, R and pandas write a missing value.
NULLS = {"NULL", "null", "\\N", "NA", "NaN", "nan", "NaT", "<NA>", "(null)"}
TIME = pl.Datetime("us")
_KEYS = ("patient", "visit", "time", "id")
_FACT = (*_KEYS, "field", "code", "rank", "number", "text", "truth", "unit", "role", "until")
_REPEATED = ("field", "code", "text", "unit", "role")  # a quarter of the size as categories
_ZONE_NAME = re.compile(r"(?<=:\d\d) +[A-Z]{3,4}$")
_NO_DATE = datetime(1900, 1, 1)
_MOST_ANSWERS = 1 << 17
Answers = dict[tuple[str | None, ...], Any]
Schema = Mapping[str, pl.DataType | type[pl.DataType]]


class LeftOut(Exception):
    """Raised with its cause for a row that is valid, but holds no fact about the patient."""

    def __init__(self, cause: str, example: str | None = None) -> None:
        self.cause, self.example = cause, example


def clean(cell: str | None) -> str:
    text = unicodedata.normalize("NFC", cell or "").replace("\0", "").strip()
    return "" if text in NULLS else text


def plain_id(text: str, column: str | None = None) -> str:
    """A data frame writes a column of ids with gaps as floats, which hold only 15 digits. R writes 100000 as 1e+05.
    A spreadsheet may group the digits in thousands.

    >>> plain_id("12.0"), plain_id("1e+05"), plain_id("12.000000000"), plain_id("007"), plain_id("50,912")
    ('12', '100000', '12', '007', '50912')
    """
    if re.fullmatch(r"-?[1-9]\d{0,2}(?!\.000$)([,.\s]\d{3})+", text):
        return re.sub(r"[,.\s]", "", text)
    if re.fullmatch(r"-?\d(\.\d{1,3})?e\+(0[5-9]|1[0-4])", text):
        return str(int(float(text)))
    if re.fullmatch(r"-?(\d([.,]\d+)?[eE]\+?\d+|\d{16,}\.0)", text):
        raise BadValue(text, "is an id that has lost its digits: export ids as integers", column)
    if len(text) > MAX_TEXT:
        raise BadValue(text, "is too long for an id", column)
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def text_id(text: str) -> int:
    return xxh3_64_intdigest(text.encode()) >> 1


def whole(text: str, column: str) -> int | None:
    if not text:
        return None
    if (value := number(text)) is None or value != int(value) or abs(value) >= 1e9:
        raise BadValue(text, "is not a whole number", column)
    return int(value)


def _as_text(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise NearcaseError("invalid_input", f"Expected text, numbers or times, not {column.dtype}", column.name)
    return column.cast(pl.String)


def _tuples(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    return frame.with_columns(pl.col(TIME).dt.to_string("%Y-%m-%dT%H:%M:%S").str.strip_suffix("T00:00:00")).iter_rows()


def _answer(function: Callable[..., Any], cells: Sequence[str | None]) -> Any:
    try:
        return function(*map(clean, cells))
    except (NearcaseError, LeftOut) as error:
        error.__context__ = None
        return error.with_traceback(None)  # a traceback would keep the whole batch in memory


class Learnt(NamedTuple):
    """What a table's earlier batches have shown: the order of its dates, and the cached results of `derive`."""

    date_orders: set[str]
    answers: dict[tuple[str, ...], Answers]


class Rows:
    """A batch, from which rows drop out as they are found to be invalid or empty. Each one that does is counted."""

    def __init__(self, batch: Batch, wanted: Columns, reading: Reading, learnt: Learnt) -> None:
        self.place, self.reading, self.learnt = batch.place, reading, learnt
        self.absent = {name.partition("|")[0] for name in wanted.names} - set(batch.frame.columns)
        self.frame = batch.frame.with_row_index("row").with_columns(
            pl.lit(None, pl.String).alias(name) for name in self.absent
        )
        self._emptied: list[pl.DataFrame] = []

    def add(self, **columns: pl.Expr | pl.Series) -> None:
        self.frame = self.frame.with_columns(**columns)

    def rename(self, **names: str) -> None:
        self.frame = self.frame.rename({old: new for new, old in names.items()})

    def tuples(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """The rows as Python values, with times as ISO text."""
        return _tuples(self.frame.select(names))

    def take(self, where: pl.Expr, *names: str) -> Iterator[tuple[Any, ...]]:
        """Moves some rows out of the batch, and gives them as `tuples` does."""
        taken, self.frame = self.frame.lazy().filter(where).select(names).collect(), self.frame.remove(where)
        return _tuples(taken)

    def facts(self) -> pl.DataFrame:
        """The columns of a `Table`. A row that was left out stays with no code, to replace its earlier version."""
        frames = [self.frame.select(name for name in _FACT if name in self.frame), *self._emptied]
        frame = pl.concat(frames, how="diagonal")
        frame = frame.cast({name: pl.Categorical for name in _REPEATED if name in frame})
        return frame.with_columns(pl.col("field").fill_null("observations"))

    def note(self, where: pl.Expr, cause: str) -> None:
        """Counts a value that is left out, in rows that stay."""
        self.reading.summary.leave_out(cause, self.frame.select(where.sum()).item())

    def leave_out(self, where: pl.Expr, cause: str) -> None:
        chosen = self.frame.select(where.fill_null(False)).to_series()
        self.reading.summary.leave_out(cause, int(chosen.sum()))
        self._empty(chosen)

    def _empty(self, chosen: pl.Series) -> None:
        if chosen.any():
            keys = [name for name in _KEYS if name in self.frame]
            self._emptied.append(self.frame.select(keys).filter(chosen))
            self.frame = self.frame.filter(~chosen)

    def refuse(self, where: pl.Expr, error: NearcaseError) -> None:
        """Stops at the first of these rows, or counts them all if the user asked to skip invalid rows."""
        if refused := self.frame.filter(where)["row"].to_list():
            self._reject(error, refused[0], len(refused))
            self.frame = self.frame.remove(where)

    def _reject(self, error: NearcaseError, row: int, count: int) -> None:
        place = self.place(row)
        for _ in range(count):
            self.reading.reject(error, place)

    def derive(self, names: tuple[str, ...], function: Callable[..., Any], schema: Schema) -> None:
        """Adds the columns that `function` makes of these cells, as a tuple where `schema` has several.

        The table's later batches reuse its answers.
        """
        answers = self.learnt.answers.setdefault((*names, *schema), {})
        if len(answers) > _MOST_ANSWERS:
            answers.clear()
        self._derive(self.frame.select(names), function, schema, answers)

    def _derive(self, cells: pl.DataFrame, function: Callable[..., Any], schema: Schema, answers: Answers) -> None:
        firsts, places = distinct(cells)
        results: list[Any] = []
        failures: dict[int, NearcaseError | LeftOut] = {}
        for values in pl.DataFrame(map(_as_text, cells[firsts])).iter_rows():
            if values not in answers:
                answers[values] = _answer(function, values)
            if isinstance(result := answers[values], NearcaseError | LeftOut):
                failures[len(results)], result = result, None
            results.append((result,) * len(schema) if len(schema) == 1 or result is None else result)
        derived = pl.DataFrame(results, dict(schema), orient="row")
        derived = derived.cast({name: pl.Categorical for name in ("field", "code", "unit") if name in schema})
        self.frame = self.frame.with_columns(derived[places])
        if not failures:
            return
        counts = np.bincount(places.to_numpy()).tolist()
        for place, failure in failures.items():
            if isinstance(failure, LeftOut):
                self.reading.summary.leave_out(failure.cause, counts[place], failure.example)
            else:
                self._reject(failure, self.frame["row"][firsts[place]], counts[place])
        if invalid := [place for place, failure in failures.items() if not isinstance(failure, LeftOut)]:
            valid = ~places.is_in(invalid)
            self.frame, places = self.frame.filter(valid), places.filter(valid)
        self._empty(places.is_in(list(failures)))

    def _convert(self, cells: pl.Series, usual: pl.Series, read: Callable[[str], Any]) -> None:
        """Takes `usual` for the column. Where that is null, `read` reads the cell."""
        self.add(**{cells.name: usual})
        if usual.null_count() > cells.null_count():
            others = pl.select(pl.when(usual.is_null()).then(cells))
            self._derive(others, lambda text: read(text) if text else None, {"other": usual.dtype}, {})
            self.frame = self.frame.with_columns(pl.coalesce(cells.name, "other")).drop("other")

    def ids(self, *names: str, required: bool = False) -> None:
        for name in names:
            column = self.frame[name]
            cells = usual = _as_text(column)
            if not column.dtype.is_integer() and cells.cast(pl.Int64, strict=False).null_count() > cells.null_count():
                usual = cells.str.extract(r"^(-?[0-9]{1,15})(?:\.0)?$")
            self._convert(cells, usual, partial(plain_id, column=name))
            if required:
                self.require(name)

    def row_ids(self) -> None:
        """Makes `id` an integer. One that is not, such as a UUID, is replaced by a hash of it."""
        if self.frame["id"].dtype != pl.Int64:
            cells = _as_text(self.frame["id"])
            usual = cells.str.strip_suffix(".0").cast(pl.Int64, strict=False)
            self._convert(cells, usual, lambda text: text_id(plain_id(text, "row id")))

    def require(self, name: str, column: str | None = None) -> None:
        if self.frame[name].has_nulls():
            self.refuse(pl.col(name).is_null(), NearcaseError("invalid_input", "Missing", column or name))

    def numbers(self, name: str) -> None:
        def read(mark: str, text: str) -> float:
            if (value := number(text, mark)) is None:
                raise BadValue(text, "is not a number", name)
            return float(value)

        column = self.frame[name]
        cells = column if column.dtype == pl.Float64 else _as_text(column)  # by way of text, a float32 of 1.4 stays 1.4
        usual, mark = cells.cast(pl.Float64, strict=False), "."
        if not usual.is_finite().all():
            cells, usual = _as_text(cells), pl.select(pl.when(usual.is_finite()).then(usual)).to_series()
        if usual.null_count() > cells.null_count() and "," in marks_shown(
            cells.filter(usual.is_null()).drop_nulls().unique()
        ):
            usual, mark = usual.clear(len(usual)), ","  # beside 1,4, the number 2.400 is in the thousands
        self._convert(cells, usual, partial(read, mark))

    def times(self, *names: str) -> None:
        """Times are as the clock on the wall showed them, so a zone is dropped. A date is its midnight."""
        for name in names:
            column = self.frame[name]
            if isinstance(column.dtype, pl.Datetime | pl.Date):
                local = column.dt.replace_time_zone(None) if isinstance(column.dtype, pl.Datetime) else column
                if local.cast(pl.Date).is_between(date.min, date.max).all():
                    self.add(**{name: local.cast(TIME)})
                    continue
            cells = _as_text(column)
            usual = _iso_times(cells)
            order = self._date_order() if usual.null_count() > cells.null_count() else None
            self._convert(cells, usual, partial(_time, name, order))

    def _date_order(self) -> str | None:
        """Whether days or months come first, as far as any of the export's dates has shown."""
        for column in self.frame.select(pl.col(pl.String)):
            if re.search("date|time|^do[bd]$", column.name):
                slashed = column.filter(column.str.contains(r"^\s*\d\d?[-/. ]"))
                self.learnt.date_orders.update(order_shown(slashed.str.strip_chars().str.head(10).unique()))
        return next(iter(self.learnt.date_orders)) if len(self.learnt.date_orders) == 1 else None


def _time(name: str, order: str | None, text: str) -> datetime:
    if is_placeholder(text):
        return _NO_DATE
    try:
        day = iso_date(_ZONE_NAME.sub("", text), order)
    except BadValue as error:
        cause = error.cause.removeprefix("a value ").partition(", or set")[0]  # these exports take no such mapping
        raise BadValue(text, cause, name) from None
    return datetime.fromisoformat(day).replace(tzinfo=None, microsecond=0)


def no_date(name: str) -> pl.Expr:
    """Whether a time is one that databases write where there is none."""
    return (pl.col(name) < datetime(1900, 1, 2)) | (pl.col(name) >= datetime(2500, 1, 1))


def _iso_times(cells: pl.Series) -> pl.Series:
    """The times that are written in the same ISO form as the first."""
    first = next(iter(cells.drop_nulls().head(1)), "")
    form = "%Y-%m-%d" if len(first) <= 10 else f"%Y-%m-%d{'T' if 'T' in first[:11] else ' '}%H:%M:%S"
    if len(first) > 19:
        cells = cells.str.replace(r"(:\d\d)(?:\.\d+)?\s*(?:Z|UTC|[-+]\d\d(?::?\d\d)?)?$", "$1")
    times = cells.str.to_datetime(form, time_unit="us", strict=False, cache=len(first) <= 10)
    if (times < datetime(1000, 1, 1)).any():  # Polars reads 03-04-24 as the year 3
        times = pl.select(pl.when(times.dt.year() >= 1000).then(times)).to_series()
    return times
