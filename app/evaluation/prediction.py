"""Prediction's scores: the service's own answers beside frequency and the patient's history, and their calibration."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, compare
from app.evaluation.groups import Group, Grouping, by_group
from app.evaluation.split import flat
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology
from model.baselines import RANKED, categories, frequency, history_and_frequency
from model.calibration import calibration_error, reliability
from model.metrics import TOP, PredictionTruth, Score, prediction_curve, prediction_scores
from model.prediction.history import Patient
from model.prediction.nodes import LEVELS
from model.prediction.predictor import Predictor
from model.training import Progress

DEPTHS = (1, 2, 3, 5, 10, 20, 30, 50, 100)
_STAGE = "Scoring prediction"

Forecasts = dict[str, list[list[tuple[float, bool]]]]  # by level and case: the top 10's chances, and which came true


class Case(NamedTuple):
    patient: Patient
    place: int

    @property
    def history(self) -> Patient:
        return self.patient[: self.place]

    @property
    def following(self) -> Record:
        return self.patient[self.place]


class Calibration(TypedDict):
    """Over each case's top 10 at one level."""

    error: float
    bins: list[dict[str, float]]


class PredictionReport(TypedDict):
    """Each group's `means` are the probability of its top 10 categories, as `predicted` and as `observed`."""

    queries: int
    unusable: int  # histories in which the model could read nothing, left out for every method
    metrics: dict[str, Compared]
    calibration: dict[str, Calibration]
    precision_recall: dict[str, list[dict[str, float]]]
    groups: list[Group]


def next_encounters(patients: Iterable[Patient]) -> list[Case]:
    return [Case(own, place) for own in patients for place in range(1, len(own)) if own[place].get("diagnoses")]


def truth_of(case: Case, terminology: Terminology) -> PredictionTruth:
    seen = {category for encounter in case.history for category in categories(encounter, terminology)}
    return PredictionTruth(categories(case.following, terminology), case.following.get("diagnoses_ranked", True), seen)


def score_prediction(
    predictor: Predictor,
    stored: Sequence[Patient],
    cases: Sequence[Case],
    terminology: Terminology,
    progress: Progress,
) -> PredictionReport | None:
    asked, own, forecasts = _predictions(predictor, cases, terminology, progress)
    if not asked:
        return None
    common = frequency([case.following for case in next_encounters(stored)], terminology)
    rankings = {
        "model": own,
        "history": [history_and_frequency(case.history, common, terminology) for case in asked],
        "frequency": [list(common)[:RANKED]] * len(asked),
    }
    truths = [truth_of(case, terminology) for case in asked]
    scores = {method: prediction_scores(truths, ranked) for method, ranked in rankings.items()}
    patients = [case.following["patient_id"] for case in asked]
    sums = np.array([(*np.reshape(top, (-1, 2)).sum(0), len(top)) for top in forecasts["category"]]).T
    means = {"predicted": Score(sums[0], sums[2]), "observed": Score(sums[1], sums[2])}
    # A case is grouped by what is known when the question is asked, which is its latest encounter.
    tested = flat({case.following["patient_id"]: case.patient for case in asked}.values())
    members = Grouping(flat(stored), tested).members([case.history[-1] for case in asked])
    report: PredictionReport = {
        "queries": len(asked),
        "unusable": len(cases) - len(asked),
        "metrics": compare(scores, patients),
        "calibration": _calibration(forecasts),
        "precision_recall": {method: prediction_curve(truths, ranked, DEPTHS) for method, ranked in rankings.items()},
        "groups": by_group(scores, means, patients, members),
    }
    progress(_STAGE, 1.0)
    return report


def answers(
    predictor: Predictor, cases: Sequence[Case], terminology: Terminology, progress: Progress
) -> tuple[list[Case], list[list[str]], dict[str, Calibration]]:
    """The cases that the service would answer, its ranking of categories for each, and their calibration."""
    asked, rankings, forecasts = _predictions(predictor, cases, terminology, progress)
    return asked, rankings, _calibration(forecasts)


def _predictions(
    predictor: Predictor, cases: Sequence[Case], terminology: Terminology, progress: Progress
) -> tuple[list[Case], list[list[str]], Forecasts]:
    asked, rankings = [], []
    forecasts: Forecasts = {level: [] for level in LEVELS}
    for number, case in enumerate(cases):
        if number % 100 == 0:
            progress(_STAGE, 0.8 * number / len(cases))
        try:
            levels = predictor.predict(case.history, RANKED, None, terminology)["levels"]
        except NearcaseError as error:
            if error.code != "nothing_usable":
                raise
            continue
        asked.append(case)
        rankings.append([diagnosis["code"] for diagnosis in levels["category"]])
        listed = zip(*map(terminology.levels, case.following["diagnoses"]), strict=True)
        for level, own, true in zip(
            LEVELS, (levels["chapter"], levels["block"], levels["category"]), listed, strict=True
        ):
            forecasts[level].append([(top["probability"], top["code"] in true) for top in own[:TOP]])
    return asked, rankings, forecasts


def _calibration(forecasts: Forecasts) -> dict[str, Calibration]:
    pairs = {level: list(chain.from_iterable(cases)) for level, cases in forecasts.items()}
    bins = {level: reliability(*np.array(own).T) for level, own in pairs.items() if own}
    return {level: {"error": calibration_error(own), "bins": own} for level, own in bins.items()}
