"""The outcomes that the encoder learns to forecast."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from ehr.encounter import Record, plain_outcomes
from ehr.follow_up import CENSORED, OCCURRED
from model.metrics import Numbers
from model.survival import Integers, incidence

MAX_OUTCOMES = 8
HORIZONS = (30, 180, 730)
_MIN_RECORDED = 20

Times = Mapping[str, Integers]  # for each event, 3 x n: the days, the status, and the record's place


def outcome_targets(records: Sequence[Record], times: Times) -> NDArray[np.float32]:
    """Encounters x outcomes, standardised, and NaN where not recorded. An event counts at each of a few horizons."""
    events = sorted(times, key=lambda name: (-times[name].shape[1], name))[:2]
    columns = chain(
        (_by_horizon(times[name], day, len(records)) for name in events for day in HORIZONS), _plain(records)
    )
    varied = (own for own in columns if np.isfinite(own).sum() >= _MIN_RECORDED and np.nanstd(own) > 1e-9)
    standardised = [((own - np.nanmean(own)) / np.nanstd(own)).clip(-10, 10) for own in islice(varied, MAX_OUTCOMES)]
    return np.array(standardised, np.float32).reshape(-1, len(records)).T


def _plain(records: Sequence[Record]) -> Iterator[Numbers]:
    """The values of each outcome that is not a time to an event. The most often recorded outcomes come first."""
    outcomes = list(map(plain_outcomes, records))
    counts = Counter(chain.from_iterable(outcomes))
    for name in sorted(counts, key=lambda name: (-counts[name], name))[: 4 * MAX_OUTCOMES]:
        values = np.array([own.get(name, np.nan) for own in outcomes], float)
        low, high = np.nanquantile(values, [0.01, 0.99], method="nearest")
        yield values.clip(low, high) if low < high else values  # clipping would erase an event rarer than 1%


def _by_horizon(times: Integers, horizon: int, records: int) -> Numbers:
    """Whether the event came by the horizon. A patient censored before then gets the risk of those still followed."""
    days, status, places = times
    column, curve = np.full(records, np.nan), incidence(days, status)
    if (by_horizon := curve.risk_by(horizon)) is not None:
        any_event = incidence(days, np.where(status == CENSORED, CENSORED, OCCURRED))
        place = np.searchsorted(curve.days, days)
        risk_ahead = (by_horizon - np.array(curve.risk)[place]) / np.maximum(1 - np.array(any_event.risk)[place], 1e-9)
        lost = (status == CENSORED) & (days < horizon)
        column[places] = np.where(lost, risk_ahead, (status == OCCURRED) & (days <= horizon))
    return column
