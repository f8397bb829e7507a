"""Errors as RFC 9457 problems."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import NotRequired

import orjson
from fastapi import Request, Response
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from ehr.errors import NearcaseError

MEDIA_TYPE = "application/problem+json"
# Any other code is a fault in the input, and gets 422.
STATUS = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "request_timeout": 408,
    "id_conflict": 409,
    "model_changed": 409,
    "no_model": 409,
    "no_predictor": 409,
    "reindex_running": 409,
    "prefetch_required": 412,
    "too_large": 413,
    "rate_limited": 429,
    "patient_limit": 429,
    "headers_too_large": 431,
    "internal_error": 500,
    "busy": 503,
    "not_ready": 503,
    "provider_unavailable": 503,
    "ehr_unavailable": 503,
    "bad_model": 503,
    "disk_full": 503,
    "store_unavailable": 503,
}


class Problem(TypedDict):
    """`code` is stable, and `field` is the path of the input at fault."""

    type: str
    title: str
    status: int
    code: str
    detail: str
    field: NotRequired[str]


class RateLimited(NearcaseError):
    def __init__(self, detail: str, seconds: int, code: str = "rate_limited") -> None:
        super().__init__(code, detail)
        self.seconds = seconds


def _response(status: int, error: NearcaseError, headers: Mapping[str, str] | None) -> Response:
    title = HTTPStatus(status).phrase
    body = Problem(type="about:blank", title=title, status=status, code=error.code, detail=error.detail)
    if error.field:
        body["field"] = error.field
    return Response(orjson.dumps(body), status, headers, MEDIA_TYPE)


def problem(error: NearcaseError, status: int | None = None) -> Response:
    status = status or STATUS.get(error.code, 422)
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    if isinstance(error, RateLimited):
        headers = {"Retry-After": str(error.seconds)}
    if error.code == "store_unavailable":  # the driver's words name hosts and users, and are for the log
        error = NearcaseError(error.code, "The database is unavailable. Try again shortly")
    return _response(status, error, headers)


async def handle(request: Request, error: Exception) -> Response:
    """For the routes that need no key, and for paths and methods that do not exist."""
    if isinstance(error, NearcaseError):
        return problem(error)
    assert isinstance(error, HTTPException)
    status = HTTPStatus(error.status_code)
    return _response(status, NearcaseError(status.name.lower(), status.description), error.headers)
