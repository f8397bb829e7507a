"""Retrieval's scores: the service's own ranking beside TF-IDF's, and whether its cohorts foretell outcomes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, Group, by_group, compare
from app.query.rank import index_of, rank
from ehr.encounter import Record, plain_outcomes
from ehr.terminology.trees import Terminology
from index.search import Index
from model.baselines import categories, tfidf_neighbors
from model.metrics import (
    COHORT,
    OUTCOME_COHORT,
    Numbers,
    Rankings,
    RetrievalTruth,
    Score,
    cohort_weights,
    outcome_skill,
)
from model.retrieval.retriever import Retriever
from model.training import Progress

DEPTHS = (1, 2, 5, 10, 20, 50, 100, 200)
MAX_OUTCOMES = 100
_STAGE = "Scoring retrieval"


class RetrievalReport(TypedDict):
    queries: int
    unusable: int  # test encounters in which the model could read nothing, left out for every method
    metrics: dict[str, Compared]
    outcome_queries: int
    outcome_cohort: int
    outcomes: dict[str, Compared]
    precision_recall: dict[str, list[dict[str, float]]]
    groups: list[Group]


def score_retrieval(
    retriever: Retriever,
    stored: Sequence[Record],
    queries: Sequence[Record],
    more: Sequence[Record],
    terminology: Terminology,
    progress: Progress,
) -> RetrievalReport | None:
    """`more` are further queries, which count for the outcomes alone."""
    if not stored or not queries:
        return None
    progress(_STAGE, 0.0)
    stored_patients = len({record["patient_id"] for record in stored})
    # A cohort that is most of a small store would only repeat the overall figure.
    cohort = min(OUTCOME_COHORT, max(10, stored_patients // 5))
    depth = min(max(cohort, COHORT), stored_patients)
    index = index_of(retriever, stored)
    asked, own = _rankings(retriever, index, queries, depth)
    if not asked:
        return None
    progress(_STAGE, 0.3)
    also_asked, also_own = _rankings(retriever, index, more, depth)
    progress(_STAGE, 0.5)
    everyone = asked + also_asked
    baseline = list(tfidf_neighbors(stored, everyone, depth, terminology, retriever.settings.labels))
    outcomes = _outcome_scores(stored, everyone, {"model": own + also_own, "tfidf": baseline}, cohort)
    found = {"model": own, "tfidf": baseline[: len(asked)]}
    progress(_STAGE, 0.8)
    truth = retrieval_truth(retriever.label_set, stored, asked, terminology)
    scores = {method: truth.scores(rankings) for method, rankings in found.items()}
    patients, depths = [query["patient_id"] for query in asked], [k for k in DEPTHS if k <= depth]
    report: RetrievalReport = {
        "queries": len(asked),
        "unusable": len(queries) - len(asked),
        "metrics": compare(scores, patients),
        "outcome_queries": len(everyone),
        "outcome_cohort": cohort,
        "outcomes": compare(outcomes, [query["patient_id"] for query in everyone]),
        "precision_recall": {method: truth.precision_recall(rankings, depths) for method, rankings in found.items()},
        "groups": by_group(scores, patients, asked),
    }
    progress(_STAGE, 1.0)
    return report


def retrieval_truth(
    label_set: Callable[[Record], set[str]],
    stored: Sequence[Record],
    queries: Sequence[Record],
    terminology: Terminology,
) -> RetrievalTruth:
    labels = ([tuple(label_set(record)) for record in records] for records in (stored, queries))
    diagnoses = ([categories(record, terminology) for record in records] for records in (stored, queries))
    return RetrievalTruth(*labels, *diagnoses)


def _rankings(
    retriever: Retriever, index: Index, queries: Sequence[Record], depth: int
) -> tuple[list[Record], list[list[int]]]:
    """The queries that the service would answer, and its answers."""
    asked, found = [], []
    for record in queries:
        query = retriever.query(record)
        if query.usable:
            asked.append(record)
            found.append(rank(retriever, index, query, depth).ids.tolist())
    return asked, found


def _outcome_scores(
    stored: Sequence[Record], queries: Sequence[Record], found: Mapping[str, Rankings], cohort: int
) -> dict[str, dict[str, Score]]:
    def values(records: Sequence[Record], name: str) -> Numbers:
        return np.array([plain_outcomes(record).get(name, np.nan) for record in records], float)

    weights = {method: cohort_weights(rankings, cohort, len(stored)) for method, rankings in found.items()}
    scores: dict[str, dict[str, Score]] = {"model": {}, "tfidf": {}, "overall": {}}
    counts = Counter(name for record in stored for name in plain_outcomes(record))
    for name in sorted(name for name, _ in counts.most_common(MAX_OUTCOMES)):
        past, happened = values(stored, name), values(queries, name)
        for method, cohorts in weights.items():
            scores[method][name] = outcome_skill(past, happened, cohorts)
        scores["overall"][name] = scores["model"][name] - scores["model"][name]
    return scores
