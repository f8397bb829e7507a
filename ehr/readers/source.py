"""The way in: finds the exports among some paths, and reads each with its format's reader."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers import mimic
from ehr.readers.exports import Tables, find_tables
from ehr.readers.fhir.reader import read_fhir
from ehr.readers.files import head, suffix
from ehr.readers.jsonl import read_jsonl
from ehr.readers.omop import reader as omop
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.readers.sheets import TABLES, column_key, sheets
from ehr.readers.tables.reader import read_tables
from ehr.terminology.trees import Terminology
from ehr.timeline.as_of import Coverage
from ehr.timeline.facts import Unit
from ehr.timeline.filing import Filing
from ehr.timeline.outcomes import STILL_OPEN, with_outcomes
from ehr.timeline.rows import Table
from ehr.timeline.sources import Source, count_waiting
from ehr.timeline.times import day_of

__all__ = ["FORMATS", "ReadOptions", "Summary", "read"]

Statement = Unit | Table | tuple[Record, str]
FORMATS = ("jsonl", "table", "fhir", "omop", "mimic")
_JSON = {".jsonl", ".ndjson", ".json"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"}
_STATISTICAL = {
    ".xpt": "SAS transport (XPT)", ".sas7bdat": "SAS", ".sav": "SPSS", ".zsav": "SPSS", ".por": "SPSS", ".dta": "Stata",
    ".rds": "R", ".rda": "R", ".rdata": "R", ".mat": "MATLAB", ".h5": "HDF5", ".hdf5": "HDF5", ".feather": "Feather",
    ".arrow": "Arrow", ".avro": "Avro", ".orc": "ORC", ".pkl": "Pickle", ".pickle": "Pickle", ".mdb": "Access",
    ".accdb": "Access", ".dbf": "dBase", ".db": "Database", ".sqlite": "SQLite", ".duckdb": "DuckDB", ".sql": "SQL",
    ".numbers": "Numbers",
}  # fmt: skip
_DOCUMENTS = {".pdf": "PDF", ".doc": "Word", ".docx": "Word", ".dcm": "DICOM", ".hl7": "HL7 version 2"}
_EXPORTS = {
    "mimic": (mimic.NEEDED, mimic.TABLES, "subject_id", mimic.read_mimic),
    "omop": (omop.NEEDED, omop.TABLES, "person_id", omop.read_omop),
}
_UNREAD = "files that hold nothing to read"


def _files(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    hidden = (".", "~$", "__MACOSX")
    return [path for path in found if not any(part.startswith(hidden) for part in path.relative_to(folder).parts)]


def _export(files: list[Path], options: ReadOptions) -> tuple[str, Tables] | None:
    """The MIMIC or OMOP export that these files are, if they are one."""
    for name, (needed, names, key, _) in _EXPORTS.items():
        if options.format not in (None, name) or (options.mapping and not options.format):
            continue
        tables = find_tables(files, names)
        found = [tables[table] for table in needed if table in tables]
        headers = (sheet.header for paths in found or tables.values() for sheet in sheets(paths[0], [key]))
        if not options.format and not (len(tables) > 1 and any(key in map(column_key, it) for it in headers)):
            continue
        if not tables:
            detail = f"{files[0].parent}: The {name.upper()} table {needed[0]} is missing. Name the whole folder."
            raise NearcaseError("invalid_input", detail)
        if found and len(folders := sorted({str(path.parent) for path in found[0]})) > 1:
            raise NearcaseError("invalid_input", f"{folders[0]} and {folders[1]} are two exports. Name each folder.")
        return name, tables
    return None


def _format(path: Path, named: bool, options: ReadOptions) -> str | None:
    """A file's format. One that was only found in a folder may have none, like a licence or a bulk export's log."""
    ending = suffix(path)
    if ending in _ARCHIVES and named:
        raise NearcaseError("unreadable_file", f"{path}: Unpack it first. Of archives, only gzip is read.")
    if ending in _STATISTICAL and named:
        detail = f"{path}: {_STATISTICAL[ending]} files are not read. Save the table as CSV or Parquet."
        raise NearcaseError("unreadable_file", detail)
    if ending in _DOCUMENTS and named:
        raise NearcaseError("unreadable_file", f"{path}: {_DOCUMENTS[ending]} files are not read")
    if ending == ".xml" and named:
        raise NearcaseError("unreadable_file", f"{path}: XML is not read. Ask the FHIR server for JSON.")
    if named and options.format:
        return options.format
    if ending in TABLES:
        found = "table"
    elif ending in _JSON or named:
        text = head(path)
        if re.search(r'"resourceType"\s*:', text):
            found = "fhir"
        elif ending in _JSON or text.lstrip().startswith(("{", "[")):
            found = "jsonl" if named or ending == ".jsonl" or "encounter_id" in text.lower() else ""
        else:
            found = "table"
    else:
        return None
    return found if found and options.format in (None, found) else None


def _readers(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[str, Iterable[Statement]]]:
    options, leave_out = reading.options, reading.summary.leave_out
    loose = [path for path in paths if not path.is_dir()]
    by_format: dict[str, list[Path]] = {"jsonl": [], "fhir": [], "table": []}
    for files in filter(None, [loose, *(_files(path) for path in paths if path.is_dir())]):
        others = files
        if export := _export(files, options):
            others = [path for path in files if files is loose and suffix(path) in _JSON and not options.format]
            used = {path for table in export[1].values() for path in table}
            leave_out(f"files that the {export[0].upper()} reader does not use", len(set(files) - used - set(others)))
            yield export[0], _EXPORTS[export[0]][3](export[1], reading)
        for path in others:
            if found := _format(path, files is loose, options):
                by_format[found].append(path)
            else:
                kind = _STATISTICAL.get(suffix(path))
                leave_out(f"{kind} files, which are not read" if kind else _UNREAD)
    if options.mapping and options.format != "omop" and not (by_format["table"] or by_format["fhir"]):
        raise NearcaseError("invalid_input", "A mapping describes tables or FHIR, and none of these files is either")
    for path in by_format["jsonl"]:
        yield "jsonl", read_jsonl(path, reading)
    if by_format["fhir"]:
        yield "fhir", read_fhir(by_format["fhir"], reading)
    if by_format["table"]:
        yield "table", read_tables(by_format["table"], reading)


def statements(paths: Sequence[Path | str], reading: Reading) -> Iterator[tuple[str, Statement]]:
    """All that the readers emit, each after its format. A text among the paths is a database's URL."""
    options = reading.options
    if options.format not in (None, *FORMATS):
        raise NearcaseError("invalid_input", f"Unknown format '{options.format}'. The formats: {', '.join(FORMATS)}.")
    if options.window_hours is not None and not 0 < options.window_hours < math.inf:
        raise NearcaseError("invalid_input", "The window is a number of hours above 0")
    files = [path for path in paths if isinstance(path, Path)]
    for path in files:
        if not (path.is_file() or path.is_dir()):
            cause = (
                "Not a file or folder. Save a pipe's output to a file." if path.exists() else "No such file or folder"
            )
            raise NearcaseError("unreadable_file", f"{path}: {cause}")
    reading.summary.terminology = reading.terminology
    for format, emitted in _readers(files, replace(reading, named=frozenset(files))):
        yield from zip(repeat(format), emitted)


def nothing_found(paths: Sequence[Path | str], summary: Summary) -> NearcaseError:
    causes = "".join(f"\n  Left out: {cause}: {count:,}" for cause, count in summary.left_out.most_common(5))
    return NearcaseError("no_encounters", f"{', '.join(map(str, paths[:5]))}: No encounters found{causes}")


def _made(source: Source, filing: Filing, reading: Reading) -> Iterator[tuple[Record, str]]:
    summary, as_of = reading.summary, source.coverage.as_of()
    for patient_id, filed in filing.patients():
        charts = [it.chart for it in filed]
        if patient_id is None:
            count_waiting(charts[0], summary.leave_out)
            continue
        made = list(source.records(patient_id, charts, filing.definition, summary.leave_out, reading.reject))
        settled = with_outcomes([record for record, _ in made], [as_of] * len(made))
        for (record, due), (_, place) in zip(settled, made, strict=True):
            summary.count(record)
            summary.leave_out(STILL_OPEN, due is not None)
            yield record, place
    for cause, count in filing.left_out.items():
        summary.leave_out(cause, count)


def read(
    paths: Sequence[Path | str], options: ReadOptions, summary: Summary, terminology: Terminology
) -> Iterator[tuple[Record, str]]:
    """Each validated record with its place, such as `stays.csv, line 12`, as an empty store would make them."""
    reading = Reading(options, summary, terminology)
    with ExitStack() as held:
        filings: dict[str, tuple[Source, Filing]] = {}
        for format, statement in statements(paths, reading):
            if not isinstance(statement, Unit | Table):
                yield statement
                continue
            if format not in filings:
                coverage = Coverage(day_of(options.as_of).toordinal() if options.as_of else 0)
                source = Source(format, options.id_prefix, options.window_hours, coverage=coverage)
                filings[format] = source, held.enter_context(Filing())
            source, filing = filings[format]
            filing.add(statement)
            if isinstance(statement, Unit):
                source.note(statement, dates=not options.as_of)
        for source, filing in filings.values():
            yield from _made(source, filing, reading)
    if not summary.encounters:
        raise nothing_found(paths, summary)
