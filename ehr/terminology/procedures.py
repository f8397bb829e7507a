"""The hierarchies of ICD-10-PCS and of ICD-9-CM's procedures, in both of which a code's prefixes are its ancestors."""

import re
from functools import cache

from ehr.terminology.shipped import table

# ICD-10-PCS: section, body system, operation, body part and the whole code. ICD-9-CM has chapters above these.
LENGTHS = {"icd10pcs": (1, 2, 3, 4, 7), "icd9proc": (2, 3, 4)}
_FORMS = {"icd10pcs": re.compile(r"[0-9A-Z]{1,7}"), "icd9proc": re.compile(r"[0-9]{2,4}")}


@cache
def _chapters() -> list[str]:
    return [row[0] for row in table("icd9proc") if "-" in row[0]]


def undotted(code: str) -> str:
    """The readers write ICD-9-CM's procedure 38.93 as `icd9proc:3893`, and a user may well type the dot."""
    return re.sub(r"^(icd9proc:[0-9]{2})\.(?=[0-9]{0,2}$)", r"\1", code)


def parent(code: str) -> str | None:
    system, _, value = code.partition(":")
    if not _FORMS[system].fullmatch(value):
        return None
    if length := max((length for length in LENGTHS[system] if length < len(value)), default=0):
        return f"{system}:{value[:length]}"
    chapters = _chapters() if system == "icd9proc" else []
    return next((f"{system}:{chapter}" for chapter in chapters if chapter[:2] <= value <= chapter[3:]), None)


def title(code: str) -> str | None:
    system, _, value = code.partition(":")
    row = table(system).get(value)
    return row[0] if row else None
