"""Finds the exports among some paths, and the reader of each. Readers that need Polars are imported only for tables."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.exports import Tables, find_tables
from ehr.readers.fhir.reader import read_fhir
from ehr.readers.files import head, suffix
from ehr.readers.jsonl import read_jsonl
from ehr.readers.reading import Reading, ReadOptions
from ehr.readers.sheets import TABLES, column_key, sheets
from ehr.readers.store_export import Carried
from ehr.readers.tables.reader import read_tables
from ehr.timeline.facts import Unit
from ehr.timeline.rows import Table

Statement = Unit | Table | tuple[Record, str] | Carried
_ReadTables = Callable[[Tables, Reading], Iterable[Statement]]
FORMATS = ("jsonl", "table", "fhir", "omop", "mimic", "meds")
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
_UNREAD = "files that hold nothing to read"


def _files(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    hidden = (".", "~$", "__MACOSX")
    return [path for path in found if not any(part.startswith(hidden) for part in path.relative_to(folder).parts)]


def _is_meds(path: Path, options: ReadOptions) -> bool:
    if options.format or options.mapping or not (suffix(path) == ".parquet" or any(path.rglob("*.parquet"))):
        return options.format == "meds"
    from ehr.readers.meds.reader import is_meds

    return is_meds(path)


def _export(files: list[Path], options: ReadOptions) -> tuple[str, Tables, _ReadTables] | None:
    """The MIMIC or OMOP export that these files are, if they are one."""
    if options.format not in ("mimic", "omop") and not any(suffix(path) in (*TABLES, ".txt") for path in files):
        return None
    from ehr.readers import mimic
    from ehr.readers.omop import reader as omop

    for name, needed, names, key, read in (
        ("mimic", mimic.NEEDED, mimic.TABLES, "subject_id", mimic.read_mimic),
        ("omop", omop.NEEDED, omop.TABLES, "person_id", omop.read_omop),
    ):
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
        return name, tables, read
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


def readers(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[str, Iterable[Statement]]]:
    options, leave_out = reading.options, reading.summary.leave_out
    datasets = [path for path in paths if _is_meds(path, options)]
    for path in datasets:
        from ehr.readers.meds.reader import read_meds

        yield "meds", read_meds(path, reading)
    paths = [path for path in paths if path not in datasets]
    loose = [path for path in paths if not path.is_dir()]
    by_format: dict[str, list[Path]] = {"jsonl": [], "fhir": [], "table": []}
    for files in filter(None, [loose, *(_files(path) for path in paths if path.is_dir())]):
        others = files
        if export := _export(files, options):
            others = [path for path in files if files is loose and suffix(path) in _JSON and not options.format]
            used = {path for table in export[1].values() for path in table}
            leave_out(f"files that the {export[0].upper()} reader does not use", len(set(files) - used - set(others)))
            yield export[0], export[2](export[1], reading)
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
