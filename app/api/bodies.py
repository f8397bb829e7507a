"""Reads and parses request bodies within limits, so that no caller can use up the server's memory or its time."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import Request

from ehr.encounter import parse_json
from ehr.errors import NearcaseError

MIB = 1 << 20
SMALL = 1 << 15  # a body up to this size is outside the budget
LIMITS, USUAL_LIMIT = {"/encounters": 64 * MIB}, 16 * MIB
BUDGET, CALLER_BUDGET = 256 * MIB, 128 * MIB
# Parsed, an empty object takes 24 times the bytes that it was sent in. Real records have far fewer values than this.
BYTES_PER_VALUE, BYTES_PER_CONTAINER = 8, 16


def declared_size(request: Request) -> int | None:
    """None for a body that is sent in chunks."""
    headers = request.headers
    return None if "transfer-encoding" in headers else int(headers.get("content-length", 0))


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise NearcaseError("too_large", f"This request's body may have at most {limit // MIB} MiB")


class Budget:
    """The bytes of large bodies that one worker holds. It is used on the event loop only, so it needs no lock."""

    def __init__(self) -> None:
        self._held: Counter[str | None] = Counter()

    def take(self, caller: str | None, size: int) -> None:
        if self._held[caller] + size > CALLER_BUDGET or self._held.total() + size > BUDGET:
            raise NearcaseError("busy", "The server holds too many large requests. Try again shortly")
        self._held[caller] += size

    def give_back(self, caller: str | None, size: int) -> None:
        self._held -= Counter({caller: size})


class Share:
    """What one request has taken from the budget. It is given back once the request has been answered."""

    def __init__(self, budget: Budget, caller: str | None) -> None:
        self._budget, self._caller, self._size = budget, caller, 0

    def grow_to(self, size: int) -> None:
        if size > max(self._size, SMALL):
            self._budget.take(self._caller, size - self._size)
            self._size = size

    def close(self) -> None:
        self._budget.give_back(self._caller, self._size)
        self._size = 0


async def read_large(request: Request, limit: int, share: Share) -> bytearray:
    """A body whose length is declared is refused, or given its share, before any of it is read."""
    size, body = declared_size(request) or 0, bytearray()
    check_size(size, limit)
    share.grow_to(size)
    async for chunk in request.stream():
        body += chunk
        check_size(len(body), limit)
        share.grow_to(len(body))
    return body


@contextmanager
def _no_collections() -> Iterator[None]:
    """The parser holds the interpreter, and collecting garbage while it works would make that several times longer."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def parse(body: Any, limit: int) -> Any:
    if len(body) <= MIB:
        return parse_json(body or b"{}")
    most_values, most_containers = limit // BYTES_PER_VALUE, limit // BYTES_PER_CONTAINER
    if body.count(b",") > most_values or body.count(b"{") + body.count(b"[") > most_containers:
        detail = f"This body may have at most {most_values:,} values, and {most_containers:,} objects and lists"
        raise NearcaseError("too_large", detail)
    with _no_collections():
        return parse_json(body)
