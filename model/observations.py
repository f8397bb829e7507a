"""Observations as numbers: read from text, brought to one unit, and placed among the training patients' values."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from itertools import starmap
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ehr.encounter import Encounter, Quantity
from ehr.terminology.grades import grade
from ehr.terminology.plausibility import Verdict, check, likely_unit
from ehr.terminology.units import convert, normal_unit

Value = bool | int | float | str
Fact = tuple[str, Value, str]  # name, value, and unit or ""

_NUMBER = re.compile(r"\s*(?:[<>]=?|[≤≥=])?\s*([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)\s*")
_LIMIT = 1e300  # so that the difference of any two values is finite
_NORMAL = NormalDist()
_QUANTILES = [_NORMAL.cdf(step / 6) for step in range(-16, 17)]


def fact(name: str, given: Value | Quantity) -> Fact:
    return (name, given["value"], given.get("unit", "")) if isinstance(given, dict) else (name, given, "")


def facts(encounter: Encounter) -> list[Fact]:
    return list(starmap(fact, encounter.get("observations", {}).items()))


def number(value: Value) -> float | None:
    """A grade counts as its rank, and a bound such as `<0.01` as the bound."""
    if not isinstance(value, str):
        return float(value)
    if (rank := grade(value)) is not None:
        return rank
    written = _NUMBER.fullmatch(value)
    return float(written[1]) if written else None


def is_grade(value: Value) -> bool:
    """A grade such as `2+` is no measurement, so any is possible, and a unit beside it means nothing."""
    return isinstance(value, str) and grade(value) is not None


def in_unit(name: str, value: float, unit: str, target: str) -> float | None:
    """A bare number is taken to be in the target unit. A unit that cannot be checked against the target gives None."""
    converted = convert(name, value, unit, target) if unit else value
    return None if converted is None or math.isnan(converted) else min(max(converted, -_LIMIT), _LIMIT)


def plausibility(name: str, value: Value, unit: str) -> Verdict:
    amount = None if is_grade(value) else number(value)
    return Verdict("fine") if amount is None else check(name, amount, unit)


def possible_readings(name: str, readings: Mapping[tuple[float, str], int]) -> Counter[tuple[float, str]]:
    """How often each possible value and unit was seen. Bare numbers get the unit that suits their median."""
    bare = {value: count for (value, unit), count in readings.items() if not unit}
    inferred = likely_unit(name, float(np.median(np.repeat(list(bare), list(bare.values()))))) if bare else None
    possible: Counter[tuple[float, str]] = Counter()
    for (value, unit), count in readings.items():
        if not (own := unit or inferred or "") or check(name, value, own).status != "impossible":
            possible[value, own] += count
    return possible


class Scale(NamedTuple):
    """Maps a value to the normal score of its rank, so that skew and outliers do no harm."""

    unit: str
    knots: list[float]
    scores: list[float]

    @classmethod
    def fit(cls, name: str, readings: Mapping[tuple[float, str], int]) -> "Scale":
        """From how often each value and unit was seen. The commonest unit becomes the model's."""
        units: Counter[str] = Counter()
        for (_, unit), count in readings.items():
            units[unit and normal_unit(unit)] += count
        commonest = max(sorted(units), key=units.__getitem__)
        target = min(unit for _, unit in readings if (unit and normal_unit(unit)) == commonest)
        converted = ((in_unit(name, value, unit, target), count) for (value, unit), count in readings.items())
        values, counts = zip(*sorted(pair for pair in converted if pair[0] is not None), strict=True)
        ordered = np.repeat(values, counts)
        knots = np.unique(np.quantile(ordered, _QUANTILES, method="nearest"))
        ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / (2 * len(ordered))
        return cls(target, knots.tolist(), [_NORMAL.inv_cdf(rank) for rank in ranks])

    def beyond(self, value: float) -> float:
        """How far a value lies past the outermost knot, where `score` no longer tells values apart. It is below 1."""
        edge, middle = min(max(value, self.knots[0]), self.knots[-1]), self.knots[len(self.knots) // 2]
        return 0.0 if value == edge else (value - edge) / abs(value - middle)

    def score(self, value: float) -> float:
        above = bisect_left(self.knots, value)
        if above in (0, len(self.knots)):
            return self.scores[min(above, len(self.knots) - 1)]
        share = (value - self.knots[above - 1]) / (self.knots[above] - self.knots[above - 1])
        return self.scores[above - 1] + share * (self.scores[above] - self.scores[above - 1])
