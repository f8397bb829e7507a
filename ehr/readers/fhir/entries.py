"""Takes FHIR resources one at a time, in any order, and files each one's facts under its patient."""

import re
from functools import lru_cache
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

from ehr.encounter import timestamp, validate
from ehr.errors import NearcaseError
from ehr.readers.fhir.codings import code_of, concept_code, has_code, label, value_of
from ehr.readers.fhir.resources import (
    REFERENCE,
    CodeableConcept,
    Identifier,
    Reference,
    Resource,
    bundle_entries,
    to_resource,
)
from ehr.readers.reading import Reading
from ehr.readers.spool import Spool

_DRUGS = ("MedicationRequest", "MedicationStatement", "MedicationAdministration")
_FIELDS = {"Condition": "diagnoses", "Procedure": "procedures", "Observation": "observations"}
_READ = {"Patient", "Encounter", "Medication", *_FIELDS, *_DRUGS}
_CONTAINED = ("Medication", "Condition")
_VOID = {"entered-in-error", "cancelled", "planned", "draft", "not-done", "not-taken", "intended", "preparation"}
_STAYS = {"IMP", "ACUTE", "NONAC", "OBSENC", "SS"}
_TIMES = (
    "effectiveDateTime", "effectiveInstant", "effectivePeriod", "performedDateTime", "performedPeriod", "authoredOn",
    "dateAsserted", "issued", "recordedDate", "onsetDateTime", "onsetPeriod",
)  # fmt: skip
_ABATEMENTS = [f"abatement{kind}" for kind in ("DateTime", "Period", "Age", "Range", "String")]
_LITERAL = re.compile(r"(?:^|/)([A-Z][A-Za-z]+/[^/]+?)(?:/_history/[^/]*)?/?$")
_DEEPEST = 5  # Bundles within Bundles, and mixtures within mixtures
_MAX_INGREDIENTS = 30


class Entry(NamedTuple):
    kind: str
    names: list[str]  # what references may call it; the first is its own
    place: str
    updated: float
    details: dict[str, Any] | None  # None for a resource that states no fact


def moment(text: str | None, element: str) -> float | None:
    """A year or a month alone is too vague to place a fact."""
    if not text or (len(text) < 8 and re.fullmatch(r"\d{4}(-\d\d)?", text)):
        return None
    try:
        return timestamp(text)
    except (ValueError, OverflowError):
        raise NearcaseError("invalid_input", "Not a FHIR date or time", element) from None


def _full_date(text: str | None, element: str) -> str | None:
    text = text and text + "0000-01-01"[len(text) :]
    if text and not (re.match(r"\d{4}-\d\d-\d\d", text) and moment(text, element) is not None):
        raise NearcaseError("invalid_input", "Not a FHIR date or time", element)
    return text


def _by_identifier(kind: str, identifier: Identifier) -> str:
    return f"{kind}?{identifier.get('system', '')}|{identifier.get('value', '')}"


def _name_of_url(url: str, kind: str) -> str:
    """Relative, absolute and versioned URLs of one resource all give `Type/id`."""
    if url.startswith(f"{kind}/") and url.count("/") == 1:
        return url
    if search := re.search(r"[?&]identifier=([^&]*)", url):
        return f"{kind}?{unquote(search[1])}"
    if literal := _LITERAL.search(url[-300:]):
        return literal[1]
    return f"{kind}/{url.removeprefix('urn:uuid:')}"


def _active(condition: Resource) -> bool | None:
    status = condition.get("clinicalStatus")
    if status and has_code(status, "active", "recurrence", "relapse"):
        return True
    ended = (status and has_code(status, "inactive", "remission", "resolved")) or any(map(condition.get, _ABATEMENTS))
    return False if ended else None


class Entries:
    def __init__(self, reading: Reading, patients: Spool, medications: Spool) -> None:
        self.reading, self.patients, self.medications = reading, patients, medications
        self.drugs = lru_cache(1 << 14)(self._drugs)
        self._urls: dict[str, str] = {}  # of the Bundle that is being read
        self._inner: dict[str, Resource] = {}  # of the resource that is being read

    def add(self, document: object, place: str, url: str | None = None, depth: int = 0) -> None:
        """Takes a resource, or a Bundle of them."""
        kind = document.get("resourceType") if isinstance(document, dict) else None
        entries = []
        try:
            if not isinstance(document, dict) or not isinstance(kind, str) or depth > _DEEPEST:
                raise NearcaseError("invalid_input", "Expected a FHIR resource, with a resourceType")
            if kind == "Bundle":
                entries = bundle_entries(document)
            elif kind in _READ:
                self._file(to_resource(document), place, url)
            elif re.fullmatch(r"([A-Z][a-z]{1,20}){1,6}", kind):
                self.reading.summary.leave_out(f"{kind} resources")
            else:
                raise NearcaseError("invalid_input", "Not the name of a FHIR resource type", "resourceType")
        except NearcaseError as error:
            self.reading.reject(error, place)
        if entries:
            outer, self._urls = self._urls, {entry.url: entry.name for entry in entries if entry.url and entry.name}
            for entry in entries:
                self.add(entry.resource, f"{place}, entry[{entry.number}]", entry.url, depth + 1)
            self._urls = outer

    def _target(self, reference: Reference | None, kind: str) -> str | None:
        if reference and (url := reference.get("reference")):
            return self._urls.get(url) or _name_of_url(url, kind)
        return _by_identifier(kind, reference["identifier"]) if reference and "identifier" in reference else None

    def _file(self, resource: Resource, place: str, url: str | None) -> None:
        kind = resource["resourceType"]
        inner = (it for it in resource.get("contained", ()) if isinstance(it, dict))
        self._inner = {f"#{it.get('id')}": to_resource(it) for it in inner if it.get("resourceType") in _CONTAINED}
        names = [f"{kind}/{resource['id']}"] if resource.get("id") else []
        names += [_name_of_url(url, kind)] if url else []
        names += [_by_identifier(kind, it) for it in resource.get("identifier", ()) if it.get("value")]
        if kind == "Medication":
            parts = self._medication(resource)
            for name in dict.fromkeys(names):
                self.medications.add(name, parts)
            return
        visit = self._target(resource.get("encounter") or resource.get("context"), "Encounter")
        owner = next(iter(names), "") if kind == "Patient" else self._target(resource.get("subject"), "Patient")
        if owner and not owner.startswith("Patient"):
            self.reading.summary.leave_out(f"{kind} resources that are not about a patient")
            return
        describe = {"Patient": self._patient, "Encounter": self._encounter}.get(kind, self._event)
        details = None if self._void(resource) else describe(resource) | {"visit": visit}
        if kind in ("Patient", "Encounter") and owner:
            for name in names:
                self.patients.alias(name, owner)
        updated = moment(resource.get("meta", {}).get("lastUpdated"), "meta.lastUpdated") or 0
        self.patients.add(owner or visit or "", Entry(kind, names, place, updated, details))

    def _void(self, resource: Resource) -> bool:
        status = resource.get("status", "").lower()
        cause = status if status in _VOID else None
        if checked := resource.get("verificationStatus"):
            cause = next((code for code in ("refuted", "entered-in-error") if has_code(checked, code)), cause)
        if resource.get("doNotPerform") or resource.get("intent") in ("proposal", "option"):
            cause = "not orders to give"
        if cause:
            self.reading.summary.leave_out(f"{resource.get('resourceType')} resources that are {cause}")
        return bool(cause)

    def _patient(self, patient: Resource) -> dict[str, Any]:
        system = self.reading.options.identifier_system
        values = (it.get("value") for it in patient.get("identifier", ()) if system and it.get("system") == system)
        return {
            "id": next(values, None),
            "sex": patient.get("gender"),
            "birth": _full_date(patient.get("birthDate"), "birthDate"),
            "death": moment(patient.get("deceasedDateTime"), "deceasedDateTime"),
        }

    def _encounter(self, encounter: Resource) -> dict[str, Any]:
        period = encounter.get("period", {})
        discharge = encounter.get("hospitalization", {}).get("dischargeDisposition", {})
        listed = []
        for diagnosis in encounter.get("diagnosis", ()):
            inner = self._inner.get(diagnosis.get("condition", {}).get("reference", ""))
            own = inner and inner.get("resourceType") == "Condition" and not self._void(inner) and self._event(inner)
            listed.append((self._target(diagnosis.get("condition"), "Condition"), diagnosis.get("rank"), own))
        parent = self._target(validate(REFERENCE, encounter.get("partOf") or {}), "Encounter")
        span = moment(period.get("start"), "period.start"), moment(period.get("end"), "period.end")
        self.reading.summary.note_span(*span)
        return {
            "start": _full_date(period.get("start"), "period.start"),
            "span": span,
            "stay": encounter.get("class", {}).get("code", "").upper() in _STAYS or bool(discharge),
            "died": has_code(discharge, "exp", "expired", "died", "20", "40", "41", "42", "371828006"),
            "parent": parent,
            "diagnoses": listed,
        }

    def _event(self, resource: Resource) -> dict[str, Any]:
        kind, elements = resource["resourceType"], cast("dict[str, Any]", resource)
        name = next(filter(elements.__contains__, _TIMES), "")
        time = moment(elements[name].get("start") if name.endswith("Period") else elements.get(name), name)
        if kind in _DRUGS:
            parts = self._drug(resource.get("medicationCodeableConcept"), resource.get("medicationReference"))
            return {"field": "medications", "time": time, "parts": parts}
        field, found = _FIELDS[kind], []
        for result in (resource, *(resource.get("component", ()) if kind == "Observation" else ())):
            code = concept_code(result.get("code", {}), field, self.reading)
            value = value_of(result, code) if code and kind == "Observation" else None
            if code and (value is not None or kind != "Observation"):
                found.append((code, value))
            elif result is not resource or "component" not in resource:
                self.reading.summary.leave_out(f"{kind} resources with no {'usable value' if code else 'code'}")
        active = _active(resource) if kind == "Condition" else None
        return {"field": field, "time": time, "found": found, "active": active}

    def _drug(self, concept: CodeableConcept | None, reference: Reference | None, mixed: bool = False) -> list[Any]:
        """A drug's parts: each a code, or the name of a Medication with the code to use if that never comes."""
        if concept:
            codings = concept.get("coding", ())
            names = [it.get("code") for it in codings if it.get("system", "").endswith("medication-name")]
            codes = [code_of(coding, "medications") for coding in codings]
            return [self.reading.drug(codes, next(iter(names), label(concept)))]
        if not reference:
            return []
        if inner := self._inner.get(reference.get("reference", "")):
            return self._medication(inner, mixed)
        return [(self._target(reference, "Medication") or "", self.reading.drug([], reference.get("display")))]

    def _medication(self, medication: Resource, mixed: bool = False) -> list[Any]:
        concept = medication.get("code", {})
        # MIMIC gives a drug's name as an identifier.
        identifiers = medication.get("identifier", ())[:10]
        names = [it.get("value", "") for it in identifiers if it.get("system", "").endswith("medication-name")]
        if names:
            concept = {"coding": concept.get("coding", []), "text": names[0]}
        if (parts := list(filter(None, self._drug(concept, None)))) or mixed:
            return parts
        active = [it for it in medication.get("ingredient", ())[:_MAX_INGREDIENTS] if it.get("isActive", True)]
        items = ((it.get("itemCodeableConcept"), it.get("itemReference")) for it in active)
        return [part for item in items for part in self._drug(*item, mixed=True)]

    def _drugs(self, name: str, depth: int) -> frozenset[str]:
        versions = self.medications.get(name) if depth < _DEEPEST else []
        return self.resolve(versions[-1], depth + 1) if versions else frozenset()

    def resolve(self, parts: list[Any], depth: int = 0) -> frozenset[str]:
        """The codes of a drug's parts, once every Medication has been added."""
        codes = ([part] if not isinstance(part, list) else self.drugs(part[0], depth) or part[1:] for part in parts)
        return frozenset(sorted({code for some in codes for code in some if code})[:_MAX_INGREDIENTS])
