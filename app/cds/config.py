"""The administrator's file: the service's public address, and the EHRs that it trusts, with their public keys."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NotRequired

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from jwt import PyJWK, PyJWTError
from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from ehr.encounter import STRICT, Name, Text, parse_json, validate
from ehr.errors import NearcaseError
from ehr.readers.reading import ReadOptions

# By a key's curve, or else by its type. There is neither `none` nor an HMAC, which the specification forbids.
ALGORITHMS = {
    "P-256": ["ES256"],
    "P-384": ["ES384"],
    "P-521": ["ES512"],
    "Ed25519": ["EdDSA"],
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
}
MIN_RSA_BITS = 2048
_ORIGIN = r"^https?://[^/?#*\s]+"


@with_config(STRICT)
class _IssuerTable(TypedDict):
    iss: Name
    jwks_file: Name
    id_prefix: NotRequired[Text]
    identifier_system: NotRequired[Name]


@with_config(STRICT)
class _File(TypedDict):
    base_url: Annotated[str, Field(pattern=rf"{_ORIGIN}(/[^?#\s]*)?$")]
    origins: NotRequired[list[Annotated[str, Field(pattern=f"{_ORIGIN}$")]]]
    issuers: list[_IssuerTable]


class _KeySet(TypedDict):
    keys: list[dict[str, Any]]


@dataclass(frozen=True)
class Issuer:
    keys: dict[tuple[str, str], PyJWK]  # by `kid` and `alg`
    reading: ReadOptions  # how this EHR's patients are named in the store


@dataclass(frozen=True)
class Config:
    base_url: str = ""
    origins: list[str] = field(default_factory=list)
    issuers: dict[str, Issuer] = field(default_factory=dict)


def _fault(detail: str) -> NearcaseError:
    return NearcaseError("bad_setting", detail)


def _verifiers(jwk: dict[str, Any]) -> dict[tuple[str, str], PyJWK]:
    kid = jwk.get("kid")
    if not isinstance(kid, str):
        raise _fault("Every key needs a `kid`")
    if "d" in jwk or "k" in jwk:
        raise _fault(f"The key {kid} is a secret. Give only the EHR's public keys")
    algorithms = [it for it in ALGORITHMS.get(str(jwk.get("crv", jwk.get("kty"))), ()) if jwk.get("alg", it) == it]
    if not algorithms:
        raise _fault(f"The key {kid} is of no supported kind: {', '.join(ALGORITHMS)}")
    try:
        keys = {(kid, algorithm): PyJWK(jwk, algorithm) for algorithm in algorithms}
    except PyJWTError:
        raise _fault(f"The key {kid} is not a valid JWK") from None
    if isinstance(key := keys[kid, algorithms[0]].key, RSAPublicKey) and key.key_size < MIN_RSA_BITS:
        raise _fault(f"The key {kid} has fewer than {MIN_RSA_BITS} bits")
    return keys


def _keys(path: Path) -> dict[tuple[str, str], PyJWK]:
    try:
        listed = validate(TypeAdapter(_KeySet), parse_json(path.read_bytes()))["keys"]
        signing = [_verifiers(jwk) for jwk in listed if jwk.get("use", "sig") == "sig"]
        keys = {name: key for verifiers in signing for name, key in verifiers.items()}
        if not keys or len(keys) < sum(map(len, signing)):
            raise _fault("Expected at least one signing key, each with a `kid` of its own")
    except NearcaseError as error:
        raise _fault(f"{path.name}: {error}") from None
    return keys


def read_config(path: Path | None) -> Config:
    """Without a file, nobody is trusted."""
    if path is None:
        return Config()
    try:
        given = validate(TypeAdapter(_File), tomllib.loads(path.read_text("utf-8-sig")))
        issuers = {}
        for table in given["issuers"]:
            if table["iss"] in issuers:
                raise _fault(f"The issuer {table['iss']} is listed twice")
            reading = ReadOptions(
                id_prefix=table.get("id_prefix", ""), identifier_system=table.get("identifier_system")
            )
            issuers[table["iss"]] = Issuer(_keys(path.parent / table["jwks_file"]), reading)
    except (NearcaseError, OSError, ValueError) as error:
        raise NearcaseError("bad_setting", f"{path}: {error}", "NEARCASE_CDS_CONFIG") from None
    return Config(given["base_url"].rstrip("/"), given.get("origins", []), issuers)
