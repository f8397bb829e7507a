"""Common results, each known by its LOINC codes, its MIMIC items and its plain names."""

import re
from collections.abc import Collection
from functools import cache, lru_cache
from typing import NamedTuple

from ehr.terminology import shipped

# Words that leave the analyte the same.
_FILLER = frozenset({"serum", "plasma", "blood", "whole", "level", "count", "lab", "s", "p", "in", "of"})
# These name another variable, with the same limits.
TIMES = frozenset({"baseline", "admission", "peak", "first", "last", "initial", "max", "min"})
# These name another result, with the same molar mass.
SPECIMENS = TIMES | {"urine", "total", "free", "direct", "fasting", "ionized", "ratio", "csf"}
_FINDINGS = ("history", "reason")  # in these systems, `weight` is a complaint and not a measurement
_UNIT_WORDS = {"c": "Cel", "celsius": "Cel", "f": "degF", "fahrenheit": "degF", "lbs": "lb", "bpm": "/min"}
_UNIT_WORDS |= {"pct": "%", "percent": "%"}


class Limits(NamedTuple):
    """In the usual unit. Beyond `low` and `high` a value is extreme, and beyond `least` and `most` impossible."""

    least: float
    low: float
    typical: float
    high: float
    most: float


class Analyte(NamedTuple):
    name: str  # its first LOINC code
    title: str
    units: tuple[str, ...]  # the usual one first
    grams_per_mole: float | None  # in a ratio to creatinine, creatinine's
    charge: int | None
    limits: Limits
    synonyms: tuple[str, ...]


class Match(NamedTuple):
    """`unit` is the one that the name implies, as a molar LOINC code or `weight_kg` does, or else empty."""

    analyte: Analyte
    unit: str = ""


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower().replace("haem", "hem").replace("ised", "ized"))


def _key(words: list[str], ignoring: Collection[str] = ()) -> str:
    return " ".join(sorted(word for word in words if word not in _FILLER and word not in ignoring))


@cache
def _known() -> dict[str, Match]:
    known: dict[str, Match] = {}
    for title, units, chemistry, limits, loinc, items, names in shipped.rows("analytes"):
        mass, charge, *_ = [*chemistry.split(), "-", "-"]
        codes = [f"loinc:{code}".partition("=")[::2] for code in loinc.split()]
        entry = Analyte(
            codes[0][0],
            title,
            tuple(units.split()),
            None if mass == "-" else float(mass),
            None if charge == "-" else int(charge),
            Limits(*map(float, limits.split())),
            tuple(filter(None, names.split(", "))),
        )
        known |= {code: Match(entry, unit) for code, unit in codes}
        known |= {f"mimic:{item}": Match(entry) for item in items.split()}
        known |= {_key(_words(name)): Match(entry) for name in (title, *entry.synonyms)}
    return known


def _by_words(words: list[str], ignoring: Collection[str]) -> Match | None:
    """A plain name, which may end in its unit."""
    for end in range(max(1, len(words) - 3), len(words) + 1):
        if match := _known().get(_key(words[:end], ignoring)):
            if not (suffix := "".join(words[end:])):
                return match
            units = match.analyte.units
            spelt = {"".join(_words(unit)): unit for unit in units}
            if (unit := spelt.get(suffix) or _UNIT_WORDS.get(suffix)) in units:
                return Match(match.analyte, unit or "")
    return None


@lru_cache(1 << 14)
def find(name: str, ignoring: frozenset[str] = frozenset()) -> Match | None:
    """What an observation's name measures. A plain name may have any system, and its words any order."""
    system, _, value = name.strip().rpartition(":")
    if re.fullmatch(r"\d+-\d", value):
        return _known().get(f"loinc:{value}")
    if value.isdigit():
        return _known().get(f"{system.lower()}:{value}")
    if system.lower() in _FINDINGS:
        return None
    value = value.replace("\u00b5", "u").replace("\u03bc", "u")
    spellings = (value, re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", value))
    return next(filter(None, (_by_words(_words(spelling), ignoring) for spelling in spellings)), None)


def analyte(name: str) -> str:
    """One name for all of an analyte's names. Any other name stays as it is.

    >>> analyte("mimic:50912"), analyte("loinc:14682-9"), analyte("local:serum_creatinine"), analyte("local:nyha")
    ('loinc:2160-0', 'loinc:2160-0', 'loinc:2160-0', 'local:nyha')
    """
    match = find(name)
    return match.analyte.name if match else name


def every() -> list[Analyte]:
    return list(dict.fromkeys(match.analyte for match in _known().values()))
