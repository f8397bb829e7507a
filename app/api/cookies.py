"""The cookies of a sign-in. Scripts cannot read them, and other sites cannot use them."""

from fastapi import Request, Response

from ehr.errors import NearcaseError

PAGE_HEADER = "X-Requested-With"
# A page in an EHR's frame has a cookie of its own, which the browser keeps apart for each framing site.
SESSION, FRAMED_SESSION = "nearcase", "nearcase-framed"


def _is_https(request: Request) -> bool:
    return bool(request.app.state.sessions.config.base_url.startswith("https:"))


def _full_name(request: Request, name: str) -> str:
    """With this prefix, a browser lets no other host, not even a sibling, set the cookie."""
    return f"__Host-{name}" if _is_https(request) else name


def is_framed(request: Request) -> bool:
    return request.headers.get("sec-fetch-dest") in ("iframe", "frame")


def get(request: Request, name: str) -> str | None:
    return request.cookies.get(_full_name(request, name))


def put(request: Request, response: Response, name: str, value: str, seconds: int | None = None) -> None:
    """Starlette's `set_cookie` writes `Partitioned` only from Python 3.14 on."""
    parts = [f"{_full_name(request, name)}={value}", "Path=/", "HttpOnly"]
    if is_framed(request):
        parts += ["SameSite=None", "Secure", "Partitioned"]
    else:
        parts += ["SameSite=Lax", *(["Secure"] if _is_https(request) else [])]
    if seconds is not None:
        parts.append(f"Max-Age={seconds}")
    response.headers.append("Set-Cookie", "; ".join(parts))


def session_secrets(request: Request) -> list[str]:
    return [secret for name in (FRAMED_SESSION, SESSION) if (secret := get(request, name))]


def check_from_page(request: Request) -> None:
    """Guards against cross-site requests. Another site cannot add this header, since these routes allow no CORS."""
    if PAGE_HEADER not in request.headers or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise NearcaseError("forbidden", f"A sign-in is good only from Nearcase's own page, which sends {PAGE_HEADER}")
