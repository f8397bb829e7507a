"""The clinician's page: static files, which hold no patient data and call the public API."""

from pathlib import Path

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

WEB = Path(__file__).parents[1] / "web"
# With no Trusted Types policy allowed, the browser refuses to parse any string as markup or script.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {"Referrer-Policy": "no-referrer", "Cross-Origin-Opener-Policy": "same-origin"}

router = APIRouter()
router.routes.append(Mount("/assets", StaticFiles(directory=WEB / "assets")))


@router.get("/", include_in_schema=False)
async def page(request: Request) -> FileResponse:
    framers = " ".join(request.app.state.sessions.config.frame_origins) or "'none'"
    policy = {"Content-Security-Policy": f"{POLICY}; frame-ancestors {framers}"}
    return FileResponse(WEB / "index.html", headers=HEADERS | policy)
