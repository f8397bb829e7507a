"""Tables with a row for each encounter, and long tables that join them by encounter id."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

from ehr.encounter import CODE_FIELDS, Record, timestamp
from ehr.errors import NearcaseError
from ehr.readers.assemble import REPLACED, Fact, Visit, age_on, assemble, quantity
from ehr.readers.reading import Reading
from ehr.readers.sheets import Rows, Sheet, column_key, sheets
from ehr.readers.spool import Spool
from ehr.readers.tables.cells import IDS, Evidence, Style, cell_reader
from ehr.readers.tables.draft import NeedsMapping
from ehr.readers.tables.mapping import KNOWN_HEADERS, Column, Layout, Mapping, conventional, is_long, load_mapping
from ehr.terminology.units import is_unit, normal_unit

_FLAGS = {"has_diagnosis": "diagnoses", "has_procedure": "procedures", "has_medication": "medications"}
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)
_UNIT = re.compile(r"(.*\S)\s*[(\[]\s*([^()]+?)\s*[)\]]", re.DOTALL)


class Bound(NamedTuple):
    """A column of a sheet, in one of its roles."""

    place: int
    role: str
    name: str  # of the observation, outcome or tag, or the flag's code
    unit: str | None
    read: Callable[[str], Any]


def _plain(name: str) -> str:
    return "_".join(name.casefold().split())


def _result_name(name: str, system: str | None) -> str:
    """`system:code` stays as it is, and any other name becomes `local:name`."""
    if coded := re.fullmatch(r"([A-Za-z][\w.-]*):(\S+)", name):
        return f"{coded[1].lower()}:{coded[2]}"
    return f"{system.lower()}:{name}" if system else f"local:{_plain(name)}"


def _named(header: str, column: Column, reading: Reading) -> tuple[str, str | None]:
    header = unicodedata.normalize("NFKC", header)
    if column.role in _FLAGS:
        return column.code or reading.drug([], header) or f"drug:{_plain(header)}", None
    if column.role not in ("observation", "category"):
        return column.name or _plain(re.sub(rf"(?i)^{column.role}\s*:", "", header)), column.system
    parts = _UNIT.fullmatch(header)
    # "Glucose (fasting)" and "Glucose (random)" are two results, and neither has a unit.
    name, unit = parts.groups() if parts and re.search(r"[/%\d°]|^.{1,5}$", parts[2]) else (header, None)
    unit = column.unit or (unit and normal_unit(unit))
    code = column.name if column.name and ":" in column.name else _result_name(column.name or name, column.system)
    if column.name:
        reading.keep_title(code, name)
    return code, unit


def _only(found: set[str]) -> str | None:
    return next(iter(found)) if len(found) == 1 else None


def _bind(sheet: Sheet, layout: Layout, mapping: Mapping, reading: Reading) -> list[Bound]:
    """Reads the sheet once for its date order and decimal mark, and gives each column its reader."""
    keys = [column_key(name) for name in sheet.header]
    used = [
        (keys.index(column_key(name)), column, Evidence())
        for name, columns in layout.columns.items()
        for column in columns
        if column.role != "ignore"
    ]
    places = {place for place, _, _ in used}
    for place, name in enumerate(sheet.header):
        if place in places and keys.count(keys[place]) > 1:
            raise NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: Two columns are named {name!r}")
    unused = [name for place, name in enumerate(sheet.header) if name and place not in places]
    reading.summary.leave_out(f"columns ({shorten(', '.join(unused), 200)})", len(unused))
    rows = sheet.rows(None)
    while chunk := [row for _, row in islice(rows, max(1, 500_000 // len(keys)))]:
        cells = list(zip(*chunk, strict=True))
        for place, column, evidence in used:
            evidence.add(set(cells[place]), column, mapping)
    orders = {order for _, _, evidence in used for order in evidence.orders}
    marks = {mark for _, _, evidence in used for mark in evidence.marks}
    bound = []
    for place, column, evidence in used:
        mark = mapping.decimal or _only(evidence.marks or marks) or (None if sheet.delimiter == ";" else "")
        if not sheet.delimiter and not mapping.decimal:  # typed numbers come with a point, whatever text cells have
            mark = "" if "," in marks else "."
        order = mapping.date_order or _only(evidence.orders or orders)
        read = cell_reader(column, mapping, Style(order, mark, evidence.kinds, bool(sheet.name)), reading.terminology)
        role: str = "observation" if column.role == "category" else column.role
        bound.append(Bound(place, role, *_named(sheet.header[place], column, reading), read))
    names = [(b.role, b.name) for b in bound if b.role in ("observation", "outcome", "tag")]
    if len(set(names)) < len(names):
        role, name = next(pair for place, pair in enumerate(names) if pair in names[:place])
        detail = f"Two columns are the {role} {name!r}. Give each its own name in a mapping."
        raise NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {detail}")
    return bound


def _below_units(sheet: Sheet, bound: list[Bound], reading: Reading) -> Rows:
    """The rows of encounters. A first row of units gives them to `bound`, and a row of totals is left out."""
    for number, (line, cells) in enumerate(sheet.rows(reading)):
        named = any(cells[column.place].strip() for column in bound if column.role in IDS) if not number else True
        if not named and any(map(is_unit, cells)) and not any(cell.strip().isdigit() for cell in cells):
            units = {b.place: normal_unit(cells[b.place]) for b in bound if b.role == "observation"}
            bound[:] = [column._replace(unit=column.unit or units.get(column.place)) for column in bound]
        elif _TOTALS.fullmatch(cells[0]):
            reading.summary.leave_out("rows of totals")
        else:
            yield line, cells


def _with_unit(value: Any, unit: str | None) -> Any:
    measured = type(value) in (int, float) or (type(value) is str and value[0] in "<>≤≥")
    return quantity(value, unit) if measured else value


def _row(cells: Sequence[str], bound: list[Bound], sheet: Sheet, long: bool) -> tuple[dict[str, Any], list[Any]]:
    """A row's fields, and its facts as (field, code, time, rank, value)."""
    fields: dict[str, Any] = {}
    listed: dict[str, list[str]] = {field: [] for field in CODE_FIELDS}
    facts: list[tuple[str, str, float | None, Any]] = []
    for place, role, name, unit, read in bound:
        try:
            value = read(cells[place])
        except NearcaseError as error:
            error.field = f"column {sheet.header[place]!r}"
            raise
        if value is None:
            continue
        if role == "observation":
            facts.append(("observations", name, None, _with_unit(value, unit) if unit else value))
        elif role in listed:
            listed[role] += value
        elif role in _FLAGS:
            facts += [(_FLAGS[role], name, None, None)] if value else []
        elif role in ("outcome", "tag"):
            fields.setdefault(f"{role}s", {})[name] = value
        else:
            fields[role] = _result_name(value, unit) if role == "result_name" else value
    rank, time = fields.pop("rank", None), fields.pop("time", None)
    name, value, unit = (fields.pop(f"result_{part}", None) for part in ("name", "value", "unit"))
    if name and value is not None:
        facts.append(("observations", name, None, _with_unit(value, unit)))
    for field, codes in listed.items():
        lone = long and len(codes) == 1
        facts += [(field, code, rank if lone else place, None) for place, code in enumerate(codes, 1)]
    moment = time and timestamp(time)
    return fields, [(field, code, moment, rank, value) for field, code, rank, value in facts]


def _layout(sheet: Sheet, mapping: Mapping) -> tuple[Layout, bool] | NearcaseError:
    """The sheet's layout and whether it is long, or why it has none."""
    if not mapping.columns and not mapping.long:
        layout = conventional(sheet.header)
        return (layout, is_long(sheet.header)) if layout else NeedsMapping(sheet)
    keys, names = set(map(column_key, sheet.header)), (sheet.path.name.lower(), (sheet.name or "").lower())
    layouts = [layout for layout in (mapping, *mapping.long) if layout.columns]
    layouts = [it for it in layouts if not it.file or any(fnmatch(name, it.file.lower()) for name in names)]
    fits = [([name for name in layout.columns if column_key(name) not in keys], layout) for layout in layouts]
    fits.sort(key=lambda fit: (len(fit[0]) / len(fit[1].columns), not fit[1].file, -len(fit[1].columns)))
    if fits and not fits[0][0]:
        rivals = [it for absent, it in fits if not absent and len(it.columns) == len(fits[0][1].columns)]
        if len(rivals) == 1 or fits[0][1].file:
            return fits[0][1], fits[0][1] is not mapping
        cause = "Two tables of the mapping fit this header. Tell them apart with `file`."
    elif not mapping.columns and (layout := conventional(sheet.header)):
        return layout, is_long(sheet.header)
    else:
        cause = f"No column named {fits[0][0][0]!r}, which the mapping has" if fits else "No `file` of the mapping fits"
    return NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {cause}")


def _tables(paths: Sequence[Path], mapping: Mapping, reading: Reading) -> list[tuple[Sheet, Layout, bool]]:
    wanted = {column_key(name) for layout in (mapping, *mapping.long) for name in layout.columns}
    tables: list[tuple[Sheet, Layout, bool]] = []
    for path in paths:
        found = [(sheet, _layout(sheet, mapping)) for sheet in sheets(path, wanted | KNOWN_HEADERS)]
        errors = [(sheet, error) for sheet, error in found if isinstance(error, NearcaseError)]
        if errors and len(errors) == len(found):
            raise max(errors, key=lambda pair: len(pair[0].header))[1]
        for sheet, _ in errors:
            reading.summary.leave_out(f"the sheet {sheet.name!r}, whose columns fit no layout")
        tables += [(sheet, *fit) for sheet, fit in found if isinstance(fit, tuple)]
    if tables and not any("patient_id" in layout.roles() for _, layout, _ in tables):
        raise NeedsMapping(tables[0][0])
    return tables


def _encounter(key: str, rows: list[Any], mapping: Mapping, reading: Reading) -> Iterator[tuple[Record, str]]:
    """Joins one encounter's rows. Of two in tables of one kind the later stands, unless the tables are long."""
    owned = [row for row in rows if "patient_id" in row[2]]
    if not owned:
        return reading.summary.leave_out("rows of an encounter that was not read", len(rows))
    patient, kept = owned[0][2]["patient_id"], {}
    for number, (kind, place, fields, facts) in enumerate(rows):
        if fields.get("patient_id", patient) != patient:
            cause = "An earlier row gives this encounter id to another patient"
        elif kind in kept and "encounter_id" not in fields:
            cause = "The patient has an earlier row: give a column the role encounter_id or start, to tell them apart"
        else:
            reading.summary.leave_out(REPLACED, kind in kept)
            kept[kind or number] = place, fields, facts
            continue
        reading.reject(NearcaseError("invalid_input", cause), place)
    record: dict[str, Any] = {"encounter_id": key} | ({"tags": mapping.tags} if mapping.tags else {})
    for _, fields, _ in kept.values():
        record |= {name: record.get(name, {}) | v if type(v) is dict else v for name, v in fields.items()}
    start, birth = record.get("start"), record.pop("birth_date", None)
    if start and birth and "age" not in record:
        record["age"] = age_on(date.fromisoformat(start[:10]), date.fromisoformat(birth[:10]))
    if not (mapping.diagnoses_ranked and record.pop("diagnoses_ranked", True)):
        record["diagnoses_ranked"] = False
    facts = [Fact(key, "diagnoses", code, None, n - len(mapping.diagnoses)) for n, code in enumerate(mapping.diagnoses)]
    facts += [Fact(key, *fact) for _, _, named in kept.values() for fact in named]
    place = next(place for place, fields, _ in kept.values() if "patient_id" in fields)
    return (yield from assemble([Visit(key, place, record, start and timestamp(start))], facts, reading))


def read_tables(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[Record, str]]:
    mapping = load_mapping(reading.options.mapping) if reading.options.mapping else Mapping()
    kinds: dict[frozenset[str], str] = {}
    with Spool() as spool:
        for sheet, layout, long in _tables(paths, mapping, reading):
            bound, has_ids = _bind(sheet, layout, mapping, reading), "encounter_id" in layout.roles()
            kind = None if long else kinds.setdefault(frozenset(map(column_key, layout.columns)), str(len(kinds)))
            needed = [role for role in IDS if role in layout.roles()]
            for line, cells in _below_units(sheet, bound, reading):
                try:
                    fields, facts = _row(cells, bound, sheet, long)
                    if absent := [name for name in needed if name not in fields]:
                        raise NearcaseError("invalid_input", "The cell is empty", absent[0])
                except NearcaseError as error:
                    reading.reject(error, sheet.place(line))
                    continue
                parts = ("encounter_id",) if has_ids else ("patient_id", "start", "sequence")
                key = "-".join(str(fields[part]) for part in parts if part in fields)
                spool.add(key, (kind, sheet.place(line), fields, facts))
        for key, rows in spool.groups():
            yield from _encounter(key, rows, mapping, reading)
