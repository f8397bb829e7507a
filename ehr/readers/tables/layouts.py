"""Which table each file or sheet is."""

import re
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from ehr.errors import NearcaseError
from ehr.readers.reading import Reading
from ehr.readers.sheets import Sheet, column_key, sheets
from ehr.readers.tables.draft import NeedsMapping
from ehr.readers.tables.headers import KNOWN_HEADERS, conventional, stands_alone
from ehr.readers.tables.mapping import Layout, Mapping

# The parts of a file's name that tell one export of a table from the next, and those that number its pieces.
_EDITION = re.compile(
    r"\d{4}[-_.]?\d\d[-_.]?\d\d|(?<![a-z])(?:night|day|week|v)[-_ ]?\d+"
    r"|(?<![a-z])(?:new|fix|fixed|corrected|corrections?|updated?|updates|delta|final|copy)(?![a-z])"
)
_PIECE = re.compile(r"\d+|(?<![a-z])(?:part|chunk|export|sheet|tabelle)(?![a-z])")
_LACKS = "No column named {!r}, which the mapping has"


class Table(NamedTuple):
    sheet: Sheet
    layout: Layout
    shape: str  # encounters, patients or long
    mapped: bool  # False: its header is conventional

    def stem(self) -> str:
        """What its file and sheet are called."""
        return f"{self.sheet.path.name.partition('.')[0]} {self.sheet.name or ''}".strip()

    def name(self) -> str:
        """What a long table is called in every export: `labs_2024-03-01.csv` and `labs-part2.csv` are both `labs`."""
        for text in (self.layout.file, self.sheet.name, self.sheet.path.name.partition(".")[0]):
            if words := re.findall(r"[^\W_]+", _PIECE.sub(" ", _EDITION.sub(" ", (text or "").casefold()))):
                return "_".join(words)
        return ""

    def export(self) -> str:
        """The pieces of one table in one folder add up. Of two folders or two dates, the later replaces the earlier."""
        folders = [part for part in self.sheet.path.parent.parts if "=" not in part]  # year=2024 is a partition
        return "/".join((*folders, *_EDITION.findall(self.sheet.path.name.casefold())))


class Misfit(NamedTuple):
    sheet: Sheet
    cause: str
    nearly: Sequence[tuple[Layout, str]] = ()  # the layouts that it may be meant for, each with a column that it lacks


def _sections(mapping: Mapping) -> list[tuple[Layout, str]]:
    shapes = {"encounters": [mapping, *mapping.encounters], "patients": mapping.patients, "long": mapping.long}
    return [(layout, shape) for shape, layouts in shapes.items() for layout in layouts if layout.columns]


def _fit(sheet: Sheet, mapping: Mapping) -> Table | Misfit:
    keys, names = set(map(column_key, sheet.header)), (sheet.path.name.lower(), (sheet.name or "").lower())
    fits = [
        ([name for name in layout.columns if column_key(name) not in keys], layout, shape)
        for layout, shape in _sections(mapping)
        if not layout.file or any(fnmatch(name, layout.file.lower()) for name in names)
    ]
    fits.sort(key=lambda fit: (len(fit[0]) / len(fit[1].columns), not fit[1].file, -len(fit[1].columns)))
    absent, layout, shape = fits[0] if fits else (None, None, "")
    if layout and not absent:
        rivals = [it for lacks, it, _ in fits if not lacks and len(it.columns) == len(layout.columns)]
        if len(rivals) > 1 and not layout.file:
            cause = "Two tables of the mapping fit this header. Tell them apart with `file`."
            raise NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {cause}")
        return Table(sheet, layout, shape, mapped=True)
    if not mapping.columns and not mapping.encounters and (found := conventional(sheet.header)):
        return Table(sheet, *found, mapped=False)
    if not layout or not absent:
        return Misfit(sheet, "No `file` of the mapping fits")
    nearly = [(it, lacks[0]) for lacks, it, _ in fits if it.file or 2 * len(lacks) <= len(it.columns)]
    return Misfit(sheet, _LACKS.format(absent[0]), nearly)


def find_tables(paths: Sequence[Path], mapping: Mapping, reading: Reading) -> list[Table]:
    """The sheets that can be read. Others are counted, unless the user seems to have meant them to be read."""
    sections = _sections(mapping)
    wanted = KNOWN_HEADERS | {column_key(name) for layout, _ in sections for name in layout.columns}
    found = [_fit(sheet, mapping) for path in paths for sheet in sheets(path, wanted)]
    tables, misfits = [it for it in found if isinstance(it, Table)], [it for it in found if isinstance(it, Misfit)]
    used, read = {id(table.layout) for table in tables}, {table.sheet.path for table in tables}
    unread = [it for it in misfits if not tables or it.sheet.path in reading.named - read]
    if sections:
        complete = all(id(layout) in used for layout, _ in sections)
        near = [
            Misfit(it.sheet, _LACKS.format(column))
            for it in misfits
            for layout, column in it.nearly
            if layout.file or id(layout) not in used
        ]
        if faults := near or ([] if complete else unread):
            sheet, cause, _ = max(faults, key=lambda misfit: len(misfit.sheet.header))
            raise NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {cause}")
    elif found:
        encounters = any({"patient_id", "encounter_id"} <= set(table.layout.roles()) for table in tables)
        plain = encounters or (not misfits and all(stands_alone(table.layout, table.shape) for table in tables))
        if unread or not plain:
            raise NeedsMapping([it.sheet for it in found], (unread or misfits or found)[0].sheet)
    for sheet, _, _ in misfits:
        what = f"the sheet {sheet.name!r}" if sheet.name else f"the file {sheet.path.name!r}"
        reading.summary.leave_out(f"{what}, whose columns fit no layout")
    return tables
