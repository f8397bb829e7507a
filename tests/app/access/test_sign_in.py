import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from app.access import issuers
from app.access.config import read_sign_in_config
from app.store import patients_shown, sign_ins
from ehr.errors import NearcaseError
from tests.support import peers
from tests.support.cds import RSA_KEY
from tests.support.ehr import Peer
from tests.support.peers import callback_url, sign_in
from tests.support.servers import wait_for
from tests.support.site import anonymous, copy_of

BASE = "http://127.0.0.1"


@pytest.fixture
def http(browser_of, hospital, provider):
    return browser_of(hospital, provider)


def ask(http, token):
    return http.get("/session", headers={"Authorization": f"Bearer {token}"})


def latest_entry(site):
    return next(it for it in site.http.get("/admin/audit?limit=9").json()["items"] if it["actor"] != "admin")


def later(monkeypatch, module, seconds):
    monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + seconds))


def test_the_request_has_pkce_a_state_and_a_nonce_and_the_cookie_keeps_the_verifier(http):
    reply = http.get("/sign-in")
    asked = dict(parse_qsl(urlsplit(reply.headers["location"]).query))
    verifier = next(iter(reply.cookies.values())).partition(".")[0]
    assert (asked["code_challenge"], asked["code_challenge_method"]) == (create_s256_code_challenge(verifier), "S256")
    assert (asked["response_type"], asked["redirect_uri"]) == ("code", f"{BASE}/sign-in/callback")
    assert len({asked["state"], asked["nonce"], verifier}) == 3
    assert ("prompt" in asked, verifier in reply.headers["location"]) == (False, False)


def test_the_trail_holds_the_verified_person_whatever_a_header_says(http, hospital, provider, records):
    assert sign_in(http, "clinicians") == ""
    person = {"actor": f"{provider.url}#id-clinicians", "acting_user": "clinicians", "outcome": "ok"}
    assert latest_entry(hospital).items() >= (person | {"action": "GET /sign-in/callback"}).items()
    assert http.get("/session").json().items() >= {"name": "clinicians", "scopes": ["query", "summary"]}.items()
    for proof in ({}, {"Authorization": f"Bearer {provider.access_token(BASE)}"}):
        http.post("/retrieve", json={"encounter": records[0]}, headers={"X-Acting-User": "another", **proof})
        assert latest_entry(hospital).items() >= (person | {"action": "POST /retrieve"}).items()


def test_a_person_in_no_mapped_group_gets_nothing(http, hospital, provider):
    assert sign_in(http, "outsider") == "failed=no_access"
    assert latest_entry(hospital).items() >= {"acting_user": "outsider", "outcome": "no_access"}.items()
    assert http.get("/session").status_code == 401
    token = {"Authorization": f"Bearer {provider.access_token(BASE, 'outsider')}"}
    assert http.get("/codes", headers=token).status_code == 403


def test_groups_that_the_id_token_lacks_are_asked_of_userinfo(http, provider, monkeypatch):
    monkeypatch.setattr(peers.OpenIDCode, "generate_user_info", lambda _, user, scope, claims: {"sub": user.sub})
    assert (sign_in(http, "researchers"), "/userinfo" in provider.asked) == ("", True)
    assert http.get("/session").json().items() >= {"name": "researchers", "scopes": ["summary"]}.items()


def test_a_callback_works_once_and_only_in_the_browser_that_began_it(http, browser_of, hospital, provider):
    def failure(client, url):
        return client.get(url).headers["location"].partition("#failed=")[2]

    url, began = callback_url(http, "/sign-in", sub="id-clinicians"), dict(http.cookies)
    other = browser_of(hospital, provider)
    assert failure(other, url) == failure(http, url.replace("state=", "state=x")) == "expired"
    assert failure(http, url.replace("/sign-in/", "/launch/")) == "expired"
    assert http.get("/session").status_code == 401
    other.cookies = began  # the same browser, at another worker
    assert failure(other, url) == ""
    other.cookies = began
    assert failure(other, url) == "invalid_token"
    assert failure(http, callback_url(http, "/sign-in", action="deny")) in ("denied", "expired")
    assert failure(http, callback_url(http, "/sign-in", sub="id-clinicians") + "&iss=other") == "invalid_token"


def test_an_id_token_from_another_attempt_is_refused(http):
    def parts(url):
        return dict(parse_qsl(urlsplit(url).query))

    first, second = (parts(callback_url(http, "/sign-in", sub="id-clinicians")) for _ in range(2))
    reply = http.get("/sign-in/callback", params={"code": first["code"], "state": second["state"]})
    assert reply.headers["location"].endswith("failed=invalid_token")  # the mock has no PKCE, so this is the nonce


def test_cookies_are_hidden_from_scripts_and_good_only_from_the_page(browser_of, hospital, provider):
    http = browser_of(hospital, provider, base="https://127.0.0.1")
    cookie = http.get(callback_url(http, "/sign-in", sub="id-operators")).headers.get_list("set-cookie")[0]
    assert cookie.startswith("__Host-")
    assert cookie.split("; ")[1:] == ["Path=/", "HttpOnly", "SameSite=Lax", "Secure"]
    assert http.get("/admin/models").status_code == 200
    assert http.get("/admin/models", headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    http.headers = {}
    assert http.post("/admin/reindex").status_code == http.post("/sign-out").status_code == 403


def test_a_sign_in_ends_on_every_worker(browser_of, empty, provider, monkeypatch):
    one, other = browser_of(empty, provider), browser_of(empty, provider)

    def alive_after(*minutes, path="/codes"):
        monkeypatch.setattr(sign_ins, "time", time)
        sign_in(one, "clinicians")
        other.cookies, found = one.cookies, []
        for passed in minutes:
            later(monkeypatch, sign_ins, passed * 60)
            found.append(other.get(path).status_code == 200)
        return found

    assert alive_after(14, 28, 44) == [True, True, False]
    assert alive_after(14, 16, path="/session") == [True, False]
    assert alive_after(*range(14, 730, 14))[-2:] == [True, False]
    assert alive_after(0) == [True]
    assert one.post("/sign-out").status_code == 204
    assert other.get("/session").status_code == 401
    assert "prompt=login" in one.get("/sign-in").headers["location"]


def test_access_tokens_are_checked_for_issuer_audience_signature_and_time(http, provider):
    good, now = provider.access_token(BASE), time.time()
    assert ask(http, good).json() == {
        "name": "clinicians",
        "via": "token",
        "scopes": ["query", "summary"],
        "ends_in": None,
    }
    assert ask(http, provider.access_token(["other", BASE], iat=now + 30)).status_code == 200
    claims, header = jwt.decode(good, options={"verify_signature": False}), jwt.get_unverified_header(good)
    changes = [{"iss": provider.url[:-1]}, {"aud": "nearcase"}, {"exp": now - 1}, {"nbf": now + 600}, {"exp": "soon"}]
    changes += [{name: None} for name in ("iss", "sub", "aud", "exp")] + [{"preferred_username": {"a": 1}}]
    wrong = [provider.access_token(BASE, **change) for change in changes] + ["a.b.c", good[:-4]]
    for key, algorithm in ((RSA_KEY, "RS256"), ("s" * 64, "HS256"), (None, "none")):
        wrong.append(jwt.encode(claims, key, algorithm, {"kid": header["kid"]}))
    assert [ask(http, token).status_code for token in wrong] == [401] * len(wrong)


def test_an_id_token_is_no_access_token(browser_of, hospital, provider):
    http = browser_of(hospital, provider, in_provider='audience = "nearcase"')
    assert "ID token" in ask(http, provider.access_token("nearcase", nonce="n")).json()["detail"]
    assert ask(http, provider.access_token("nearcase", scp="read")).status_code == 200


def test_keys_rotate_with_no_restart_and_are_not_fetched_for_each_request(http, provider):
    old = provider.access_token(BASE)
    assert [ask(http, old).status_code for _ in range(3)] == [200] * 3
    assert provider.asked.count("/jwks") == 1
    provider.rotate()
    assert [ask(http, token).status_code for token in (provider.access_token(BASE), old)] == [200, 401]
    provider.rotate()
    assert sign_in(http, "clinicians") == ""


def test_a_provider_that_is_down_stops_only_new_sign_ins(http, provider, monkeypatch):
    token = provider.access_token(BASE)
    sign_in(http, "clinicians")
    url = callback_url(http, "/sign-in", sub="id-operators")
    provider.down = True
    assert http.get(url).headers["location"].endswith("failed=provider_unavailable")
    assert http.get("/session").status_code == ask(http, token).status_code == 200
    monkeypatch.setattr(issuers, "TRUST_FOR", 0)
    assert (ask(http, token).status_code, http.get("/session").status_code) == (503, 200)
    assert http.get("/sign-in").headers["location"].endswith("failed=provider_unavailable")


def test_a_slow_provider_holds_up_nobody_else_and_is_asked_once(http, hospital, provider, monkeypatch):
    token = provider.access_token(BASE)
    provider.awake.clear()
    with http, ThreadPoolExecutor(50) as pool:  # more than the server has threads
        waiting = [pool.submit(ask, http, token) for _ in range(50)]
        wait_for(lambda: provider.asked)
        assert ask(http, hospital.key).status_code == 200
        assert not any(it.done() for it in waiting)
        provider.awake.set()
        assert {it.result().status_code for it in waiting} == {200}
    assert provider.asked.count("/jwks") == 1
    provider.awake.clear()
    monkeypatch.setattr(issuers, "TIMEOUT", 0.05)
    with pytest.raises(NearcaseError, match="cannot be used"):
        asyncio.run(issuers.Issuer(http.app.state.sessions.config.provider).metadata())


def test_an_endpoint_on_an_origin_that_is_not_configured_is_never_called(browser_of, hospital, caplog):
    with Peer() as provider, Peer() as elsewhere:
        names = ("authorization_endpoint", "token_endpoint")
        document = {"issuer": provider.url, "jwks_uri": f"{elsewhere.url}/keys"} | dict.fromkeys(names, provider.url)
        provider.answer, elsewhere.answer = (lambda *_: (200, document)), (lambda *_: (200, {"keys": []}))
        assert "provider_unavailable" in browser_of(hospital, provider).get("/sign-in").headers["location"]
        assert (elsewhere.asked, f"{elsewhere.url}, which is not in the configuration" in caplog.text) == ([], True)
        allowed = browser_of(hospital, provider, in_provider=f'other_origins = ["{elsewhere.url}"]')
        assert allowed.get("/sign-in").headers["location"].startswith(provider.url)


def test_people_have_a_rate_that_their_cookie_and_their_token_share(browser_of, hospital, provider):
    http = browser_of(hospital, provider, limits='rate = "2/hour"')
    sign_in(http, "clinicians")
    replies = [http.get("/codes"), ask(http, provider.access_token(BASE)), http.get("/codes")]
    assert [reply.status_code for reply in replies] == [200, 200, 429]
    assert ask(http, provider.access_token(BASE, "researchers")).status_code == 200


def test_a_person_is_shown_only_so_many_different_patients_a_day(browser_of, empty, provider, monkeypatch):
    empty.store(*(copy_of({}, name) for name in "abc"))
    one, other = (browser_of(empty, provider, limits="patients_per_day = 2") for _ in range(2))
    sign_in(one, "clinicians")
    other.headers["Authorization"] = f"Bearer {provider.access_token(BASE)}"
    assert [one.get(f"/patients/{name}").status_code for name in "abab"] == [200] * 4
    refused = other.get("/encounters/c-1")
    assert (refused.status_code, refused.json()["code"]) == (429, "patient_limit")
    assert 86_000 < int(refused.headers["retry-after"]) <= 86_400
    assert other.get("/patients/a").status_code == empty.http.get("/patients/c").status_code == 200
    later(monkeypatch, patients_shown, patients_shown.DAY)
    assert other.get("/patients/c").status_code == 200


def test_neighbours_count_as_shown(browser_of, hospital, provider, records):
    http = browser_of(hospital, provider, limits="patients_per_day = 30")
    http.headers["Authorization"] = f"Bearer {provider.access_token(BASE, sub='lister')}"
    statuses = [http.post("/retrieve", json={"encounter": anonymous(records[0]), "k": k}).status_code for k in (31, 10)]
    assert statuses == [429, 200]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "http://nearcase.example"}, "base_url: Expected https"),
        ({"limits": 'rate = "often"'}, "limits.rate"),
        ({"in_provider": 'secret = "x"'}, "Unknown field 'secret'"),
        ({"in_provider": 'private_key_file = "key.json"'}, "only one of"),
        ({"in_ehr": 'scopes = ["all"]'}, "scopes"),
        ({"in_ehr": 'frame_origins = ["https://*.example"]'}, "frame_origins"),
        ({"in_ehr": 'client_secret_file = "absent"'}, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, options, cause):
    party = SimpleNamespace(url="https://id.example", iss="https://ehr.example/fhir")
    with pytest.raises(NearcaseError, match=f"NEARCASE_SIGN_IN_CONFIG: .*sign-in.toml: .*{cause}"):
        read_sign_in_config(peers.write_config(tmp_path, **{"base_url": BASE, **options}, provider=party, ehr=party))
