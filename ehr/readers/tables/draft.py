"""A first mapping for tables that cannot be read unaided. It loads as it is printed."""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import orjson

from ehr.errors import NearcaseError
from ehr.readers.sheets import Sheet, column_key
from ehr.readers.tables.columns import data_rows
from ehr.readers.tables.evidence import NO_ID
from ehr.readers.tables.guesses import Guess, guess_columns
from ehr.readers.tables.headers import roles_of
from ehr.readers.tables.mapping import Role

_PREFACE = """\
# A draft mapping. Check each column's role, save this as mapping.toml, and add --mapping mapping.toml.
# Roles: patient_id, encounter_id, visit, start, end, kind, sequence, age, birth_date, sex, death, followed_until,
#   diagnoses, procedures, medications, has_diagnosis, has_procedure, has_medication, observation, category,
#   outcome, event, time_to_event, tag, ignore.
# No outcome is ever guessed. Give that role to each column that tells how the patient did: left as an
#   observation, it would be matched on. Give each column that names a drug the role has_medication.
"""
_OF_ENCOUNTERS = re.compile(r"encounter|visit|admission|stay|episode|claim|baseline")
_OF_PATIENTS = re.compile(r"patient|person|people|beneficiar|member|demograph|subject")
_CODE_TABLES: dict[Role, str] = {
    "diagnoses": "condition|diagnos|problem",
    "procedures": "procedure",
    "medications": "medication|drug|prescription",
}
_IN_LONG: dict[Role, str] = {
    "result_name": r"code|loinc(_?code)?|(lab|test|result)_?(name|code)|test|item_?id|analyte|parameter|observation",
    "result_value": r"value(num)?|(lab_?)?result(_?value)?",
    "result_unit": r"units?|uom|valueuom",
    "time": r"(\w+_)?(date|time|datetime)|start|taken|collected|charttime",
    "rank": r"rank|seq_?num|position",
}
_FACTS = {"result_name", *_CODE_TABLES}


class NeedsMapping(NearcaseError):
    """The detail ends with `draft`, a TOML file for all of `sheets`. `culprit` is one that could not be read."""

    def __init__(self, sheets: Sequence[Sheet], culprit: Sheet) -> None:
        self.draft = _draft(sheets)
        place = culprit.place(culprit.header_line)
        self.cause = f"{place}: This table needs a mapping, to say what its columns mean."
        super().__init__("needs_mapping", f"{self.cause}\n\n{self.draft}")


@dataclass
class _Draft:
    sheet: Sheet
    roles: list[Role]  # of each column, by its header alone
    section: str = ""  # "" for the table of encounters that the mapping's own columns describe
    settings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return (self.sheet.name or self.sheet.path.name).casefold()

    def places(self, *roles: str) -> list[int]:
        return [place for place, role in enumerate(self.roles) if role in roles]

    def keys(self, *roles: str) -> Counter[tuple[str, ...]]:
        """How often each combination of these columns' cells comes."""
        places, ids = self.places(*roles), self.places("patient_id", "encounter_id")
        rows = ((row[place].strip() for place in places) for _, row in data_rows(self.sheet, ids, None))
        return Counter(tuple("" if cell.casefold() in NO_ID else cell for cell in cells) for cells in rows)


def _by_header(sheet: Sheet, alone: bool) -> _Draft:
    draft = _Draft(sheet, [role for role, _ in roles_of(sheet.header, long=False)])
    keys, patients = list(map(column_key, sheet.header)), draft.places("patient_id")
    if "id" in keys and len(patients) > 1 and keys.index("id") in patients:  # it is then the id of the table's own rows
        own = "encounter_id" not in draft.roles and (alone or _OF_ENCOUNTERS.search(draft.name))
        draft.roles[keys.index("id")] = "encounter_id" if own else "ignore"
    for role in ("patient_id", "encounter_id"):
        for place in draft.places(role)[1:]:
            draft.roles[place] = "ignore"
    return draft


def _as_long(draft: _Draft) -> bool:
    """Gives the table the roles of a long one, if it has a column of codes or one of results."""
    keys = list(map(column_key, draft.sheet.header))
    roles = [role if role in (*_FACTS, "patient_id", "encounter_id") else "ignore" for role in draft.roles]
    for role, pattern in _IN_LONG.items():
        if places := [it for it, key in enumerate(keys) if roles[it] == "ignore" and re.fullmatch(pattern, key)]:
            roles[places[0]] = role
    if "result_name" not in roles or "result_value" not in roles:
        named: list[Role] = [role for role, pattern in _CODE_TABLES.items() if re.search(pattern, draft.name)]
        coded: Role = named[0] if named else "ignore"
        if coded == "medications" and "description" in keys and coded not in roles:
            roles[keys.index("description")] = coded
        coded = "ignore" if coded in roles else coded
        roles = [coded if role == "result_name" else "ignore" if "result" in role else role for role in roles]
    if not _FACTS & set(roles) or not {"patient_id", "encounter_id"} & set(roles):
        return False
    draft.roles, draft.section = roles, "[[long]]"
    return True


def _identify_encounters(draft: _Draft) -> None:
    """Makes sure that the roles give each row a patient and an encounter of its own."""
    for role in ("patient_id", "encounter_id"):
        if ("",) in draft.keys(role):
            draft.roles[draft.roles.index(role)] = "ignore"
    if "encounter_id" in draft.roles and "patient_id" in draft.roles:
        pairs = draft.keys("patient_id", "encounter_id")
        if len(pairs) > len(
            draft.keys("encounter_id")
        ):  # such as a visit's number, which starts again for each patient
            draft.roles[draft.roles.index("encounter_id")] = "visit"
        elif max(pairs.values(), default=0) > 1:  # such as the lines of a claim
            draft.section = "[[long]]"
    repeating = "redcap_repeat_instrument" in map(column_key, draft.sheet.header) and "visit" in draft.roles
    if "patient_id" not in draft.roles:
        draft.roles = ["ignore" if role in ("visit", "encounter_id") else role for role in draft.roles]
        draft.settings.append("number_rows = true  # No column seems to be the patient's id, so each row is a patient.")
    elif "encounter_id" not in draft.roles and not repeating:
        apart = ["visit"] if "visit" in draft.roles else ["start", "sequence"]
        tried: list[Role] = [role if role in ("patient_id", "start", "sequence") else "ignore" for role in draft.roles]
        if {"start", "sequence"} & set(tried):  # a column that cannot be read tells no rows apart
            readable = {guess.column.role for guess in guess_columns([draft.sheet], tried)}
            apart = [role for role in apart if role in (*readable, "visit")]
        if max(draft.keys("patient_id", *apart).values(), default=0) > 1:
            draft.roles = ["ignore" if role == "visit" else role for role in draft.roles]
            draft.settings.append("number_rows = true  # No column seems to tell a patient's encounters apart.")


def _as_joined(draft: _Draft, main: _Draft) -> bool:
    """Finds how another table joins the table of encounters, if it does."""
    if "encounter_id" not in main.roles:
        draft.roles = ["ignore" if role == "encounter_id" else role for role in draft.roles]
    own = "encounter_id" if "encounter_id" in draft.roles else "patient_id"
    if own not in draft.roles or own not in main.roles:
        return False
    keys = draft.keys(own)
    if keys.keys().isdisjoint(main.keys(own)):  # a table of payers also has a column named Id
        return False
    unique = max(keys.values(), default=0) <= 1 and ("",) not in keys
    of_patients = bool(_OF_PATIENTS.search(draft.name) or {"birth_date", "sex", "death"} & set(draft.roles))
    if not (unique and own == "patient_id" and of_patients) and _as_long(draft):
        return ("",) not in draft.keys("patient_id" if "patient_id" in draft.roles else own)
    draft.section = "[[patients]]" if own == "patient_id" else "[[long]]"
    draft.roles = ["ignore" if role in ("start", "end", "sequence", "visit", "kind") else role for role in draft.roles]
    return unique and ("",) not in draft.keys("patient_id")


def _toml(value: object) -> str:
    return orjson.dumps(value).decode().replace("\x7f", "\\u007f")


def _entry(header: str, guess: Guess) -> str:
    options = guess.column.model_dump(exclude_defaults=True)
    listed = ", ".join(f"{name} = {_toml(value)}" for name, value in options.items())
    role = f"{{ {listed} }}" if len(options) > 1 else _toml(guess.column.role)
    return f"{_toml(header)} = {role}" + (f"  # {guess.note}" if guess.note else "")


def _section(draft: _Draft, pieces: Sequence[Sheet], guesses: Sequence[Guess], named: bool) -> Iterator[str]:
    yield from filter(None, [draft.section])
    patterns = {re.sub(r"\d[\d_-]{3,}|\d+$", "*", glob.escape(it.name or it.path.name)) for it in pieces}
    if named and len(patterns) == 1:
        yield f"file = {_toml(patterns.pop())}"
    yield from draft.settings
    yield f"[{draft.section.strip('[]')}.columns]" if draft.section else "\n[columns]"
    entries = {column_key(header): _entry(header, it) for header, it in zip(draft.sheet.header, guesses, strict=True)}
    yield from (entry for key, entry in entries.items() if key)
    yield ""


def _main(drafts: Sequence[_Draft]) -> _Draft:
    def likeness(draft: _Draft) -> tuple[object, ...]:
        roles, named = set(draft.roles), bool(_OF_ENCOUNTERS.search(draft.name))
        unique = "encounter_id" in roles and max(draft.keys("encounter_id").values(), default=0) == 1
        return "patient_id" in roles, unique and named, named, unique, "start" in roles, len(draft.roles)

    return max(drafts, key=likeness) if len(drafts) > 1 else drafts[0]


def _draft(sheets: Sequence[Sheet]) -> str:
    """It names columns and repeats no patient's cell, so that it can be shared."""
    # Files with one header are the pieces of one table.
    distinct = {tuple(map(column_key, sheet.header)): sheet for sheet in reversed(sheets)}
    drafts = [_by_header(sheet, alone=len(distinct) == 1) for sheet in reversed(distinct.values())]
    main = _main(drafts)
    _identify_encounters(main)
    joined = [draft for draft in drafts if draft is not main and _as_joined(draft, main)]
    lines: list[str] = []
    diagnosed = False
    for draft in (main, *joined):
        pieces = [it for it in sheets if list(map(column_key, it.header)) == list(map(column_key, draft.sheet.header))]
        guesses = guess_columns(pieces, draft.roles)
        diagnosed |= any(guess.column.role == "diagnoses" for guess in guesses)
        # A section fits every table that has its columns, so `file` is needed where a wider table has them too.
        wider = any(set(map(column_key, draft.sheet.header)) < set(header) for header in distinct)
        lines += _section(draft, pieces, guesses, named=wider or draft is not main)
    advice = (
        "" if diagnosed else '# If all rows have one diagnosis, state it here, as in: diagnoses = ["icd10cm:N02.8"]\n'
    )
    if passed := [draft.name for draft in drafts if draft is not main and all(draft is not it for it in joined)]:
        advice += f"# These are passed over until a section describes them: {_toml(passed)}\n"
    return _PREFACE + advice + "\n".join(lines)
