"""The metrics. They take rankings, and keep each query's own result so that intervals can be bootstrapped."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

TOP = 10
PRINCIPAL_TOP = 5
COHORT = 50
OUTCOME_COHORT = 200
RESAMPLES = 1_000

Numbers = NDArray[np.float64]
Rankings = Sequence[Sequence[int]]  # for each query, rows of the store, best first
Sets = Sequence[Collection[str]]


@dataclass(frozen=True)
class Score:
    """A metric as sum(parts) / sum(weights), with one of each for every query. A query that does not count weighs 0."""

    parts: Numbers
    weights: Numbers

    def mean(self) -> float | None:
        weight = self.weights.sum()
        return float(self.parts.sum() / weight) if weight > 0 else None

    def among(self, queries: NDArray[np.bool_]) -> "Score":
        return Score(self.parts[queries], self.weights[queries])

    def __sub__(self, other: "Score") -> "Score":
        """The paired difference from another method's score on the same queries."""
        return Score(self.parts - other.parts, self.weights)

    def interval(self, patients: Sequence[Hashable]) -> list[float] | None:
        """95%, by a Poisson bootstrap of whole patients, since one patient's queries are not independent."""
        numbers = {patient: number for number, patient in enumerate(dict.fromkeys(patients))}
        owner = np.fromiter(map(numbers.__getitem__, patients), int, len(patients))
        totals = np.stack([np.bincount(owner, self.parts), np.bincount(owner, self.weights)])
        totals = totals[:, totals[1] > 0]
        if (count := totals.shape[1]) < 2:
            return None
        parts, weights = totals @ _times_drawn(1 << count.bit_length())[:count].astype(float)
        low, high = np.quantile(parts[weights > 0] / weights[weights > 0], [0.025, 0.975])
        return [float(low), float(high)]


@cache
def _times_drawn(patients: int) -> NDArray[np.uint8]:
    """Patients x resamples. A report has thousands of intervals, which all share these draws."""
    return np.random.default_rng(0).poisson(1, (patients, RESAMPLES)).astype(np.uint8)


def average(values: Sequence[float] | Numbers) -> Score:
    """The mean of the values that are not NaN."""
    numbers = np.asarray(values, float)
    return Score(np.nan_to_num(numbers), np.isfinite(numbers).astype(float))


def skill(error: Numbers, base_error: Numbers) -> Score:
    """1 - error / base error: above 0 where a forecast is better than the overall figure."""
    return Score(base_error - error, base_error)


def multi_hot(rows: Sets) -> sparse.csr_array:
    columns = {token: column for column, token in enumerate(sorted(set(chain.from_iterable(rows))))}
    found = [sorted({columns[token] for token in row}) for row in rows]
    ends = np.cumsum([0, *map(len, found)])
    indices = np.fromiter(chain.from_iterable(found), np.int32, ends[-1])
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, ends), shape=(len(rows), len(columns)))


def jaccard(one: Collection[str], other: Collection[str]) -> float:
    shared = len(set(one).intersection(other))
    return shared / max(len(one) + len(other) - shared, 1)


class RetrievalTruth:
    """What the stored encounters and the queries really had, worked out once for any number of methods."""

    def __init__(self, stored_labels: Sets, labels: Sets, stored_diagnoses: Sets, diagnoses: Sets) -> None:
        self.stored_labels, self.labels = stored_labels, labels
        self.stored_diagnoses, self.diagnoses = stored_diagnoses, diagnoses
        self.discount = 1 / np.log2(np.arange(2, TOP + 2))
        both = multi_hot([*stored_labels, *labels])
        self.stored, self.queries = both[: len(stored_labels)], both[len(stored_labels) :]
        self.overall = np.asarray(self.stored.mean(0, dtype=float))
        # Each query's squared error, if it were told the overall shares.
        self.base_error = self.overall @ self.overall - 2 * (self.queries @ self.overall) + self.queries.sum(1)
        self.ideal, self.relevant = self._best_possible()

    def _best_possible(self) -> Numbers:
        """For each query, the gain of the best ranking that the store allows, and the number of relevant encounters."""
        distinct = Counter(map(frozenset, self.stored_labels))
        asked = {own: row for row, own in enumerate(dict.fromkeys(map(frozenset, self.labels)))}
        sets = multi_hot([*distinct, *asked])
        holders, sizes = sets[: len(distinct)].tocsc(), np.array([len(own) for own in distinct])
        copies = np.array(list(distinct.values()))
        best = {}
        for own, row in asked.items():
            columns = sets.indices[slice(*sets.indptr[len(distinct) + row :][:2])]
            shared = np.bincount(holders[:, columns].indices, minlength=len(distinct))
            gain = 2 ** (shared / np.maximum(len(own) + sizes - shared, 1)) - 1
            top = np.argpartition(-gain, min(TOP, len(gain)) - 1)[:TOP]
            ideal = np.sort(np.repeat(gain[top], np.minimum(copies[top], TOP)))[::-1][:TOP]
            best[own] = ideal @ self.discount[: len(ideal)], copies[shared > 0].sum() if own else distinct[own]
        return np.array([best[frozenset(own)] for own in self.labels], float).reshape(-1, 2).T

    def hits(self, found: Rankings, depth: int) -> NDArray[np.bool_]:
        """Queries x depth. A neighbour is relevant if it shares a label, or if neither side has one."""
        hits = np.zeros((len(found), depth), bool)
        for own, rows, line in zip(map(set, self.labels), found, hits, strict=True):
            theirs = [self.stored_labels[row] for row in rows[:depth]]
            line[: len(theirs)] = [not own.isdisjoint(other) or not (own or other) for other in theirs]
        return hits

    def scores(self, found: Rankings) -> dict[str, Score]:
        gains, overlaps = np.zeros((len(found), TOP)), []
        for query, rows in enumerate(found):
            top = rows[:TOP]
            gains[query, : len(top)] = [2 ** jaccard(self.labels[query], self.stored_labels[row]) - 1 for row in top]
            overlaps.append(fmean(jaccard(self.diagnoses[query], self.stored_diagnoses[row]) for row in top))
        hits = self.hits(found, TOP)
        precision = (hits * hits.cumsum(1) / np.arange(1, TOP + 1)).sum(1) / np.maximum(hits.sum(1), 1)
        errors = {size: self._errors(found, size) for size in (TOP, COHORT)}
        return {
            **{f"drug_skill@{size}": skill(error - noise, self.base_error) for size, (error, noise) in errors.items()},
            "ndcg@10": average(gains @ self.discount / np.where(self.ideal > 0, self.ideal, np.nan)),
            "diagnosis_overlap@10": average(np.array(overlaps) * (1 if any(self.stored_diagnoses) else np.nan)),
            "cohort_skill@50": skill(errors[COHORT][0], self.base_error),
            "map@10": average(precision if self.stored.nnz else precision * np.nan),
        }

    def _errors(self, found: Rankings, size: int) -> tuple[Numbers, Numbers]:
        """The squared error of the neighbours' shares of each label, and the part of it that is sampling variance."""
        shares = cohort_weights(found, size, self.stored.shape[0]) @ self.stored
        miss, sizes = shares - self.queries, np.array([min(size, len(rows)) for rows in found])
        return (miss * miss).sum(1), (shares.sum(1) - (shares * shares).sum(1)) / np.maximum(sizes - 1, 1)

    def precision_recall(self, found: Rankings, depths: Sequence[int]) -> list[dict[str, float]]:
        """Mean precision and recall of the first k neighbours, over the queries for which any is relevant."""
        hits = self.hits(found, max(depths)).cumsum(1)[self.relevant > 0]
        recall = hits / self.relevant[self.relevant > 0, None]
        return [
            {"k": k, "precision": float(hits[:, k - 1].mean() / k), "recall": float(recall[:, k - 1].mean())}
            for k in (depths if len(hits) else ())
        ]


def cohort_weights(found: Rankings, size: int, stored: int) -> sparse.csr_array:
    """Queries x stored encounters, with equal weights that sum to 1 on each query's cohort."""
    sizes = np.array([min(size, len(rows)) for rows in found])
    rows = np.concatenate([np.asarray(rows[:size], int) for rows in found])
    return sparse.csr_array((1 / np.repeat(sizes, sizes), rows, np.cumsum([0, *sizes])), shape=(len(found), stored))


def outcome_skill(stored: Numbers, happened: Numbers, cohorts: sparse.csr_array) -> Score:
    """How much better the cohorts' means foretell an outcome than its overall mean. NaN is an unrecorded outcome."""
    overall, recorded = np.nanmean(stored), cohorts @ np.isfinite(stored)
    forecast = np.divide(cohorts @ np.nan_to_num(stored), recorded, np.full(len(happened), overall), where=recorded > 0)
    return skill(np.nan_to_num((forecast - happened) ** 2), np.nan_to_num((overall - happened) ** 2))


@dataclass(frozen=True)
class PredictionTruth:
    """One next encounter: its categories by priority, whether that order is real, and its history's categories."""

    categories: Sequence[str]
    ranked: bool
    seen: Collection[str]


def recall(ranking: Sequence[str], true: Collection[str], k: int = TOP) -> float:
    return len(set(ranking[:k]).intersection(true)) / min(k, len(true)) if true else np.nan


def prediction_scores(truths: Sequence[PredictionTruth], rankings: Iterable[Sequence[str]]) -> Mapping[str, Score]:
    rows = [
        (
            recall(ranking, truth.categories),
            recall([c for c in ranking if c not in truth.seen], [c for c in truth.categories if c not in truth.seen]),
            truth.categories[0] in ranking[:PRINCIPAL_TOP] if truth.ranked else np.nan,
        )
        for truth, ranking in zip(truths, rankings, strict=True)
    ]
    return dict(zip(("recall@10", "new_recall@10", "principal@5"), map(average, np.array(rows, float).T), strict=True))


def prediction_curve(
    truths: Sequence[PredictionTruth], rankings: Sequence[Sequence[str]], depths: Sequence[int]
) -> list[dict[str, float]]:
    """Mean precision and recall of the first k categories."""
    sizes = np.array([len(truth.categories) for truth in truths])
    pairs = list(zip(truths, rankings, strict=True))
    hits = {k: np.array([len(set(ranking[:k]).intersection(t.categories)) for t, ranking in pairs]) for k in depths}
    return [{"k": k, "precision": float(n.mean() / k), "recall": float((n / sizes).mean())} for k, n in hits.items()]
