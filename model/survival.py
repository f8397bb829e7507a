"""Cumulative incidence under censoring: Aalen-Johansen, which is 1 - Kaplan-Meier where nothing competes."""

import math
from bisect import bisect_left, bisect_right
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ehr.follow_up import CENSORED, DIED_FIRST, OCCURRED

Z = 1.959963984540054
Integers = NDArray[np.int64]


@lru_cache(1 << 14)
def wilson(count: float, n: float) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the normal one it has a width at 0 and at n."""
    centre, spread = count + Z * Z / 2, Z * math.sqrt(count * (n - count) / n + Z * Z / 4)
    return (centre - spread) / (n + Z * Z) if count else 0.0, (centre + spread) / (n + Z * Z) if count < n else 1.0


class Incidence(NamedTuple):
    """The estimate on each day on which somebody's follow-up ended, in order."""

    days: list[int]
    at_risk: list[float]  # as that day began
    risk: list[float]  # by the end of that day
    variance: list[float]
    effective: list[float]  # the size of an uncensored cohort that would have this many at risk
    complete: bool  # nobody was censored, so the last risk holds for ever

    def risk_by(self, day: int) -> float | None:
        """None past the end of follow-up."""
        if day > self.days[-1] and not self.complete:
            return None
        return self.risk[place - 1] if (place := bisect_right(self.days, day)) else 0.0

    def at_risk_on(self, day: int) -> int:
        place = bisect_left(self.days, day)
        return int(self.at_risk[place]) if place < len(self.days) else 0

    def interval_by(self, day: int) -> tuple[float, float] | None:
        """95%, on the log(-log) scale, which stays between 0 and 1. At a risk of 0 or 1 it is Wilson's."""
        risk = self.risk_by(day)
        if risk is None:
            return None
        if 0 < risk < 1:
            log_free = math.log1p(-risk)
            spread = Z * math.sqrt(self.variance[bisect_right(self.days, day) - 1]) / ((risk - 1) * log_free)
            return -math.expm1(log_free * math.exp(-spread)), -math.expm1(log_free * math.exp(spread))
        n = self.effective[min(bisect_left(self.days, day), len(self.days) - 1)]
        return wilson(n if risk else 0, n)


def incidence(days: Integers, status: Integers, amounts: Integers | None = None) -> Incidence:
    """From at least one time, each of which stands for its amount of patients, or for one.

    >>> incidence(np.array([1, 2, 3, 3]), np.array([OCCURRED, CENSORED, OCCURRED, DIED_FIRST])).risk
    [0.25, 0.25, 0.625]
    """
    distinct = np.unique(days)
    table = np.bincount(3 * distinct.searchsorted(days) + status, amounts, 3 * len(distinct)).reshape(-1, 3).T
    events, ended = table[OCCURRED], table[OCCURRED] + table[DIED_FIRST]
    n = (ended + table[CENSORED])[::-1].cumsum()[::-1].astype(float)
    free = np.concatenate(([1.0], (1 - ended / n).cumprod()))  # of any event, before each day and after the last
    step = free[:-1] * events / n
    # Without a competing event the sum is 1 - free, which reaches 1 with no rounding error.
    risk = step.cumsum() if table[DIED_FIRST].any() else 1 - free[1:]
    # The delta method's variance, which is Greenwood's where nothing competes. With F for the risk, it is the sum over
    # the days j so far of (F - F_j)^2 * a_j - 2 * (F - F_j) * b_j + c_j, multiplied out so that running sums give it.
    a, b = ended / (n * np.maximum(n - ended, 1)), step / n
    c = b * free[:-1] * (1 - events / n)
    linear = a * risk + b
    variance = risk * (risk * a.cumsum() - 2 * linear.cumsum()) + ((linear + b) * risk + c).cumsum()
    columns = (n, risk, np.maximum(variance, 0), n / free[:-1])
    at_risk, risks, variances, effective = (column.tolist() for column in columns)
    return Incidence(distinct.tolist(), at_risk, risks, variances, effective, not table[CENSORED].any())
