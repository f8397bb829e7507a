"""Whether neighbours are like their query. docs/evaluation.md defines the metrics.

All but the age's are shares of what the store could have supplied, so 1 is the best there is.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ehr.encounter import Encounter, Record
from model.features import Features
from model.metrics import COHORT, TOP, Rankings, Score, average
from model.observations import facts
from model.retrieval.facts import ADULT, CHILD

RARE = 20  # records
EXTREME, UNUSUAL = 0.02, 0.1  # the query's result lies in the first of these tails, and a match's in the second
MIN_VALUES = 200
DEPTHS = {
    "principal@10": TOP,
    "rare@10": TOP,
    "same_reason@10": TOP,
    "category@50": COHORT,
    "both@10": TOP,
    "abnormal@10": TOP,
}
Rows = NDArray[np.int64]
_NONE: Rows = np.empty(0, np.int64)


class Likeness:
    """What the stored encounters have. Codes and results are read as the model reads them, in one ICD and one unit."""

    def __init__(self, stored: Sequence[Record], features: Features) -> None:
        self.features = features
        self.category = cache(lambda code: features.terminology.levels(features.standard(code)).category)
        holders, reasons, results = defaultdict(list), defaultdict(list), defaultdict(list)
        for row, record in enumerate(stored):
            codes = record.get("diagnoses", [])
            for node in {*map(features.standard, codes), *map(self.category, codes)}:
                holders[node].append(row)
            if codes:
                reasons[self.category(codes[0])].append(row)
            for name, score in self._results(record).items():
                results[name].append((row, score))
        self.holders, self.reasons = (
            {name: np.array(own) for name, own in lists.items()} for lists in (holders, reasons)
        )
        self.results = {name: np.array(own).T for name, own in results.items() if len(own) >= MIN_VALUES}
        self.in_order = {name: np.sort(own[1]) for name, own in self.results.items()}
        self.ages = np.array([record.get("age", np.nan) for record in stored], float)
        self.patients = np.unique([record["patient_id"] for record in stored], return_inverse=True)[1]
        self._unusual_rows = cache(self._unusual)

    def wanted(self, query: Encounter) -> dict[str, tuple[Rows, int]]:
        """For each metric that the store can serve, the rows that count, and how many places they could fill."""
        codes, ranked = (
            list(map(self.features.standard, query.get("diagnoses", ()))),
            query.get("diagnoses_ranked", True),
        )
        if not ranked:
            codes.sort(key=lambda code: (len(self.holders.get(code, ())), code))
        groups = [self.holders.get(category, _NONE) for category in list(dict.fromkeys(map(self.category, codes)))[:2]]
        wanted: dict[str, Rows] = {}
        if codes:
            holders = self.holders.get(codes[0], _NONE)
            wanted |= {"principal@10" if len(holders) > RARE else "rare@10": holders, "category@50": groups[0]}
            if ranked:
                wanted["same_reason@10"] = self.reasons.get(self.category(codes[0]), _NONE)
        if len(groups) > 1:
            wanted["both@10"] = np.intersect1d(groups[0], groups[1], assume_unique=True)
        results = [(name, score) for name, score in self._results(query).items() if name in self.results]
        tails = [(float(self._tail(name, score, side)), name, side) for name, score in results for side in (-1, 1)]
        if tails and min(tails)[0] <= EXTREME:
            rows = self._unusual_rows(*min(tails)[1:])
            wanted["abnormal@10"] = np.intersect1d(groups[0], rows, assume_unique=True) if groups else rows
        age, found = query.get("age", np.nan), {}
        for metric, rows in wanted.items():
            apart = self.ages[rows] >= ADULT if age < CHILD else (self.ages[rows] < CHILD) & (age >= ADULT)
            if len(peers := rows[~apart]):
                found[metric] = peers, self._places(peers, DEPTHS[metric])
        return found

    def scores(self, queries: Sequence[Encounter], found: dict[str, Rankings]) -> dict[str, dict[str, Score]]:
        """Each method's scores, from its rankings."""
        shares = {method: {metric: np.full(len(queries), np.nan) for metric in (*DEPTHS, "age@10")} for method in found}
        for place, query in enumerate(queries):
            wanted = self.wanted(query)
            for method, rankings in found.items():
                ranking = np.array(rankings[place], int)
                for metric, (rows, possible) in wanted.items():
                    hits = among(ranking[: DEPTHS[metric]], rows)
                    shares[method][metric][place] = hits.sum() / min(possible, len(hits))
                if "age" in query:
                    shares[method]["age@10"][place] = self.of_like_age(query["age"], ranking[:TOP]).mean()
        return {method: _with_their_mean(own) for method, own in shares.items()}

    def of_like_age(self, age: float, rows: Rows) -> NDArray[np.bool_]:
        return np.asarray(abs(self.ages[rows] - age) <= 5 + age / 5)

    def _places(self, rows: Rows, depth: int) -> int:
        """The first few rows nearly always hold enough patients."""
        some = len(set(self.patients[rows[: 4 * depth]].tolist()))
        return min(depth, some if some >= depth else len(np.unique(self.patients[rows])))

    def _results(self, encounter: Encounter) -> dict[str, float]:
        readings = (self.features.read(*fact) for fact in facts(encounter))
        return {own.name: own.score for own in readings if own.score is not None}

    def _tail(self, name: str, scores: float | NDArray[np.float64], side: int) -> NDArray[np.float64]:
        """The share of the stored values that are at least as far out on this side."""
        values = self.in_order[name]
        beyond = len(values) - values.searchsorted(scores) if side > 0 else values.searchsorted(scores, "right")
        return np.asarray(beyond / len(values))

    def _unusual(self, name: str, side: int) -> Rows:
        rows, scores = self.results[name]
        return np.asarray(rows[self._tail(name, scores, side) <= UNUSUAL], np.int64)


def _with_their_mean(shares: dict[str, NDArray[np.float64]]) -> dict[str, Score]:
    """`likeness` comes first. It is each query's mean over the metrics that apply to it."""
    scores = {metric: average(values) for metric, values in shares.items()}
    total, counted = (np.sum([getattr(own, name) for own in scores.values()], 0) for name in ("parts", "weights"))
    return {"likeness": Score(total / np.maximum(counted, 1), np.minimum(counted, 1)), **scores}


def among(rows: Rows, rising: Rows) -> NDArray[np.bool_]:
    """Whether each of the rows is one of the others, which are sorted."""
    return np.asarray(rising[rising.searchsorted(rows).clip(max=len(rising) - 1)] == rows)
