"""The one way in which Nearcase calls another server: on allowed origins only, and bounded in time and size."""

import asyncio
import ssl
from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import httpx

from app.access.config import LOOPBACK, origin_of

MAX_REDIRECTS = 3


class Unreachable(Exception):
    """No answer could be had. The message never holds a path, which could name a patient."""


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


@cache
def _tls() -> ssl.SSLContext:
    """The system's authorities, which is where a hospital installs its own."""
    return ssl.create_default_context()


def client_for(url: str) -> httpx.AsyncClient:
    """It uses the environment's proxy, except for this machine. Callers set the time limit."""
    return httpx.AsyncClient(verify=_tls(), timeout=None, trust_env=urlsplit(url).hostname not in LOOPBACK)


def check_origin(url: str, origins: Collection[str]) -> None:
    try:
        origin = origin_of(url)
    except ValueError:
        raise Unreachable("it pointed to a malformed address") from None
    if origin not in origins:
        raise Unreachable(f"it pointed to {origin[:200]}, which is not in the configuration")


async def _body(response: httpx.Response, limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limit:
            raise Unreachable("its answer was too large")
    return bytes(body)


async def fetch(
    client: httpx.AsyncClient,
    url: str,
    origins: Collection[str],
    headers: Mapping[str, str],
    *,
    seconds: float,
    limit: int,
    form: str | None = None,
) -> Reply:
    """A GET, or a POST of `form`. Only a GET follows redirects, and `seconds` covers all of them."""
    try:
        async with asyncio.timeout(seconds):
            for _ in range(MAX_REDIRECTS + 1):
                check_origin(url, origins)
                async with client.stream("POST" if form else "GET", url, headers=headers, content=form) as response:
                    if form or not response.has_redirect_location:
                        return Reply(response.status_code, response.headers, await _body(response, limit))
                url = urljoin(url, response.headers["location"])
    except TimeoutError:
        raise Unreachable("it did not answer in time") from None
    except httpx.ConnectError as error:
        raise Unreachable(f"no connection could be made ({error})") from None
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise Unreachable(f"the exchange failed ({type(error).__name__})") from None
    raise Unreachable("it redirected too often")
