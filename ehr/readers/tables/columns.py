"""Gives each column of a table its name, its unit and the function that reads its cells."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from textwrap import shorten
from typing import Any, NamedTuple

from ehr.errors import NearcaseError
from ehr.readers.reading import Reading
from ehr.readers.sheets import Rows, Sheet, column_key
from ehr.readers.tables.cells import cell_reader
from ehr.readers.tables.evidence import Evidence, styles
from ehr.readers.tables.mapping import Column, Layout, Mapping
from ehr.terminology.units import is_unit, normal_unit

FLAGS = {"has_diagnosis": "diagnoses", "has_procedure": "procedures", "has_medication": "medications"}
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_UNIT = re.compile(r"(.*\S)\s*[(\[]\s*([^()]+?)\s*[)\]]", re.DOTALL)
_CHOICE = re.compile(r"\(choice=(.+)\)$")  # how REDCap labels one box of a checkbox field


class Bound(NamedTuple):
    """A column of a sheet, in one of its roles."""

    place: int
    role: str
    name: str  # of the observation, outcome or tag, or the flag's code
    unit: str | None
    read: Callable[[str], Any]


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def result_name(name: str, system: str | None) -> str:
    """`system:code` stays as it is, and any other name becomes `local:name`."""
    if coded := re.fullmatch(r"([A-Za-z][\w.-]*):(\S+)", name):
        return f"{coded[1].lower()}:{coded[2]}"
    return f"{system.lower()}:{name}" if system else f"local:{_plain(name)}"


def name_and_unit(header: str) -> tuple[str, str | None]:
    """ "Glucose (fasting)" and "Glucose (random)" are two results, and neither has a unit."""
    header = unicodedata.normalize("NFKC", header)
    parts = _UNIT.fullmatch(header)
    if parts and re.search(r"[/%\d°]|^.{1,5}$", parts[2]) and not _CHOICE.search(header):
        return parts[1], normal_unit(parts[2])
    return header, None


def _named(header: str, column: Column, reading: Reading) -> tuple[str, str | None]:
    header = unicodedata.normalize("NFKC", header)
    if column.role in FLAGS:
        if column.code or "___" in header:  # REDCap numbers its boxes, so `meds___1` names no drug
            return column.code or f"local:{_plain(header)}", None
        choice = _CHOICE.search(header)
        return reading.drug([], choice[1] if choice else header) or f"drug:{_plain(header)}", None
    if column.role not in ("observation", "category"):
        return column.name or _plain(re.sub(rf"(?i)^{column.role}\s*:", "", header)), column.system
    name, unit = name_and_unit(header)
    code = column.name if column.name and ":" in column.name else result_name(column.name or name, column.system)
    if column.name:
        reading.keep_title(code, name)
    return code, column.unit or unit


def units_row(sheet: Sheet, id_places: Sequence[int]) -> tuple[int, Sequence[str]] | None:
    """The first row, if it holds the columns' units."""
    for line, cells in islice(sheet.rows(None), 1):
        named = any(cells[place].strip() for place in id_places)
        units = [cell for cell in cells if is_unit(cell) or cell.strip().casefold() in ("years", "yrs", "-")]
        if not named and units and not any(cell.strip().isdigit() for cell in cells):
            return line, cells
    return None


def data_rows(sheet: Sheet, id_places: Sequence[int], reading: Reading | None) -> Rows:
    """The rows below the header, without a row of units and rows of totals."""
    units = units_row(sheet, id_places)
    for line, cells in sheet.rows(reading):
        if units and line == units[0]:
            continue
        # In a row that has its ids, "Total" is a value, such as the kind of a resection.
        if not _TOTALS.fullmatch(cells[0]) or (0 not in id_places and any(cells[it].strip() for it in id_places)):
            yield line, cells
        elif reading:
            reading.summary.leave_out("rows of totals")


def in_columns(rows: Rows, width: int) -> Iterator[list[tuple[str, ...]]]:
    """Some hundreds of thousands of cells at a time, by column."""
    while chunk := [row for _, row in islice(rows, max(1, 500_000 // width))]:
        yield list(zip(*chunk, strict=True))


def _refuse(sheet: Sheet, detail: str) -> NearcaseError:
    return NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {detail}")


def _role(header: str, column: Column) -> Column:
    """REDCap's events have the same names for every record, so they can only tell one patient's encounters apart."""
    events = column.role == "encounter_id" and column_key(header) == "redcap_event_name"
    return column.model_copy(update={"role": "visit"}) if events else column


def bind(sheet: Sheet, layout: Layout, mapping: Mapping, reading: Reading, *, mapped: bool) -> list[Bound]:
    """Reads the sheet once, to see how its dates and numbers are written."""
    keys = [column_key(name) for name in sheet.header]
    used = [
        (keys.index(column_key(name)), _role(name, column), Evidence())
        for name, columns in layout.columns.items()
        for column in columns
        if column.role != "ignore"
    ]
    if "sequence" not in layout.roles():  # the `order` of a patient's visits is their sequence
        ordered = [(place, column) for place, column, _ in used if column.role == "visit" and column.order]
        used += [(place, Column(role="sequence", order=column.order), Evidence()) for place, column in ordered[:1]]
    if twice := [place for place, _, _ in used if keys.count(keys[place]) > 1]:
        raise _refuse(sheet, f"Two columns are named {sheet.header[twice[0]]!r}")
    id_places = [place for place, column, _ in used if column.role in ("patient_id", "encounter_id")]
    for cells in in_columns(data_rows(sheet, id_places, None), len(keys)):
        for place, column, evidence in used:
            evidence.add(cells[place], column, mapping)
    unused = set(range(len(keys))) - {place for place, _, _ in used}
    private = {
        place
        for place, column, evidence in used
        if not mapped and column.role == "observation" and evidence.could_identify(sheet.header[place])
    }
    for cause, places in (
        ("columns", unused),
        ("columns that could identify someone, unless a mapping lists them", private),
    ):
        headers = [sheet.header[place] for place in sorted(places) if sheet.header[place]]
        reading.summary.leave_out(f"{cause} ({shorten(', '.join(headers), 200)})", len(headers))
    used = [it for it in used if it[0] not in private]
    _, units = units_row(sheet, id_places) or (0, None)
    names = {column_key(name): name for name in layout.columns}  # the mapping's spelling holds for every export
    bound = []
    for (place, column, _), style in zip(used, styles([it for _, _, it in used], sheet, mapping), strict=True):
        role: str = "observation" if column.role == "category" else column.role
        name, unit = _named(names[keys[place]], column, reading)
        if units and role == "observation" and not unit:
            unit = normal_unit(units[place].strip(" -"))
        bound.append(
            Bound(place, role, name, unit, cell_reader(column, mapping, style, reading.terminology, asked=mapped))
        )
    named = [(it.role, it.name) for it in bound if it.role in ("observation", "outcome", "tag")]
    if len(set(named)) < len(named):
        role, name = next(pair for place, pair in enumerate(named) if pair in named[:place])
        raise _refuse(sheet, f"Two columns are the {role} {name!r}. Give each its own name in a mapping.")
    return bound
