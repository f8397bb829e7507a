"""The sign-in file: the OpenID provider, the EHRs that may launch the page, and the limits for people."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from jwt import PyJWK, PyJWTError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from app.access.callers import Scope, with_included
from app.store.keys import RATE
from ehr.encounter import Name, Text, parse_json, validate
from ehr.errors import NearcaseError

LOOPBACK = ("localhost", "127.0.0.1", "::1")


def origin_of(url: str) -> str:
    """Raises ValueError for a malformed address.

    >>> origin_of("HTTPS://EHR.example:443/fhir"), origin_of("http://[::1]:8000")
    ('https://ehr.example', 'http://[::1]:8000')
    """
    parts = urlsplit(url)
    if not parts.hostname or "@" in parts.netloc:
        raise ValueError("Expected an address with a host, and no user name")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    usual = parts.port in (None, {"http": 80, "https": 443}.get(parts.scheme))
    return f"{parts.scheme}://{host}" + ("" if usual else f":{parts.port}")


def _protected(url: str) -> str:
    origin_of(url)
    if url.startswith("http:") and urlsplit(url).hostname not in LOOPBACK:
        raise ValueError("Expected https. Plain http would expose tokens, and is taken only for this machine")
    return url


_HOST = r"^https?://[A-Za-z0-9._:\[\]-]+"
Url = Annotated[str, Field(pattern=rf"{_HOST}(/[^?#\s]*)?$"), AfterValidator(_protected)]
Origin = Annotated[str, Field(pattern=f"{_HOST}/?$"), AfterValidator(_protected), AfterValidator(origin_of)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Limits(_Table):
    rate: str = Field(default="300/minute", pattern=f"^{RATE}$")
    patients_per_day: int = Field(default=1_000, ge=1)
    idle_minutes: float = Field(default=15, gt=0, le=24 * 60)
    session_hours: float = Field(default=12, gt=0, le=7 * 24)


class _PartyTable(_Table):
    client_id: Name
    client_secret: Name | None = None
    client_secret_file: Name | None = None
    private_key_file: Name | None = None
    scope: Name | None = None
    other_origins: list[Origin] = []
    groups_claim: Name = "groups"


class _ProviderTable(_PartyTable):
    issuer: Url
    audience: Name | None = None
    name_claim: Name = "preferred_username"


class _EhrTable(_PartyTable):
    iss: Url
    scopes: list[Scope] = ["summary"]
    frame_origins: list[Origin] | None = None
    id_prefix: Text | None = None
    identifier_system: Name | None = None


class _File(_Table):
    base_url: Url
    provider: _ProviderTable | None = None
    groups: dict[str, list[Scope]] = {}
    ehrs: list[_EhrTable] = []
    limits: Limits = Limits()


@dataclass(frozen=True)
class Party:
    """A server that vouches for people, the OpenID provider or an EHR, and how Nearcase is registered with it."""

    url: str  # the provider's issuer, or the EHR's FHIR base
    is_ehr: bool
    client_id: str
    credential: str | PyJWK | None = field(repr=False)  # a secret, a private key, or none for a public client
    redirect_uri: str
    scope: str | None
    origins: frozenset[str]  # the only ones that its endpoints may be on
    name_claim: str
    groups_claim: str
    groups: dict[str, list[Scope]]
    scopes: list[Scope]  # what everyone it vouches for gets
    id_prefix: str | None = None
    identifier_system: str | None = None

    def scopes_of(self, groups: Iterable[str]) -> frozenset[str]:
        return with_included([*self.scopes, *(scope for group in groups for scope in self.groups.get(group, ()))])


@dataclass(frozen=True)
class SignInConfig:
    base_url: str = ""
    provider: Party | None = None
    audience: str = ""  # of the provider's access tokens
    ehrs: list[Party] = field(default_factory=list)
    frame_origins: list[str] = field(default_factory=list)
    limits: Limits = field(default_factory=Limits)


def _credential(table: _PartyTable, folder: Path) -> str | PyJWK | None:
    if sum(map(bool, (table.client_secret, table.client_secret_file, table.private_key_file))) > 1:
        raise ValueError("Give only one of client_secret, client_secret_file and private_key_file")
    if table.client_secret_file:
        return (folder / table.client_secret_file).read_text("utf-8-sig").strip()
    if not table.private_key_file:
        return table.client_secret
    jwk = validate(TypeAdapter(dict[str, Any]), parse_json((folder / table.private_key_file).read_bytes()))
    try:
        if {"d", "kid", "alg"} <= jwk.keys():
            return PyJWK(jwk)
    except PyJWTError:
        pass
    raise ValueError(f"{table.private_key_file} must hold one private JWK, with a `kid` and an `alg`")


def _config(file: _File, folder: Path) -> SignInConfig:
    base = file.base_url.rstrip("/")

    def party(table: _PartyTable, url: str, **particular: Any) -> Party:
        return Party(
            url=url,
            client_id=table.client_id,
            credential=_credential(table, folder),
            scope=table.scope,
            origins=frozenset([origin_of(url), *table.other_origins]),
            groups_claim=table.groups_claim,
            groups=file.groups,
            **particular,
        )

    provider, audience = None, base
    if given := file.provider:
        if not any(file.groups.values()):
            raise ValueError("Nobody could sign in. Map the provider's groups to scopes under [groups]")
        callback, audience = f"{base}/sign-in/callback", given.audience or base
        provider = party(
            given, given.issuer, is_ehr=False, redirect_uri=callback, name_claim=given.name_claim, scopes=[]
        )
    ehrs = [
        party(
            it,
            it.iss.rstrip("/"),
            is_ehr=True,
            redirect_uri=f"{base}/launch/callback",
            name_claim="fhirUser",
            scopes=it.scopes,
            id_prefix=it.id_prefix,
            identifier_system=it.identifier_system,
        )
        for it in file.ehrs
    ]
    urls = [it.url for it in (provider, *ehrs) if it]
    if len(set(urls)) < len(urls):
        raise ValueError("The same address is listed twice")
    framing = [[origin_of(it.iss)] if it.frame_origins is None else it.frame_origins for it in file.ehrs]
    return SignInConfig(base, provider, audience, ehrs, sorted({it for some in framing for it in some}), file.limits)


def read_sign_in_config(path: Path | None) -> SignInConfig:
    """Without a file, keys are the only way in."""
    if path is None:
        return SignInConfig()
    try:
        return _config(validate(TypeAdapter(_File), tomllib.loads(path.read_text("utf-8-sig"))), path.parent)
    except (NearcaseError, OSError, ValueError) as error:
        raise NearcaseError("bad_setting", f"{path}: {error}", "NEARCASE_SIGN_IN_CONFIG") from None
