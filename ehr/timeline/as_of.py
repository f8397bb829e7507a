"""The day up to which a source's encounters are complete."""

from dataclasses import dataclass, field
from datetime import date
from heapq import nlargest
from zlib import crc32

from ehr.timeline.times import day_of, is_placeholder

SHIFTED = date.max.toordinal()  # each patient's dates were moved into the future, so they count as fully followed up
_KEPT = 64
_PER_OUTLIER = 10  # one in so many encounters may have a mistyped date
_MOST_OUTLIERS = 3
_GAP_DAYS = 30


@dataclass
class Coverage:
    """The starts of a source's latest encounters. Many are kept, so that one mistyped date cannot set the as-of day.

    Each is a day number with a short hash of the encounter's id. So the set does not depend on the order in which
    encounters come, or on how often.
    """

    stated: int = 0  # by --as-of
    past: set[tuple[int, int]] = field(default_factory=set)
    future: set[tuple[int, int]] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._tomorrow = date.today().toordinal() + 1
        self._earliest = ""  # what starts before this cannot be among the latest

    def __str__(self) -> str:
        day = self.as_of()
        return "dates are shifted" if day == SHIFTED else date.fromordinal(day).isoformat() if day else "no dates"

    def note(self, start: str | None, encounter_id: str) -> None:
        if start and start >= self._earliest and not is_placeholder(start):
            day = day_of(start).toordinal()
            (self.future if day > self._tomorrow else self.past).add((day, crc32(encounter_id.encode()) & 0xFFF))
            if len(self.past) + len(self.future) > 16 * _KEPT:
                self.trim()

    def trim(self) -> None:
        self.past, self.future = set(nlargest(_KEPT, self.past)), set(nlargest(_KEPT, self.future))
        if len(self.past) == _KEPT:
            self._earliest = date.fromordinal(min(self.past)[0]).isoformat()

    def as_of(self) -> int:
        """A day number, or 0 where nothing has a date."""
        self.trim()
        if len(self.future) > len(self.past):
            return SHIFTED
        days = sorted((day for day, _ in self.past), reverse=True)
        for outliers in range(min(len(days) // _PER_OUTLIER, _MOST_OUTLIERS), 0, -1):
            if days[outliers - 1] - days[outliers] > max(_GAP_DAYS, days[outliers] - days[-1]):
                return max(self.stated, days[outliers])
        return max([self.stated, *days[:1]])
