"""Where a small query runs, when nothing in it can wait on the network.

Such a query runs on the event loop itself. That is unusual, but a trip to a thread and back would add a fifth to it.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
LARGE_STORE = 300_000  # encounters


class Scheduler:
    """In a large store much of a query is the scan, which releases the interpreter's lock. So queries that arrive
    together take turns on two threads, and one scans while the other runs Python. In a small store, or where other
    workers use the spare cores, handing over the lock costs more than it gains."""

    def __init__(self, only_worker: bool) -> None:
        self._only_worker = only_worker
        self._threads, self._queries = ThreadPoolExecutor(2, "query"), 0

    async def run(self, encounters: int, work: Callable[..., T], *arguments: Any) -> T:
        if encounters < LARGE_STORE or not self._only_worker:
            return work(*arguments)
        self._queries += 1
        try:
            await asyncio.sleep(0)  # so that the others that have arrived are counted
            if self._queries == 1:
                return work(*arguments)
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)
        finally:
            self._queries -= 1
