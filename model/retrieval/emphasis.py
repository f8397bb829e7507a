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
    FINDINGS,
    HASH_BITS,
    MEDIAN,
    PARTS,
    PROCEDURES,
    RESULTS,
    STEPS_PER_DEVIATION,
    CodeFacts,
    Facts,
)
from model.retrieval.score import Forecasts, Numbers, ScoreSettings

_COUNTED = (PROCEDURES, RESULTS, FINDINGS)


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


class Shares(NamedTuple):
    of_facts: Numbers  # each fact's share of its part
    totals: list[float]  # each part's weight, before it was shared out
    pair: tuple[int, int]  # the places among the facts of the first two categories, or -1
    of_pair: float  # the share for having both
    stated: int  # the number of diagnoses, results and findings, and of the procedures' nodes
    unseen: float  # the share of the diagnoses' part that lies on codes which training never saw


def fact_shares(facts: Facts, diagnoses: Diagnoses, settings: ScoreSettings) -> Shares:
    weights: dict[int, float] = {}
    totals = [0.0] * len(PARTS)
    for key, value in facts.items():
        part = key >> HASH_BITS
        weights[key] = weight = _result_weight(value, settings) if part == RESULTS else value
        totals[part] += weight
    scales = totals.copy()
    for key, share in _leading_shares(diagnoses, settings) if diagnoses.codes else ():
        weights[key] += share * totals[DIAGNOSES]
        scales[DIAGNOSES] += share * totals[DIAGNOSES]
    pair, of_pair = (-1, -1), 0.0
    if second := diagnoses.second:
        keys, both = list(facts), settings.both_categories if diagnoses.ranked else settings.both_unranked
        scales[DIAGNOSES] += both * totals[DIAGNOSES]
        pair = keys.index(diagnoses.codes[0].keys[-1]), keys.index(second.keys[-1])
        of_pair = both * totals[DIAGNOSES] / scales[DIAGNOSES]
    unseen = sum(weights[key] / scales[DIAGNOSES] for key in {key for code in diagnoses.codes for key in code.unseen})
    of_facts = np.array([weight / scales[key >> HASH_BITS] for key, weight in weights.items()])
    stated = len({code.keys[0] for code in diagnoses.codes}) + sum(key >> HASH_BITS in _COUNTED for key in facts)
    return Shares(of_facts, totals, pair, of_pair, stated, unseen)


def _result_weight(value: int, settings: ScoreSettings) -> float:
    return min(settings.usual_result + ((value - MEDIAN) / STEPS_PER_DEVIATION / 2) ** 4, settings.most_result)


def _leading_shares(diagnoses: Diagnoses, settings: ScoreSettings) -> list[tuple[int, float]]:
    """What the leading diagnosis counts for besides its rarity, however long the list after it is."""
    leading = diagnoses.codes[0]
    own = settings.leading_code + settings.leading_rarity * leading.rarity
    shares = [
        (leading.keys[0], own if diagnoses.ranked else settings.rarest_code),
        (leading.keys[-1], settings.leading_category),
    ]
    if diagnoses.ranked:
        shares.append((leading.as_principal, settings.same_reason))
    return shares


def part_weights(
    encounter: Encounter,
    history: History | None,
    shares: Shares,
    forecasts: Forecasts,
    settings: ScoreSettings,
) -> dict[str, float]:
    """A part of which the query says nothing is absent."""
    totals = shares.totals
    weights = {part: float(getattr(settings, part)) for part, total in zip(PARTS, totals, strict=True) if total}
    if "diagnoses" in weights:
        # Few patients can match a code that training never saw, so it adds to the weight and takes none from the rest.
        rarity = (
            min(totals[DIAGNOSES], settings.most_diagnoses) / settings.usual_diagnoses
        ) ** settings.diagnoses_growth
        weights["diagnoses"] *= rarity / max(1 - shares.unseen, 0.5)
    if "results" in weights:
        weights["results"] *= min(totals[RESULTS], settings.most_results) ** settings.results_growth
    if "age" in encounter:
        weights["age"] = settings.age * (settings.child if encounter["age"] < CHILD else 1)
    if history is not None:
        weights["history"] = settings.history
    # A forecast from a few facts only repeats them, so it weighs less.
    informed = min((1 + shares.stated) / settings.usual_facts, 1) ** settings.forecast_growth
    if forecasts.labels:
        weights["treatment"] = settings.treatment * (
            settings.with_history if history and history.encounters else informed
        )
    if forecasts.outcomes:
        weights["outcome"] = settings.outcome * informed * (1 if forecasts.labels else settings.untreated)
    return weights


def reweighted(weights: Mapping[str, float], factors: Mapping[str, float]) -> dict[str, float]:
    """The weights times the caller's factors, scaled to add up to 1."""
    scaled = {part: weights[part] * factors.get(part, 1) for part in PARTS if part in weights}
    total = sum(scaled.values())
    if scaled and not total:
        raise NearcaseError("invalid_input", f"One of these needs a weight above 0: {', '.join(scaled)}", "weights")
    return {part: weight / total for part, weight in scaled.items()}
