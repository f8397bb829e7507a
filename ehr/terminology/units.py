"""Laboratory units: their spellings, and conversion between them.

General unit libraries read K/uL as kelvin and know no molar masses, so this module does the work itself.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from ehr.terminology.analytes import SPECIMENS, Analyte, find


class Atom(NamedTuple):
    spelling: str
    kind: str
    size: float


_PREFIXES = {"": 1.0, "k": 1e3, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_BASES = {
    "g": ("mass", 1.0),
    "mol": ("moles", 1.0),
    "Osm": ("moles", 1.0),
    "Eq": ("charge", 1.0),
    "L": ("volume", 1.0),
    "m": ("length", 1.0),
    "U": ("activity", 1.0),
    "kat": ("activity", 6e7),
    "Pa": ("pressure", 1.0),
    "s": ("time", 1.0),
}
_OTHERS = {
    "": Atom("", "count", 1),
    "mm3": Atom("uL", "volume", 1e-6),
    "min": Atom("min", "time", 60),
    "h": Atom("h", "time", 3600),
    "d": Atom("d", "time", 86400),
    "lb": Atom("lb", "mass", 453.59237),
    "oz": Atom("oz", "mass", 28.349523125),
    "in": Atom("in", "length", 0.0254),
    "ft": Atom("ft", "length", 0.3048),
    "mmhg": Atom("mmHg", "pressure", 133.322387415),
    "cel": Atom("Cel", "Cel", 1),
    "degf": Atom("degF", "degF", 1),
}
_ATOMS = _OTHERS | {
    (prefix + base).lower(): Atom(prefix + base, kind, size * scale)
    for prefix, scale in _PREFIXES.items()
    for base, (kind, size) in _BASES.items()
}
# Applied in order to the whole unit, once it is in lower case and without spaces.
_SPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(1|1/1|\{?(ratio|inr|fraction|index)\}?)$", "ratio"),
        (r"^(\[ph\]|ph(units?)?)$", "pH"),
        (r"\{?1[.,]73[_.]?(m(\^|\*\*?)?2|sq\.?m)\}?", "1.73m2"),
        (r"/\(min[.*x\u00d7]1\.73m2\)", "/min/1.73m2"),
        (r"\{[^}]*\}|[\[\]()]|_av|_i\b", ""),  # UCUM's annotations and brackets
        (r"(?<![a-z])m(\^|\*\*?)2", "m2"),
        (r"1,73", "1.73"),
        (r"(?<=[gl])(creat(inine)?|crea|cre?)$", ""),
        (r"μ|\bmicro|\bmc(?=[gl]\b|mol|eq|kat|i?u\b|units?\b)", "u"),
        (r"\b(k|thou|thous|thousand)(?=/(ul|mm\^?3|cumm))", "10*3"),
        (r"\b(m|mil|mill|million)(?=/(ul|mm\^?3|cumm))", "10*6"),
        (r"^[x\u00d7*]?10(?:\*\*|[*^e])?([369]|12)(?=/)", r"10*\1"),
        (r"\b(cumm|cmm|mm\^3)", "mm3"),
        (r"(iu|units?)\b", "u"),
        (r"\b(gm|grams?)\b", "g"),
        (r"\blbs\b", "lb"),
        (r"\binch(es)?\b", "in"),
        (r"\b(sec|secs|seconds?)\b", "s"),
        (r"\bminutes?\b", "min"),
        (r"\b(hr|hours?)\b", "h"),
        (r"(?<=/)(24\.?(h|hrs?|hours?)|day)$", "d"),
        (r"^(#|1|cells|beats|breaths|insp)(?=/)", ""),
        (r"^bpm$", "/min"),
        (r"^percent$", "%"),
        (r"^torr$", "mmhg"),
        (r"^(°c|degc|c|celsius)$", "cel"),
        (r"^(°f|f|fahrenheit)$", "degf"),
    )
]
# (from, to): slope and intercept
_LINEAR = {("Cel", "degF"): (1.8, 32.0), ("L/L", "%"): (100.0, 0.0), ("ratio", "%"): (100.0, 0.0)}
_HBA1C_LINEAR = {("mmol/mol", "%"): (0.09148, 2.152)}  # the NGSP's master equation
# Blood counts in Europe: G is giga and T is tera.
_COUNTS = {"g/L": "10*9/L", "t/L": "10*12/L"}
# D-dimer is weighed as fibrinogen equivalents or as itself. One fibrinogen makes about half its mass of D-dimer.
_D_DIMER = {"{FEU}": 1.0, "{DDU}": 2.0}
_D_DIMER_WORD = re.compile(r"[{(\[]?(feu|ddu)[})\]]?")
_UREA = ("loinc:3091-6", "loinc:3094-0")


def _atom(text: str) -> Atom:
    if power := re.fullmatch(r"10\*(\d\d?)", text):
        return Atom(text, "count", 10.0 ** int(power[1]))
    return _ATOMS.get(text) or Atom(text, text, 1)


@lru_cache(maxsize=4096)
def normal_unit(unit: str) -> str:
    """One spelling for each unit: `MG/DL` is `mg/dL`, and `K/µL` is `10*3/uL`."""
    text = "".join(unicodedata.normalize("NFKC", unit).split())
    text = re.sub(r"^([munμ])M$", r"\1mol/L", text).lower()
    basis = _D_DIMER_WORD.search(text)
    text = _D_DIMER_WORD.sub("", text)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    first, *rest = (_atom(part).spelling for part in text.split("/"))
    return "/".join([f"{first}{{{basis[1].upper()}}}" if basis else first, *rest])


def unit_of(name: str, unit: str) -> str:
    """The unit given or, failing that, the one that the name implies.

    >>> unit_of("loinc:14682-9", ""), unit_of("local:temperature_f", ""), unit_of("loinc:48066-5", "ng/mL")
    ('umol/L', 'degF', 'ng{DDU}/mL')
    """
    implied = match.unit if (match := find(name)) else ""
    if implied in _D_DIMER:
        return normal_unit(unit + implied) if unit and not _D_DIMER_WORD.search(unit.lower()) else unit
    return unit or implied


def _measure(unit: str, analyte: Analyte | None) -> tuple[list[str], float]:
    """A unit's dimensions, numerator first, and its size. Moles become mass where the molar mass is known."""
    kinds, total = [], 1.0
    for place, part in enumerate(unit.split("/")):
        _, kind, size = _atom(part.lower())
        if analyte and kind == "charge" and analyte.charge:
            kind, size = "moles", size / analyte.charge
        if analyte and kind == "moles" and analyte.grams_per_mole:
            kind, size = "mass", size * analyte.grams_per_mole
        kinds.append(kind)
        total = total / size if place else size
    return kinds, total


def _basis(unit: str) -> tuple[str, float | None]:
    """A normal unit without its D-dimer basis, and that basis in fibrinogen equivalents."""
    return next(((unit.replace(word, ""), size) for word, size in _D_DIMER.items() if word in unit), (unit, None))


@lru_cache(maxsize=16384)
def _line(name: str, unit: str, target: str) -> tuple[float, float] | None:
    """The slope and intercept of a conversion."""
    match = find(name) or find(name, SPECIMENS)
    analyte, usual = (match.analyte, match.analyte.units[0]) if match else (None, "")
    (unit, basis), (target, target_basis) = _basis(normal_unit(unit)), _basis(normal_unit(target))
    if {unit, target} <= ({"", "pH", "U"} if usual == "pH" else {"", "ratio"}):
        return 1.0, 0.0
    linear = _HBA1C_LINEAR if analyte and analyte.title == "HbA1c" else _LINEAR
    if (unit, target) in linear:
        return linear[unit, target]
    if (target, unit) in linear:
        slope, intercept = linear[target, unit]
        return 1 / slope, -intercept / slope
    if (not usual or usual.startswith("10*")) and any(side.startswith(("10*", "/")) for side in (unit, target)):
        unit, target = _COUNTS.get(unit, unit), _COUNTS.get(target, target)
    (kinds, size), (target_kinds, target_size) = _measure(unit, analyte), _measure(target, analyte)
    if "ratio" in (unit, target):  # it equals a quotient of like things, such as mg/mg
        kinds, target_kinds = (["ratio"] if k[1:] == k[:1] else k for k in (kinds, target_kinds))
    if basis and target_basis:
        size *= basis / target_basis
    # Rounding makes equal units, such as 10*3/uL and 10*9/L, give exactly the value back.
    return (float(f"{size / target_size:.12g}"), 0.0) if kinds == target_kinds else None


def convert(name: str, value: float, unit: str, target: str) -> float | None:
    """The observation `name`'s value in the unit `target`, or None if it cannot be converted."""
    line = (1.0, 0.0) if unit == target else _line(name, unit, target)
    return None if line is None else value * line[0] + line[1]


def stand_in(name: str, value: float, unit: str) -> tuple[str, float, str] | None:
    """Urea as urea nitrogen, or the reverse: a name, value and unit. Their masses differ, and their moles do not."""
    match = find(name)
    if not match or match.analyte.name not in _UREA:
        return None
    moles = convert(name, value, unit_of(name, unit), "mmol/L")
    return None if moles is None else (_UREA[match.analyte.name == _UREA[0]], moles, "mmol/L")


def is_unit(text: str) -> bool:
    """Whether the text is a unit that is known here, such as `mg/dl` or `%`."""
    parts = _basis(normal_unit(text))[0].lower().split("/")
    return any(parts) and all(part in _ATOMS or part in ("%", "m2", "1.73m2") or part[:3] == "10*" for part in parts)
