"""Walks every route with every way in, so that a new route cannot be left open."""

import re

import pytest
from fastapi.routing import APIRoute

from app.api.guard import Guarded
from app.store import keys
from tests.support import cds, peers
from tests.support.ehr import Ehr

BASE = "http://127.0.0.1"
PUBLIC = {"/", "/healthz", "/readyz", "/metrics", "/docs", "/docs/oauth2-redirect", "/cds-services"}
PUBLIC |= {"/sign-in", "/sign-in/options", "/launch"}
CALLBACKS = {"/sign-in/callback", "/launch/callback"}
EVERY_SCOPE = {"summary", "query", "write", "admin"}


def scopes_for(method, path):
    if path.startswith("/cds-services/"):
        return set()
    if path in ("/session", "/sign-out"):
        return EVERY_SCOPE
    if path.startswith("/admin/"):
        return {"admin"}
    if method == "DELETE" or (method, path) == ("POST", "/encounters"):
        return {"write", "admin"}
    if re.fullmatch("/retrieve|/predict|/codes|/codes/describe|/launch/chart", path):
        return {"summary", "query", "admin"}
    return {"query", "admin"}


def guarded(http):
    routes = [route for route in http.app.routes if isinstance(route, APIRoute)]
    assert {route.path for route in routes if not isinstance(route, Guarded)} <= PUBLIC
    listed = [(min(it.methods), it.path_format.replace("{id}", "x")) for it in routes if isinstance(it, Guarded)]
    return sorted((it for it in listed if it[1] not in CALLBACKS), key=lambda it: it[1] == "/sign-out")


def check_scope(http, scope):
    for method, path in guarded(http):
        refused = http.request(method, path, content="?").status_code in (401, 403)
        assert refused == (scope not in scopes_for(method, path)), (path, scope)


def check_refused(http, **headers):
    for method, path in guarded(http):
        reply = http.request(method, path, headers=headers)
        assert (reply.status_code, reply.headers.get("www-authenticate")) == (401, "Bearer"), path


def test_keys(browser_of, empty):
    http, database = browser_of(empty), empty.service.database
    for header in ("", "Bearer", "Basic abc", "Bearer wrong", "Bearer a.b.c"):
        check_refused(http, Authorization=header)
    for scope in sorted(EVERY_SCOPE):
        http.headers["Authorization"] = f"Bearer {keys.create(database, f'{scope} key', [scope])}"
        check_scope(http, scope)
    keys.revoke(database, "write key")
    check_refused(http)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_access_tokens_and_sign_ins(browser_of, empty, provider):
    http = browser_of(empty, provider)
    for group, scope in peers.GROUPS.items():
        peers.sign_in(http, group)
        check_scope(http, scope)  # its last step signs out
        check_refused(http)
    for group, scope in peers.GROUPS.items():
        http.headers["Authorization"] = f"Bearer {provider.access_token(BASE, group)}"
        check_scope(http, scope)
    check_refused(http, Authorization=f"Bearer {provider.access_token('another audience', 'operators')}")


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_launches(browser_of, empty):
    with Ehr(BASE, [cds.chart()]) as ehr:
        http = browser_of(empty, None, ehr)
        peers.launch(http, ehr, "p1")
    without_that_ehr = browser_of(empty)
    without_that_ehr.cookies = http.cookies
    check_refused(without_that_ehr)
    check_scope(http, "summary")
    check_refused(http, Authorization=f"Bearer {next(iter(ehr.tokens))}")
