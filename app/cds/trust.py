"""Checks the JWT that an EHR signs for each call. Keys come from the configuration alone, never from `jku` or `jwk`."""

import time
from typing import NamedTuple

import jwt

from app.access.issuers import CLOCK_SKEW
from app.cds.config import Config

LONGEST_LIFE = 3_600  # seconds; every token is remembered until it expires


class Token(NamedTuple):
    issuer: str
    id: str
    expires: float


class Untrusted(Exception):
    """The message is for the integrator. `issuer` is known once the signature has been verified."""

    def __init__(self, detail: str, issuer: str | None = None) -> None:
        super().__init__(detail)
        self.issuer = issuer


def _signer(token: str, config: Config) -> tuple[str, jwt.PyJWK]:
    try:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        raise Untrusted("Send a signed JWT, as `Authorization: Bearer JWT`") from None
    header, name = unverified["header"], unverified["payload"].get("iss")
    if not isinstance(name, str) or name not in config.issuers:
        raise Untrusted("The token's `iss` is not among the issuers in NEARCASE_CDS_CONFIG")
    if str(header.get("typ")).upper() != "JWT":
        raise Untrusted("The token's `typ` must be JWT")
    if not (key := config.issuers[name].keys.get((header.get("kid"), str(header.get("alg"))))):
        raise Untrusted("The issuer has no public key with this `kid` and `alg`. `none` and HMAC are never taken")
    return name, key


def verify(token: str, path: str, config: Config) -> Token:
    """The audience is the configured address and the route's own path: the Host header is the caller's to choose."""
    issuer, key = _signer(token, config)
    audience = config.base_url + path
    try:
        claims = jwt.decode(
            token,
            key,
            [key.algorithm_name],
            {"require": ["aud", "exp", "iat", "jti"]},
            audience=audience,
            leeway=CLOCK_SKEW,
        )
    except jwt.InvalidSignatureError:
        raise Untrusted("The token's signature is wrong") from None
    except jwt.InvalidAudienceError:
        raise Untrusted(f"The token's `aud` must be {audience}", issuer) from None
    except jwt.PyJWTError as error:
        raise Untrusted(f"The token is refused. {error}", issuer) from None
    now, expires = time.time(), claims["exp"]
    if not isinstance(expires, int | float) or not now < expires <= now + LONGEST_LIFE + CLOCK_SKEW:
        raise Untrusted("The token's `exp` must be a time within the next hour", issuer)
    return Token(issuer, claims["jti"], expires)
