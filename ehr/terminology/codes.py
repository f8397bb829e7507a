"""How a code is spelt: `system:code`, with ICD codes in capitals and dotted."""

import re
from functools import lru_cache

_CODE = re.compile(r"\s*([A-Za-z][A-Za-z0-9_.-]*)\s*:\s*(.*)", re.DOTALL)
_ICD10 = re.compile(r"([A-Z][0-9A-Z]{2})\.?([0-9A-Z]*)")
# The category, then the rest. A dot anywhere else does not match, so that 42.0 is never read as 420.
ICD = {"icd9cm": re.compile(r"([0-9]{3}|V[0-9]{2}|E[0-9]{3})\.?([0-9]*)"), "icd10cm": _ICD10, "icd10": _ICD10}
_IN_CAPITALS = {*ICD, "icd10pcs", "atc"}


@lru_cache(maxsize=1 << 17)
def normalize(code: str) -> str:
    """The one spelling of a code.

    >>> normalize("ICD10CM:i5023"), normalize("icd9cm:e8497"), normalize("icd9cm:0042")
    ('icd10cm:I50.23', 'icd9cm:E849.7', 'icd9cm:004.2')
    """
    parts = _CODE.fullmatch(code)
    if not parts or not parts[2]:
        raise ValueError("A code is written system:code, with both parts, such as icd10cm:I50.23 or icd9cm:428.0")
    system, value = parts[1].lower(), parts[2].rstrip()
    if system in _IN_CAPITALS:
        value = value.upper()
    if system in ICD and (icd := ICD[system].fullmatch(value)):
        value = f"{icd[1]}.{icd[2]}" if icd[2] else icd[1]
    return f"{system}:{value}"


def system_of(code: str) -> str:
    return code.partition(":")[0]
