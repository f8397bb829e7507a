"""Dates and times as the timeline compares them."""

import math
from datetime import date, datetime, timedelta
from functools import lru_cache

from ehr.encounter import EPOCH, MAX_DAYS

DAY = 86_400
HIDDEN_AGE = 90  # MIMIC-III moves the births of those over 89 back by about 300 years
_PLACEHOLDER_DAYS = ("1753-01-01", "1800-01-01", "1840-12-31", "1899-12-30", "1899-12-31", "1900-01-01")


def zone_of(text: str) -> timedelta | None:
    return datetime.fromisoformat(text).utcoffset()


@lru_cache(maxsize=1 << 14)
def clock(text: str, zone: timedelta) -> int:
    """Seconds on the patient's own clock, which runs in `zone`. A whole number of days means an unknown hour."""
    moment = datetime.fromisoformat(text)
    seconds = math.floor((moment.replace(tzinfo=None) - EPOCH).total_seconds())
    if (offset := moment.utcoffset()) is None:
        return seconds
    seconds += int((zone - offset).total_seconds())
    return seconds if seconds % DAY else seconds + 1


def clock_text(seconds: int) -> str:
    return (EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("T00:00:00")


def last_moment(seconds: int) -> int:
    """A day whose hour is unknown lasts until its end."""
    return seconds if seconds % DAY else seconds + DAY - 1


def day_of(text: str) -> date:
    """The calendar day in the text's own zone."""
    return date.fromisoformat(text[:10])


def is_placeholder(text: str) -> bool:
    """Whether this is one of the dates that databases write where they have none."""
    return not "1700" < text < "2900" or text.startswith(_PLACEHOLDER_DAYS)


def plausible_end(start: str | None, end: str) -> bool:
    """An end in the future is expected or stands for none, unless the source has shifted the start there too."""
    if is_placeholder(end):
        return False
    if start is None:
        return True
    first, last, tomorrow = day_of(start), day_of(end), date.today() + timedelta(days=1)
    longest = timedelta(days=3_650 if first > tomorrow else MAX_DAYS)
    # MIMIC records a few deaths on arrival as ending some hours before they start.
    return -timedelta(days=1) <= last - first <= longest and (last <= tomorrow or first > tomorrow)


def age_on(day: date, birth: date) -> float:
    """Whole years, and tenths for an infant: anything finer would give the birth date away."""
    years = day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day))
    return math.floor((day - birth).days / 36.525) / 10 if years in (0, 1) else years
