"""The routes for monitors. They need no key, and show no patient data."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from typing_extensions import TypedDict

from app.api.problems import problem
from app.query.readiness import check_ready
from ehr.errors import NearcaseError

router = APIRouter(tags=["health"])


class Status(TypedDict):
    status: str


@router.get("/healthz")
async def health() -> Status:
    """200 while the process is up."""
    return {"status": "ok"}


@router.get("/readyz", response_model=Status)
def readiness(request: Request) -> Status | Response:
    """200 once queries can be answered: the store and any shards are there, and a model is active."""
    try:
        check_ready(request.app.state.follower)
    except NearcaseError as error:
        return problem(error, status=503)
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """Prometheus metrics, added up across this server's workers."""
    return Response(request.app.state.metrics.text(), media_type=CONTENT_TYPE_LATEST)
