"""Who is calling, and whether they may. A route states its need by the type of its `call` parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NoReturn

from fastapi import Request, Security
from fastapi.security import HTTPBearer

from app.access.ratelimit import Limiter
from app.api.problems import RateLimited
from app.indexing.serving import Follower, ServingState
from app.service import Service
from app.store import keys
from app.store.audit import Event
from ehr.errors import NearcaseError


@dataclass
class Call:
    """One request to a guarded route. What the route notes in `event` goes to the audit trail."""

    request: Request
    service: Service
    follower: Follower
    limiter: Limiter
    event: Event
    checked: ServingState | None = None  # found current as this request began

    def serving(self) -> ServingState:
        serving, self.checked = self.checked, None
        return serving or self.follower.serving()

    def bearer(self) -> str:
        scheme, _, token = self.request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise NearcaseError("unauthorized", "Send a key, as `Authorization: Bearer KEY`")
        return token.strip()

    def refuse(self, detail: str) -> NoReturn:
        """Only failures are limited, so that a guesser cannot lock out the others behind its address."""
        rate = f"{self.service.settings.failed_sign_ins_per_minute}/minute"
        if seconds := self.limiter.hit(rate, "failures", self.event.client or ""):
            raise RateLimited("Too many wrong keys have come from this address", seconds)
        raise NearcaseError("unauthorized", detail)


@dataclass(frozen=True)
class Access:
    """`admit` names the caller in the call's event, or raises. It runs before a large body is read."""

    admit: Callable[[Call], None]


def _key_with(scope: str) -> Access:
    def admit(call: Call) -> None:
        key = keys.find(call.service.database, call.bearer())
        call.event.actor = key.name if key else None
        if not key or key.revoked:
            call.refuse("This key is wrong, or has been revoked")
        if not key.allows(scope):
            raise NearcaseError("forbidden", f"This needs a key with the {scope} scope")
        if key.rate and (seconds := call.limiter.hit(key.rate, "key", key.name)):
            raise RateLimited(f"This key may make {key.rate} requests", seconds)

    return Access(admit)


_KEY = HTTPBearer(scheme_name="key", description="From `nearcase keys create`")
QueryCall = Annotated[Call, Security(_KEY, scopes=["query"]), _key_with("query")]
WriteCall = Annotated[Call, Security(_KEY, scopes=["write"]), _key_with("write")]
AdminCall = Annotated[Call, Security(_KEY, scopes=["admin"]), _key_with("admin")]
