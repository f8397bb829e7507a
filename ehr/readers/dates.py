"""Dates as people and spreadsheets spell them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import lru_cache

from ehr.readers.reading import BadValue

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"(?:t|,?\s+(?:at\s+)?|:)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?$"
)
_NOISE = re.compile(r"\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b|\bof\b")
_YEAR_LAST = re.compile(r"(\d\d?)([-/. ]+)(\d\d?)[-/. ]+(?:\d{4}|\d\d)\b")
_EXCEL_DAY_ZERO = datetime(1899, 12, 30)


def order_shown(texts: Iterable[str]) -> set[str]:
    """The orders that these dates prove: `dmy` for 14/03/2024, and `mdy` for 03/14/2024."""
    pairs = ((int(match[1]), int(match[3])) for match in map(_YEAR_LAST.match, texts) if match)
    return {"dmy" if first > 12 else "mdy" for first, second in pairs if min(first, second) <= 12 < max(first, second)}


def _day(text: str, order: str | None) -> date:
    if re.fullmatch(r"\d{8}", text):
        return date.fromisoformat(text)
    parts = re.findall(r"[0-9]+|[^\W\d_年月日]+", _NOISE.sub("", text))
    a, b, c = parts
    if names := [part for part in parts if not part.isdigit()]:
        (month,) = (str(n) for n, name in enumerate(_MONTHS.split(), 1) if name.startswith(names[0]))
        day, year = (part for part in parts if part.isdigit())
        if len(day) == 4 or order == "ymd":
            day, year = year, day
    elif len(a) == 4 or order == "ymd":
        year, month, day = a, b, c
    else:
        # Nobody who puts the month first writes dots.
        order = order or next(iter(order_shown([text])), "dmy" if "." in text or int(a) == int(b) else None)
        (day, month), year = (b, a) if order == "mdy" else (a, b), c
        if order is None and len(year) in (2, 4) and 0 < int(day) <= 12 and 0 < int(month) <= 12:
            raise BadValue(
                text, 'is ambiguous: write dates as 2024-03-14, or set date_order = "dmy" or "mdy" in a mapping'
            )
    if len(year) not in (2, 4):
        raise ValueError(year)
    century = 0 if len(year) == 4 else 2000 if 2000 + int(year) <= date.today().year else 1900
    return date(century + int(year), int(month), int(day))


def _moment(text: str, order: str | None) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _EXCEL_DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"\d{8}t?\d{4}(\d\d)?(z|[+-]\d{4})?", text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:].removeprefix('t').upper()}")
    clock = _CLOCK.search(text)
    if not clock:
        return datetime.fromisoformat(_day(text, order).isoformat())
    hour, minute, second, fraction, half, zone = clock.groups()
    hours = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
    zone = "Z" if zone and zone.isalpha() else zone or ""
    day = _day(text[: clock.start()], order)
    return datetime.fromisoformat(f"{day}T{hours:02d}:{minute}:{second or '00'}.{fraction or 0}{zone}")


@lru_cache(maxsize=1 << 14)
def iso_date(text: str, order: str | None = None) -> str:
    """The ISO spelling. Midnight with no zone is a plain date, since spreadsheets store dates so.

    >>> iso_date("14-Mar-24"), iso_date("45365"), iso_date("3/4/2024 1:05 PM", "mdy")
    ('2024-03-14', '2024-03-14', '2024-03-04T13:05:00')
    """
    try:
        if len(text) > 60:
            raise ValueError(text)
        return _moment(text.strip().lower(), order).isoformat().removesuffix("T00:00:00")
    except (ValueError, OverflowError):
        raise BadValue(text, "is not a date" + (f" in {order} order, as the others are" if order else "")) from None
