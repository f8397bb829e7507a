"""The record. Once validated it is a plain dict, so that it goes to and from the store as JSON with no second check."""

import re
from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, NotRequired, TypeVar

import orjson
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    with_config,
)
from typing_extensions import TypedDict

from ehr.errors import NearcaseError, invalid
from ehr.terminology.codes import normalize

if TYPE_CHECKING:  # ReadOnly lets a Record stand for an Encounter. Pydantic would only warn that it cannot enforce it.
    from typing_extensions import ReadOnly
else:
    ReadOnly = NotRequired

TIMELINE = "timeline"  # what `nearcase export` adds to a record. It is no part of it.
MAX_TEXT = 1_000
MAX_FACTS = 10_000
MAX_DAYS = 55_000  # 150 years
EPOCH = datetime(1970, 1, 1)
CodeField = Literal["diagnoses", "procedures", "medications"]
CODE_FIELDS: tuple[CodeField, ...] = ("diagnoses", "procedures", "medications")
_COLLECTIONS = (*CODE_FIELDS, "home_medications", "observations", "outcomes", "tags")
# A decimal comma is read only where it cannot separate thousands.
_NUMERAL = re.compile(r" *-?(?:0|[1-9][0-9]{0,14})(?P<rest>(?:\.[0-9]{1,20}|,[0-9]{1,2})?(?:[eE][-+]?[0-9]{1,2})?) *")
STRICT = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
# Pydantic's default tries every type of a union, which takes a third longer. Strict types need only the first match.
_IN_ORDER = Field(union_mode="left_to_right")


def _expecting(message: str) -> GetPydanticSchema:
    """One plain message for a union or a pattern, in place of pydantic's list of branches."""
    error = {"type": "custom-error", "custom_error_type": "invalid", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**error, "schema": handler(source)})


@lru_cache(maxsize=1 << 14)
def timestamp(start: str) -> float:
    """Seconds since 1970. A time with no zone is UTC, and a date is its first moment."""
    moment = datetime.fromisoformat(start)
    return moment.timestamp() if moment.tzinfo else (moment - EPOCH).total_seconds()


def _real_date(start: str) -> str:
    try:
        datetime.fromisoformat(start)
    except ValueError:
        raise ValueError("There is no such date or time") from None
    return start


def _any_case(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _as_number(text: str) -> int | float | str:
    if not (numeral := _NUMERAL.fullmatch(text)):
        return text
    return float(text.replace(",", ".")) if numeral["rest"] else int(text)


def _numerals_as_numbers(observations: dict[str, Any]) -> dict[str, Any]:
    """A result of "1.4" is a number. One with leading zeros, such as "007", is a code."""
    for name, value in observations.items():
        if type(value) is str:
            observations[name] = _as_number(value)
        elif type(value) is dict and type(value["value"]) is str:
            value["value"] = _as_number(value["value"])
    return observations


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _present(fields: object) -> object:
    """Drops nulls, which mean missing, and refuses an oversized encounter before any work is spent on it."""
    if not isinstance(fields, dict):
        return fields
    present = _without_nulls(fields)
    present.pop(TIMELINE, None)
    size = len(present.keys() - Encounter.__annotations__.keys())
    for name in _COLLECTIONS:
        if isinstance(facts := present.get(name), (list, dict)):
            size += len(facts) if name not in ("outcomes", "tags") or len(facts) > MAX_FACTS else 0
            if isinstance(facts, dict) and None in facts.values():
                present[name] = _without_nulls(facts)
    if size > MAX_FACTS:
        raise ValueError(
            f"An encounter holds at most {MAX_FACTS:,} codes and observations, and as many tags or outcomes"
        )
    return present


Text = Annotated[
    str,
    StringConstraints(max_length=MAX_TEXT, pattern=r"^[^\x00]*$"),
    _expecting(f"Expected text of at most {MAX_TEXT:,} characters, with no NUL"),
]
Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_TEXT, pattern=r"^[^\x00]*$"),
    _expecting(f"Expected text of 1 to {MAX_TEXT:,} characters, with no NUL"),
]
Code = Annotated[Name, AfterValidator(normalize)]
Codes = Annotated[list[Code], Field(fail_fast=True), AfterValidator(lambda codes: list(dict.fromkeys(codes)))]
Start = Annotated[
    str,
    StringConstraints(max_length=40, pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9][0-9:.+Z-]+)?$"),
    _expecting("Expected an ISO date or time, such as 2024-03-14 or 2024-03-14T08:30:00Z"),
    AfterValidator(_real_date),
]
Sex = Annotated[Literal["female", "male", "other", "unknown"], BeforeValidator(_any_case)]
Whole = Annotated[int, Field(ge=-(2**63), lt=2**63)]
Age = Annotated[
    Annotated[int, Field(ge=0, le=150)] | Annotated[float, Field(ge=0, le=150)],
    _expecting("Expected an age in years, from 0 to 150"),
]
Kind = Annotated[Literal["inpatient", "emergency", "outpatient", "other"], BeforeValidator(_any_case)]


@with_config(STRICT)
class TimeToEvent(TypedDict):
    """The days from the encounter's start to an event or, where `event` is false, to the end of follow-up."""

    event: bool
    days: Annotated[int, Field(ge=0, le=MAX_DAYS)] | Annotated[float, Field(ge=0, le=MAX_DAYS)]


Outcome = Annotated[
    bool | Annotated[int, Field(ge=-(10**15), le=10**15)] | Annotated[float, Field(ge=-1e15, le=1e15)] | TimeToEvent,
    _expecting(f'Expected true, false, a number within ±1e15, or {{"event": true or false, "days": 0 to {MAX_DAYS}}}'),
]


@with_config(STRICT)
class Quantity(TypedDict):
    """A measurement with its unit."""

    value: Annotated[Whole | float | Text, _IN_ORDER]
    unit: NotRequired[Text]


Observation = Annotated[
    Quantity | bool | Whole | float | Text,
    _IN_ORDER,
    _expecting(f'Expected a number, true, false, text of at most {MAX_TEXT:,} characters, or {{"value", "unit"}}'),
]


@with_config(STRICT)
class Encounter(TypedDict, total=False):
    """One visit or stay. Diagnoses stand in order of priority, unless `diagnoses_ranked` is false.

    `death` and `followed_until` belong to the patient: when they died, and until when their death would be known.
    `home_medications` are what they were taking before it. `derived` names the outcomes that Nearcase works out from
    the patient's encounters, and keeps up to date.
    """

    patient_id: ReadOnly[Name]
    encounter_id: ReadOnly[Name]
    start: Start
    end: Start
    kind: Kind
    death: Start
    followed_until: Start
    sequence: Whole
    age: Age
    sex: Sex
    diagnoses: Codes
    diagnoses_ranked: bool
    procedures: Codes
    medications: Codes
    home_medications: Codes
    observations: Annotated[dict[Name, Observation], AfterValidator(_numerals_as_numbers)]
    outcomes: dict[Name, Outcome]
    derived: Annotated[list[Literal["died", "length_of_stay_days", "readmitted_30d"]], Field(max_length=3)]
    tags: dict[Name, Text]


@with_config(STRICT)
class Record(Encounter):
    """An encounter as it is stored, with both ids."""

    patient_id: Name
    encounter_id: Name


CheckedEncounter = Annotated[Encounter, BeforeValidator(_present)]
CheckedRecord = Annotated[Record, BeforeValidator(_present)]
_ENCOUNTER: TypeAdapter[Encounter] = TypeAdapter(CheckedEncounter)
_RECORD: TypeAdapter[Record] = TypeAdapter(CheckedRecord)

T = TypeVar("T")
E = TypeVar("E", bound=Encounter)


def parse_json(text: bytes | str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        is_nan = error.doc.startswith(("NaN", "Infinity", "-Infinity"), error.pos)
        cause = "JSON has no NaN or Infinity. Write null for a missing value" if is_nan else error.msg
        raise NearcaseError("invalid_json", f"Not valid JSON at character {error.pos + 1}: {cause}") from None


def validate(shape: TypeAdapter[T], value: object) -> T:
    try:
        return shape.validate_python(value)
    except ValidationError as error:
        raise invalid(error.errors(include_url=False, include_input=False)) from None


def to_encounter(value: object) -> Encounter:
    return validate(_ENCOUNTER, value)


def to_record(value: object) -> Record:
    return validate(_RECORD, value)


def plain_outcomes(encounter: Encounter) -> dict[str, float]:
    """The outcomes that are numbers or truth values, and not times to an event."""
    return {name: value for name, value in encounter.get("outcomes", {}).items() if not isinstance(value, dict)}


def in_order(encounters: Iterable[E]) -> list[E]:
    """One patient's encounters, oldest first: by `start`, else by `sequence`, else as given.

    Where only some have a date, those are put in order among their own places, and the others stay where they were.
    """
    ordered = list(encounters)
    for field, key in (("sequence", lambda e: e["sequence"]), ("start", lambda e: timestamp(e["start"]))):
        places = [place for place, encounter in enumerate(ordered) if field in encounter]
        for place, encounter in zip(places, sorted((ordered[place] for place in places), key=key), strict=True):
            ordered[place] = encounter
    return ordered
