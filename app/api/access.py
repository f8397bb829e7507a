"""Who is calling, and whether they may. A route states its need by the type of its `call` parameter."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, NoReturn

from fastapi import Request, Security
from fastapi.security import HTTPBearer

from app.access import people
from app.access.callers import Caller, Scope, Via, with_included
from app.access.ratelimit import Limiter
from app.access.sessions import Sessions
from app.api import cookies
from app.api.problems import RateLimited
from app.indexing.serving import Follower, ServingState
from app.service import Service
from app.store import keys, patients_shown
from app.store.audit import Event
from app.store.sign_ins import Person, SignIn
from ehr.errors import NearcaseError

# The page asks these by itself, so they do not keep an idle sign-in alive.
_POLLED = {"/session", "/admin/jobs", "/admin/jobs/{id}"}
_NOBODY = Caller("", "key", frozenset())
_CANNOT_BE_KNOWN = "Send a key, as `Authorization: Bearer KEY`"


@dataclass
class Call:
    """One request to a guarded route. What the route notes in `event` goes to the audit trail."""

    request: Request
    service: Service
    follower: Follower
    limiter: Limiter
    event: Event
    checked: ServingState | None = None  # the serving state, if it was found current as this request began
    write_id: int | None = None  # the store's last write, as read with the key
    caller: Caller = _NOBODY
    sign_in: SignIn | None = None
    shows_patients: bool = False

    def serving(self) -> ServingState:
        serving, self.checked = self.checked, None
        return serving or self.follower.serving()

    @property
    def sessions(self) -> Sessions:
        sessions: Sessions = self.request.app.state.sessions
        return sessions

    @property
    def summary_only(self) -> bool:
        return "query" not in self.caller.scopes

    def bearer(self) -> str:
        return _bearer(self.request) or self.refuse(_CANNOT_BE_KNOWN)

    def count_failure(self) -> None:
        """Only failures are limited by address, so that a guesser cannot lock out the others behind its address."""
        rate = f"{self.service.settings.failed_sign_ins_per_minute}/minute"
        if seconds := self.limiter.hit(rate, "failures", self.event.client or ""):
            raise RateLimited("Too many requests with no valid key or sign-in have come from this address", seconds)

    def refuse(self, detail: str) -> NoReturn:
        self.count_failure()
        raise NearcaseError("unauthorized", detail)

    def note(self, person: Person) -> None:
        """Names a verified person in the audit entry, in place of anyone whom a header named."""
        self.event.actor, self.event.acting_user = person.id, person.name

    def charge(self) -> None:
        """Counts the patients in the answer against a person's daily limit, and raises if they would pass it."""
        if not (self.caller.person and self.shows_patients):
            return
        event, limit = self.event, self.sessions.config.limits.patients_per_day
        seen = [*event.patients, *event.shown, *event.small_cohort]
        if seen and (seconds := patients_shown.add(self.sessions.database, self.caller.person, seen, limit)):
            event.shown, event.small_cohort = [], []
            detail = f"One person may be shown {limit:,} different patients in 24 hours"
            raise RateLimited(detail, seconds, code="patient_limit")


@dataclass(frozen=True)
class Access:
    """`admit` names the caller in the call's event, or raises. It runs before a large body is read.

    `prepare` runs before it, on the event loop, and does any waiting on another server.
    """

    admit: Callable[[Call], None]
    prepare: Callable[[Request], Awaitable[None]] | None = None


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _is_jwt(token: str) -> bool:
    return "." in token


async def _fetch_signing_key(request: Request) -> None:
    if _is_jwt(token := _bearer(request)) and (provider := request.app.state.sessions.provider):
        await provider.fetch_key_of(token)


def _admit_key(call: Call, secret: str) -> None:
    key, call.write_id = keys.find_with_state(call.service.database, secret)
    call.event.actor = key.name if key else None
    if not key or key.revoked:
        call.refuse("This key is wrong, or has been revoked")
    call.caller = Caller(key.name, "key", with_included(key.scopes.split()))
    if key.rate and (seconds := call.limiter.hit(key.rate, "key", key.name)):
        raise RateLimited(f"This key may make {key.rate} requests", seconds)


def _admit_person(call: Call, person: Person, via: Via) -> None:
    call.note(person)
    call.caller = Caller(person.name, via, call.sessions.scopes_of(person), person.id)
    rate = call.sessions.config.limits.rate
    if seconds := call.limiter.hit(rate, "person", keys.digest_of(person.id)):
        raise RateLimited(f"One person may make {rate} requests", seconds)


def _admit_token(call: Call, token: str) -> None:
    if not (provider := call.sessions.provider):
        call.refuse(_CANNOT_BE_KNOWN)
    try:
        person = people.holder_of(token, provider, call.sessions.config.audience)
    except NearcaseError as error:
        if error.code == "invalid_token":
            call.refuse(error.detail)
        call.count_failure()
        raise
    _admit_person(call, person, "token")


def _admit_cookie(call: Call) -> None:
    if not (secrets := cookies.session_secrets(call.request)):
        call.refuse(_CANNOT_BE_KNOWN)
    try:
        cookies.check_from_page(call.request)
    except NearcaseError:
        call.count_failure()
        raise
    active = call.request.scope["route"].path not in _POLLED
    if not (sign_in := call.sessions.find(secrets, active=active)):
        call.refuse("This sign-in has ended. Sign in again")
    call.sign_in = sign_in
    _admit_person(call, sign_in.person, "launch" if sign_in.sealed else "sign_in")


def _with_scope(scope: Scope | None, *, shows_patients: bool = False) -> Access:
    def admit(call: Call) -> None:
        if not (token := _bearer(call.request)):
            _admit_cookie(call)
        elif _is_jwt(token):
            _admit_token(call, token)
        else:
            _admit_key(call, token)
        if scope and scope not in call.caller.scopes:
            raise NearcaseError("forbidden", f"This needs the {scope} scope")
        call.shows_patients = shows_patients and not call.summary_only

    return Access(admit, _fetch_signing_key)


_KEY = HTTPBearer(scheme_name="key", description="From `nearcase keys create`, or the sign-in provider's access token")
SummaryCall = Annotated[Call, Security(_KEY, scopes=["summary"]), _with_scope("summary", shows_patients=True)]
QueryCall = Annotated[Call, Security(_KEY, scopes=["query"]), _with_scope("query", shows_patients=True)]
WriteCall = Annotated[Call, Security(_KEY, scopes=["write"]), _with_scope("write")]
AdminCall = Annotated[Call, Security(_KEY, scopes=["admin"]), _with_scope("admin")]
KnownCall = Annotated[Call, Security(_KEY), _with_scope(None)]
