"""What a column's cells show about it: how its dates and numbers are written, and whether it could name people."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ehr.readers.answers import asks_for_identity, is_personal, is_unanswered
from ehr.readers.dates import order_shown
from ehr.readers.numbers import marks_shown
from ehr.readers.sheets import Sheet, cell_text
from ehr.readers.tables.mapping import TIMES, Column, Mapping
from ehr.terminology.grades import grade

IDS = ("patient_id", "encounter_id", "visit")
NUMBERS = ("age", "observation", "outcome", "event", "result_value")
TRUTH = dict.fromkeys(("true", "yes", "y", "t", "checked", "wahr", "vrai", "ja", "oui"), True)
TRUTH |= dict.fromkeys(("false", "no", "n", "f", "unchecked", "falsch", "faux", "nein", "non"), False)
MEASURED = re.compile(r"([<>≤≥]=?)?\s*([-+\u2212]?[\d.,](?:[\d.,' \xa0\u202f]*\d)?)\s*(.*)")
_MISSING = {"", "na", "n/a", "n.a.", "nan", "nat", "null", "\\n", "<na>", "?", ".", "--", "\u2013", "\u2014"}
_MISSING |= {"#n/a", "#null!", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "inf", "-inf", "infinity", "-infinity"}
NO_ID = {"", "na", "n/a", "nan", "null", "\\n", "#n/a", "?"}
_SAMPLE = 2000  # cells
_MOST_ANSWERS = 200  # a question with more different answers than this is free text
_FULL_NAME = re.compile(r"[A-ZÀ-Þ][^\W\d]*[^\W\dA-Z](['-]\w+)?(,? [A-ZÀ-Þ][\w'.-]*){1,2}")


def holds_dates(column: Column) -> bool:
    return column.role in ("start", "birth_date", "until") or (column.role in TIMES and not column.unit)


def bare(cell: str, column: Column) -> str:
    """A cell's text. Unless it is an id, its Unicode is normalised too."""
    if column.role not in IDS and not cell.isascii():
        cell = unicodedata.normalize("NFC" if column.role == "tag" else "NFKC", cell).replace("\xa0", " ")
    return cell_text(cell)


def missing_markers(column: Column, mapping: Mapping) -> set[str]:
    named = {marker.strip().casefold() for marker in (*mapping.missing, *column.missing)}
    listed = {text.strip().casefold() for text in (*(column.values or ()), *(column.order or ()))}
    return (named | (NO_ID if column.role in IDS else _MISSING)) - listed


def _kind(text: str) -> str:
    if text.replace(".", "", 1).isdigit():
        return "number"
    if text.casefold() in TRUTH:
        return "truth"
    return "number" if MEASURED.match(text) and grade(text) is None and not is_personal(text) else "text"


def id_kind(text: str) -> str:
    """A spreadsheet keeps 15 digits of a number, and a data frame writes a column of ids with gaps as floats."""
    if not re.fullmatch(r"[0-9]{16,300}", text):
        return "float" if re.fullmatch(r"-?\d+\.0+", text) else "other"
    return "rounded" if not text[15:].strip("0") or 2**53 < int(text) == int(float(text)) else "long"


@dataclass
class Evidence:
    orders: set[str] = field(default_factory=set)
    marks: set[str] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)
    sample: list[str] = field(default_factory=list)  # the first cells that hold an answer

    def add(self, cells: Sequence[str], column: Column, mapping: Mapping) -> None:
        missing = missing_markers(column, mapping)
        texts = {cell: text for cell in set(cells) if (text := bare(cell, column)).casefold() not in missing}
        if holds_dates(column):
            self.orders |= order_shown(texts.values())
        elif column.role in IDS:
            self.kinds |= set(map(id_kind, texts.values()))
        elif column.role in (*NUMBERS, *TIMES) and not (column.values or column.order):
            self.marks |= marks_shown(texts.values())
            unusual = (text for text in texts.values() if not text.replace(".", "", 1).isdigit())
            silent = {text for text in unusual if text.casefold() in ("-", "none") or is_unanswered(text)}
            self.kinds |= {_kind(text) for text in texts.values() if text not in silent}
            if room := _SAMPLE - len(self.sample):
                self.sample += [texts[cell] for cell in cells if cell in texts and texts[cell] not in silent][:room]

    def could_identify(self, header: str) -> bool:
        """Whether a column that nobody asked for holds free text, names, or numbers that identify people."""
        counts, size = Counter(self.sample), len(self.sample)
        words = {text: count for text, count in counts.items() if _kind(text) == "text" and grade(text) is None}
        serials = [text for text in counts if re.fullmatch(r"[A-Za-z]{0,3}\d[\d -]{3,}", text)]
        if asks_for_identity(header) and (words or serials):
            return True
        # A count, such as that of platelets, varies in length or is rounded. A record number is neither.
        long = [text for text in serials if len(text) > 6]
        if len(long) == len(counts) > 0.85 * size > 1 and len(set(map(len, long))) == 1:
            return not all(text.endswith("0") for text in long)
        if 2 * sum(words.values()) <= size:
            return False
        notes = (count for text, count in words.items() if is_personal(text, 1000 if count > 2 else 40))
        if 10 * sum(notes) >= size or len(words) > _MOST_ANSWERS:
            return True
        parts = [part for text in words for part in text.split()]
        names = all(map(_FULL_NAME.fullmatch, words)) and len(set(parts)) == len(parts)
        return len(words) > 0.85 * size and (size >= 5 or (size > 1 and names) or len(parts) >= 4 * size)


class Style(NamedTuple):
    order: str | None
    mark: str | None  # for 1.234 and 1,234; "" where only the first has a plain reading
    kinds: set[str]
    workbook: bool


def _only(found: set[str]) -> str | None:
    return next(iter(found)) if len(found) == 1 else None


def styles(columns: Sequence[Evidence], sheet: Sheet, mapping: Mapping) -> list[Style]:
    """A column whose own cells do not show its date order or decimal mark takes those of the other columns."""
    orders = {order for evidence in columns for order in evidence.orders}
    marks = {mark for evidence in columns for mark in evidence.marks}
    found = []
    for evidence in columns:
        mark = mapping.decimal or _only(evidence.marks or marks) or (None if sheet.delimiter == ";" else "")
        if not sheet.delimiter and not mapping.decimal:  # typed numbers come with a point, whatever text cells have
            mark = None if evidence.marks == {","} else "" if "," in marks else "."
        order = mapping.date_order or _only(evidence.orders or orders)
        found.append(Style(order, mark, evidence.kinds, bool(sheet.name)))
    return found
