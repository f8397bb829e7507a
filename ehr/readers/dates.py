"""Dates as people and spreadsheets spell them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import lru_cache

from ehr.readers.reading import BadValue
from ehr.timeline import times

_MONTHS = "january february march april may june july august september october november december"
_CLOCK = re.compile(
    r"(?:t|,?\s+(?:at\s+)?|:)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:(?:utc|gmt)?\s*([+-]\d\d?)(?::?(\d\d))?|\(?([a-z][a-z_/ ]*?)\)?)?$"
)
# Java and Unix print the year last: Wed Nov 23 09:15:00 EST 2022.
_YEAR_AFTER_CLOCK = re.compile(r"( \d\d?:\d\d:\d\d(?: [a-z]+)?)( \d{4})$")
# CST, IST, BST and AST each name several zones, so the user has to say which.
_ZONES = {
    name: offset
    for offset, names in {
        "-10:00": "hst", "-09:00": "akst", "-08:00": "pst akdt", "-07:00": "mst pdt", "-06:00": "mdt",
        "-05:00": "est cdt", "-04:00": "edt", "+00:00": "z utc gmt wet", "+01:00": "cet mez west",
        "+02:00": "cest mesz eet sast", "+03:00": "eest msk", "+08:00": "awst hkt sgt", "+09:00": "jst kst",
        "+09:30": "acst", "+10:00": "aest", "+10:30": "acdt", "+11:00": "aedt", "+12:00": "nzst", "+13:00": "nzdt",
    }.items()
    for name in names.split()
}  # fmt: skip
Zones = tuple[tuple[str, str], ...]  # the user's own names of zones, each with its offset
# These placeholders are not even dates.
_ZEROS = re.compile(r"[0/.: -]+|9{8}|(1900-01-00|0?0[/.]0?1[/.]1900|0?1/0?0/1900)( [0:]+)?")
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
        # Dates with dots are always written day first.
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


def _offset(name: str, zones: Zones) -> str:
    if offset := dict(zones).get(name) or _ZONES.get(name):
        return offset
    advice = 'write its offset, or set zones = { NAME = "-06:00" } in a mapping'
    raise BadValue(name.upper(), f"is a time zone whose offset is not certain: {advice}")


def _moment(text: str, order: str | None, zones: Zones) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _EXCEL_DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"\d{8}t?\d{4}(\d\d)?(z|[+-]\d{4})?", text):
        return datetime.fromisoformat(f"{text[:8]}T{text[8:].removeprefix('t').upper()}")
    text = _YEAR_AFTER_CLOCK.sub(r"\2\1", text)
    clock = _CLOCK.search(text)
    if not clock:
        return datetime.fromisoformat(_day(text, order).isoformat())
    hour, minute, second, fraction, half, zone_hours, zone_minutes, zone_name = clock.groups()
    hours = int(hour) % 12 + 12 * (half == "p") if half and int(hour) <= 12 else int(hour)
    day = _day(text[: clock.start()], order)
    zone = f"{zone_hours.zfill(3)}:{zone_minutes or '00'}" if zone_hours else ""
    zone = _offset(zone_name, zones) if zone_name else zone
    if (hours, minute, int(second or 0)) == (24, "00", 0):  # the end of the day
        day, hours = day + timedelta(1), 0
    return datetime.fromisoformat(f"{day}T{hours:02d}:{minute}:{second or '00'}.{fraction or 0}{zone}")


@lru_cache(maxsize=1 << 14)
def iso_date(text: str, order: str | None = None, zones: Zones = ()) -> str:
    """The ISO spelling. Midnight with no zone is a plain date, since spreadsheets store dates so.

    >>> iso_date("14-Mar-24"), iso_date("45365"), iso_date("3/4/2024 1:05 PM", "mdy")
    ('2024-03-14', '2024-03-14', '2024-03-04T13:05:00')
    """
    try:
        if len(text) > 60:
            raise ValueError(text)
        return _moment(text.strip().lower(), order, zones).isoformat().removesuffix("T00:00:00")
    except (ValueError, OverflowError):
        by_order = order and _YEAR_LAST.match(text) and order not in order_shown([text])
        raise BadValue(text, "is not a date" + (f" in {order} order, as the others are" if by_order else "")) from None


def is_placeholder(text: str) -> bool:
    """Whether an ISO date, or a cell of zeros, only stands where a date is missing or still to come.

    >>> is_placeholder("9999-12-31T00:00:00Z"), is_placeholder("0000-00-00"), is_placeholder("2180-05-06")
    (True, True, False)
    """
    return times.is_placeholder(text) if re.match(r"(?!0000|1900-01-00)\d{4}-", text) else bool(_ZEROS.fullmatch(text))


def has_short_year(text: str) -> bool:
    """Whether a date that `iso_date` reads leaves its century out, as 6/20/25 does."""
    return not re.search(r"\d{4}", text)
