"""The routes for monitors. They need no key, and show no patient data."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, TypeVar

from anyio.lowlevel import RunVar
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.concurrency import run_in_threadpool
from typing_extensions import TypedDict

from app.api.problems import problem
from app.indexing.catching_up import CATCHING_UP, TimedFollower
from app.query.readiness import check_ready
from app.store import audit
from ehr.errors import NearcaseError

T = TypeVar("T")
router = APIRouter(tags=["health"])
PAUSE = 0.1  # seconds
_RUNS: RunVar[dict[str, tuple[asyncio.Task[Any], float]]] = RunVar("runs")  # a task belongs to one event loop


class Status(TypedDict):
    status: str


async def _after(seconds: float, work: Callable[[], T]) -> T:
    await asyncio.sleep(seconds)
    return await run_in_threadpool(work)


def _shared(name: str, work: Callable[[], T]) -> asyncio.Task[T]:
    """Anyone may call these routes. So callers share one run of the work, and runs begin at least `PAUSE` apart."""
    if _RUNS.get(None) is None:
        _RUNS.set({})
    runs, now = _RUNS.get(), time.monotonic()
    task, began = runs.get(name, (None, 0.0))
    if task is None or task.done():
        begins = max(now, began + PAUSE)
        task = asyncio.create_task(_after(begins - now, work))
        task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())  # or asyncio logs an unread error
        runs[name] = task, begins
    return task


async def _unless_behind(follower: TimedFollower, name: str, work: Callable[[], T]) -> T:
    """A monitor never waits for a snapshot to be built, even where its own request is what began the build."""
    task = None
    while not follower.is_behind():
        task = task or _shared(name, work)
        if (await asyncio.wait([task], timeout=0.1))[0]:
            return task.result()
    raise NearcaseError("not_ready", CATCHING_UP)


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
        await _unless_behind(follower, "readiness", check)
    except NearcaseError as error:
        return problem(error, status=503)
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(request: Request) -> Response:
    """Prometheus metrics, added up across this server's workers."""
    state = request.app.state
    try:
        text = await _unless_behind(state.follower, "metrics", state.metrics.text)
    except NearcaseError:
        text = await run_in_threadpool(state.metrics.text)  # it now leaves out what it would have to wait for
    return Response(text, media_type=CONTENT_TYPE_LATEST)
