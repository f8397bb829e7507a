"""From a table's cells to values. A cell that could be read in two ways is read as the cells around it are."""

import math
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ehr.readers.answers import PERSONAL, UNANSWERED, is_personal, is_unanswered
from ehr.readers.dates import has_short_year, is_placeholder, iso_date
from ehr.readers.kinds import kind_in_words
from ehr.readers.numbers import number
from ehr.readers.reading import BadValue
from ehr.readers.tables.codes import LeftOut, codes_reader
from ehr.readers.tables.evidence import (
    IDS,
    MEASURED,
    NUMBERS,
    TRUTH,
    Style,
    bare,
    holds_dates,
    id_kind,
    missing_markers,
)
from ehr.readers.tables.mapping import SECONDS, TIMES, Column, Mapping
from ehr.terminology.grades import grade
from ehr.terminology.trees import Terminology
from ehr.terminology.units import is_unit, normal_unit
from ehr.timeline.facts import quantity

_SEXES = {"f": "female", "w": "female", "woman": "female", "m": "male", "man": "male", "o": "other", "u": "unknown"}
_SEXES |= {sex: sex for sex in ("female", "male", "other", "unknown")}
_KINDS = {"i": "inpatient", "e": "emergency", "o": "outpatient"}
_FIGURE = r"(\d+(?:\.\d+)?)"
_BAND = re.compile(rf"[\[(]?\s*{_FIGURE}\s*(?:-|\u2013|to|,\s*(?=.*[\])]$))\s*<?{_FIGURE}\s*[\])]?")
_FROM = re.compile(
    rf"(?:>=?|≥|over|above|(?:older|more|greater) than)\s*{_FIGURE}"
    rf"|{_FIGURE}\s*(?:\+|plus|(?:and|or|&)\s+(?:over|older|above|more|up))"
)
_UNDER = re.compile(
    rf"(?:<=?|≤|under|below|(?:less|younger) than)\s*{_FIGURE}|{_FIGURE}\s*(?:and|or) (?:under|younger)"
)
_AGE_UNIT = re.compile(r"(?<![a-z])(?:(y)(?:ea)?r?s?|(m)(?:o|onth|th)?s?|(w)(?:ee)?k?s?|(d)(?:ay)?s?)\b\.?")
_IN_YEARS = {"y": 1, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_LONGEST_CHOICE = 100  # characters; a form's choices can be longer than a laboratory's answers


class Birth(NamedTuple):
    date: str
    short_year: bool


def _number(text: str, style: Style) -> int | float | None:
    # A workbook's typed number never ends in a zero after its point, so 8.000 was written as text.
    plain = style.mark == "" and "," not in text and not (style.workbook and text.endswith("0"))
    return number(text, style.mark or ("." if plain else None))


def _identifier(text: str, column: Column, style: Style) -> str:
    rounded = style.workbook and "long" not in style.kinds and id_kind(text) == "rounded"
    if rounded or re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", text):
        raise BadValue(text, "is an id that a spreadsheet has rounded: export it again, with the column as text")
    if text.startswith("?"):
        raise BadValue(text, "is no id")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):  # a spreadsheet has formatted it as a number
        text = text.replace(",", "")
    return (text.partition(".")[0] if style.kinds == {"float"} else text).zfill(column.pad)


def _band(text: str) -> int | float | None:
    """A band counts as its middle, and one with no upper end as its lower end.

    >>> _band("[70-80)"), _band("75 and over"), _band("under 1")
    (75, 75, 0.5)
    """
    if band := _BAND.fullmatch(text):
        value = (float(band[1]) + float(band[2])) / 2
    elif band := _FROM.fullmatch(text) or _UNDER.fullmatch(text):
        value = float(band[1] or band[2]) / (2 if band.re is _UNDER else 1)
    else:
        return None
    return int(value) if value.is_integer() else value


def _amount(text: str, column: Column, style: Style) -> int | float:
    if (value := _number(text, style)) is not None:
        if column.role == "sequence" and (value != int(value) or abs(value) >= 2**63):
            raise BadValue(text, "is not a whole number")
        return int(value) if column.role in ("sequence", "rank") and value == int(value) else value
    if (column.banded or column.role == "age") and (value := _band(text[:60].casefold())) is not None:
        return value
    raise BadValue(text, "is not a number: give it one under `values` in a mapping, or list it under `missing`")


def _age(text: str, column: Column, style: Style) -> int | float:
    """Years. An age that is given in a finer unit is cut as one from a birth date is."""
    words = text.casefold()
    if words in ("newborn", "neonate"):
        return 0
    units = {"".join(letters) for letters in _AGE_UNIT.findall(words)}
    scale = SECONDS[column.unit] / SECONDS["years"] if column.unit else 1
    if len(units) == 1:
        figures = re.sub(r"\b(old|of age|aged?)\b", "", _AGE_UNIT.sub("", words))
        text, scale = " ".join(figures.split()), _IN_YEARS[units.pop()]
    years = _amount(text, column, style) * scale
    return years if scale == 1 else math.floor(years * 10) / 10 if years < 2 else math.floor(years)


def _truth_or_amount(text: str, column: Column, style: Style) -> bool | int | float:
    return TRUTH[text.casefold()] if text.casefold() in TRUTH else _amount(text, column, style)


def _result(text: str, column: Column, style: Style, asked: bool) -> Any:
    if column.banded:
        return _amount(text, column, style)
    if text.casefold() in ("-", "none") and "text" not in style.kinds:
        return None
    if text.casefold() in TRUTH:  # beside other words, N may be a class and No a step on a scale
        plain = style.kinds == {"truth"} or len(text) > (3 if "text" in style.kinds else 1)
        return TRUTH[text.casefold()] if plain else text
    if grade(text) is not None:
        return text.lower()
    if (value := _number(text, style)) is not None:
        return value
    if column.role == "result_value" or "number" in style.kinds:
        if is_personal(text):
            return LeftOut(PERSONAL)
    elif not asked and is_personal(text, _LONGEST_CHOICE):
        return LeftOut(PERSONAL)
    parts = MEASURED.fullmatch(text)
    if parts and (not parts[3] or is_unit(parts[3])) and (value := _number(parts[2], style)) is not None:
        return quantity(f"{parts[1]}{value}" if parts[1] else value, parts[3] and normal_unit(parts[3]))
    return text


def _flag(text: str, present: set[str]) -> bool:
    """Any other number is refused, since 2 means no as often as it is a dose."""
    key = text.casefold().removesuffix(".0")
    if key in present or key in TRUTH or key in ("0", "1"):
        return key in present or TRUTH.get(key, key == "1")
    raise BadValue(text, "is neither yes nor no: list it under `present`, or translate it under `values`")


def _sex(text: str) -> str:
    if sex := _SEXES.get(text.casefold().rstrip(".")):
        return sex
    raise BadValue(text, "is not female, male, other or unknown: translate it under `values` in a mapping")


def _kind(text: str) -> str:
    cause = f"the kind of encounters whose class {text[:40]!r} is not understood (see `values`)"
    return _KINDS.get(text.casefold()) or kind_in_words(text) or LeftOut(cause)


def _date(text: str, column: Column, style: Style, mapping: Mapping) -> Any:
    birth = column.role == "birth_date"
    if birth and re.fullmatch(r"(19|20)\d\d(-\d\d)?", text):
        return Birth(text + "0000-01-01"[len(text) :], False)
    if column.role in TIMES and re.fullmatch(r"-?\d{1,4}([.,]\d+)?|yes|no|true|false", text.casefold()):
        advice = 'for a time from the start, give the column a unit, such as unit = "days"'
        raise BadValue(text, f"is not a date: {advice}. Yes and no take the role event or outcome.")
    zones = tuple((name.lower(), offset) for name, offset in mapping.zones.items())
    if is_placeholder(text) or is_placeholder(iso := iso_date(text, style.order, zones)):
        return LeftOut("placeholder dates, such as 1900-01-01")
    return Birth(iso[:10], has_short_year(text)) if birth else iso


def _parser(
    column: Column, mapping: Mapping, style: Style, terminology: Terminology, asked: bool
) -> Callable[[str], Any]:
    role = column.role
    if role in ("diagnoses", "procedures", "medications"):
        return codes_reader(column, terminology)
    if holds_dates(column):
        return partial(_date, column=column, style=style, mapping=mapping)
    if role in TIMES:
        return lambda text: _amount(text, column, style) * SECONDS[column.unit or ""]
    if role.startswith("has_") or role in ("event", "cancelled"):
        return partial(_flag, present={"x", *(word.casefold() for word in mapping.present)})
    if role in ("observation", "result_value"):
        return partial(_result, column=column, style=style, asked=asked)
    if role == "category":  # a model would read a bare number as an amount
        return lambda text: text if number(text) is None else f"code {text.removesuffix('.0')}"
    plain: dict[str, Callable[[str], Any]] = {"sex": _sex, "kind": _kind, "result_unit": normal_unit}
    if role in (*plain, "tag", "result_name"):
        return plain.get(role, str)
    parse = {"age": _age, "sequence": _amount, "rank": _amount}.get(role, _truth_or_amount)
    return partial(_identifier if role in IDS else parse, column=column, style=style)


def cell_reader(
    column: Column, mapping: Mapping, style: Style, terminology: Terminology, *, asked: bool = True
) -> Callable[[str], Any]:
    """A function from a column's cells to their values: None where they are missing, and a `LeftOut` for no answer.

    A column that a mapping lists was `asked` for, and keeps its free text.
    """
    parse, missing = _parser(column, mapping, style, terminology, asked), missing_markers(column, mapping)
    if column.role not in (*IDS, "observation", "category", "result_value", "tag"):
        missing |= {"-", "none"}
    steps = enumerate(column.order or ())
    listed = {text: text if column.role == "visit" else place for place, text in steps} | (column.values or {})
    values = {text.strip().casefold(): value for text, value in listed.items()}
    answers = column.role not in (*IDS, "tag", "result_name", "result_unit", "cancelled")

    @lru_cache(maxsize=1 << 11)
    def read(cell: str) -> Any:
        text = bare(cell, column)
        key = text.casefold()
        if key not in values:
            if key in missing:
                return None
            if answers and not key[0].isdigit() and is_unanswered(key):
                return "unknown" if column.role == "sex" else LeftOut(UNANSWERED)
        if not values:
            return parse(text)
        value = values.get(key, values.get(key.removesuffix(".0"), column.otherwise))
        if value is None:
            raise BadValue(text, "is not among the column's `values` or `order`: add it, or set `otherwise`")
        if value == "":
            return None
        return (
            value if column.role in NUMBERS and column.role != "event" and type(value) is not str else parse(str(value))
        )

    return read
