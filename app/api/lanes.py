"""Keeps slow work off the threads that answer queries.

Each kind of slow work has a few threads of its own. A request waits for one of them on the event loop, where waiting
costs nothing, so a stalled writer or a run of large bodies delays only requests of its own kind.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from anyio.lowlevel import RunVar
from starlette.concurrency import run_in_threadpool

from app.api.bodies import MIB, SMALL
from app.store.database import LOCK_WAIT
from ehr.errors import NearcaseError

T = TypeVar("T")
WAIT = 30.0  # seconds, for a thread and the database's write lock together


class Lane(NamedTuple):
    name: str
    threads: int


def lane_for(writes: bool, is_admin: bool, body_size: int) -> Lane | None:
    """None for an ordinary read. The lanes together stay well under the 40 threads of Starlette's pool."""
    if writes:
        return Lane("large writes", 1) if body_size > MIB else Lane("writes", 4)
    if body_size > SMALL:
        return Lane("large reads", 1) if body_size > MIB else Lane("medium reads", 2)
    return Lane("admin reads", 3) if is_admin else None


_TURNS: RunVar[dict[Lane, asyncio.Semaphore]] = RunVar("turns")  # a semaphore belongs to one event loop


def _turns(lane: Lane) -> asyncio.Semaphore:
    if _TURNS.get(None) is None:
        _TURNS.set({})
    return _TURNS.get().setdefault(lane, asyncio.Semaphore(lane.threads))


async def run_in_lane(lane: Lane, work: Callable[..., T], *arguments: Any) -> T:
    turns, deadline = _turns(lane), time.monotonic() + WAIT
    try:
        async with asyncio.timeout(WAIT):
            await turns.acquire()
    except TimeoutError:
        raise NearcaseError("busy", f"Too many {lane.name} are waiting. Try again shortly") from None
    usual_wait = LOCK_WAIT.set(max(1.0, deadline - time.monotonic()))
    try:
        return await run_in_threadpool(work, *arguments)
    finally:
        LOCK_WAIT.reset(usual_wait)
        turns.release()
