"""Finds and reads the tables of an export with fixed names and columns, such as MIMIC, OMOP or Athena."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ehr.errors import NearcaseError
from ehr.readers.files import suffix
from ehr.readers.reading import Reading
from ehr.readers.sheets import TABLES, sheets

Tables = dict[str, list[Path]]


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


def each_row(paths: Iterable[Path], columns: str, reading: Reading, take: Callable[..., object]) -> None:
    """Calls `take` with each row's cells. The columns after a `;` may be absent."""
    required, names = len(columns.partition(";")[0].split()), columns.replace(";", " ").split()
    wanted = set(re.findall(r"\w+", columns))
    for path in paths:
        if not (found := sheets(path, wanted)):
            raise NearcaseError("invalid_input", f"{path}: The file is empty, with not even a header")
        for sheet in found:
            for line, cells in sheet.select(names, required, reading):
                try:
                    take(*cells)
                except NearcaseError as error:
                    reading.reject(error, sheet.place(line))
