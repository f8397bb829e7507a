"""The elements of FHIR R4 that are read. All others, with names and addresses among them, are dropped here."""

from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints, TypeAdapter, with_config
from typing_extensions import TypedDict

from ehr.encounter import validate
from ehr.errors import NearcaseError

# The bound makes pydantic look at the text, and so refuse a lone surrogate.
Text = Annotated[str, StringConstraints(max_length=1 << 20)]
Number = Annotated[
    float, AfterValidator(lambda value: int(value) if value.is_integer() and abs(value) < 1e15 else value)
]


class Coding(TypedDict, total=False):
    system: Text
    code: Text
    display: Text


class CodeableConcept(TypedDict, total=False):
    coding: Annotated[list[Coding], Field(fail_fast=True, max_length=200)]
    text: Text


class Identifier(TypedDict, total=False):
    system: Text
    value: Text


class Reference(TypedDict, total=False):
    reference: Text
    identifier: Identifier
    display: Text


class Period(TypedDict, total=False):
    start: Text
    end: Text


class Quantity(TypedDict, total=False):
    value: Number
    comparator: Text
    unit: Text
    system: Text
    code: Text


class Range(TypedDict, total=False):
    low: Quantity
    high: Quantity


class Ratio(TypedDict, total=False):
    numerator: Quantity
    denominator: Quantity


class Result(TypedDict, total=False):
    code: CodeableConcept
    valueQuantity: Quantity
    valueCodeableConcept: CodeableConcept
    valueString: Text
    valueBoolean: bool
    valueInteger: Number
    valueRange: Range
    valueRatio: Ratio


class Diagnosis(TypedDict, total=False):
    condition: Reference
    rank: Number


class Ingredient(TypedDict, total=False):
    itemCodeableConcept: CodeableConcept
    itemReference: Reference
    isActive: bool


class Hospitalization(TypedDict, total=False):
    dischargeDisposition: CodeableConcept


class Meta(TypedDict, total=False):
    lastUpdated: Text


_Class = TypedDict("_Class", {"class": Coding}, total=False)


@with_config(ConfigDict(allow_inf_nan=False))
class Resource(Result, _Class, total=False):
    """The types that are read share their elements' shapes, so one class serves them all."""

    resourceType: Text
    id: Text
    meta: Meta
    identifier: Annotated[list[Identifier], Field(fail_fast=True)]
    contained: list[Any]
    status: Text
    subject: Reference
    encounter: Reference
    context: Reference
    # Patient
    gender: Text
    birthDate: Text
    deceasedDateTime: Text
    # Encounter
    period: Period
    partOf: Any  # a Reference here, and a list of them in other types
    diagnosis: Annotated[list[Diagnosis], Field(fail_fast=True)]
    hospitalization: Hospitalization
    # Condition
    clinicalStatus: CodeableConcept
    verificationStatus: CodeableConcept
    recordedDate: Text
    onsetDateTime: Text
    onsetPeriod: Period
    abatementDateTime: Any
    abatementPeriod: Any
    abatementAge: Any
    abatementRange: Any
    abatementString: Any
    # Procedure
    performedDateTime: Text
    performedPeriod: Period
    # Medication, and its request, statement and administration
    ingredient: Annotated[list[Ingredient], Field(fail_fast=True)]
    medicationCodeableConcept: CodeableConcept
    medicationReference: Reference
    intent: Text
    doNotPerform: bool
    authoredOn: Text
    dateAsserted: Text
    # Observation
    effectiveDateTime: Text
    effectiveInstant: Text
    effectivePeriod: Period
    issued: Text
    component: Annotated[list[Result], Field(fail_fast=True)]


_RESOURCE = TypeAdapter(Resource)
REFERENCE = TypeAdapter(Reference)


def _without_nulls(value: Any, depth: int = 6) -> Any:
    if depth and isinstance(value, dict):
        return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
    if depth and isinstance(value, list):
        return [_without_nulls(item, depth - 1) for item in value if item is not None]
    return value


def to_resource(value: object) -> Resource:
    try:
        return validate(_RESOURCE, value)
    except NearcaseError:  # FHIR forbids null, and data warehouses write it all the same
        return validate(_RESOURCE, _without_nulls(value))


class BundleEntry(NamedTuple):
    number: int
    url: str | None
    name: str | None  # Type/id
    resource: object


def _printable(value: object) -> str | None:
    return value if isinstance(value, str) and value.isprintable() else None


def bundle_entries(bundle: dict[str, Any]) -> list[BundleEntry]:
    """The entries that hold a resource. Those of a deletion or an empty response hold none."""
    entries = bundle.get("entry") or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise NearcaseError("invalid_input", "Expected a list of objects", "entry")
    found = []
    for number, entry in enumerate(entries):
        if (resource := entry.get("resource")) is not None:
            parts = [_printable(resource.get(key)) for key in ("resourceType", "id")] if type(resource) is dict else []
            name = f"{parts[0]}/{parts[1]}" if parts and all(parts) else None
            found.append(BundleEntry(number, _printable(entry.get("fullUrl")), name, resource))
    return found
