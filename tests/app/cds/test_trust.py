import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given
from hypothesis import strategies as st
from jwt.algorithms import ECAlgorithm, RSAAlgorithm
from jwt.utils import base64url_encode
from sqlalchemy import func, select

from app.cds import trust
from app.cds.config import read_config
from app.store import tokens
from app.store.access_tables import used_tokens
from ehr.errors import NearcaseError
from tests.support.cds import BASE, EC_KEY, ISSUER, NEXT, PUBLIC_KEYS, RSA_KEY, SIMILAR, call, token, write_config

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
STRANGER = ec.generate_private_key(ec.SECP384R1())
ADMITTED = 422  # the body of these calls is empty, and is read only once the token has been taken
JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return read_config(write_config(tmp_path_factory.mktemp("cds")))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aud": ["https://other.example.org", BASE + SIMILAR]},
        {"key": RSA_KEY, "algorithm": "RS384", "header": {"kid": "rsa"}},
        {"header": {"kid": "ec", "jku": "https://ehr.example.org/keys"}, "tenant": "north"},
    ],
)
def test_a_token_signed_as_specified_is_taken(config, options):
    assert trust.verify(token(SIMILAR, **options), SIMILAR, config).issuer == ISSUER


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"key": None, "algorithm": "none"}, "never taken"),
        ({"key": "s" * 64, "algorithm": "HS384"}, "never taken"),
        ({"key": STRANGER}, "signature"),
        (
            {"key": STRANGER, "header": {"kid": "ec", "jwk": ECAlgorithm.to_jwk(STRANGER.public_key(), True)}},
            "signature",
        ),
        ({"header": {"kid": "rsa"}}, "kid"),
        ({"header": {}}, "kid"),
        ({"header": {"kid": "ec", "typ": "at+jwt"}}, "typ"),
        ({"iss": "https://other.example.org"}, "iss"),
        ({"aud": BASE + NEXT}, f"must be {BASE}{SIMILAR}"),
        ({"aud": BASE}, "aud"),
        *(({claim: None}, claim) for claim in ("iss", "aud", "exp", "iat", "jti")),
    ],
)
def test_any_other_token_is_refused_with_its_cause(config, options, cause):
    with pytest.raises(trust.Untrusted, match=cause):
        trust.verify(token(SIMILAR, **options), SIMILAR, config)


def test_times_allow_for_a_fast_clock_but_never_for_an_expired_token(config):
    now = time.time()
    assert trust.verify(token(SIMILAR, iat=now + 30), SIMILAR, config)
    for claims in ({"exp": now - 1}, {"exp": now - 600}, {"exp": now + 86_400}, {"iat": now + 600}, {"nbf": now + 600}):
        with pytest.raises(trust.Untrusted):
            trust.verify(token(SIMILAR, **claims), SIMILAR, config)


@given(st.sampled_from(["alg", "kid", "typ", "crit", "b64", "iss", "exp"]), JSON)
def test_a_malformed_token_is_only_ever_refused(config, name, value):
    parts = ({"alg": "ES384", "kid": "ec", "typ": "JWT", name: value}, {"iss": ISSUER, name: value}, "signature")
    with pytest.raises(trust.Untrusted):
        trust.verify(b".".join(base64url_encode(json.dumps(part).encode()) for part in parts).decode(), SIMILAR, config)


@on_sqlite
def test_nobody_is_trusted_by_default_and_an_api_key_is_no_token(empty, tmp_path):
    assert call(empty.http, SIMILAR, {}).status_code == 401
    configured = empty.worker(cds_config=write_config(tmp_path))
    assert call(configured, SIMILAR, {}, empty.key).status_code == 401
    assert call(configured, "/retrieve", {}).status_code == 401
    assert call(configured, SIMILAR, {}, token(SIMILAR, aud=f"http://testserver{SIMILAR}")).status_code == 401


def test_a_token_is_taken_once_among_all_workers(empty, tmp_path):
    workers = [empty.worker(cds_config=write_config(tmp_path)) for _ in range(2)]
    signed = token(SIMILAR, jti="once")
    with ThreadPoolExecutor(6) as pool:
        statuses = pool.map(lambda http: call(http, SIMILAR, {}, signed).status_code, workers * 3)
    assert sorted(statuses) == [401] * 5 + [ADMITTED]
    assert "has been used" in call(workers[0], NEXT, {}, token(NEXT, jti="once")).json()["detail"]
    call(workers[0], NEXT, {}, token(NEXT, STRANGER))
    unsigned, replayed = empty.http.get("/admin/audit?limit=2").json()["items"]
    assert (unsigned["actor"], replayed["actor"], replayed["outcome"]) == (None, ISSUER, "unauthorized")


@on_sqlite
def test_tokens_are_remembered_by_issuer_until_they_have_long_expired(empty):
    audit, now = empty.service.store.audit, time.time()
    assert tokens.first_use(audit, "a", "old", now - tokens.GRACE - 1)
    assert [tokens.first_use(audit, issuer, "1", now - 1) for issuer in "aba"] == [True, True, False]
    with audit.connected() as connection:
        assert connection.scalar(select(func.count()).select_from(used_tokens)) == 2


@on_sqlite
def test_browsers_may_call_from_listed_origins_and_only_these_routes(empty, tmp_path):
    http = empty.worker(cds_config=write_config(tmp_path, top=f'origins = ["{ISSUER}"]'))

    def allowed(client, path, origin):
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,content-type"}
        reply = client.options(path, headers={"Origin": origin, **asks})
        return reply.is_success and reply.headers.get("access-control-allow-origin") == origin

    assert allowed(http, SIMILAR, ISSUER)
    assert http.post(SIMILAR, headers={"Origin": ISSUER}).headers["access-control-allow-origin"] == ISSUER
    assert not allowed(http, SIMILAR, "https://other.example.org")
    assert not allowed(http, "/retrieve", ISSUER)
    assert not allowed(empty.http, SIMILAR, ISSUER)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keys": []}, "at least one signing key"),
        ({"keys": [PUBLIC_KEYS[0]] * 2}, "of its own"),
        ({"keys": [{**PUBLIC_KEYS[0], "kid": None}]}, "needs a `kid`"),
        ({"keys": [{**PUBLIC_KEYS[0], "x": "AAAA"}]}, "not a valid JWK"),
        ({"keys": [{**PUBLIC_KEYS[1], "alg": "HS256"}]}, "no supported kind"),
        ({"keys": [{"kty": "oct", "kid": "h", "k": "c2VjcmV0"}]}, "is a secret"),
        ({"keys": [{**ECAlgorithm.to_jwk(EC_KEY, True), "kid": "ec"}]}, "is a secret"),
        ({"keys": [{**RSAAlgorithm.to_jwk(rsa.generate_private_key(3, 1024).public_key(), True), "kid": "r"}]}, "bits"),
        ({"top": 'origins = ["*"]'}, "origins"),
        ({"top": "not toml"}, "line 2"),
        ({"issuer": 'jku = "x"'}, "Unknown field 'jku'"),
        ({"issuer": f'[[issuers]]\niss = "{ISSUER}"\njwks_file = "ehr.json"'}, "listed twice"),
        ({"issuer": '[[issuers]]\niss = "b"\njwks_file = "absent.json"'}, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, options, cause):
    with pytest.raises(NearcaseError, match=f"NEARCASE_CDS_CONFIG: .*cds.toml: .*{cause}"):
        read_config(write_config(tmp_path, **options))
