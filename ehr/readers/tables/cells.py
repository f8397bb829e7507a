"""From a table's cells to values. A cell that could be read two ways takes the way of the cells around it."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from ehr.readers.assemble import ANY_ICD, icd_readings, quantity
from ehr.readers.dates import iso_date, order_shown
from ehr.readers.numbers import marks_shown, number
from ehr.readers.reading import BadValue
from ehr.readers.tables.mapping import Column, Mapping
from ehr.terminology.codes import normalize
from ehr.terminology.drugs import drug_by_name, ndc, treatment
from ehr.terminology.grades import grade
from ehr.terminology.trees import Terminology
from ehr.terminology.units import is_unit, normal_unit

IDS = ("patient_id", "encounter_id")
DATES = ("start", "birth_date", "time")
NUMBERS = ("age", "observation", "outcome", "result_value")
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "\\n", "<na>", "?", ".", "--", "\u2013", "\u2014"}
_MISSING |= {"#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!"}
_TRUTH = {"true": True, "yes": True, "y": True, "t": True, "wahr": True, "vrai": True, "ja": True, "oui": True}
_TRUTH |= {"false": False, "no": False, "n": False, "f": False, "falsch": False, "faux": False, "nein": False}
_TRUTH |= {"non": False}
_SEXES = {"f": "female", "w": "female", "woman": "female", "m": "male", "man": "male", "o": "other", "u": "unknown"}
_SEXES |= {sex: sex for sex in ("female", "male", "other", "unknown")}
_MEASURED = re.compile(r"([<>≤≥]=?)?\s*([-+\u2212]?[\d.,](?:[\d.,' \xa0\u202f]*\d)?)\s*(.*)")
_BAND = re.compile(r"[\[(]?\s*(\d+(?:\.\d+)?)\s*(?:-|\u2013|to|,\s*(?=.*[\])]$))\s*(\d+(?:\.\d+)?)\s*[\])]?")
_OPEN_BAND = re.compile(r"(?:>|>=|≥)\s*(\d+)|(\d+)\s*\+")


def bare(cell: str, column: Column) -> str:
    """A cell without its padding, and without the marks that make a spreadsheet keep it as text."""
    text = (cell if column.role in (*IDS, "tag") else unicodedata.normalize("NFKC", cell)).strip()
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text.removeprefix("'")


@dataclass
class Evidence:
    """What a column's cells show about how it is written."""

    orders: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)

    def add(self, cells: Iterable[str], column: Column, mapping: Mapping) -> None:
        missing = _missing(column, mapping)
        texts = [text for cell in cells if (text := bare(cell, column).casefold()) not in missing]
        if column.role in DATES:
            self.orders |= order_shown(texts)
        elif column.role in NUMBERS and not (column.values or column.order):
            self.marks |= marks_shown(texts)
            self.kinds |= {_kind(text) for text in texts if text not in ("-", "none")}
        elif column.role in IDS:
            self.kinds |= {_id_kind(text) for text in texts}


def _kind(text: str) -> str:
    return "truth" if text in _TRUTH else "number" if _MEASURED.match(text) and grade(text) is None else "text"


def _id_kind(text: str) -> str:
    if not re.fullmatch(r"[0-9]{16,300}", text):
        return "float" if re.fullmatch(r"-?\d+\.0+", text) else "other"
    return "rounded" if not text[15:].strip("0") or 2**53 < int(text) == int(float(text)) else "long"


def _missing(column: Column, mapping: Mapping) -> set[str]:
    named = {marker.strip().casefold() for marker in (*mapping.missing, *column.missing)}
    listed = {text.strip().casefold() for text in (*(column.values or ()), *(column.order or ()))}
    return (named | ({""} if column.role in IDS else _MISSING)) - listed


@dataclass(frozen=True)
class Style:
    order: str | None
    mark: str | None  # for 1.234 and 1,234; "" where only the first has a plain reading
    kinds: set[str]
    workbook: bool


def _number(text: str, style: Style) -> int | float | None:
    return number(text, style.mark or ("." if style.mark == "" and "," not in text else None))


def _identifier(text: str, column: Column, style: Style) -> str:
    rounded = style.workbook and "long" not in style.kinds and _id_kind(text) == "rounded"
    if rounded or re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", text):
        raise BadValue(text, "is an id that a spreadsheet has rounded: export it again, with the column as text")
    return (text.partition(".")[0] if style.kinds == {"float"} else text).zfill(column.pad)


def _amount(text: str, column: Column, style: Style) -> int | float:
    if (value := _number(text, style)) is not None:
        return int(value) if column.role in ("sequence", "rank") and value == int(value) else value
    if column.banded or column.role == "age":
        if band := _BAND.fullmatch(text):
            middle = (float(band[1]) + float(band[2])) / 2
            return int(middle) if middle.is_integer() else middle
        if band := _OPEN_BAND.fullmatch(text):
            return int(band[1] or band[2])
    raise BadValue(text, "is not a number: give it one under `values` in a mapping, or list it under `missing`")


def _truth_or_amount(text: str, column: Column, style: Style) -> bool | int | float:
    return _TRUTH[text.casefold()] if text.casefold() in _TRUTH else _amount(text, column, style)


def _result(text: str, column: Column, style: Style) -> Any:
    if column.banded:
        return _amount(text, column, style)
    if text.casefold() in ("-", "none") and "text" not in style.kinds:
        return None
    if text.casefold() in _TRUTH:  # beside other words, N may be a class and No a step on a scale
        plain = style.kinds == {"truth"} or len(text) > (3 if "text" in style.kinds else 1)
        return _TRUTH[text.casefold()] if plain else text
    if grade(text) is not None:
        return text.lower()
    if (value := _number(text, style)) is not None:
        return value
    parts = _MEASURED.fullmatch(text)
    if parts and (not parts[3] or is_unit(parts[3])) and (value := _number(parts[2], style)) is not None:
        return quantity(f"{parts[1]}{value}" if parts[1] else value, parts[3] and normal_unit(parts[3]))
    return text


def _code(column: Column, terminology: Terminology, text: str) -> str | None:
    if column.pad and re.match(r"\d", text):
        whole, dot, rest = text.partition(".")
        text = whole.zfill(column.pad) + dot + rest
    system = (column.system or "").lower()
    named = re.fullmatch(r"([A-Za-z][A-Za-z0-9_.-]*)\s*:\s*(\S.*)", text)
    if named and system in ("", named[1].lower()):
        system, text = named[1].lower(), named[2]
    if column.role == "medications":
        if not system and re.fullmatch(r"[A-Za-z](\d\d([A-Za-z]([A-Za-z](\d\d)?)?)?)", text):
            system = "atc"
        if system == "ndc":
            return treatment([ndc(text)], None, terminology)
        if not system and not drug_by_name(text):
            raise BadValue(text, "is no drug's name: write codes as system:code, or give the column a system")
        if not system:
            return treatment([], text, terminology)
    if column.role == "diagnoses" and system in ("", ANY_ICD):
        if not icd_readings(text):
            raise BadValue(text, "is no ICD code: write codes as system:code, or give the column a system")
        return f"{ANY_ICD}:{text}"
    if system == "icd9cm" and re.fullmatch(r"\d\d?([.,]\d+)?", text):
        raise BadValue(text, "has lost its leading zeros: give the column pad = 3 in a mapping")
    return normalize(f"{system or 'local'}:{text}")


def _codes(text: str, column: Column, code: Callable[[str], str | None]) -> list[str]:
    """A comma or space separates codes only before another `system:`, or among bare ICD codes."""
    if column.separator:
        parts = text.split(column.separator)
    else:
        parts = re.split(r"[|;\n]|(?:,\s*|\s+)(?=[A-Za-z][\w.-]*:\S)", text)
        icd = column.role == "diagnoses" and ":" not in text and (column.system or ANY_ICD).startswith(ANY_ICD)
        if icd or column.system == "atc" or (column.role == "medications" and not column.system and ":" not in text):
            parts = re.split(r"[|;\n]|,(?!\d\d?\b(?!\.))" + (r"|\s+" if icd else ""), text)
            parts = [part.replace(",", ".") for part in parts]
    return list(filter(None, map(code, filter(None, map(str.strip, parts)))))


def _flag(text: str, present: set[str]) -> bool:
    """Any other number is refused, since 2 means no as often as it is a dose."""
    key = text.casefold().removesuffix(".0")
    if key in present or key in _TRUTH or key in ("0", "1"):
        return key in present or _TRUTH.get(key, key == "1")
    raise BadValue(text, "is neither yes nor no: list it under `present`, or translate it under `values`")


def _sex(text: str) -> str:
    if sex := _SEXES.get(text.casefold()):
        return sex
    raise BadValue(text, "is not female, male, other or unknown: translate it under `values` in a mapping")


def _parser(column: Column, mapping: Mapping, style: Style, terminology: Terminology) -> Callable[[str], Any]:
    role = column.role
    if role in ("diagnoses", "procedures", "medications"):
        return partial(_codes, column=column, code=lru_cache(1 << 14)(partial(_code, column, terminology)))
    if role in DATES:
        return partial(iso_date, order=style.order)
    if role.startswith("has_"):
        return partial(_flag, present={"x", *(word.casefold() for word in mapping.present)})
    if role == "category":  # a model would read a bare number as an amount
        return lambda text: text if number(text) is None else f"code {text.removesuffix('.0')}"
    if role in ("sex", "tag", "result_name", "result_unit"):
        return _sex if role == "sex" else normal_unit if role == "result_unit" else str
    parse = {"age": _amount, "sequence": _amount, "rank": _amount, "observation": _result, "result_value": _result}
    return partial(_identifier if role in IDS else parse.get(role, _truth_or_amount), column=column, style=style)


def cell_reader(column: Column, mapping: Mapping, style: Style, terminology: Terminology) -> Callable[[str], Any]:
    """A function from one column's cells to their values, and to None where they are missing."""
    parse, missing = _parser(column, mapping, style, terminology), _missing(column, mapping)
    if column.role not in (*IDS, "observation", "category", "result_value", "tag"):
        missing |= {"-", "none"}
    listed = {text: place for place, text in enumerate(column.order or ())} | (column.values or {})
    values = {text.strip().casefold(): value for text, value in listed.items()}

    @lru_cache(maxsize=1 << 11)
    def read(cell: str) -> Any:
        text = bare(cell, column)
        key = text.casefold()
        if key in missing and key not in values:
            return None
        if not values:
            return parse(text)
        value = values.get(key, values.get(key.removesuffix(".0"), column.otherwise))
        if value is None:
            raise BadValue(text, "is not among the column's `values` or `order`: add it, or set `otherwise`")
        if value == "":
            return None
        return value if column.role in NUMBERS and type(value) is not str else parse(str(value))

    return read
