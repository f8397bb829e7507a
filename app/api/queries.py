"""The two questions."""

from typing import Annotated

from fastapi import APIRouter, Body

from app.api import examples
from app.api.access import QueryCall
from app.api.guard import Guarded
from app.query import predict, retrieve
from app.query.schemas import NULL_IS_ABSENT, PredictQuery, Retrieved, RetrieveQuery

router = APIRouter(route_class=Guarded, tags=["queries"])


@router.post("/retrieve")
def similar_patients(
    call: QueryCall, body: Annotated[RetrieveQuery, NULL_IS_ABSENT, Body(examples=examples.RETRIEVE)]
) -> Retrieved:
    """The most similar stored patients, best first, and how the nearest `cohort` of them were treated and did."""
    return retrieve.retrieve(call.service.database, call.serving(), body, call.event)


@router.post("/predict")
def next_diagnoses(
    call: QueryCall, body: Annotated[PredictQuery, NULL_IS_ABSENT, Body(examples=examples.PREDICT)]
) -> predict.Predicted:
    """The likely diagnoses of the patient's next encounter, if there is one, by chapter, block and category."""
    return predict.predict(call.service.database, call.serving(), body, call.event)
