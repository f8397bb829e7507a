"""Cells of diagnoses, procedures and drugs."""

import re
from collections.abc import Callable
from functools import lru_cache, partial

from ehr.readers.answers import NONE_KNOWN, NOTHING_KNOWN, UNANSWERED, is_unanswered, says_none
from ehr.readers.diagnoses import icd_code, is_ruled_out, split_codes
from ehr.readers.reading import BadValue
from ehr.readers.tables.evidence import TRUTH
from ehr.readers.tables.mapping import Column
from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.drugs import is_atc, ndc, treatment
from ehr.terminology.trees import Terminology
from ehr.timeline.facts import ANY_ICD

_NAMED = re.compile(r"([A-Za-z][A-Za-z0-9_.-]*)\s*:\s*(\S.*)")
_SEPARATOR = re.compile(r"[|;\n]|(?:,\s*|\s+)(?=[A-Za-z][\w.-]*:\S)")
_OTHER_REVISION = {"icd9cm": "icd10cm", "icd10cm": "icd9cm"}


class LeftOut(str):
    """Stands for a value that is not kept. Its text is the cause, by which the summary counts it."""


def _diagnosis(text: str, system: str) -> str:
    if system != ANY_ICD and not re.search(r"\d", text):  # such as the title that follows a code
        return LeftOut("words among ICD codes")
    if re.fullmatch(r"[\d.]+[eE]\+\d*", text):
        raise BadValue(text, "is a code that a spreadsheet has made a number: export it again, with the column as text")
    if code := icd_code(text, system):
        return code
    if system == ANY_ICD:
        raise BadValue(text, "is no ICD code: write codes as system:code, or give the column a system")
    if system == "icd9cm" and re.fullmatch(r"\d\d?([.,]\d+)?", text):
        raise BadValue(text, "has lost its leading zeros: give the column pad = 3 in a mapping")
    # Claims changed from ICD-9 to ICD-10 within one column, and eICU gives each diagnosis in both.
    other = icd_code(text) if system in _OTHER_REVISION else None
    return other if other and system_of(other) == _OTHER_REVISION[system] else normalize(f"{system}:{text}")


def _drug(text: str, system: str, terminology: Terminology) -> str:
    if system == "ndc":
        return treatment([ndc(text)], None, terminology) or LeftOut("drugs with no name or code")
    if not system and not re.search(r"[^\W\d_]", text):
        raise BadValue(text, "is no drug's name: write codes as system:code, or give the column a system")
    if system or is_atc(text):
        return normalize(f"{system or 'atc'}:{text}")
    return treatment([], text, terminology) or LeftOut("drugs with no name or code, and flushes and diluents")


def _code(column: Column, terminology: Terminology, text: str) -> str:
    if column.pad and re.match(r"\d", text):
        whole, dot, rest = text.partition(".")
        text = whole.zfill(column.pad) + dot + rest
    system, named = (column.system or "").lower(), _NAMED.fullmatch(text)
    if named and system in ("", named[1].lower()):
        system, text = named[1].lower(), named[2]
    elif says_none(text) or is_unanswered(text):
        return LeftOut(NOTHING_KNOWN if says_none(text) else UNANSWERED)
    elif text.casefold() in TRUTH and len(text) > 1:
        raise BadValue(text, "is an answer, and no code: give the column a role such as has_medication, with a `code`")
    if f"{system}:{text}" in NONE_KNOWN:
        return LeftOut(NOTHING_KNOWN)
    if column.role == "medications":
        return _drug(text, system, terminology)
    if column.role == "diagnoses" and system in ("", ANY_ICD, *ICD):
        return _diagnosis(text, system or ANY_ICD)
    return normalize(f"{system or 'local'}:{text}")


def _parts(text: str, column: Column) -> list[str]:
    """A comma or space separates codes before another `system:`, and a comma separates drugs' names."""
    if column.separator:
        return text.split(column.separator)
    if column.system == "atc" or (column.role == "medications" and not column.system and ":" not in text):
        return [part.replace(",", ".") for part in re.split(r"[|;\n]|,(?!\d\d?\b(?!\.)|\d{3}\b)", text)]
    return _SEPARATOR.split(text)


def _part_codes(column: Column, terminology: Terminology, part: str) -> list[str]:
    """Among ICD codes a space or a comma separates too, and one `system:` may stand before several."""
    named = _NAMED.fullmatch(part)
    system, codes = (f"{named[1]}:", named[2]) if named else ("", part)
    icd = column.role == "diagnoses" and (system[:-1] or column.system or ANY_ICD).lower() in (ANY_ICD, *ICD)
    if not icd or says_none(part) or is_unanswered(part):
        return [_code(column, terminology, part)]
    found = [_code(column, terminology, system + code) for code in split_codes(codes)]
    return found + [LeftOut("diagnoses that were ruled out")] * is_ruled_out(codes)


def _codes(column: Column, read: Callable[[str], list[str]], text: str) -> list[str]:
    codes = [code for part in map(str.strip, _parts(text, column)) if part for code in read(part)]
    if column.system in _OTHER_REVISION and column.system in map(system_of, codes):
        repeated = LeftOut("diagnoses that a cell gives again in the other revision of ICD")
        return [repeated if system_of(it) == _OTHER_REVISION[column.system] else it for it in codes]
    return codes


def codes_reader(column: Column, terminology: Terminology) -> Callable[[str], list[str]]:
    return partial(_codes, column, lru_cache(1 << 14)(partial(_part_codes, column, terminology)))
