"""FHIR resources as the timeline's units: one for each resource, which its next version replaces."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ehr.encounter import MAX_TEXT, timestamp
from ehr.errors import NearcaseError
from ehr.readers.dates import is_placeholder
from ehr.readers.fhir.codings import label
from ehr.readers.fhir.drugs import medication_facts
from ehr.readers.fhir.encounters import encounter_items
from ehr.readers.fhir.events import EVENTS, event_facts, void_cause
from ehr.readers.fhir.references import Scope, Target, aliases, digest, target_of_url
from ehr.readers.fhir.resources import Resource, is_vague, read_time, to_resource
from ehr.readers.reading import Reading
from ehr.readers.tables.mapping import load_mapping
from ehr.timeline.facts import Item, Person, Unit

_READ = {"Patient", "Encounter", "Medication", *EVENTS}
_CONTAINED = ("Medication", "Condition")
_SEXES = ("female", "male", "other", "unknown")
_DEEPEST = 5  # Bundles within Bundles
_DELETED = Person(deleted=True)
_PARTIAL = "A Bundle is one page of a search whose other pages were not given, so this export is partial."


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _text(holder: object, key: str) -> str | None:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, str) and value.isprintable() else None


def _version(text: str | None, element: str) -> float | None:
    time = read_time(text, element)
    return timestamp(time) if time else None


def _checked(name: str, element: str) -> str:
    if not name.isprintable() or len(name) > MAX_TEXT:
        raise NearcaseError("invalid_input", f"Expected an id of at most {MAX_TEXT:,} printable characters", element)
    return name


class Pages(NamedTuple):
    """The pages of search results that were read, and those that they link to, by their URLs."""

    read: set[str]
    linked: set[str]
    totals: list[tuple[int, int]]  # for each page, how many matches the search had and how many the page has

    def add(self, bundle: dict[str, Any], entries: int) -> None:
        links = [(_text(it, "relation"), _text(it, "url") or "") for it in _objects(bundle.get("link"))]
        self.read.update(url for relation, url in links if relation == "self")
        self.linked.update(url for relation, url in links if relation == "next")
        if type(total := bundle.get("total")) is int:
            self.totals.append((total, entries))

    def partial(self) -> bool:
        """Pages need not link to themselves, so a search's total also shows that all of them were read."""
        matches: dict[int, int] = {}
        for total, count in self.totals:
            matches[total] = matches.get(total, 0) + count
        short = any(count < total for total, count in matches.items())
        return short or (bool(self.linked - self.read) and not any(total > count for total, count in self.totals))


class Resources:
    """Reads resources one at a time, in any order. A query needs no ids, since nothing of it is stored."""

    def __init__(self, reading: Reading, *, query: bool = False) -> None:
        self.reading, self.query = reading, query
        self.classes = {name.casefold(): kind for name, kind in load_mapping(reading.options.mapping).classes.items()}
        self.pages = Pages(set(), set(), [])
        # A Bundle too long for memory comes one entry at a time, so a fullUrl that is not the id outlives its Bundle.
        self._uuids: dict[str, Target] = {}
        self.links: list[tuple[str, str]] = []  # of a query: pairs of Patients who are one person

    def units(
        self, document: object, place: str, url: str | None = None, urls: Mapping[str, Target] = {}, depth: int = 0
    ) -> Iterator[Unit]:
        """The units of a resource, or of a Bundle of them. `url` and `urls` are the fullUrls of an enclosing Bundle."""
        kind = _text(document, "resourceType")
        entries: list[dict[str, Any]] = []
        found: list[Unit] = []
        try:
            if not isinstance(document, dict) or kind is None or depth > _DEEPEST:
                raise NearcaseError("invalid_input", "Expected a FHIR resource, with a resourceType")
            if kind == "Bundle":
                entries = document.get("entry") or []
                if len(_objects(entries)) != (len(entries) if isinstance(entries, list) else -1):
                    entries = []
                    raise NearcaseError("invalid_input", "Expected a list of objects", "entry")
            elif kind in _READ:
                found = list(self._resource(to_resource(document), place, url, urls))
            elif re.fullmatch(r"([A-Z][a-z]{1,20}){1,6}", kind):
                self.reading.summary.leave_out(f"{kind} resources")
                severities = [it.get("severity") for it in _objects(document.get("issue"))]
                if kind == "OperationOutcome" and ("error" in severities or "fatal" in severities):
                    self.reading.summary.warn("The server reported an error, so some resources may be missing.")
            else:
                raise NearcaseError("invalid_input", "Not the name of a FHIR resource type", "resourceType")
        except NearcaseError as error:
            self.reading.reject(error, place)
        yield from found
        if isinstance(document, dict) and kind == "Bundle":
            yield from self._entries(document, entries, place, depth)

    def _entries(self, bundle: dict[str, Any], entries: list[dict[str, Any]], place: str, depth: int) -> Iterator[Unit]:
        self.pages.add(bundle, len(entries))
        urls = {}
        for entry in entries:
            url, resource = _text(entry, "fullUrl"), entry.get("resource")
            if url and (kind := _text(resource, "resourceType")):
                urls[url] = Target(kind, _text(resource, "id") or target_of_url(url, kind).id)
        if len(entries) == 1:
            self._uuids |= {url: it for url, it in urls.items() if url[:4] == "urn:" and url[9:] != it.id}
            urls = self._uuids
        numbered = list(enumerate(entries))
        # A history lists the newest version first.
        for number, entry in reversed(numbered) if bundle.get("type") == "history" else numbered:
            at = f"{place}, entry[{number}]"
            if _text(entry.get("request"), "method") == "DELETE":
                yield from self._deletion(entry, at)
            elif entry.get("resource") is not None:
                yield from self.units(entry["resource"], at, _text(entry, "fullUrl"), urls, depth + 1)
            else:
                self.reading.summary.leave_out("entries of a Bundle that hold no resource")

    def _deletion(self, entry: dict[str, Any], place: str) -> Iterator[Unit]:
        url = _text(entry["request"], "url") or _text(entry, "fullUrl") or ""
        target = target_of_url(url, "")
        if target.kind in _READ and target.id and "?" not in url:
            name = Scope(self.reading, {}, {}).name(target) if target.kind == "Patient" else None
            yield Unit(f"{target.kind}/{target.id}", name, [_DELETED] if name else [], place, movable=True)
        elif target.id and "?" not in url and target.kind:
            self.reading.summary.leave_out("deletions of resources of a type that is not read")
        else:  # to pass over it would keep a fact that its source has withdrawn
            self.reading.reject(NearcaseError("invalid_input", "A deletion must name its resource as Type/id"), place)

    def _resource(self, resource: Resource, place: str, url: str | None, urls: Mapping[str, Target]) -> Iterator[Unit]:
        kind = resource["resourceType"]
        inner = (it for it in _objects(resource.get("contained")) if it.get("resourceType") in _CONTAINED)
        scope = Scope(self.reading, urls, {f"#{it.get('id')}": to_resource(it) for it in inner}, self.query)
        if resource.get("id", "").startswith("?"):
            raise NearcaseError("invalid_input", "Not a FHIR id", "id")
        own = _checked(resource.get("id") or (url and target_of_url(url, kind).id) or "", "id")
        if not own and kind in ("Patient", "Encounter"):
            if kind == "Encounter" and not self.query and not void_cause(resource):
                raise NearcaseError("invalid_input", "The Encounter has no id, and no fullUrl to take one from")
            own = "?" + digest(repr(resource))
        patient = None
        items: list[Item] = []
        if cause := void_cause(resource) or self._about_another(resource, scope):
            concept = resource.get("code") or resource.get("medicationCodeableConcept", {})
            self.reading.summary.leave_out(
                cause, name=label(concept) or next((it.get("code") for it in concept.get("coding", ())), None)
            )
        elif kind == "Medication":
            items += medication_facts(resource, scope)
            self.reading.summary.leave_out("Medications with no name or code, and flushes and diluents", not items)
        elif kind == "Patient":
            patient = scope.name(Target(kind, own))
            items.append(self._person(resource, patient, scope))
            yield from self._replaced(resource, own, patient, place, scope)
        else:
            patient = self._subject(resource, scope)
            items += (
                encounter_items(resource, own, scope, self.classes)
                if kind == "Encounter"
                else event_facts(resource, scope)
            )
        if own or items:
            key = f"{kind}/{own or digest(repr((patient, items, aliases(resource))))}"
            version = _version(resource.get("meta", {}).get("lastUpdated"), "meta.lastUpdated")
            names = aliases(resource) if kind in ("Medication", "Condition", "Procedure") else []
            yield Unit(key, patient, items, place, movable=True, version=version, aliases=names)

    def _about_another(self, resource: Resource, scope: Scope) -> str | None:
        kind, subject = resource["resourceType"], scope.target(resource.get("subject"), "Patient")
        if subject and subject.kind != "Patient":
            return f"{kind} resources that are not about a patient"
        if subject or kind not in EVENTS or self.query or resource.get("subject", {}).get("reference", "")[:1] == "#":
            return None
        if not scope.visit(resource.get("encounter") or resource.get("context")):
            return f"{kind} resources that name neither a patient nor an encounter"
        return None

    def _subject(self, resource: Resource, scope: Scope) -> str | None:
        if resource.get("subject", {}).get("reference", "").startswith("#"):
            detail = "The Patient is contained in the resource, and so has no id that tells them from other patients"
            raise NearcaseError("invalid_input", f"{detail}. Send each Patient as a resource of its own.", "subject")
        if subject := scope.target(resource.get("subject"), "Patient"):
            return _checked(scope.name(subject), "subject")
        if resource["resourceType"] == "Encounter" and not self.query:
            raise NearcaseError("invalid_input", "The Encounter has no subject with a reference or an identifier")
        return None

    def _linked(self, patient: Resource, scope: Scope, *types: str) -> list[str]:
        targets = (
            scope.target(it.get("other"), "Patient") for it in patient.get("link", ()) if it.get("type") in types
        )
        return [_checked(scope.name(target), "link") for target in targets if target and target.kind == "Patient"]

    def _person(self, patient: Resource, name: str, scope: Scope) -> Person:
        summary, system = self.reading.summary, self.reading.options.identifier_system
        values = (it.get("value") for it in patient.get("identifier", ()) if system and it.get("system") == system)
        own, survivor = next(filter(None, values), None), next(iter(self._linked(patient, scope, "replaced-by")), None)
        if system and not (own or patient.get("link") or self.query):
            raise NearcaseError("invalid_input", "The Patient has no identifier in the named system")
        if self.query:
            self.links += [(name, other) for other in self._linked(patient, scope, "seealso", "refer")]
        birth, died = read_time(patient.get("birthDate"), "birthDate"), patient.get("deceasedDateTime")
        death = read_time(died, "deceasedDateTime")
        if placeholders := sum(bool(time and is_placeholder(time)) for time in (birth, death)):
            summary.leave_out("placeholder dates, such as 1900-01-01", placeholders)
            birth, death = (None if time and is_placeholder(time) else time for time in (birth, death))
        undated = bool(patient.get("deceasedBoolean") or (death and is_vague(died)))
        summary.leave_out("deaths with no date, or with only a year or a month", undated)
        sex = patient.get("gender", "").lower() or None
        if sex and sex not in _SEXES:
            raise NearcaseError("invalid_input", f"Expected one of {', '.join(_SEXES)}", "gender")
        return Person(
            sex,
            birth and birth[:10],
            True if undated else death or patient.get("deceasedBoolean"),
            id=own and _checked(own, "identifier"),
            aliases=aliases(patient),
            merged_into=survivor if survivor != name else None,
        )

    def _replaced(self, patient: Resource, own: str, name: str, place: str, scope: Scope) -> Iterator[Unit]:
        """A server may state a merge only on the Patient who remains."""
        for other in self._linked(patient, scope, "replaces"):
            if other != name:
                yield Unit(f"Patient/{own}/replaces/{other}", other, [Person(merged_into=name)], place, movable=True)

    def finish(self) -> None:
        if self.pages.partial():
            self.reading.summary.warn(_PARTIAL)
