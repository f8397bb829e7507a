"""Laboratory units: their spellings, and conversion between them.

General unit libraries read K/uL as kelvin and know no molar masses, so a small table for each analyte does the work.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple


class Analyte(NamedTuple):
    names: str
    grams_per_mole: float | None = None
    charge: int | None = None


class Atom(NamedTuple):
    spelling: str
    kind: str
    size: float


# Names are LOINC codes, MIMIC item ids and words. In a ratio to creatinine, the moles are creatinine's.
ANALYTES = (
    Analyte("2160-0 38483-4 14682-9 59826-8 2161-8 50912 creatinine creat crea scr", 113.12),
    Analyte("9318-7 14959-1 32294-1 2890-2 albumin_creatinine protein_creatinine acr uacr upcr", 113.12),
    Analyte("2345-7 2339-0 1558-6 14749-6 15074-8 14771-0 41653-7 50931 50809 glucose glu", 180.16),
    Analyte("3094-0 6299-2 14937-7 51006 bun urea_nitrogen", 28.014),
    Analyte("3091-6 22664-7 urea", 60.06),
    Analyte("3084-1 14933-6 51007 uric_acid urate", 168.11),
    Analyte("2093-3 14647-2 2085-9 14646-4 2089-1 13457-7 18262-6 22748-8 39469-2 50907 cholesterol", 386.65),
    Analyte("50904 50905 50906 hdl ldl hdl_c ldl_c hdl_cholesterol ldl_cholesterol", 386.65),
    Analyte("2571-8 14927-8 51000 triglycerides triglyceride tg", 885.7),
    Analyte("1975-2 14631-6 1968-7 14629-0 50885 50883 bilirubin", 584.66),
    Analyte("718-7 59260-0 51222 hemoglobin haemoglobin hb hgb", 16114.5),  # by convention, the monomer
    Analyte("1751-7 54347-0 50862 albumin", 66500),
    Analyte("2524-7 14118-4 32693-4 50813 lactate", 90.08, 1),
    Analyte("2951-2 2947-0 50983 sodium na", 22.99, 1),
    Analyte("2823-3 6298-4 50971 potassium k", 39.098, 1),
    Analyte("2075-0 2069-3 50902 chloride cl", 35.45, 1),
    Analyte("1963-8 1959-6 2028-9 20565-8 50882 bicarbonate hco3 co2", 61.017, 1),
    Analyte("33037-3 10466-1 1863-0 50868 anion_gap", None, 1),
    Analyte("17861-6 2000-8 49765-1 1994-3 1995-0 50893 50808 calcium ca", 40.078, 2),
    Analyte("19123-9 2601-3 50960 magnesium", 24.305, 2),
    Analyte("2777-1 14879-1 50970 phosphate phosphorus", 30.974),
    Analyte("2498-4 14798-3 50952 iron", 55.845),
    Analyte("3024-7 14920-3 50995 thyroxine t4 ft4", 776.87),
    Analyte("2132-9 14685-2 51010 vitamin_b12 b12", 1355.4),
    Analyte("1989-3 62292-8 vitamin_d", 400.64),
)
_HBA1C = Analyte("4548-4 17856-6 59261-8 50852 hba1c a1c hemoglobin_a1c haemoglobin_a1c")
_BY_NAME = {name: analyte for analyte in (*ANALYTES, _HBA1C) for name in analyte.names.split()}
_QUALIFIERS = {"serum", "plasma", "blood", "urine", "total", "free", "direct", "fasting", "ionized", "level", "ratio"}
_QUALIFIERS |= {"baseline", "admission", "s", "p", "lab"}

_PREFIXES = {"": 1.0, "k": 1e3, "d": 1e-1, "c": 1e-2, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_BASES = {
    "g": ("mass", 1.0),
    "mol": ("moles", 1.0),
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
        (r"\{1\.73_?m2\}", "1.73m2"),
        (r"\{[^}]*\}|[\[\]()]|_av|_i\b", ""),  # UCUM's annotations and brackets
        (r"\bm\^2", "m2"),
        (r"(?<=\d)m\^2", "m2"),
        (r"1,73", "1.73"),
        (r"μ|\bmicro|\bmc(?=[gl]\b|mol)", "u"),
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
        (r"(?<=/)(24h|24hr|day)$", "d"),
        (r"^(#|1|cells|beats|breaths|insp)(?=/)", ""),
        (r"^bpm$", "/min"),
        (r"^percent$", "%"),
        (r"^torr$", "mmhg"),
        (r"^(°c|degc|c|celsius)$", "cel"),
        (r"^(°f|f|fahrenheit)$", "degf"),
    )
]
# (from, to): slope and intercept
_LINEAR = {("Cel", "degF"): (1.8, 32.0), ("L/L", "%"): (100.0, 0.0)}
_HBA1C_LINEAR = {("mmol/mol", "%"): (0.09148, 2.152)}  # the NGSP's master equation
# Blood counts in Europe: G is giga and T is tera.
_COUNTS = {"g/L": "10*9/L", "t/L": "10*12/L"}


def _atom(text: str) -> Atom:
    if power := re.fullmatch(r"10\*(\d\d?)", text):
        return Atom(text, "count", 10.0 ** int(power[1]))
    return _ATOMS.get(text) or Atom(text, text, 1)


@lru_cache(maxsize=4096)
def normal_unit(unit: str) -> str:
    """One spelling for each unit: `MG/DL` is `mg/dL`, and `K/µL` is `10*3/uL`."""
    text = "".join(unicodedata.normalize("NFKC", unit).split())
    text = re.sub(r"^([munμ])M$", r"\1mol/L", text).lower()
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return "/".join(_atom(part).spelling for part in text.split("/"))


def _analyte(name: str) -> Analyte | None:
    words = re.findall(r"\d+-\d\b|[a-z0-9]+", name.rpartition(":")[2].lower())
    return _BY_NAME.get("_".join(word for word in words if word not in _QUALIFIERS))


def _measure(unit: str, analyte: Analyte | None) -> tuple[list[str], float]:
    """A unit's kinds, numerator first, and its size. Amounts become masses where the analyte allows."""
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


@lru_cache(maxsize=16384)
def _line(name: str, unit: str, target: str) -> tuple[float, float] | None:
    unit, target, analyte = normal_unit(unit), normal_unit(target), _analyte(name)
    linear = _HBA1C_LINEAR if analyte is _HBA1C else _LINEAR
    if (unit, target) in linear:
        return linear[unit, target]
    if (target, unit) in linear:
        slope, intercept = linear[target, unit]
        return 1 / slope, -intercept / slope
    if analyte is None and any(side.startswith(("10*", "/")) for side in (unit, target)):
        unit, target = _COUNTS.get(unit, unit), _COUNTS.get(target, target)
    (kinds, size), (target_kinds, target_size) = _measure(unit, analyte), _measure(target, analyte)
    # Rounding makes equal units, such as 10*3/uL and 10*9/L, give exactly the value back.
    return (float(f"{size / target_size:.12g}"), 0.0) if kinds == target_kinds else None


def convert(name: str, value: float, unit: str, target: str) -> float | None:
    """The observation `name`'s value in the unit `target`, or None if it cannot be converted."""
    line = (1.0, 0.0) if unit == target else _line(name, unit, target)
    return None if line is None else value * line[0] + line[1]


def is_unit(text: str) -> bool:
    """Whether the text is a unit that is known here, such as `mg/dl` or `%`."""
    parts = normal_unit(text).lower().split("/")
    return any(parts) and all(part in _ATOMS or part in ("%", "m2", "1.73m2") or part[:3] == "10*" for part in parts)
