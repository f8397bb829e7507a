"""ICD codes as coders write them: with marks, in pairs, and often with no system."""

import re
from functools import lru_cache

from ehr.terminology.codes import ICD, normalize
from ehr.terminology.trees import built_in
from ehr.timeline.diagnoses import icd_readings
from ehr.timeline.facts import ANY_ICD

_MARKS = "†‡*+!"
# German coders add a letter for certainty (A excluded, V suspected, Z past, G confirmed), and one for the side.
_LETTERS = re.compile(r"(?<=[\d†*+!-]) +([AVZG]? ?[LRB]?)(?=$|\s|[,;|])")


def without_marks(text: str, system: str) -> str:
    """The bare code, without a dagger, an asterisk, the `.-` of a category or the X that fills one to four places.

    >>> [without_marks(text, "icd10") for text in ("E11.3†", "J18.-", "I10X", "W19.XXXA")]
    ['E11.3', 'J18', 'I10', 'W19.XXXA']
    """
    code = text.strip().upper().rstrip(f"{_MARKS}.-\u2013 ")
    filled = re.fullmatch(r"([A-Z]\d\d)\.?X", code)
    # In ICD-10-CM an X can also hold the place of a later character, as in W19.XXXA.
    if filled and not (system == "icd10cm" and f"icd10cm:{filled[1]}.XXXA" in built_in("icd10cm")):
        return filled[1]
    return code or text


def split_codes(text: str) -> list[str]:
    """The codes of a pair or a list. One that is marked as excluded is no diagnosis.

    >>> split_codes("E11.30† H36.0*"), split_codes("E11.3+H36.0*"), split_codes("I21.9 A, I10 G")
    (['E11.30†', 'H36.0*'], ['E11.3+', 'H36.0*'], ['I10'])
    """
    text = _LETTERS.sub(lambda letters: "\0" if letters[1].startswith("A") else "", text)
    parts = re.split(rf"[|;\s]+|,(?!\d\d?\b(?!\.))|(?<=[{_MARKS}])(?=[A-Za-z])", text)
    return [part.replace(",", ".") for part in parts if part and not part.endswith("\0")]


@lru_cache(maxsize=1 << 16)
def icd_code(text: str, system: str = ANY_ICD) -> str | None:
    """A code in its system, or None for text that is no ICD code.

    With no system, a code that is in both revisions stays `icd:`, for its encounter's other codes to settle.

    >>> icd_code("4280"), icd_code("V10"), icd_code("649.9"), icd_code("E14.9")
    ('icd9cm:428.0', 'icd:V10', 'icd9cm:649.9', 'icd10:E14.9')
    """
    code = without_marks(text, system)
    if system != ANY_ICD:
        return normalize(f"{system}:{code}") if ICD[system].fullmatch(code) else None
    if readings := icd_readings(code):
        return readings[0] if len(readings) == 1 else f"{ANY_ICD}:{code}"
    if (parts := ICD["icd9cm"].fullmatch(code)) and len(parts[2]) < 3 and f"icd9cm:{parts[1]}" in built_in("icd9cm"):
        return normalize(f"icd9cm:{code}")
    # The WHO's ICD-10 has categories that ICD-10-CM lacks.
    return normalize(f"icd10:{code}") if re.fullmatch(r"[A-Z]\d\d\.?\d{0,2}", code) else None


def is_ruled_out(text: str) -> bool:
    """Whether a code in the text is marked as excluded."""
    return any(letters[1].startswith("A") for letters in _LETTERS.finditer(text))
