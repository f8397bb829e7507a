"""The routes for monitors. They need no key, and show no patient data."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from typing_extensions import TypedDict

from app.api.lanes import Lane, run_in_lane
from app.api.problems import problem
from app.indexing.catching_up import CATCHING_UP, TimedFollower
from app.query.readiness import check_ready
from app.store import audit
from ehr.errors import NearcaseError

T = TypeVar("T")
router = APIRouter(tags=["health"])
_MONITORS = Lane("checks", 3)


class Status(TypedDict):
    status: str


async def _unless_behind(follower: TimedFollower, work: Callable[[], T]) -> T:
    """A monitor never waits for a snapshot to be built, even where its own request is what began the build."""
    if follower.is_behind():
        raise NearcaseError("not_ready", CATCHING_UP)
    task = asyncio.create_task(run_in_lane(_MONITORS, work))
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())  # nobody may be left to ask
    while not (await asyncio.wait([task], timeout=0.1))[0]:
        if follower.is_behind():
            raise NearcaseError("not_ready", CATCHING_UP)
    return task.result()


@router.get("/healthz")
async def health() -> Status:
    """200 while the process is up."""
    return {"status": "ok"}


@router.get("/readyz", response_model=Status)
async def readiness(request: Request) -> Status | Response:
    """200 while queries can be answered: a model is active, its index is built, and the audit trail can be written."""
    follower: TimedFollower = request.app.state.follower

    def check() -> None:
        check_ready(follower)
        audit.check_writable(follower.service.store.audit)

    try:
        await _unless_behind(follower, check)
    except NearcaseError as error:
        return problem(error, status=503)
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics, added up across this server's workers."""
    state = request.app.state
    try:
        text = await _unless_behind(state.follower, state.metrics.text)
    except NearcaseError:
        text = await run_in_threadpool(state.metrics.text)  # it now leaves out what it would have to wait for
    return Response(text, media_type=CONTENT_TYPE_LATEST)
