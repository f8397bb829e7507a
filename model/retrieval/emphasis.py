"""What matters in one query: the weight of each part, and each fact's share of its part."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ehr.encounter import Encounter
from ehr.errors import NearcaseError
from ehr.history import History
from model.retrieval.facts import (
    CHILD,
    DIAGNOSES,
    HASH_BITS,
    MEDIAN,
    PARTS,
    RESULTS,
    STEPS_PER_DEVIATION,
    CodeFacts,
    Facts,
)
from model.retrieval.score import Forecasts, Numbers, ScoreSettings

_USUAL_TOTAL, _MOST_TOTALS = 250, 3  # the values of about two diagnoses; a longer list soon stops gaining weight


class Diagnoses(NamedTuple):
    """A query's diagnoses, with the leading one first: the principal one or, where there are no ranks, the rarest."""

    codes: Sequence[CodeFacts]
    ranked: bool

    @classmethod
    def of(cls, codes: Sequence[CodeFacts], ranked: bool) -> "Diagnoses":
        return cls(codes if ranked else sorted(codes, key=lambda code: (-code.rarity, code.keys)), ranked)

    @property
    def second(self) -> CodeFacts | None:
        """The next diagnosis of another category."""
        return next((code for code in self.codes if code.keys[-1] != self.codes[0].keys[-1]), None)


def fact_shares(facts: Facts, diagnoses: Diagnoses, settings: ScoreSettings) -> tuple[Numbers, list[float]]:
    """Each fact's share of its part, and each part's total weight before it was shared out."""
    weights: dict[int, float] = {}
    totals = [0.0] * len(PARTS)
    for key, value in facts.items():
        part = key >> HASH_BITS
        weights[key] = weight = _result_weight(value, settings) if part == RESULTS else value
        totals[part] += weight
    scales = totals.copy()
    if diagnoses.codes:
        part = diagnoses.codes[0].keys[0] >> HASH_BITS
        for key, share in _leading_shares(diagnoses, settings):
            weights[key] += share * totals[part]
            scales[part] += share * totals[part]
    return np.array([weight / scales[key >> HASH_BITS] for key, weight in weights.items()]), totals


def _result_weight(value: int, settings: ScoreSettings) -> float:
    return min(settings.usual_result + ((value - MEDIAN) / STEPS_PER_DEVIATION / 2) ** 4, settings.most_result)


def _leading_shares(diagnoses: Diagnoses, settings: ScoreSettings) -> list[tuple[int, float]]:
    """What the first two diagnoses count for besides their rarity, however long the list after them is."""
    leading = diagnoses.codes[0]
    shares = [
        (leading.keys[0], settings.leading_code if diagnoses.ranked else settings.rarest_code),
        (leading.keys[-1], settings.leading_category),
    ]
    if diagnoses.ranked:
        shares.append((leading.as_principal, settings.same_reason))
    if second := diagnoses.second:
        shares.append((second.keys[-1], settings.second_category))
    return shares


def part_weights(
    encounter: Encounter,
    history: History | None,
    totals: Sequence[float],
    forecasts: Forecasts,
    settings: ScoreSettings,
) -> dict[str, float]:
    """A part of which the query says nothing is absent."""
    weights = {part: float(getattr(settings, part)) for part, total in zip(PARTS, totals, strict=True) if total}
    if "diagnoses" in weights:
        weights["diagnoses"] *= min(totals[DIAGNOSES] / _USUAL_TOTAL, _MOST_TOTALS) ** settings.diagnoses_growth
    if "results" in weights:
        weights["results"] *= totals[RESULTS] ** settings.results_growth
    if "age" in encounter:
        weights["age"] = settings.age * (settings.child if encounter["age"] < CHILD else 1)
    if history is not None:
        weights["history"] = settings.history
    if forecasts.labels:
        weights["treatment"] = settings.treatment * (settings.with_history if history and history.encounters else 1)
    if forecasts.outcomes:
        weights["outcome"] = settings.outcome * (1 if forecasts.labels else settings.untreated)
    return weights


def reweighted(weights: Mapping[str, float], factors: Mapping[str, float]) -> dict[str, float]:
    """The weights times the caller's factors, scaled to add up to 1."""
    scaled = {part: weights[part] * factors.get(part, 1) for part in PARTS if part in weights}
    total = sum(scaled.values())
    if scaled and not total:
        raise NearcaseError("invalid_input", f"One of these needs a weight above 0: {', '.join(scaled)}", "weights")
    return {part: weight / total for part, weight in scaled.items()}
