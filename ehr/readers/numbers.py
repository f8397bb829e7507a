"""Numbers as people and spreadsheets spell them."""

import math
import re
from collections.abc import Iterable

from ehr.readers.reading import BadValue

_GAPS = "' \u2019\xa0\u202f\u2009"
_WITH = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_GAPS}][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", other + _GAPS) for mark, other in (".,", ",.")}
_WHOLE = re.compile(r"[-+]?[0-9]{1,15}")
_USUAL = re.compile(r"-?[0-9]{1,15}\.[0-9]{1,20}")


def _marks(text: str) -> list[str]:
    return [mark for mark, pattern in _WITH.items() if pattern.fullmatch(text)]


def marks_shown(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers prove: a comma for 1,4, and nothing for 1,400."""
    return {marks[0] for text in texts if len(marks := _marks(text.lstrip("<>=≤≥ "))) == 1}


def number(text: str, mark: str | None = ".") -> int | float | None:
    """None for text that is no number. `mark` is the decimal mark, for a number that could have either."""
    if mark == "." and _USUAL.fullmatch(text):
        return float(text)
    if _WHOLE.fullmatch(text):
        return int(text)
    text = text.replace("\u2212", "-")
    marks = _marks(text) if len(text) < 60 else []
    if not marks:
        return None
    if len(marks) == 1 or not re.search("[.,]", text):
        mark = marks[0]
    if mark is None:
        raise BadValue(text, 'is ambiguous: set decimal = "." or "," in a mapping')
    plain = text.translate(_TO_PLAIN[mark])
    value = int(plain) if _WHOLE.fullmatch(plain) else float(plain)
    return value if math.isfinite(value) else None
