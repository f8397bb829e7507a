"""Training a model on a set of records, and scoring it on the patients that it held out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import date
from typing import Any

import numpy as np
import orjson
from torch import Tensor

from app.evaluation.evaluate import Evaluation, score
from app.evaluation.events import followed_among, has_times
from app.evaluation.parallel import in_parallel
from app.evaluation.split import HoldOut, fingerprints, flat, size, split
from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology
from model.file import Model, named
from model.prediction.predictor import Predictor
from model.prediction.settings import PredictorSettings
from model.prediction.training import train_predictor
from model.retrieval.outcomes import Times
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever
from model.training import Progress, silent


def train(
    records: Sequence[Record],
    terminology: Terminology,
    settings: RetrieverSettings,
    test_after: date | None = None,
    progress: Progress = silent,
    device: str = "cpu",
) -> Model:
    """Trains whichever of the retriever and the predictor the records allow. The card says why not the other."""
    rule = HoldOut(settings.seed, test_after)
    parts = split(records, rule)
    if not records:
        raise NearcaseError("cannot_train", "There are no encounters to train on. Load some first.")
    if test_after and not (parts.held_out and parts.train):
        lack = "Nearly every patient has" if parts.held_out else "No patient has"
        raise NearcaseError("cannot_train", f"{lack} an encounter after {test_after}. Choose another date.")
    learning, checking = flat(parts.train), flat(parts.validation)
    skipped: dict[str, str] = {}

    @contextmanager
    def unless_impossible(name: str) -> Iterator[None]:
        try:
            yield
        except NearcaseError as error:
            if error.code != "cannot_train":
                raise
            skipped[name] = error.detail

    def predictor_state(progress: Progress) -> tuple[dict[str, Any], dict[str, Tensor]]:
        own = PredictorSettings(seed=settings.seed)
        return train_predictor(learning, checking, terminology, own, progress, device).state()

    retriever = predictor = None
    with in_parallel(predictor_state, len(records) if device == "cpu" else 0, progress) as trained_predictor:
        with unless_impossible("retriever"):
            times_of = times_among(learning + checking, terminology)
            retriever = train_retriever(learning, checking, terminology, settings, progress, device, times_of=times_of)
        with unless_impossible("predictor"):
            predictor = Predictor.from_state(*trained_predictor())
    if retriever is None and predictor is None:
        causes = f"Retrieval: {skipped['retriever']} Prediction: {skipped['predictor']}"
        raise NearcaseError("cannot_train", f"Nothing could be trained. {causes}")

    card: dict[str, Any] = {
        "settings": orjson.loads(orjson.dumps(asdict(settings) | {"test_after": test_after})),
        "data": {name: size(patients) for name, patients in parts._asdict().items()},
        "skipped": skipped,
        "notices": list(retriever.notices) if retriever else [],
    }
    model = Model("", retriever, predictor, card, np.sort(fingerprints([*learning, *checking])))
    searched = parts.train + parts.validation
    evaluation = score(model, searched, parts.held_out, flat(parts.held_out), rule, terminology, progress)
    return named(replace(model, card=card | short_form(evaluation)))


def times_among(records: Sequence[Record], terminology: Terminology) -> Callable[[Sequence[Record]], Times]:
    """Gives the times to events of any of these records, each worked out from all of its patient's."""
    if not any(map(has_times, records)):
        return lambda _: {}
    by_id, followed = followed_among(records, terminology)
    return lambda some: followed.times([by_id[record["encounter_id"]] for record in some])


def short_form(evaluation: Evaluation) -> dict[str, Any]:
    retrieval, prediction = evaluation["retrieval"], evaluation["prediction"]
    informative, tasks = {}, {}
    if retrieval:
        informative = {
            name: own["against"]["overall"]["result"] == "better" for name, own in retrieval["outcomes"].items()
        }
        informative |= {name: own["informative"] for name, own in retrieval["events"].items()}
        tasks = {"retrieval": retrieval["metrics"], "brief_retrieval": retrieval["brief"]}
    if prediction:
        tasks["prediction"] = prediction["metrics"]
    return {
        "informative": informative,
        "scores": {
            task: {
                metric: {"model": own["model"], "baseline": own["baseline"], "interval": own["interval"]}
                for metric, own in metrics.items()
            }
            for task, metrics in tasks.items()
        },
        "verdict": evaluation["verdict"],
    }
