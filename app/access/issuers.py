"""What an OpenID provider or an EHR publishes, its endpoints and signing keys, and the checking of its tokens."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NotRequired, TypeVar

import httpx
import jwt
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from app.access import jwks
from app.access.config import Party
from app.access.fetching import Unreachable, check_origin, client_for, fetch
from ehr.encounter import parse_json, validate
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
T = TypeVar("T")

# All in seconds.
TIMEOUT = 5.0
REFRESH_AFTER = 300.0  # so a key that the issuer has withdrawn stops working
TRUST_FOR = 3_600.0  # keys that could not be refreshed for this long are not used
FETCH_GAP = 1.0  # tokens that name unknown keys cannot make Nearcase fetch more often
CLOCK_SKEW = 60  # by which the issuer's clock may be ahead

MAX_DOCUMENT = 1 << 20  # bytes


class Metadata(TypedDict):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: NotRequired[str | None]
    token_endpoint_auth_methods_supported: NotRequired[list[str] | None]
    capabilities: NotRequired[list[str] | None]


class Published(NamedTuple):
    metadata: Metadata
    keys: jwks.Keys
    fetched: float


_METADATA, _KEY_SET = TypeAdapter(Metadata), TypeAdapter(jwks.KeySet)


def invalid_token(detail: str) -> NearcaseError:
    return NearcaseError("invalid_token", detail)


def unavailable() -> NearcaseError:
    return NearcaseError("provider_unavailable", "The sign-in provider cannot be used. The server's log has the cause")


def _header(token: str) -> dict[str, Any]:
    try:
        return jwt.get_unverified_header(token)
    except (jwt.PyJWTError, RecursionError):
        raise invalid_token("The token is not a signed JWT") from None


class Issuer:
    """All fetching is done on the event loop, so a slow issuer takes no thread from other requests."""

    def __init__(self, party: Party) -> None:
        self.party = party
        self._published: Published | None = None
        self._fetching: asyncio.Task[None] | None = None
        self._tried = -math.inf
        self._failed = False

    async def get(
        self, client: httpx.AsyncClient, url: str, shape: TypeAdapter[T], headers: Mapping[str, str] | None = None
    ) -> T:
        headers = {"Accept": "application/json", **(headers or {})}
        reply = await fetch(client, url, self.party.origins, headers, seconds=TIMEOUT, limit=MAX_DOCUMENT)
        if reply.status != 200:
            raise Unreachable(f"{url} answered {reply.status}")
        try:
            return validate(shape, parse_json(reply.body))
        except NearcaseError as error:
            raise Unreachable(f"{url}: {error}") from None

    async def _download(self) -> Published:
        party, keys = self.party, jwks.Keys()
        document = "smart-configuration" if party.is_ehr else "openid-configuration"
        async with client_for(party.url) as client:
            metadata = await self.get(client, f"{party.url.rstrip('/')}/.well-known/{document}", _METADATA)
            if not party.is_ehr and metadata["issuer"] != party.url:
                raise Unreachable(f"it calls itself {metadata['issuer']}, and `issuer` must be exactly that")
            for endpoint in (metadata["authorization_endpoint"], metadata["token_endpoint"]):
                check_origin(endpoint, party.origins)
            for jwk in jwks.signing_keys(await self.get(client, metadata["jwks_uri"], _KEY_SET)):
                with suppress(NearcaseError):  # RFC 7517 says to pass over the keys that cannot be used
                    keys |= jwks.verifiers(jwk)
        return Published(metadata, keys, time.monotonic())

    async def _fetch(self) -> None:
        await asyncio.sleep(max(0, self._tried + FETCH_GAP - time.monotonic()))
        try:
            self._published, self._failed = await self._download(), False
        except Unreachable as error:
            self._failed = True
            log.error("The keys and endpoints of %s could not be fetched: %s", self.party.url, error)
        self._tried = time.monotonic()

    def _start_fetching(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def refresh(self) -> None:
        """Everyone who waits shares one fetch, which goes on if a caller leaves."""
        await asyncio.shield(self._start_fetching())

    def _age(self) -> float:
        return time.monotonic() - self._published.fetched if self._published else math.inf

    def _current(self) -> Published:
        if self._published is None or self._age() > TRUST_FOR:
            raise unavailable()
        return self._published

    async def metadata(self) -> Metadata:
        """Waits for a fetch only if the cached document is too old to trust."""
        if self._age() > TRUST_FOR:
            await self.refresh()
        elif self._age() > REFRESH_AFTER:
            self._start_fetching()
        return self._current().metadata

    def _key(self, header: dict[str, Any]) -> jwt.PyJWK | None:
        """A token need not name its key where the issuer has only one."""
        keys, kid, algorithm = self._current().keys, header.get("kid"), str(header.get("alg"))
        if kid is not None:
            return keys.get((kid, algorithm))
        fitting = [key for (_, its), key in keys.items() if its == algorithm]
        return fitting[0] if len(fitting) == 1 else None

    async def fetch_key_of(self, token: str) -> None:
        """Fetches the key that `verify` will need. It raises nothing, since `verify` reports any fault."""
        with suppress(NearcaseError):
            header, before = _header(token), self._published
            await self.metadata()
            if self._published is before and not self._key(header):
                await self.refresh()

    def verify(self, token: str, audience: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The header and the claims, checked for signature, issuer, audience and time. It fetches nothing."""
        header = _header(token)
        if not (key := self._key(header)):
            raise unavailable() if self._failed else invalid_token("The issuer has no key with this `kid` and `alg`")
        try:
            claims = jwt.decode(
                token,
                key,
                [key.algorithm_name],
                {"require": ["iss", "sub", "aud", "exp"]},
                audience=audience,
                issuer=[self._current().metadata["issuer"]],
                leeway=CLOCK_SKEW,
            )
        except jwt.InvalidAudienceError:
            raise invalid_token(f"The token's `aud` must be {audience}") from None
        except (jwt.PyJWTError, TypeError) as error:
            raise invalid_token(f"The token is refused. {error}") from None
        if not isinstance(claims["exp"], int | float) or not claims["exp"] > time.time():
            raise invalid_token("The token has expired")
        return header, claims
