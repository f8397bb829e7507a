"""The elements of FHIR R4 that are read. All others, such as names and addresses, are dropped here."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, StringConstraints, TypeAdapter, with_config
from typing_extensions import TypedDict

from ehr.encounter import Start, validate
from ehr.errors import NearcaseError

# The bound makes pydantic look at the text, and so refuse a lone surrogate.
Text = Annotated[str, StringConstraints(max_length=1 << 20)]
Number = Annotated[
    float, AfterValidator(lambda value: int(value) if value.is_integer() and abs(value) < 1e15 else value)
]


class _Plain(TypedDict, total=False):
    system: Text
    code: Text
    display: Text


class Extension(TypedDict, total=False):
    url: Text
    valueBoolean: bool
    valueCoding: _Plain


class Coding(_Plain, total=False):
    extension: Annotated[list[Extension], Field(fail_fast=True)]


class CodeableConcept(TypedDict, total=False):
    coding: Annotated[list[Coding], Field(fail_fast=True, max_length=200)]
    text: Text


Concepts = Annotated[list[CodeableConcept], Field(fail_fast=True, max_length=1000)]


class Identifier(TypedDict, total=False):
    type: CodeableConcept
    system: Text
    value: Text


class Reference(TypedDict, total=False):
    reference: Text
    type: Text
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
    dataAbsentReason: CodeableConcept


class Diagnosis(TypedDict, total=False):
    condition: Reference
    use: CodeableConcept
    rank: Number


class Stop(TypedDict, total=False):
    period: Period


class Link(TypedDict, total=False):
    other: Reference
    type: Text


class Dispensing(TypedDict, total=False):
    validityPeriod: Period


class Repeat(TypedDict, total=False):
    boundsPeriod: Period


class Timing(TypedDict, total=False):
    repeat: Repeat


class Dosage(TypedDict, total=False):
    timing: Timing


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
    modifierExtension: Annotated[list[Extension], Field(fail_fast=True)]
    status: Text
    category: Annotated[Concepts, BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)]
    subject: Reference
    encounter: Reference
    context: Reference
    # Patient
    gender: Text
    birthDate: Text
    deceasedBoolean: bool
    deceasedDateTime: Text
    link: Annotated[list[Link], Field(fail_fast=True, max_length=1000)]
    # Encounter
    type: Concepts
    period: Period
    location: Any  # a list of Stops here, and a Reference in other types
    reasonCode: Concepts
    reasonReference: Annotated[list[Reference], Field(fail_fast=True)]
    partOf: Any  # a Reference here, and a list of them in other types
    diagnosis: Annotated[list[Diagnosis], Field(fail_fast=True)]
    hospitalization: Hospitalization
    # Condition
    clinicalStatus: CodeableConcept
    verificationStatus: CodeableConcept
    recordedDate: Text
    onsetDateTime: Text
    onsetPeriod: Period
    abatementDateTime: Text
    abatementPeriod: Period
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
    reportedBoolean: bool
    reportedReference: Reference
    informationSource: Reference
    dispenseRequest: Dispensing
    dosageInstruction: Annotated[list[Dosage], Field(fail_fast=True)]
    # Observation
    effectiveDateTime: Text
    effectiveInstant: Text
    effectivePeriod: Period
    issued: Text
    focus: Annotated[list[Reference], Field(fail_fast=True)]
    component: Annotated[list[Result], Field(fail_fast=True)]


_RESOURCE = TypeAdapter(Resource)
REFERENCE = TypeAdapter(Reference)
STOPS = TypeAdapter(list[Stop])
_TIME: TypeAdapter[str] = TypeAdapter(Start)


def _without_nulls(value: Any, depth: int = 6) -> Any:
    if depth and isinstance(value, dict):
        return {key: _without_nulls(item, depth - 1) for key, item in value.items() if item is not None}
    if depth and isinstance(value, list):
        return [_without_nulls(item, depth - 1) for item in value if item is not None]
    return value


def to_resource(value: object) -> Resource:
    try:
        return validate(_RESOURCE, value)
    except NearcaseError:  # FHIR forbids null, but data warehouses write it
        return validate(_RESOURCE, _without_nulls(value))


def read_time(text: str | None, element: str) -> str | None:
    """A FHIR date or time in ISO spelling. A year or a month alone becomes its first day."""
    if not text:
        return None
    full = (text + "0000-01-01"[len(text) :]).replace(":59:60", ":59:59")  # FHIR allows leap seconds
    try:
        if len(text) in (4, 7) or len(text) >= 10:
            return validate(_TIME, full)
    except (NearcaseError, OverflowError):
        pass
    raise NearcaseError("invalid_input", "Not a FHIR date or time", element)


def is_vague(text: str | None) -> bool:
    """Whether a FHIR date gives only a year or a month."""
    return text is not None and len(text) < 10
