"""What a header says about its column: for certain where it is conventional, and otherwise as a guess."""

import re
from typing import get_args

from ehr.readers.sheets import column_key
from ehr.readers.tables.mapping import ONCE, Coded, Column, Layout, Role, Single

_CONVENTIONAL: dict[str, Role] = {role: role for role in (*get_args(Single), *get_args(Coded))}
_CONVENTIONAL |= {"gender": "sex", "dob": "birth_date", "date_of_birth": "birth_date", "birthdate": "birth_date"}
_CONVENTIONAL |= {"death_date": "death", "date_of_death": "death", "deathdate": "death", "dod": "death"}
_SINGULAR: dict[str, Role] = {"diagnosis": "diagnoses", "procedure": "procedures", "medication": "medications"}
_SINGULAR |= {"drug": "medications", "observation": "result_name"}
_IN_LONG: dict[str, Role] = {"rank": "rank", "time": "time", "value": "result_value", "unit": "result_unit"}
_IDENTIFYING = (
    r"(patient_|first_?|last_?|full_|family_|given_|middle_|sur)?name|initials|(home_|street_|e_?mail_)?address"
    r"|(tele)?phone(_number)?|mobile|e_?mail|ssn|mrn|nhs_n(o|umber)|zip(_?code)?|post(al)?_?code"
    r"|first|last|middle|maiden|prefix|suffix|drivers|fips|lat(itude)?|lon(gitude)?"
    r"|(\w+_)?(notes?|comments?|remarks?|free_?text|narrative)"
)
# Headers that are probably not observations, for a person to confirm. An outcome is never guessed.
_GUESSES: dict[Role, str] = {
    "patient_id": r"(patient|pat|pt|subject|person|participant|record|registry|study)_?(id|nbr|no\.?|num|number)?|id"
    r"|(member|bene|desynpuf)_?id|uniquepid",
    "encounter_id": r"(encounter|enc|visit|admission|hadm|stay|episode|case|claim|clm)_?(id|nbr|no\.?|num|number)"
    r"|encounter|patientunitstayid",
    "visit": r"redcap_(event_name|repeat_instance)|event_name",
    "start": r"((visit|admission|admit|encounter|start|biopsy|baseline|index)_?)?date(time)?|admittime|admitted",
    "age": r"age_(\(?(in_)?(years|yrs|y)\)?|at_\w+)",
    "diagnoses": r"((primary|principal|secondary|main)_)?(diag(nos[ie]s)?|dx|icd_?(9|10)?(_?cm)?)(_?codes?)?_?\d*",
    "procedures": r"proc(edures?)?(_?codes?)?_?\d*",
    "medications": r"(drugs?|meds?|medications?|atc)(_?codes?)?_?\d*",
    "ignore": rf"{_IDENTIFYING}|(\w+_)?date(_\w+)?|redcap_\w+|\w+_timestamp",
}
_OF_PERSON = {"patient_id", "birth_date", "sex", "death", "followed_until", "ignore"}
KNOWN_HEADERS = {*_CONVENTIONAL, *_SINGULAR}


def is_long(header: list[str]) -> bool:
    """Whether a conventional table may give an encounter several rows."""
    keys = set(map(column_key, header))
    return "patient_id" not in keys or bool(keys & _SINGULAR.keys())


def roles_of(header: list[str], *, long: bool) -> list[tuple[Role, bool]]:
    """Each column's role by its name, and whether that is certain."""
    keys = set(map(column_key, header))
    known = _CONVENTIONAL | _SINGULAR | (_IN_LONG if long else {})
    if not (long and {"observation", "value"} <= keys):
        known = {key: role for key, role in known.items() if not role.startswith("result_")}
    stated = set(map(known.get, keys))

    def role_of(name: str) -> tuple[Role, bool]:
        key = column_key(name)
        prefix = key.partition(":")[0].strip("_") if ":" in key else None
        if prefix in ("outcome", "tag"):
            return "outcome" if prefix == "outcome" else "tag", True
        if key in known:
            return known[key], True
        if "___" in name:  # one box of a REDCap checkbox field
            return "observation", True
        if key.endswith("_complete") and keys & {"record_id", "redcap_event_name"}:  # the status of a REDCap form
            return "ignore", True
        guess = next((role for role, pattern in _GUESSES.items() if re.fullmatch(pattern, key)), None)
        if (guess in get_args(Single) and guess in stated) or (guess == "visit" and "encounter_id" in stated):
            guess = None if guess == "age" else "ignore"
        return (guess, guess == "ignore") if guess else ("observation" if key else "ignore", True)

    return list(map(role_of, header))


def conventional(header: list[str]) -> tuple[Layout, str] | None:
    """The layout of a table that needs no mapping, and whether it has encounters, patients or long rows."""
    roles = roles_of(header, long=is_long(header))
    found = [role for role, _ in roles]
    if not all(certain for _, certain in roles) or any(found.count(role) > 1 for role in ONCE):
        return None
    if "encounter_id" in found:
        shape = "long" if is_long(header) else "encounters"
    elif "patient_id" in found and is_long(header) and "time" in found and "start" not in found:
        shape = "long"
    elif "patient_id" in found and not is_long(header) and not {"start", "end", "sequence"} & set(found):
        shape = "patients"
    else:
        return None
    return Layout(columns={name: [Column(role=role)] for name, role in zip(header, found, strict=True)}), shape


def stands_alone(layout: Layout, shape: str) -> bool:
    """Whether a conventional table is plain with no table of encounters beside it, as a night's changes may come."""
    roles = set(layout.roles())
    if shape == "patients":  # with any other column it may as well be a registry, with one encounter in each row
        return roles <= _OF_PERSON
    facts = {*get_args(Coded), "result_name", "outcome", "tag"}
    return "patient_id" in roles or (bool(roles & facts) and not roles & (set(get_args(Single)) - {"encounter_id"}))
