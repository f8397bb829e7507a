"""The way in: finds the exports among some paths, and reads each with its format's reader."""

import re
from collections.abc import Iterator, Sequence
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

__all__ = ["FORMATS", "ReadOptions", "Summary", "read"]

FORMATS = ("jsonl", "table", "fhir", "omop", "mimic")
_JSON = {".jsonl", ".ndjson", ".json"}
_ARCHIVES = {".zip", ".tar", ".tgz", ".7z", ".bz2", ".xz", ".zst"}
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
        if options.mapping or options.format not in (None, name):
            continue
        tables = find_tables(files, names)
        found = [tables[table] for table in needed if table in tables]
        headers = (sheet.header for paths in found for sheet in sheets(paths[0], [key]))
        if not options.format and not (len(tables) > 1 and any(key in map(column_key, it) for it in headers)):
            continue
        if missing := [table for table in needed if table not in tables]:
            detail = f"{files[0].parent}: The {name.upper()} table {missing[0]} is missing. Name the whole folder."
            raise NearcaseError("invalid_input", detail)
        if len(folders := sorted({str(path.parent) for path in found[0]})) > 1:
            raise NearcaseError("invalid_input", f"{folders[0]} and {folders[1]} are two exports. Name each folder.")
        return name, tables
    return None


def _format(path: Path, named: bool, options: ReadOptions) -> str | None:
    """A file's format. One that was only found in a folder may have none, like a licence or a bulk export's log."""
    ending = suffix(path)
    if ending in _ARCHIVES and named:
        raise NearcaseError("unreadable_file", f"{path}: Unpack it first. Of archives, only gzip is read.")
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


def _records(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[Record, str]]:
    options, leave_out = reading.options, reading.summary.leave_out
    loose = [path for path in paths if not path.is_dir()]
    by_format: dict[str, list[Path]] = {"jsonl": [], "fhir": [], "table": []}
    for files in filter(None, [loose, *(_files(path) for path in paths if path.is_dir())]):
        others = files
        if export := _export(files, options):
            others = [path for path in files if files is loose and suffix(path) in _JSON and not options.format]
            used = {path for table in export[1].values() for path in table}
            leave_out(f"files that the {export[0].upper()} reader does not use", len(set(files) - used - set(others)))
            yield from _EXPORTS[export[0]][3](export[1], reading)
        for path in others:
            if found := _format(path, files is loose, options):
                by_format[found].append(path)
            else:
                leave_out(_UNREAD)
    if options.mapping and not (by_format["table"] or by_format["fhir"]):
        raise NearcaseError("invalid_input", "A mapping describes tables or FHIR, and none of these files is either")
    for path in by_format["jsonl"]:
        yield from read_jsonl(path, reading)
    if by_format["fhir"]:
        yield from read_fhir(by_format["fhir"], reading)
    if by_format["table"]:
        yield from read_tables(by_format["table"], reading)


def read(
    paths: Sequence[Path], options: ReadOptions, summary: Summary, terminology: Terminology
) -> Iterator[tuple[Record, str]]:
    """Each validated record with its place, such as `stays.csv, line 12`."""
    if options.format not in (None, *FORMATS):
        raise NearcaseError("invalid_input", f"Unknown format '{options.format}'. The formats: {', '.join(FORMATS)}.")
    if options.window_hours is not None and not options.window_hours > 0:
        raise NearcaseError("invalid_input", "The window is a number of hours above 0")
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            cause = (
                "Not a file or folder. Save a pipe's output to a file." if path.exists() else "No such file or folder"
            )
            raise NearcaseError("unreadable_file", f"{path}: {cause}")
    summary.terminology = terminology
    yield from _records(paths, Reading(options, summary, terminology, frozenset(paths)))
    if not summary.encounters:
        causes = "".join(f"\n  Left out: {cause}: {count:,}" for cause, count in summary.left_out.most_common(5))
        raise NearcaseError("no_encounters", f"{', '.join(map(str, paths[:5]))}: No encounters found{causes}")
