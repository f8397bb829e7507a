"""Scoring a model beside the baselines, on patients that its training never saw."""

import random
from collections.abc import Sequence
from datetime import date
from typing import Any, TypeVar

from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, Task, verdict
from app.evaluation.events import has_times
from app.evaluation.parallel import in_parallel
from app.evaluation.prediction import PredictionReport, next_encounters, score_prediction
from app.evaluation.retrieval import RetrievalReport, score_retrieval
from app.evaluation.split import HoldOut, flat, patients_among, size
from ehr.encounter import Record
from ehr.errors import NearcaseError, Notice
from ehr.terminology.trees import Terminology
from model.file import Model
from model.prediction.history import Patient, by_patient
from model.training import Epoch, Progress, silent

MAX_QUERIES = 3_000
MORE_FOR_OUTCOMES = 5_000  # since the skill on a rare outcome, such as death, is lost in the noise of fewer

T = TypeVar("T")


class Evaluation(TypedDict):
    """`test` is "held_out" or "others". A part that could not be scored is None, and `skipped` says why."""

    model: str
    verdict: str
    test: str
    data: dict[str, dict[str, int]]
    settings: dict[str, Any]
    retrieval: RetrievalReport | None
    prediction: PredictionReport | None
    training: dict[str, list[Epoch]]
    skipped: dict[str, str]
    warnings: list[Notice]


def evaluate(
    model: Model,
    stored: Sequence[Record],
    others: Sequence[Record] | None,
    terminology: Terminology,
    progress: Progress = silent,
) -> Evaluation:
    """Scores on `others`, searched against `stored`. Without them, on the held-out patients, against the rest."""
    settings = model.card["settings"]
    after = settings["test_after"] if others is None else None
    rule = HoldOut(settings["seed"], after and date.fromisoformat(after))
    searched = by_patient(stored)
    if others is None:
        candidates = sorted(filter(rule.holds, searched), key=rule.draw)
        used = patients_among(flat(candidates), model.seen)
    else:
        candidates = by_patient(others)
        used = patients_among(others, model.seen) | {patient[0]["patient_id"] for patient in searched}
    test = [patient for patient in candidates if patient[0]["patient_id"] not in used]
    if not test:
        raise NearcaseError("cannot_evaluate", _nobody(len(candidates), others is None))

    tested = {patient[0]["patient_id"] for patient in test}
    searched = [patient for patient in searched if patient[0]["patient_id"] not in tested]
    queries = flat(test) if others is None else [record for record in others if record["patient_id"] in tested]
    evaluation = score(model, searched, test, queries, rule, terminology, progress)
    evaluation["test"] = "held_out" if others is None else "others"
    excluded = [patient for patient in candidates if patient[0]["patient_id"] in used]
    evaluation["data"]["excluded"] = size(excluded)
    if excluded:
        detail = f"Test patients who are also in the training data or the store were excluded: {len(excluded):,}."
        evaluation["warnings"].append({"code": "patients_excluded", "detail": detail, "items": []})
    return evaluation


def score(
    model: Model,
    searched: Sequence[Patient],
    test: Sequence[Patient],
    queries: Sequence[Record],
    rule: HoldOut,
    terminology: Terminology,
    progress: Progress,
) -> Evaluation:
    """Scores on the `test` patients, whose records are `queries`, with no check of who they are."""
    skipped = dict(model.card["skipped"])
    cases = sample([case for case in next_encounters(test) if rule.asks(case.following)])

    def prediction_report(progress: Progress) -> PredictionReport | None:
        return score_prediction(model.predictor, searched, cases, terminology, progress) if model.predictor else None

    with in_parallel(prediction_report, sum(map(len, searched)) if cases else 0, progress) as scored_prediction:
        retrieval = None
        if model.retriever:
            asked, more = _queries(list(filter(rule.asks, queries)))
            retrieval = score_retrieval(model.retriever, flat(searched), flat(test), asked, more, terminology, progress)
        prediction = scored_prediction()
    if model.retriever and retrieval is None:
        skipped["retriever"] = "It takes stored patients to search, and test encounters that the model can read."
    if model.predictor and prediction is None:
        skipped["predictor"] = "No test patient has a return visit with a diagnosis."

    tasks = _retrieval_tasks(retrieval, model.retriever.settings.labels) if model.retriever else []
    if model.predictor:
        tasks.append(Task("Prediction", prediction["metrics"] if prediction else {}))
    parts = {"retriever": model.retriever, "predictor": model.predictor}
    return {
        "model": model.id,
        "verdict": verdict(*tasks),
        "test": "held_out",
        "data": {name: model.card["data"][name] for name in ("train", "validation")}
        | {"searched": size(searched), "test": size(test)},
        "settings": model.card["settings"],
        "retrieval": retrieval,
        "prediction": prediction,
        "training": {name: part.curve for name, part in parts.items() if part},
        "skipped": skipped,
        "warnings": list(model.card["notices"]),
    }


def _queries(eligible: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """A sample of the encounters, and a further sample of those that have outcomes."""
    rows = sample(range(len(eligible)))
    further = {row for row, record in enumerate(eligible) if record.get("outcomes") or has_times(record)}
    more = sample(sorted(further.difference(rows)), MORE_FOR_OUTCOMES)
    return [eligible[row] for row in rows], [eligible[row] for row in more]


def _retrieval_tasks(report: RetrievalReport | None, labels: str) -> list[Task]:
    """Whether neighbours are alike, and whether what they show of treatment is true, for full and brief queries."""

    def both(metric: str, title: str) -> dict[str, Compared]:
        kinds = {"full": report["metrics"], "brief": report["brief"]} if report else {}
        return {f"{title} {kind} queries": own[metric] for kind, own in kinds.items() if metric in own}

    tasks = [Task("Retrieval", both("likeness", "likeness for"), "likeness, for full and brief queries")]
    if treatment := both("drug_skill@10", "the first 10 of") | both("drug_skill@50", "the first 50 of"):
        subject = "treatment" if labels == "medications" else labels
        tasks.append(Task(f"Its picture of {subject}", treatment, "the first 10 and the first 50 neighbours"))
    return tasks


def sample(items: Sequence[T], most: int = MAX_QUERIES) -> list[T]:
    return random.Random(0).sample(items, min(len(items), most))


def _nobody(candidates: int, held_out: bool) -> str:
    if candidates:
        return "Every test patient is also in the training data or the store, so there is nobody left to score."
    if held_out:
        return "No stored patient was held out from this model's training. Name a file of other patients."
    return "The files hold no encounter to score."
