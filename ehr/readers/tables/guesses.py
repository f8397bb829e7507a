"""A draft's role for each column. It is the header's guess only if every cell can be read in that role."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.answers import is_personal
from ehr.readers.diagnoses import icd_code, split_codes
from ehr.readers.sheets import Sheet, column_key
from ehr.readers.tables.cells import cell_reader
from ehr.readers.tables.columns import data_rows, in_columns, name_and_unit
from ehr.readers.tables.evidence import Evidence, styles
from ehr.readers.tables.mapping import ONCE, Column, Mapping, Role
from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology

_MOST_CELLS = 100_000  # the different cells of one column that are tried
_OUTCOME = re.compile(r"(^|_)(died|dead($|_)|death|mortal|surviv|expire|readmi|outcome|censor)|^los$|length_of_stay")
_PERHAPS_OUTCOME = re.compile(r"dead|death|died|event|status|follow|^time$")
_PLAIN = Mapping()
_IGNORE = Column(role="ignore")
_ADVICE = {
    "start": 'Some cells are no dates, or need date_order = "dmy" or "mdy" above [columns].',
    "sex": 'Translate its cells, as in { role = "sex", values = { 1 = "male", 2 = "female" } }.',
}


class Guess(NamedTuple):
    column: Column
    note: str = ""


def _evidence(cells: Sequence[str], column: Column) -> Evidence:
    evidence = Evidence()
    evidence.add(cells, column, _PLAIN)
    return evidence


def _reads(column: Column, cells: Sequence[str], sheet: Sheet, others: Sequence[Evidence]) -> bool:
    style = styles([_evidence(cells, column), *others], sheet, _PLAIN)[0]
    read = cell_reader(column, _PLAIN, style, Terminology())
    try:
        values = [value for cell in cells if (value := read(cell)) is not None]
    except NearcaseError:
        return False
    if column.role == "age":
        return all(isinstance(value, str) or 0 <= value <= 150 for value in values)
    return all(len(cell) < MAX_TEXT - 100 and "\0" not in cell for cell in cells)


def _diagnosis_columns(cells: Sequence[str]) -> Iterator[Column]:
    parts = {part for cell in cells for part in split_codes(cell)}
    systems = {system_of(code) for part in parts if (code := icd_code(part))} - {"icd"}
    if systems == {"icd9cm"} and any(re.fullmatch(r"\d\d?(\.\d+)?", part) for part in parts):
        yield Column(role="diagnoses", system="icd9cm", pad=3)
    if len(systems) == 1 and not any(":" in part for part in parts):
        yield Column(role="diagnoses", system=systems.pop())
    yield Column(role="diagnoses")
    yield Column(role="diagnoses", system="local")


def _candidates(role: Role, header: str, cells: Sequence[str]) -> Iterator[Column]:
    if role == "diagnoses":
        yield from _diagnosis_columns(cells)
    elif role == "result_name" and 2 * sum(bool(re.fullmatch(r"\d+-\d", cell)) for cell in cells) >= len(cells):
        yield Column(role=role, system="loinc")
    elif role == "visit" and "event_name" in column_key(header):  # REDCap exports a record's events in their order
        yield Column(role=role, order=[cell.strip() for cell in cells if cell.strip()])
    yield Column(role=role)
    if role == "medications":
        yield Column(role=role, system="local")


def _guess(role: Role, header: str, cells: list[str], sample: Evidence, sheet: Sheet, others: list[Evidence]) -> Guess:
    coded = role in ("diagnoses", "procedures", "medications")
    if role in ("patient_id", "encounter_id", "ignore"):
        return Guess(Column(role=role))
    if role != "observation":
        for column in _candidates(role, header, cells):
            wordy = coded and column.system == "local" and sample.could_identify("")
            if not (wordy and any(" " in cell.strip() for cell in cells)) and _reads(column, cells, sheet, others):
                return Guess(column)
        if not (coded or role in ("kind", "death")) or sample.kinds - {"truth", "number"}:
            return Guess(_IGNORE, _ADVICE.get(role, f"Some cells cannot be read in the role {role}."))
    if sample.could_identify(header) or ("number" not in sample.kinds and any(is_personal(it, 100) for it in cells)):
        return Guess(_IGNORE, "It seems to hold free text, dates, names or identifiers.")
    if not _reads(Column(role="observation"), cells, sheet, others):
        return Guess(_IGNORE, 'Some cells cannot be read. Numbers may need decimal = "." or "," above [columns].')
    if _OUTCOME.search(column_key(header)):  # as an observation, it would be matched on
        return Guess(_IGNORE, "It seems to be an outcome. If so, give it the role outcome, event or time_to_event.")
    outcome = _PERHAPS_OUTCOME.search(column_key(header))
    return Guess(Column(role="observation"), "Is this an outcome, an event or a time_to_event?" if outcome else "")


def guess_columns(pieces: Sequence[Sheet], roles: Sequence[Role]) -> list[Guess]:
    """`pieces` are the files of one table, and `roles` are what its headers suggest."""
    sheet, ids = pieces[0], [place for place, role in enumerate(roles) if role in ("patient_id", "encounter_id")]
    distinct: list[dict[str, None]] = [{} for _ in roles]
    samples = [Evidence() for _ in roles]
    for piece in pieces:
        for columns in in_columns(data_rows(piece, ids, None), len(roles)):
            for role, seen, sample, cells in zip(roles, distinct, samples, columns, strict=True):
                if role != "ignore" and len(seen) < _MOST_CELLS:
                    seen.update(dict.fromkeys(cells))
                    sample.add(cells, Column(role="observation"), _PLAIN)
    # The reader settles a doubtful cell by the other columns that it reads, of which dates may be left out below.
    others = [
        sample
        for role, sample, header in zip(roles, samples, sheet.header, strict=True)
        if role == "observation" and not sample.could_identify(header)
    ]
    keys = list(map(column_key, sheet.header))
    guesses: list[Guess] = []
    names: set[str] = set()
    for role, header, seen, sample in zip(roles, sheet.header, distinct, samples, strict=True):
        if keys.count(column_key(header)) > 1:
            guess = Guess(_IGNORE, "Two columns have this name.")
        elif role in ONCE and any(it.column.role == role for it in guesses):
            guess = Guess(_IGNORE)
        else:
            guess = _guess(role, header, list(seen), sample, sheet, others)
        if guess.column.role == "observation":
            name = column_key(name_and_unit(header)[0])
            guess = guess._replace(column=Column(role="observation", name=header)) if name in names else guess
            names.add(name)
        guesses.append(guess)
    results = [guess.column.role in ("result_name", "result_value") for guess in guesses]
    return [Guess(_IGNORE) if lone and sum(results) == 1 else it for it, lone in zip(guesses, results, strict=True)]
