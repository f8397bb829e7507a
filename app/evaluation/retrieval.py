"""Retrieval's scores: the service's own ranking beside TF-IDF's, and whether its cohorts foretell outcomes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, Group, Scores, by_group, compare
from app.evaluation.events import EventReport, has_times, score_events
from app.query.cohort import SMALL
from app.query.rank import index_of, rank
from ehr.encounter import Encounter, Record, plain_outcomes
from ehr.terminology.trees import Terminology
from model.baselines import TfIdf, categories
from model.likeness import Likeness
from model.metrics import (
    OUTCOME_COHORT,
    Numbers,
    Rankings,
    RetrievalTruth,
    Score,
    cohort_weights,
    outcome_skill,
)
from model.retrieval.brief import brief
from model.retrieval.retriever import Retriever
from model.training import Progress

DEPTHS = (1, 2, 5, 10, 20, 50, 100)
MAX_OUTCOMES = 100
_STAGE = "Scoring retrieval"


class RetrievalReport(TypedDict):
    """`brief` has the metrics of the same queries as a clinician would type them."""

    queries: int
    unusable: int  # test encounters in which the model could read nothing, left out for every method
    metrics: dict[str, Compared]
    brief: dict[str, Compared]
    outcome_queries: int
    outcome_cohort: int
    outcomes: dict[str, Compared]
    events: dict[str, EventReport]
    precision_recall: dict[str, list[dict[str, float]]]
    groups: list[Group]


def score_retrieval(
    retriever: Retriever,
    stored: Sequence[Record],
    tested: Sequence[Record],
    queries: Sequence[Record],
    more: Sequence[Record],
    terminology: Terminology,
    progress: Progress,
) -> RetrievalReport | None:
    """`tested` has all the records of the queries' patients. `more` are further queries, for the outcomes alone."""
    asked = list(filter(retriever.features.usable, queries))
    if not stored or not asked:
        return None
    progress(_STAGE, 0.0)
    stored_patients = len({record["patient_id"] for record in stored})
    # A cohort that is most of a small store would only repeat the overall figure.
    cohort, depth = min(OUTCOME_COHORT, max(SMALL, stored_patients // 5)), min(max(DEPTHS), stored_patients)
    index, likeness = index_of(retriever, stored), Likeness(stored, retriever.features)
    baseline = TfIdf(stored, terminology, retriever.settings.labels)
    truth = retrieval_truth(retriever.label_set, stored, asked, terminology)
    progress(_STAGE, 0.2)

    def scores_of(own: Sequence[Encounter]) -> tuple[dict[str, Rankings], Scores]:
        rankings = [rank(retriever, index, query, depth).ids for query in retriever.queries(own)]
        found: dict[str, Rankings] = {"model": rankings, "tfidf": list(baseline.neighbors(own, depth))}
        alike = likeness.scores(own, found)
        return found, {method: alike[method] | truth.scores(found[method]) for method in found}

    found, scores = scores_of(asked)
    progress(_STAGE, 0.4)
    brief_scores = scores_of([brief(query, retriever.reader) for query in asked])[1]
    progress(_STAGE, 0.6)
    # Stored procedures carry hindsight, and so would the query's. An outcome is judged without them.
    everyone = [query for query in (*asked, *more) if query.get("outcomes") or has_times(query)]
    early: list[Encounter] = [{**query, "procedures": []} for query in everyone]
    cohorts = [rank(retriever, index, query, 0, cohort).cohort for query in retriever.queries(early)]
    foretold = {
        "model": [rows if len(rows) >= SMALL else [] for rows in cohorts],  # a small one is served with a warning
        "tfidf": list(baseline.neighbors(early, cohort)),
    }
    patients, depths = [query["patient_id"] for query in asked], [k for k in DEPTHS if k <= depth]
    outcomes = _outcome_scores(stored, everyone, foretold, cohort) if everyone else {"model": {}}
    report: RetrievalReport = {
        "queries": len(asked),
        "unusable": len(queries) - len(asked),
        "metrics": compare(scores, patients),
        "brief": compare(brief_scores, patients),
        "outcome_queries": len(everyone),
        "outcome_cohort": cohort,
        "outcomes": compare(outcomes, [query["patient_id"] for query in everyone]),
        "events": score_events(stored, tested, everyone, foretold, terminology),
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
