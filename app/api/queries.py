"""The routes /retrieve and /predict."""

from collections.abc import Mapping
from typing import Annotated

from fastapi import APIRouter, Body

from app.api import examples
from app.api.access import Call, SummaryCall
from app.api.guard import Guarded
from app.query import predict, retrieve, summary
from app.query.schemas import NULL_IS_ABSENT, PredictQuery, Retrieved, RetrieveQuery
from app.query.summary_schemas import Summarized

router = APIRouter(route_class=Guarded, tags=["queries"])


def _check_for_summary(call: Call, body: Mapping[str, object]) -> None:
    launches = call.sign_in.launches() if call.sign_in else []
    summary.check(body, {launch.stored_id for launch in launches if launch.stored_id})


@router.post("/retrieve")
def similar_patients(
    call: SummaryCall, body: Annotated[RetrieveQuery, NULL_IS_ABSENT, Body(examples=examples.RETRIEVE)]
) -> Retrieved | Summarized:
    """The most similar stored patients, best first, and how the nearest `cohort` of them were treated and did.

    A caller who has only the `summary` scope gets no neighbours, and a cohort whose small counts are hidden.
    """
    if not call.summary_only:
        return retrieve.retrieve(call.service.database, call.serving(), body, call.event)
    _check_for_summary(call, body)
    return summary.similar_patients(call.service.database, call.serving(), body, call.event)


@router.post("/predict")
def next_diagnoses(
    call: SummaryCall, body: Annotated[PredictQuery, NULL_IS_ABSENT, Body(examples=examples.PREDICT)]
) -> predict.Predicted:
    """The likely diagnoses of the patient's next encounter, if there is one, by chapter, block and category."""
    if call.summary_only:
        _check_for_summary(call, body)
    return predict.predict(call.service.database, call.serving(), body, call.event)
