"""Diagnoses whose source does not say whether they are ICD-9 or ICD-10."""

from functools import lru_cache

from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.trees import built_in
from ehr.timeline.facts import ANY_ICD

_REVISIONS = ("icd9cm", "icd10cm")
_OPEN = f"{ANY_ICD}:"


@lru_cache(maxsize=1 << 16)
def icd_readings(text: str) -> tuple[str, ...]:
    """What a code with no system can be: the trees that list it, else ICD-10-CM, which grows, by its category."""
    codes = [normalize(f"{system}:{text}") for system in _REVISIONS if ICD[system].fullmatch(text.upper())]
    listed = tuple(code for code in codes if code in built_in(system_of(code)))
    return listed or tuple(code for code in codes if len(text) <= 8 and code.partition(".")[0] in built_in("icd10cm"))


def with_systems(codes: list[str]) -> list[str]:
    """A code that is in both revisions takes that of the visit's other codes. If they do not settle it, it goes."""
    if not any(code.startswith(_OPEN) for code in codes):
        return codes
    choices = [icd_readings(code.removeprefix(_OPEN)) if code.startswith(_OPEN) else (code,) for code in codes]
    systems = {system_of(choice[0]) for choice in choices if len(choice) == 1}
    choices = [c if len(c) == 1 else tuple(code for code in c if system_of(code) in systems) for c in choices]
    return [choice[0] for choice in choices if len(choice) == 1]
