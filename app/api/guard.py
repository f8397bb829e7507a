"""The way through every route that touches records or models: admit, read, validate, answer, audit, send.

FastAPI reads a route's signature for the OpenAPI document, and this class calls the route. FastAPI's own handler would
read a body of any size before it checks the key, and could not hold an answer back until its audit entry is written.
`signature.py` says what a guarded route may use, and refuses the rest at start-up.
"""

import errno
import inspect
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import orjson
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from app.api import bodies, trail
from app.api.access import Call
from app.api.lanes import lane_for, run_in_lane
from app.api.problems import problem
from app.api.signature import read_signature
from app.store import audit
from app.store.revisions import Stale
from ehr.encounter import validate
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
QUERIES = {"/retrieve", "/predict"}  # these do not wait for SQLite to flush their audit entries
WRITES = {"POST /encounters", "POST /admin/reindex"}  # and every DELETE


class AnyText(PathConvertor):
    regex = "(?s:.+)"  # `path` would drop a final line break, and so name another record


register_url_convertor("text", AnyText())


@dataclass
class _Work:
    """How far a request has come."""

    call: Call
    body: bytes | bytearray = b""
    admitted: bool = False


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


class Guarded(APIRoute):
    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        super().__init__(path, endpoint, **options)
        self.access, self.shapes = read_signature(self, options)
        self.action = f"{min(self.methods or ())} {self.path_format}"
        self.is_query, self.is_async = path in QUERIES, inspect.iscoroutinefunction(endpoint)
        self.writes = self.action in WRITES or self.action.startswith("DELETE ")
        self.body_limit = bodies.LIMITS.get(path, bodies.USUAL_LIMIT)
        self.app = self._serve

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """FastAPI asks a second time for a route of an included router, and would then go round the guard."""
        if hasattr(self, "access"):
            raise TypeError(f"The guarded route {self.path} cannot be included. List its router in factory.ROUTERS")
        return super().get_route_handler()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, state = Request(scope, receive), scope["app"].state
        work = _Work(Call(request, state.service, state.follower, state.limiter, trail.event_of(request, self.action)))
        try:
            response = await self._handle(work)
        except Exception as error:
            response = await run_in_threadpool(self._refuse, work, error)
        await response(scope, receive, send)

    async def _handle(self, work: _Work) -> Response:
        request = work.call.request
        if self.access.prepare:
            await self.access.prepare(request)
        if "body" not in self.shapes:
            return await self._dispatch(work)
        size = bodies.declared_size(request)
        if size is not None and size <= bodies.SMALL:
            work.body = await request.body()  # read first, so that all the rest takes one trip to a thread, or none
            return await self._dispatch(work)
        await run_in_threadpool(self._admit, work)
        share = bodies.Share(request.app.state.budget, work.call.event.actor)
        try:
            work.body = await bodies.read_large(request, self.body_limit, share)
            return await self._dispatch(work)
        finally:
            share.close()

    async def _dispatch(self, work: _Work) -> Response:
        call, state = work.call, work.call.request.app.state
        lane = lane_for(self.writes, self.path.startswith("/admin/"), len(work.body))
        if (lane or self.is_async) and not work.admitted:  # only those who are admitted may wait in a lane
            await run_in_threadpool(self._admit, work)
        if self.is_async:
            arguments = await run_in_lane(lane, self._arguments, work) if lane else self._arguments(work)
            result = await self.endpoint(call, **arguments)
            return await run_in_threadpool(self._audited, work, self._response(result))
        if lane:
            return await run_in_lane(lane, self._respond, work)
        if self.is_query and state.self_contained and (serving := call.follower.if_current()):
            call.checked = serving  # so nothing in this query can wait on the network, or on a build
            # It runs on the event loop itself. That is unusual, but a trip to a thread and back would add a fifth.
            return self._respond(work)
        return await run_in_threadpool(self._respond, work)

    def _admit(self, work: _Work) -> None:
        self.access.admit(work.call)
        work.admitted = True
        trail.check_acting_user(work.call.request)

    def _arguments(self, work: _Work) -> dict[str, Any]:
        request = work.call.request
        given: dict[str, object] = dict(request.path_params)
        if "query" in self.shapes:
            given["query"] = dict(request.query_params)
        if "body" in self.shapes:
            given["body"] = bodies.parse(work.body, self.body_limit)
        return {name: validate(shape, given[name]) for name, shape in self.shapes.items()}

    def _response(self, result: object) -> Response:
        if isinstance(result, Response):
            return result
        if result is None:
            return Response(status_code=self.status_code or 200)
        return Response(orjson.dumps(result), self.status_code or 200, media_type="application/json")

    def _answer(self, work: _Work) -> Response:
        arguments = self._arguments(work)
        while True:
            try:
                result = self.endpoint(work.call, **arguments)
            except Stale:
                continue
            work.call.charge()
            return self._response(result)

    def _respond(self, work: _Work) -> Response:
        call = work.call
        try:
            if not work.admitted:
                self._admit(work)
                call.checked = call.checked or call.request.app.state.follower.if_at(call.write_id)
            response = self._answer(work)
        except Exception as error:
            return self._refuse(work, error)
        return self._audited(work, response)

    def _refuse(self, work: _Work, error: Exception) -> Response:
        refusal, event = _explained(error), work.call.event
        error.__traceback__ = error.__context__ = None  # their frames would keep a large body alive
        event.outcome, event.shown, event.small_cohort = refusal.code, [], []
        if refusal.code != "store_unavailable":
            trail.note_wanted(event, work.call.request, work.body, work.call.service.database)
        return self._audited(work, problem(refusal))

    def _audited(self, work: _Work, response: Response) -> Response:
        """No answer leaves without its entry."""
        call = work.call
        is_stranger = not work.admitted or call.event.actor is None
        if is_stranger and not call.request.app.state.refusals.lists(call.event):
            return response
        try:
            audit.conclude(call.service.store, call.event, flush=not (self.is_query or is_stranger))
        except NearcaseError as error:
            return problem(_explained(error))
        return response
