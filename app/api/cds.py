"""CDS Hooks 2.0: discovery, and a `patient-view` service for each of the two questions."""

from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Security
from fastapi.security import HTTPBearer
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from app.api import examples
from app.api.access import Access, Call
from app.api.guard import Guarded
from app.api.problems import MEDIA_TYPE
from app.cds import chart, trust
from app.cds.config import read_config
from app.cds.prefetch import HookCall
from app.cds.searches import SEARCHES
from app.cds.services import SERVICES, Cards, HookService
from app.settings import Settings
from app.store import tokens

PATH = "/cds-services"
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


def _offer(service: HookService) -> Offer:
    return {
        "id": service.id,
        "hook": "patient-view",
        "title": service.title,
        "description": service.description,
        "prefetch": {key: search.template for key, search in SEARCHES.items()},
        "usageRequirements": f"Needs FHIR R4, a signed JWT, and the prefetch keys {', '.join(service.needed)}.",
    }


@router.get(PATH)
async def discover_services() -> Discovery:
    """It holds no patient data, and needs no token."""
    return {"services": list(map(_offer, SERVICES))}


def _add_route(service: HookService) -> None:
    def endpoint(call: SignedCall, body: Annotated[HookCall, Body(examples=[examples.HOOK_CALL])]) -> Cards:
        ehr, serving = call.request.app.state.cds.issuers[call.event.actor], call.serving()
        options = chart.options_of(serving.bundles, ehr.id_prefix, ehr.identifier_system)
        answer = service.respond(call.service.database, serving, body, options, call.event)
        if (config := call.sessions.config).ehrs:
            for card in answer["cards"]:
                card["links"] = [{"label": "Open in Nearcase", "url": f"{config.base_url}/launch", "type": "smart"}]
        return answer

    router.add_api_route(
        f"{PATH}/{service.id}",
        endpoint,
        methods=["POST"],
        name=service.title,
        description=service.description,
        responses={412: {"description": "Precondition Failed", "content": _PROBLEM}},
        route_class_override=Guarded,
    )


for _service in SERVICES:
    _add_route(_service)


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
