"""OMOP gives each time twice: as a date, which it requires, and as a datetime, which is optional and often made up."""

from datetime import datetime

import polars as pl

from ehr.readers.rows import Rows, no_date

_DAY = 86_400_000_000  # microseconds
_DEFAULT = datetime(1970, 1, 1)  # what the CDM's conventions and many ETL tools write for an unknown date


def names(stem: str) -> str:
    return f"{stem}_date {stem}_datetime"


def unknown(name: str) -> pl.Expr:
    return no_date(name) | (pl.col(name) == _DEFAULT)


def read_time(rows: Rows, stem: str, name: str) -> None:
    """Adds the column `name`: the datetime where it falls on the date, and otherwise the date."""
    date, moment = names(stem).split()
    rows.times(date, moment)
    day, exact = pl.col(date), pl.col(moment)
    undated = day.is_null() | unknown(date)
    agrees = day.to_physical() // _DAY == exact.to_physical() // _DAY
    rows.note(~undated & ~agrees, "datetimes on another day than their row's date, which stands")
    rows.add(**{name: pl.when(exact.is_not_null() & (undated | agrees)).then(exact).otherwise(day)})
