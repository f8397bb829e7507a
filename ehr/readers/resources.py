"""The elements of FHIR R4 that are read. All others, with names and addresses among them, are dropped here."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from ehr.encounter import validate
from ehr.errors import NearcaseError

Number = Annotated[int, Field(ge=-(10**15), le=10**15)] | float


class Coding(TypedDict, total=False):
    system: str
    code: str
    display: str


class CodeableConcept(TypedDict, total=False):
    coding: Annotated[list[Coding], Field(fail_fast=True)]
    text: str


class Identifier(TypedDict, total=False):
    system: str
    value: str


class Reference(TypedDict, total=False):
    reference: str
    identifier: Identifier
    display: str


class Period(TypedDict, total=False):
    start: str
    end: str


class Quantity(TypedDict, total=False):
    value: Number
    comparator: str
    unit: str
    system: str
    code: str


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
    valueString: str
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
    lastUpdated: str


_Class = TypedDict("_Class", {"class": Coding}, total=False)


@with_config(ConfigDict(allow_inf_nan=False))
class Resource(Result, _Class, total=False):
    """No element has two shapes among the types that are read, so one class serves them all."""

    resourceType: str
    id: str
    meta: Meta
    identifier: Annotated[list[Identifier], Field(fail_fast=True)]
    contained: list[Any]
    status: str
    subject: Reference
    encounter: Reference
    context: Reference
    # Patient
    gender: str
    birthDate: str
    deceasedDateTime: str
    # Encounter
    period: Period
    partOf: Any
    diagnosis: Annotated[list[Diagnosis], Field(fail_fast=True)]
    hospitalization: Hospitalization
    # Condition
    clinicalStatus: CodeableConcept
    verificationStatus: CodeableConcept
    recordedDate: str
    onsetDateTime: str
    onsetPeriod: Period
    abatementDateTime: Any
    abatementPeriod: Any
    abatementAge: Any
    abatementRange: Any
    abatementString: Any
    # Procedure
    performedDateTime: str
    performedPeriod: Period
    # Medication, and its request, statement and administration
    ingredient: Annotated[list[Ingredient], Field(fail_fast=True)]
    medicationCodeableConcept: CodeableConcept
    medicationReference: Reference
    intent: str
    doNotPerform: bool
    authoredOn: str
    dateAsserted: str
    # Observation
    effectiveDateTime: str
    effectiveInstant: str
    effectivePeriod: Period
    issued: str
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
