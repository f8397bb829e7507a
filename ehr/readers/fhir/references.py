"""What a reference names. All the ways to refer to one resource give one name."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import unquote

from ehr.readers.fhir.codings import has_code
from ehr.readers.fhir.resources import Identifier, Reference, Resource
from ehr.readers.reading import Reading

_LITERAL = re.compile(r"(?:^|/)([A-Z][A-Za-z]+)/([^/]+?)(?:/_history/[^/]*)?/?$")
_CONDITIONAL = re.compile(r"(?:([A-Z][A-Za-z]+)\?)?.*?\bidentifier=(?:([^&|]*)\|)?([^&]*)")
_STATE_NUMBERS = ("ss", "dl", "ppn")  # social security, driving licence and passport


class Target(NamedTuple):
    """A resource, by its id or else by an identifier."""

    kind: str
    id: str | None
    identifier: Identifier | None = None


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


def alias(kind: str, identifier: Identifier) -> str:
    """Aliases are stored, so a record number is hashed."""
    return "?" + digest(f"{kind}|{identifier.get('system', '')}|{identifier.get('value', '')}")


def aliases(resource: Resource) -> list[str]:
    """The names by which a reference may find this resource without its id."""
    return [
        alias(resource["resourceType"], identifier)
        for identifier in resource.get("identifier", ())[:50]
        if identifier.get("value")
        and not has_code(identifier.get("type", {}), *_STATE_NUMBERS)
        and not identifier.get("system", "").endswith(("us-ssn", "113883.4.1"))
    ]


def target_of_url(url: str, kind: str) -> Target:
    """A relative, absolute, versioned or conditional URL. `kind` is what is expected where the URL does not say."""
    if url.startswith(f"{kind}/") and url.count("/") == 1 and "?" not in url:  # by far the most common
        return Target(kind, url[len(kind) + 1 :])
    if "identifier=" in url and (search := _CONDITIONAL.match(unquote(url[-500:]).rpartition(f"/{kind}?")[2])):
        return Target(search[1] or kind, None, {"system": search[2] or "", "value": search[3]})
    if literal := _LITERAL.search(url[-300:]):
        return Target(literal[1], literal[2])
    return Target(kind, url.removeprefix("urn:uuid:"))


class Scope(NamedTuple):
    """What one resource's references are read against."""

    reading: Reading
    urls: Mapping[str, Target]  # the entries of its Bundle, by their fullUrl
    contained: Mapping[str, Resource]  # by "#id"
    query: bool = False

    def target(self, reference: Reference | None, kind: str) -> Target | None:
        """None for a reference that has only a display, or that points inside the resource."""
        if not reference:
            return None
        kind = reference.get("type", kind).rpartition("/")[2]
        if (url := reference.get("reference", "").strip()) and not url.startswith("#"):
            return self.urls.get(url) or target_of_url(url, kind)
        return Target(kind, None, reference["identifier"]) if reference.get("identifier", {}).get("value") else None

    def inner(self, reference: Reference | None) -> Resource | None:
        return self.contained.get(reference.get("reference", "")) if reference else None

    def name(self, target: Target) -> str:
        """A patient or a visit is named by its id, and any other resource by its unit's key."""
        system = self.reading.options.identifier_system if target.kind == "Patient" else None
        if target.identifier:
            in_system = system and target.identifier.get("system") == system
            return target.identifier["value"] if in_system else alias(target.kind, target.identifier)
        if system:  # the resource's id then only leads to the patient's identifier
            return f"?Patient/{target.id}"
        return str(target.id) if target.kind in ("Patient", "Encounter") else f"{target.kind}/{target.id}"

    def visit(self, reference: Reference | None) -> str | None:
        """A `context` may also be an EpisodeOfCare, which is no visit."""
        target = self.target(reference, "Encounter")
        return self.name(target) if target and target.kind == "Encounter" else None
