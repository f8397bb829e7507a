"""Gives every request an id, its safety headers, a line in the log and a count."""

import random
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api import logs

_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_METHODS = frozenset(HTTPMethod)


class Observe:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        # The id is always ours: a caller's own could carry a patient's into the log.
        scope["request_id"] = request_id = f"{random.getrandbits(64):016x}"
        logs.request_id.set(request_id)
        began, status = time.perf_counter(), 500

        async def with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), *_HEADERS, (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self.app(scope, receive, with_headers)
        finally:
            # The route's template, never its path, which may hold an id.
            route, seconds = getattr(scope.get("route"), "path_format", "other"), time.perf_counter() - began
            method = scope["method"] if scope["method"] in _METHODS else "other"
            scope["app"].state.metrics.count(method, route, status, seconds)
            logs.write("info", "request", method=method, route=route, status=status, ms=round(seconds * 1000, 2))
