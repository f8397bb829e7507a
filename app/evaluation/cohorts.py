"""Whether the figures of a cohort come true: its shares of treatments, and its means of outcomes."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, compare
from app.evaluation.groups import Forecast, Members, forecast
from app.evaluation.prediction import Calibration
from app.query.retrieve import COHORT
from ehr.encounter import Record, plain_outcomes
from model.calibration import calibration_error, reliability
from model.metrics import Numbers, Rankings, RetrievalTruth, Score, average, cohort_weights, outcome_skill, skill

MAX_OUTCOMES = 100
MAX_DETAILED = 8  # outcomes that are also scored within each group


class Treatments(TypedDict):
    """`predicted` and `observed` count the labels of an encounter. `calibration` is over every share that is shown."""

    forecast: Forecast
    calibration: Calibration


def score_treatments(
    truth: RetrievalTruth, cohorts: Rankings, patients: Sequence[str], members: Members
) -> Treatments | None:
    """A query whose cohort is empty does not count."""
    shares = cohort_weights(cohorts, COHORT, truth.stored.shape[0]) @ truth.stored
    if not shares.nnz:
        return None
    counts, miss = np.array([len(rows) > 0 for rows in cohorts], float), shares - truth.queries
    gain = skill(counts * (miss * miss).sum(1), counts * truth.base_error)
    predicted, observed = (Score(counts * labels.sum(1), counts) for labels in (shares, truth.queries))
    shown = shares.tocoo()
    bins = reliability(shown.data, truth.queries[shown.row, shown.col] > 0)
    found = forecast(gain, predicted, observed, patients, members)
    return {"forecast": found, "calibration": {"error": calibration_error(bins), "bins": bins}} if found else None


def score_outcomes(
    stored: Sequence[Record], queries: Sequence[Record], cohorts: Mapping[str, Rankings], size: int, members: Members
) -> tuple[dict[str, Compared], dict[str, Forecast]]:
    """The skill of each method's cohorts of `size`, and the commonest outcomes' details for the default cohort."""
    if not queries:
        return {}, {}
    patients = [query["patient_id"] for query in queries]
    past_outcomes, own_outcomes = list(map(plain_outcomes, stored)), list(map(plain_outcomes, queries))
    weights = {method: cohort_weights(rankings, size, len(stored)) for method, rankings in cohorts.items()}
    default = cohort_weights(cohorts["model"], COHORT, len(stored))
    scores: dict[str, dict[str, Score]] = {"model": {}, "tfidf": {}, "overall": {}}
    details = {}
    commonest = [name for name, _ in Counter(name for own in past_outcomes for name in own).most_common(MAX_OUTCOMES)]
    for name in sorted(commonest):
        past, happened = _values(past_outcomes, name), _values(own_outcomes, name)
        for method, own in weights.items():
            scores[method][name] = outcome_skill(past, happened, own)
        scores["overall"][name] = scores["model"][name] - scores["model"][name]
        if name in commonest[:MAX_DETAILED]:
            recorded = default @ np.isfinite(past)
            stated = default @ np.nan_to_num(past) / np.where(recorded > 0, recorded, np.nan)
            known = np.isfinite(stated + happened)
            predicted, observed = (average(np.where(known, values, np.nan)) for values in (stated, happened))
            if found := forecast(outcome_skill(past, happened, default), predicted, observed, patients, members):
                details[name] = found
    return compare(scores, patients), details


def _values(outcomes: Sequence[Mapping[str, float]], name: str) -> Numbers:
    return np.array([own.get(name, np.nan) for own in outcomes], float)
