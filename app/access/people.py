"""The person whom a verified token is about."""

import re
from typing import Any

from pydantic import TypeAdapter

from app.access.config import Party
from app.access.issuers import Issuer, invalid_token
from app.store.sign_ins import Person
from ehr.encounter import Name
from ehr.errors import NearcaseError

_NAME: TypeAdapter[str] = TypeAdapter(Name)
_CLINICIAN = re.compile(r"(^|/)Practitioner(Role)?/[^/]+(/_history/[^/]+)?$")


def claim(claims: dict[str, Any], name: str) -> object:
    """A name with dots is a path, unless a claim has that very name.

    >>> claim({"realm_access": {"roles": ["a"]}}, "realm_access.roles")
    ['a']
    """
    if name in claims:
        return claims[name]
    value: object = claims
    for part in name.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def person_in(claims: dict[str, Any], party: Party) -> Person:
    """The id is the issuer and subject, the only claims that OpenID Connect promises to be unique and lasting."""
    name = next(filter(None, (claim(claims, party.name_claim), claims.get("email"), claims["sub"])), None)
    listed = claim(claims, party.groups_claim)
    groups = [it for it in (listed if isinstance(listed, list) else [listed]) if isinstance(it, str)]
    try:
        subject, name = _NAME.validate_python(claims["sub"]), _NAME.validate_python(name)
    except ValueError:
        raise invalid_token(f"The token's `sub` and `{party.name_claim}` must be text") from None
    return Person(f"{claims['iss']}#{subject}", name, party.url, [it for it in groups if it in party.groups])


def check_welcome(person: Person, party: Party) -> None:
    """An EHR also launches apps for patients and their relatives, from its portal."""
    if party.is_ehr and not _CLINICIAN.search(person.name):
        raise NearcaseError("no_access", "The launch's `fhirUser` is not a Practitioner or PractitionerRole")
    if not party.scopes_of(person.groups):
        raise NearcaseError("no_access", f"The claim `{party.groups_claim}` names no group that may use Nearcase")


def holder_of(access_token: str, provider: Issuer, audience: str) -> Person:
    header, claims = provider.verify(access_token, audience)
    # Where the API's audience is the client's id, an ID token passes every other check.
    typed = str(header.get("typ")).lower().removeprefix("application/") == "at+jwt"
    if audience == provider.party.client_id and not (typed or claims.keys() & {"scope", "scp"}):
        raise invalid_token("This is an ID token. Send the access token")
    return person_in(claims, provider.party)
