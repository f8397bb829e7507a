"""CDS Hooks 2.0: discovery, and a `patient-view` service for each of the two questions."""

from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Security
from fastapi.security import HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from app.api.access import Access, Call
from app.api.guard import Guarded
from app.api.problems import MEDIA_TYPE
from app.cds import services, trust
from app.cds.config import read_config
from app.cds.prefetch import TEMPLATES, HookCall
from app.settings import Settings
from app.store import tokens

PATH = "/cds-services"
# id: what answers, title, description
SERVICES: dict[str, tuple[services.Answer, str, str]] = {
    "similar-patients": (
        services.similar_patients,
        "Similar patients",
        "How the most similar patients in this hospital's records were treated, and how they did.",
    ),
    "next-diagnoses": (
        services.next_diagnoses,
        "Next diagnoses",
        "The likely diagnoses of this patient's next encounter, if there is another encounter.",
    ),
}
_NEEDS = "Needs FHIR R4, a signed JWT, and every prefetch key. It never calls the FHIR server."
_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}

router = APIRouter(tags=["CDS Hooks"])


class Offer(TypedDict):
    id: str
    hook: str
    title: str
    description: str
    prefetch: dict[str, str]
    usageRequirements: str


class Discovery(TypedDict):
    services: list[Offer]


def _admit(call: Call) -> None:
    try:
        token = trust.verify(call.bearer(), call.request.scope["route"].path, call.request.app.state.cds)
    except trust.Untrusted as refusal:
        call.event.actor = refusal.issuer
        call.refuse(str(refusal))
    call.event.actor = token.issuer
    if not tokens.first_use(call.service.store.audit, *token):
        call.refuse("This token's `jti` has been used. Sign a new token for each call")


_JWT = HTTPBearer(scheme_name="jwt", bearerFormat="JWT", description="Signed by an issuer in NEARCASE_CDS_CONFIG")
SignedCall = Annotated[Call, Security(_JWT), Access(_admit)]


@router.get(PATH)
async def discover_services() -> Discovery:
    """It holds no patient data, and needs no token."""
    offers = [
        Offer(id=name, hook="patient-view", title=title, description=text, prefetch=TEMPLATES, usageRequirements=_NEEDS)
        for name, (_, title, text) in SERVICES.items()
    ]
    return {"services": offers}


def _add_service(name: str, answer: services.Answer, title: str, description: str) -> None:
    def endpoint(call: SignedCall, body: Annotated[HookCall, Body()]) -> services.Cards:
        options = call.request.app.state.cds.issuers[call.event.actor].reading
        call.event.acting_user, call.event.target = body["context"]["userId"], body["hookInstance"]
        call.event.patients = [options.id_prefix + body["context"]["patientId"]]
        return services.respond(answer, call.service.database, call.live(), body, options, call.event)

    router.add_api_route(
        f"{PATH}/{name}",
        endpoint,
        methods=["POST"],
        name=name,
        summary=title,
        description=description,
        responses={412: {"description": "Precondition Failed", "content": _PROBLEM}},
        route_class_override=Guarded,
    )


for _name, _service in SERVICES.items():
    _add_service(_name, *_service)


class _ForBrowsers:
    """Lets an EHR that runs in a browser call these routes, and no others, from the listed origins."""

    def __init__(self, app: ASGIApp, origins: list[str]) -> None:
        self.app = app
        self.shared = CORSMiddleware(app, origins, ["GET", "POST"], ["Authorization", "Content-Type"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self.shared if scope.get("path", "").startswith(PATH) else self.app)(scope, receive, send)


def configure(app: FastAPI, settings: Settings) -> None:
    app.state.cds = config = read_config(settings.cds_config)
    if config.origins:
        app.add_middleware(_ForBrowsers, origins=config.origins)
