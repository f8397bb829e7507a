"""An export whose tables have fixed names and columns, as MIMIC's, OMOP's and Athena's have."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ehr.encounter import Record, timestamp
from ehr.errors import NearcaseError
from ehr.readers.assemble import Fact, Visit, assemble
from ehr.readers.dates import iso_date
from ehr.readers.files import suffix
from ehr.readers.reading import BadValue, Reading
from ehr.readers.sheets import TABLES, sheets
from ehr.readers.spool import Spool

Tables = dict[str, list[Path]]
_EPOCH = datetime(1970, 1, 1)


def find_tables(files: Iterable[Path], names: Iterable[str]) -> Tables:
    """Each table's files: `PERSON.csv.gz`, `cdm.person.csv`, `person_001.csv` or `person/part-0.parquet`."""
    prefix, shard = r"(?:\w+\.|\d+[a-z]?_|cdm_|omop_)?", r"(?:[-_.](?:part[-_]?)?\d+|\.[a-z]+)*"
    pattern = re.compile(f"{prefix}({'|'.join(names)}){shard}")
    tables: Tables = {}
    for path in files:
        match = pattern.fullmatch(path.name.lower()) or pattern.fullmatch(path.parent.name.lower())
        if match and suffix(path) in {*TABLES, ".txt"}:
            tables.setdefault(match[1], []).append(path)
    for paths in tables.values():  # a table that was unpacked beside its archive is one table
        paths[:] = [path for path in paths if path.suffix != ".gz" or path.with_suffix("") not in paths]
    return tables


def each_row(
    paths: Iterable[Path], columns: str, reading: Reading, take: Callable[..., object], *, placed: bool = False
) -> None:
    """Calls `take` with each row's cells, after its place if `placed`. The columns after a `;` may be absent."""
    required, names = len(columns.partition(";")[0].split()), columns.replace(";", " ").split()
    wanted = set(re.findall(r"\w+", columns))
    for path in paths:
        if not (found := sheets(path, wanted)):
            raise NearcaseError("invalid_input", f"{path}: The file is empty, with not even a header")
        for sheet in found:
            for line, cells in sheet.select(names, required, reading):
                try:
                    take(sheet.place(line), *cells) if placed else take(*cells)
                except NearcaseError as error:
                    reading.reject(error, sheet.place(line))


@lru_cache(maxsize=1 << 12)
def seconds(text: str) -> float | None:
    try:  # as `timestamp` does for a time with no zone, at a third of the cost
        return (datetime.fromisoformat(text) - _EPOCH).total_seconds()
    except (ValueError, TypeError):
        return timestamp(iso_date(text)) if text else None


def plain_id(text: str) -> str:
    """A data frame writes a column of ids with gaps as floats."""
    if "." not in text:
        return text
    if re.fullmatch(r"-?\d\.\d+[eE]\+?\d+", text):
        raise BadValue(text, "is an id that has lost its digits: export ids as integers")
    return text.removesuffix(".0")


def whole(text: str, column: str) -> int | None:
    try:
        return int(text.removesuffix(".0")) if text else None
    except ValueError:
        raise BadValue(text, "is not a whole number", column) from None


def charts(spool: Spool, reading: Reading, describe: Callable[[Visit, Any], Visit]) -> Iterator[tuple[Record, str]]:
    """Assembles a spool of patients, whose items are ("visit", Visit), ("person", anything) and facts.

    A fact is a plain tuple of all of `Fact`'s fields, since there are hundreds of millions.

    `describe` completes a visit from the list of what was spooled about its person.
    """
    for _, items in spool.groups():
        person = [item[1] for item in items if len(item) == 2 and item[0] == "person"]
        visits = [Visit(*item[1]) for item in items if len(item) == 2 and item[0] == "visit"]
        if not visits:
            reading.summary.leave_out("patients with no encounter")
        facts = map(partial(tuple.__new__, Fact), (item for item in items if len(item) > 2))
        yield from assemble([describe(visit, person) for visit in visits], facts, reading)
