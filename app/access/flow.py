"""The authorization code flow with PKCE, which single sign-on and the launch from an EHR share."""

import hashlib
import logging
import secrets
import time
from typing import Any, NamedTuple, NotRequired

import httpx
import jwt
from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri, prepare_token_request
from authlib.oauth2.rfc7523.client import ASSERTION_TYPE
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from authlib.oidc.core import CodeIDToken
from joserfc.errors import JoseError
from pydantic import TypeAdapter
from typing_extensions import TypedDict

from app.access import issuers, people
from app.access.config import Party
from app.access.fetching import Unreachable, client_for, fetch
from app.access.issuers import Issuer, Metadata, invalid_token
from app.store.sign_ins import Person
from ehr.encounter import Name, parse_json, validate
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)
LIFETIME = 600  # seconds that a person has to finish signing in


class Attempt(NamedTuple):
    """One attempt to sign in. Only the browser that began it holds `secret`, so only that browser can finish it."""

    secret: str  # also the PKCE verifier

    @classmethod
    def begin(cls) -> "Attempt":
        return cls(secrets.token_urlsafe(48))

    def _derived(self, purpose: str) -> str:
        return hashlib.sha256(f"{purpose} {self.secret}".encode()).hexdigest()

    @property
    def state(self) -> str:
        return self._derived("state")

    @property
    def nonce(self) -> str:
        return self._derived("nonce")


class Tokens(TypedDict):
    """An EHR adds the launch's `patient` and `encounter`."""

    access_token: str
    id_token: str
    patient: NotRequired[Name | None]
    encounter: NotRequired[Name | None]


_TOKENS, _CLAIMS = TypeAdapter(Tokens), TypeAdapter(dict[str, Any])


def authorization_url(party: Party, metadata: Metadata, attempt: Attempt, scope: str, **more: str | None) -> str:
    """SMART has no `nonce`, and relies on PKCE for the same protection."""
    return prepare_grant_uri(
        metadata["authorization_endpoint"],
        party.client_id,
        "code",
        party.redirect_uri,
        party.scope or scope,
        attempt.state,
        code_challenge=create_s256_code_challenge(attempt.secret),
        code_challenge_method="S256",
        nonce=None if party.is_ehr else attempt.nonce,
        **more,
    )


def _token_request(party: Party, metadata: Metadata, attempt: Attempt, code: str) -> tuple[dict[str, str], str]:
    url, credential = metadata["token_endpoint"], party.credential
    headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
    fields: dict[str, Any] = {"redirect_uri": party.redirect_uri, "code": code, "code_verifier": attempt.secret}
    if isinstance(credential, jwt.PyJWK):
        now, client = int(time.time()), party.client_id
        claims = {"iss": client, "sub": client, "aud": url, "iat": now, "exp": now + 240, "jti": secrets.token_hex()}
        signed = jwt.encode(claims, credential, credential.algorithm_name, {"kid": credential.key_id})
        fields |= {"client_assertion_type": ASSERTION_TYPE, "client_assertion": signed}
        return headers, prepare_token_request("authorization_code", **fields)
    offered = metadata.get("token_endpoint_auth_methods_supported") or ()
    by_post = "client_secret_post" in offered and "client_secret_basic" not in offered
    method = "none" if credential is None else "client_secret_post" if by_post else "client_secret_basic"
    form = prepare_token_request("authorization_code", **fields)
    _, sent, form = ClientAuth(party.client_id, credential, method).prepare("POST", url, headers, form)
    return dict(sent), form


async def _redeem(client: httpx.AsyncClient, issuer: Issuer, attempt: Attempt, code: str) -> Tokens:
    party, metadata = issuer.party, await issuer.metadata()
    headers, form = _token_request(party, metadata, attempt, code)
    url = metadata["token_endpoint"]
    reply = await fetch(
        client, url, party.origins, headers, seconds=issuers.TIMEOUT, limit=issuers.MAX_DOCUMENT, form=form
    )
    if reply.status not in (200, 400, 401):
        raise Unreachable(f"{url} answered {reply.status}")
    try:
        answer = validate(_CLAIMS, parse_json(reply.body))
        if reply.status == 200:
            return validate(_TOKENS, answer)
    except NearcaseError as error:
        raise invalid_token(f"The answer of the token endpoint cannot be used. {error}") from None
    raise invalid_token(f"The token endpoint refused the code: {str(answer.get('error'))[:100]}")


async def _id_claims(issuer: Issuer, attempt: Attempt, tokens: Tokens) -> dict[str, Any]:
    party = issuer.party
    try:
        header, claims = issuer.verify(tokens["id_token"], party.client_id)
    except NearcaseError:  # the issuer may have changed its key
        await issuer.refresh()
        header, claims = issuer.verify(tokens["id_token"], party.client_id)
    expected = {
        "client_id": party.client_id,
        "access_token": tokens["access_token"],
        "nonce": None if party.is_ehr else attempt.nonce,
    }
    try:
        CodeIDToken(claims, header, params=expected).validate(leeway=issuers.CLOCK_SKEW)
    except JoseError as error:
        raise invalid_token(f"The ID token is refused. {error}") from None
    return claims


async def _with_userinfo(
    client: httpx.AsyncClient, issuer: Issuer, tokens: Tokens, claims: dict[str, Any]
) -> dict[str, Any]:
    """Some providers keep their ID tokens small, and give the groups at the UserInfo endpoint only."""
    party, url = issuer.party, (await issuer.metadata()).get("userinfo_endpoint")
    if party.is_ehr or not url or people.claim(claims, party.groups_claim) is not None:
        return claims
    try:
        more = await issuer.get(client, url, _CLAIMS, {"Authorization": f"Bearer {tokens['access_token']}"})
    except Unreachable as error:
        log.warning("An ID token has no `%s`, and UserInfo could not be read: %s", party.groups_claim, error)
        return claims
    if more.get("sub") != claims["sub"]:
        raise invalid_token("UserInfo is about another person than the ID token")
    return more | claims


async def finish(issuer: Issuer, attempt: Attempt, code: str, iss: str | None) -> tuple[Person, Tokens]:
    """Trades the code for tokens, and verifies them. `iss` is the callback's, where it has one (RFC 9207)."""
    if iss not in (None, (await issuer.metadata())["issuer"]):
        raise invalid_token("The callback names another issuer than the one that was asked")
    async with client_for(issuer.party.url) as client:
        try:
            tokens = await _redeem(client, issuer, attempt, code)
        except Unreachable as error:
            log.error("%s gave no tokens: %s", issuer.party.url, error)
            raise issuers.unavailable() from None
        claims = await _with_userinfo(client, issuer, tokens, await _id_claims(issuer, attempt, tokens))
    return people.person_in(claims, issuer.party), tokens
