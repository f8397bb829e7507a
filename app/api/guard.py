"""The way through every route that touches records or models: admit, read, validate, answer, audit, send.

FastAPI reads a route's signature for the OpenAPI document, and this class calls it. FastAPI's own handler would read
a large body before the key is checked, parse it with the slow parser, and take two trips through the thread pool.
A guarded route's parameters are `call`, and any of `id` (from the path), `query` (the query string) and `body`.
"""

import errno
import logging
from collections.abc import Awaitable, Callable
from typing import Any, get_args, get_type_hints

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from app.api.access import Access, Call
from app.api.problems import problem
from app.store import audit
from app.store.revisions import Stale
from ehr.encounter import MAX_TEXT, parse_json, validate
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
MIB = 1 << 20
BODY_LIMITS = {"/encounters": 64 * MIB}
USUAL_BODY_LIMIT = 16 * MIB
SMALL_BODY = 1 << 15
QUERIES = {"/retrieve", "/predict"}  # these do not wait for SQLite to flush their audit entries


class AnyText(PathConvertor):
    regex = "(?s:.+)"  # `path` would drop a final line break, and so name another record


register_url_convertor("text", AnyText())


async def _read(request: Request, limit: int) -> bytes:
    size, chunks = int(request.headers.get("content-length", 0)), []
    if size <= limit:
        size = 0
        async for chunk in request.stream():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                break
    if size > limit:
        raise NearcaseError("too_large", f"This request's body may have at most {limit // MIB} MiB")
    return b"".join(chunks)


def _explained(error: Exception) -> NearcaseError:
    if isinstance(error, ClientDisconnect):
        return NearcaseError("disconnected", "The request ended before its body did")
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return NearcaseError("disk_full", "The server's disk is full. Free some space and try again")
    if not isinstance(error, NearcaseError):
        log.error("A request failed", exc_info=error)
        return NearcaseError("internal_error", "The server failed. Its log has the cause, under this request's id")
    if error.code == "store_unavailable":
        log.error("%s", error)
    return error


def _event(request: Request, action: str) -> audit.Event:
    event = audit.Event(action, request_id=request.scope["request_id"])
    event.client = request.client.host if request.client else None
    if person := request.headers.get("x-acting-user"):
        event.acting_user = person[:MAX_TEXT].encode("latin-1").decode(errors="replace")
    return event


def _audited(call: Call, response: Response, flush: bool) -> Response:
    try:
        audit.conclude(call.service.store, call.event, flush)
    except NearcaseError as error:  # no answer leaves without its record
        return problem(_explained(error))
    return response


def _refusal(call: Call, error: Exception) -> Response:
    refusal = _explained(error)
    call.event.outcome = refusal.code
    return problem(refusal)


class Guarded(APIRoute):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        handle = self._handler()

        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            await (await handle(Request(scope, receive)))(scope, receive, send)

        self.app = app

    def _handler(self) -> Callable[[Request], Awaitable[Response]]:
        hints = get_type_hints(self.endpoint, include_extras=True)
        access = next(mark for mark in get_args(hints["call"]) if isinstance(mark, Access))
        shapes = {name: TypeAdapter(hints[name]) for name in ("id", "query", "body") if name in hints}
        limit, status = BODY_LIMITS.get(self.path, USUAL_BODY_LIMIT), self.status_code or 200
        action, is_query = f"{min(self.methods or ())} {self.path_format}", self.path in QUERIES

        def answer(call: Call, body: bytes) -> Response:
            given: dict[str, object] = dict(call.request.path_params)
            if "query" in shapes:
                given["query"] = dict(call.request.query_params)
            if "body" in shapes:
                given["body"] = parse_json(body or b"{}")
            arguments = {name: validate(shape, given[name]) for name, shape in shapes.items()}
            while True:
                try:
                    result = self.endpoint(call, **arguments)
                except Stale:
                    continue
                if result is None:
                    return Response(status_code=status)
                return Response(orjson.dumps(result), status, media_type="application/json")

        def respond(call: Call, body: bytes, admitted: bool) -> Response:
            try:
                if not admitted:
                    access.admit(call)
                response = answer(call, body)
            except Exception as error:
                response = _refusal(call, error)
            return _audited(call, response, flush=not is_query)

        async def handle(request: Request) -> Response:
            state, headers = request.app.state, request.headers
            call = Call(request, state.service, state.follower, state.limiter, _event(request, action))
            # A small body is read first, so that all the rest takes one trip to a thread, or none.
            small = int(headers.get("content-length", 0)) <= SMALL_BODY and "transfer-encoding" not in headers
            try:
                if not small:
                    await run_in_threadpool(access.admit, call)
                body = await _read(request, limit) if "body" in shapes else b""
                if small and is_query and state.self_contained:  # nothing in it can then wait on the network
                    call.checked = call.follower.if_current()
            except Exception as error:
                return await run_in_threadpool(_audited, call, _refusal(call, error), flush=True)
            run: Callable[..., Awaitable[Response]] = state.run_query if call.checked else run_in_threadpool
            return await run(respond, call, body, not small)

        return handle
