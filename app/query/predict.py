"""Which diagnoses are likely at this patient's next encounter, if there is one?"""

from collections.abc import Sequence
from typing import NotRequired

from app.indexing.serving import ServingState
from app.query.schemas import MAX_HISTORY, PredictQuery, the_one_of
from app.query.unlike import like_age
from app.store import reading
from app.store.audit import Event
from app.store.database import Database
from ehr.encounter import Encounter, in_order
from ehr.errors import NearcaseError, Notice
from ehr.follow_up import has_died
from ehr.readers.fhir.bundle import bundle_history
from model.prediction.predictor import Basis, Levels, Prediction


class Predicted(Prediction):
    """`informative`: whether, on held-out patients, the predictor beat both frequency and the patient's own history.

    `history` is what was made of a Bundle.
    """

    model: str
    informative: bool
    history: NotRequired[Sequence[Encounter]]


def predict(database: Database, serving: ServingState, query: PredictQuery, event: Event) -> Predicted:
    """Notes the model and the patient in `event`."""
    given = the_one_of(query, "history", "patient_id", "bundle")
    model = serving.require_model()
    event.model = model.id
    if model.predictor is None:
        raise NearcaseError("no_predictor", f"The active model cannot predict. {model.card['skipped']['predictor']}")
    history: Sequence[Encounter]
    warnings: list[Notice] = []
    if given == "bundle":
        history, warnings = bundle_history(query["bundle"], serving.terminology, serving.bundles)
    else:
        history = in_order(query["history"]) if given == "history" else reading.patient(database, query["patient_id"])
    event.patients = sorted({encounter["patient_id"] for encounter in history if "patient_id" in encounter})
    if len(event.patients) > 1:
        raise NearcaseError("invalid_input", "A history is one patient's, and this has several patient ids", given)
    deceased = has_died(history)
    if len(history) > MAX_HISTORY:
        history = history[-MAX_HISTORY:]
        detail = f"Only the latest {MAX_HISTORY:,} encounters were read"
        warnings.append({"code": "history_cut", "detail": detail, "items": []})
    if deceased:
        detail = "The record says that this patient has died, so there is no next encounter to predict"
        warnings.append({"code": "deceased", "detail": detail, "items": []})
        levels = Levels(chapter=[], block=[], category=[])
    else:
        prediction = model.predictor.predict(history, query.get("k", 10), query.get("system"), serving.terminology)
        warnings += _about_age(history, model.predictor.basis) + prediction["warnings"]
        levels = prediction["levels"]
    # The verdict is the one form of this finding that the cards of all releases have.
    informative, basis = "Prediction beats" in model.card.get("verdict", ""), model.predictor.basis
    answer = Predicted(model=model.id, informative=informative, warnings=warnings, basis=basis, levels=levels)
    if given == "bundle":
        answer["history"] = history
    return answer


def _about_age(history: Sequence[Encounter], basis: Basis) -> list[Notice]:
    """The model gives a newborn the diagnoses of the youngest patients that it knows, who may be adults."""
    age = next((encounter["age"] for encounter in reversed(history) if "age" in encounter), None)
    if age is None or not (ages := basis.get("ages")):
        return []
    youngest, oldest = ages
    if youngest - like_age(age) <= age <= oldest + like_age(age):
        return []
    detail = (
        f"The model learned from patients aged {int(youngest)} to {int(oldest)}, "
        "so these diagnoses and their chances may not apply to this one"
    )
    return [{"code": "unusual_age", "detail": detail, "items": []}]
