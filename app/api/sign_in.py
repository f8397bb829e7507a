"""The ways in for people: single sign-on, and the launch from an EHR's chart (SMART App Launch 2)."""

import logging
import secrets
import time
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import with_config
from starlette.concurrency import run_in_threadpool
from typing_extensions import TypedDict

from app.access import flow, people
from app.access.callers import Via
from app.access.config import read_sign_in_config
from app.access.flow import Attempt
from app.access.issuers import Issuer
from app.access.sessions import Sessions
from app.api import cookies
from app.api.access import Access, Call, KnownCall, SummaryCall
from app.api.guard import Guarded
from app.api.signature import NO_KEY
from app.cds import chart, fhir_client
from app.cds.searches import Sent
from app.query import summary
from app.settings import Settings
from app.store import sign_ins, tokens
from app.store.keys import digest_of
from app.store.sign_ins import Launch, Person, SignIn
from ehr.encounter import STRICT, Name
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
_open = APIRouter(tags=["sign-in"])
_guarded = APIRouter(route_class=Guarded, tags=["sign-in"])
# A callback is how a caller becomes known, so anyone may make one. It is guarded for the sake of its audit entry.
CallbackCall = Annotated[Call, NO_KEY, Access(lambda _: None)]


class Options(TypedDict):
    single_sign_on: bool


class Session(TypedDict):
    """`ends_in` is the seconds until a sign-in ends, unless it is used before then."""

    name: str
    via: Via
    scopes: list[str]
    ends_in: float | None


@with_config(STRICT)
class ChartRequest(TypedDict):
    launch: Name


def _sessions(request: Request) -> Sessions:
    sessions: Sessions = request.app.state.sessions
    return sessions


def _to_page(request: Request, fragment: str = "") -> Response:
    base = _sessions(request).config.base_url
    if not base:
        raise NearcaseError("not_found", "Signing in is not set up. See NEARCASE_SIGN_IN_CONFIG")
    # A redirect with no fragment would keep the one that the provider left.
    return RedirectResponse(f"{base}/#{fragment}", 303)


def _attempt_cookie(state: str) -> str:
    """Each attempt has its own, so that two tabs can sign in at once."""
    return f"nearcase-attempt-{digest_of(state)[:12]}"


async def _send_to(request: Request, issuer: Issuer, **more: str | None) -> Response:
    try:
        metadata = await issuer.metadata()
    except NearcaseError as error:
        return _to_page(request, f"failed={error.code}")
    party, attempt = issuer.party, Attempt.begin()
    scope = fhir_client.scope_for(metadata.get("capabilities") or []) if party.is_ehr else "openid profile email"
    response = RedirectResponse(flow.authorization_url(party, metadata, attempt, scope, **more), 303)
    value = f"{attempt.secret}.{digest_of(party.url)}"
    cookies.put(request, response, _attempt_cookie(attempt.state), value, flow.LIFETIME)
    return response


@_open.get("/sign-in/options")
async def ways_to_sign_in(request: Request) -> Options:
    """It needs no key."""
    return {"single_sign_on": _sessions(request).provider is not None}


@_open.get("/sign-in", include_in_schema=False)
async def sign_in(request: Request) -> Response:
    sessions = _sessions(request)
    if not sessions.provider:
        raise NearcaseError("not_found", "Single sign-on is not set up. See NEARCASE_SIGN_IN_CONFIG")
    # After a sign-in has ended, the provider must ask again, or the next person at the desk is let in as the last.
    held = cookies.session_secrets(request)
    ended = held and not await run_in_threadpool(sessions.find, held, active=False)
    return await _send_to(request, sessions.provider, prompt="login" if ended else None)


@_open.get("/launch", include_in_schema=False)
async def launch(request: Request, iss: str = "", launch: str = "") -> Response:
    if not (ehr := _sessions(request).ehr(iss)):
        return _to_page(request, "failed=unknown_ehr")
    if not launch:
        return _to_page(request, "failed=no_patient")
    return await _send_to(request, ehr, launch=launch, aud=iss)


def _attempt_of(call: Call, from_ehr: bool) -> tuple[Issuer, Attempt]:
    state = call.request.query_params.get("state", "")
    secret, _, party = (cookies.get(call.request, _attempt_cookie(state)) or "").partition(".")
    for url, issuer in call.sessions.issuers.items():
        if (digest_of(url), issuer.party.is_ehr, Attempt(secret).state) == (party, from_ehr, state):
            return issuer, Attempt(secret)
    raise NearcaseError("expired", "The callback's `state` belongs to no attempt that this browser began")


def _start_session(call: Call, attempt: Attempt, person: Person, launch: Launch | None) -> str:
    database = call.sessions.database
    if not tokens.first_use(database, person.party, attempt.state, time.time() + flow.LIFETIME):
        raise NearcaseError("expired", "This callback has been used")
    held = cookies.session_secrets(call.request)
    before = call.sessions.find(held, active=False)
    still_open = before.launches() if before and before.person == person else []
    sign_ins.end(database, *held)
    return call.sessions.start(person, [*still_open, launch] if launch else [])


async def _signed_in(call: Call, from_ehr: bool) -> Response:
    request, given = call.request, call.request.query_params
    issuer, attempt = _attempt_of(call, from_ehr)
    if not given.get("code"):
        raise NearcaseError("denied", f"{issuer.party.url} gave the error {given.get('error', '')[:60]!r}")
    person, granted = await flow.finish(issuer, attempt, given["code"], given.get("iss"))
    call.note(person)
    people.check_welcome(person, issuer.party)
    launch = None
    if from_ehr:
        if not (patient := granted.get("patient")):
            raise NearcaseError("no_patient", "The EHR's token response names no patient")
        launch = Launch(secrets.token_urlsafe(16), granted["access_token"], patient, granted.get("encounter"))
    secret = await run_in_threadpool(_start_session, call, attempt, person, launch)
    response = _to_page(request, f"launch={launch.id}" if launch else "")
    cookies.put(request, response, cookies.FRAMED_SESSION if cookies.is_framed(request) else cookies.SESSION, secret)
    return response


async def _callback(call: Call, from_ehr: bool) -> Response:
    try:
        response = await _signed_in(call, from_ehr)
    except NearcaseError as error:
        await run_in_threadpool(call.count_failure)
        log.warning("A sign-in failed: %s", error)
        call.event.outcome = error.code
        response = _to_page(call.request, f"failed={error.code}")
    cookies.put(call.request, response, _attempt_cookie(call.request.query_params.get("state", "")), "", 0)
    return response


@_guarded.get("/sign-in/callback", include_in_schema=False)
async def sign_in_callback(call: CallbackCall) -> Response:
    return await _callback(call, from_ehr=False)


@_guarded.get("/launch/callback", include_in_schema=False)
async def launch_callback(call: CallbackCall) -> Response:
    return await _callback(call, from_ehr=True)


@_guarded.get("/session")
def who_am_i(call: KnownCall) -> Session:
    """The caller, and every scope that they hold. Asking does not keep an idle sign-in alive."""
    ends_in = round(call.sign_in.ends - time.time(), 1) if call.sign_in else None
    return {"name": call.caller.name, "via": call.caller.via, "scopes": sorted(call.caller.scopes), "ends_in": ends_in}


@_guarded.post("/sign-out", status_code=204)
def sign_out(call: KnownCall) -> None:
    """Ends the browser's sign-in, on every server. A key or an access token is not affected."""
    if call.sign_in:
        sign_ins.end(call.sessions.database, *cookies.session_secrets(call.request))


def _read_chart(call: Call, signed_in: SignIn, launch: Launch, sent: Sent) -> chart.Chart:
    party, serving = call.sessions.issuers[signed_in.person.party].party, call.serving()
    options = replace(chart.options_of(serving.bundles, party.id_prefix, party.identifier_system), skip_invalid=True)
    read = chart.read(sent, launch.patient, launch.encounter, serving.terminology, options)
    if stored_id := read["history"][-1].get("patient_id"):
        call.event.patients = [stored_id]
        sign_ins.replace_launch(call.sessions.database, signed_in, launch._replace(stored_id=stored_id))
    if call.summary_only:
        read["history"] = [summary.without(it, "encounter_id") for it in read["history"]]
    return read


@_guarded.post("/launch/chart", include_in_schema=False)
async def read_launched_chart(call: SummaryCall, body: Annotated[ChartRequest, Body()]) -> chart.Chart:
    """Reads the chart that the EHR opened the page on. Only the sign-in of that launch may ask."""
    launch = call.sign_in and next((it for it in call.sign_in.launches() if it.id == body["launch"]), None)
    if not call.sign_in or not launch:
        raise NearcaseError("not_found", "This launch is over. Open Nearcase from the chart again")
    call.event.patients = [launch.stored_id or launch.patient]
    sent, unread = await fhir_client.fetch_chart(call.sign_in.person.party, launch)
    read = await run_in_threadpool(_read_chart, call, call.sign_in, launch, sent)
    read["warnings"][:0] = unread
    return read


router = APIRouter(routes=[*_open.routes, *_guarded.routes])


def configure(app: FastAPI, settings: Settings) -> None:
    app.state.sessions = Sessions(read_sign_in_config(settings.sign_in_config), app.state.service.store.audit)
