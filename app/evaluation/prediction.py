"""Prediction's scores: the service's own answers beside frequency and the patient's history, and their calibration."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, Group, by_group, compare
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology
from model.baselines import RANKED, categories, frequency, history_and_frequency
from model.calibration import calibration_error, reliability
from model.metrics import TOP, PredictionTruth, prediction_curve, prediction_scores
from model.prediction.history import Patient
from model.prediction.nodes import LEVELS
from model.prediction.predictor import Predictor
from model.training import Progress

DEPTHS = (1, 2, 3, 5, 10, 20, 30, 50, 100)
_STAGE = "Scoring prediction"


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
    asked, own, calibration = answers(predictor, cases, terminology, progress)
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
    report: PredictionReport = {
        "queries": len(asked),
        "unusable": len(cases) - len(asked),
        "metrics": compare(scores, patients),
        "calibration": calibration,
        "precision_recall": {method: prediction_curve(truths, ranked, DEPTHS) for method, ranked in rankings.items()},
        "groups": by_group(scores, patients, [case.following for case in asked]),
    }
    progress(_STAGE, 1.0)
    return report


def answers(
    predictor: Predictor, cases: Sequence[Case], terminology: Terminology, progress: Progress
) -> tuple[list[Case], list[list[str]], dict[str, Calibration]]:
    """The cases that the service would answer, its ranking of categories for each, and their calibration."""
    asked, rankings = [], []
    forecasts: dict[str, list[tuple[float, bool]]] = {level: [] for level in LEVELS}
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
            forecasts[level] += [(top["probability"], top["code"] in true) for top in own[:TOP]]
    bins = {level: reliability(*np.array(pairs).T) for level, pairs in forecasts.items() if pairs}
    return asked, rankings, {level: {"error": calibration_error(own), "bins": own} for level, own in bins.items()}
