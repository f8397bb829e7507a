"""Whether a result's value can be true in its unit, and which unit it is likely to be in."""

import math
from functools import lru_cache
from typing import Literal, NamedTuple

from ehr.terminology.analytes import TIMES, Analyte, find
from ehr.terminology.units import convert, unit_of

Status = Literal["fine", "extreme", "impossible"]
_BEST_FIRST: tuple[Status, ...] = ("fine", "extreme", "impossible")


class Verdict(NamedTuple):
    status: Status
    likely_unit: str | None = None  # another unit, in which the value would be an ordinary one


def _status(analyte: Analyte, value: float, unit: str) -> Status:
    usual, limits = convert(analyte.name, value, unit, analyte.units[0]), analyte.limits
    if usual is None:  # in a unit that is not known here, only the sign can be judged
        return "impossible" if value < 0 <= limits.least else "fine"
    if limits.low <= usual <= limits.high:
        return "fine"
    return "extreme" if limits.least <= usual <= limits.most else "impossible"


def likely_unit(name: str, value: float) -> str | None:
    """The unit in which the value is nearest to a typical one. It also tells the unit of a column from its median.

    >>> likely_unit("creatinine", 168), likely_unit("creatinine", 1.1), likely_unit("creatinine", -5)
    ('umol/L', 'mg/dL', None)
    """
    if not (match := find(name, TIMES)):
        return None
    analyte = match.analyte

    def distance(unit: str) -> float:
        usual, typical = convert(analyte.name, value, unit, analyte.units[0]) or 0, analyte.limits.typical
        return round(abs(math.log(usual / typical)), 6) if usual > 0 and typical > 0 else 0

    return min((unit for unit in analyte.units if _status(analyte, value, unit) == "fine"), key=distance, default=None)


@lru_cache(1 << 16)
def check(name: str, value: float, unit: str) -> Verdict:
    """A value with no unit is judged in whichever of the analyte's units suits it best. An unknown analyte is fine."""
    if not (match := find(name, TIMES)):
        return Verdict("fine")
    units = [given] if (given := unit_of(name, unit)) else match.analyte.units
    status = min((_status(match.analyte, value, one) for one in units), key=_BEST_FIRST.index)
    return Verdict(status, None if status == "fine" else likely_unit(name, value))
