"""The administrator's file: the service's public address, and the EHRs that it trusts, with their public keys."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NotRequired

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from app.access import jwks
from ehr.encounter import STRICT, Name, Text, parse_json, validate
from ehr.errors import NearcaseError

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


@dataclass(frozen=True)
class Issuer:
    keys: jwks.Keys
    id_prefix: str | None
    identifier_system: str | None


@dataclass(frozen=True)
class Config:
    base_url: str = ""
    origins: list[str] = field(default_factory=list)
    issuers: dict[str, Issuer] = field(default_factory=dict)


def _fault(detail: str) -> NearcaseError:
    return NearcaseError("bad_setting", detail)


def _keys(path: Path) -> jwks.Keys:
    try:
        listed = jwks.signing_keys(validate(TypeAdapter(jwks.KeySet), parse_json(path.read_bytes())))
        if not all(isinstance(jwk.get("kid"), str) for jwk in listed):
            raise _fault("Every key needs a `kid`")
        signing = list(map(jwks.verifiers, listed))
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
            keys = _keys(path.parent / table["jwks_file"])
            issuers[table["iss"]] = Issuer(keys, table.get("id_prefix"), table.get("identifier_system"))
    except (NearcaseError, OSError, ValueError) as error:
        raise NearcaseError("bad_setting", f"{path}: {error}", "NEARCASE_CDS_CONFIG") from None
    return Config(given["base_url"].rstrip("/"), given.get("origins", []), issuers)
