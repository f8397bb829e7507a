"""The shapes of queries and answers, as they go over the wire."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BeforeValidator, Discriminator, Field, Tag, with_config
from typing_extensions import TypedDict

from app.query.follow_up import CohortFollowUp, Horizons
from ehr.encounter import MAX_FACTS, STRICT, CheckedEncounter, Code, Encounter, Name, Record, Sex, Start, Text
from ehr.errors import NearcaseError, Notice

MAX_HISTORY, MAX_FILTER_VALUES = 2_000, 1_000


def at_most(limit: int, what: str) -> BeforeValidator:
    """Refuses a long list or object before any of it is validated."""

    def check(value: object) -> object:
        if isinstance(value, list | dict) and len(value) > limit:
            raise ValueError(f"At most {limit:,} {what} are taken at once")
        return value

    return BeforeValidator(check)


def _without_nulls(value: object) -> object:
    if not isinstance(value, dict):
        return value
    if len(value) > MAX_FACTS:
        raise ValueError("There are too many fields")
    return {name: field for name, field in value.items() if field is not None}


NULL_IS_ABSENT = BeforeValidator(_without_nulls)
FEW = at_most(MAX_FILTER_VALUES, "values")
K = Annotated[int, Field(ge=1, le=100)]
Bundle = Annotated[dict[str, Any], Field(description="A FHIR R4 Bundle")]


@with_config(STRICT)
class AgeRange(TypedDict, total=False):
    min: float
    max: float


@with_config(STRICT)
class StartRange(TypedDict, total=False):
    """A date is compared with the day that was recorded. A time with no zone is UTC."""

    min: Start
    max: Start


@with_config(STRICT)
class CodeFilter(TypedDict, total=False):
    """A code covers its descendants."""

    all: Annotated[list[Code], FEW]
    any: Annotated[list[Code], FEW]
    none: Annotated[list[Code], FEW]


def _one_or_more(value: object) -> object:
    return value if isinstance(value, list) else [value]


Sexes = Annotated[list[Sex], FEW, BeforeValidator(_one_or_more, json_schema_input_type=Sex | list[Sex])]
TagValues = Annotated[list[Text], FEW, BeforeValidator(_one_or_more, json_schema_input_type=Text | list[Text])]


@with_config(STRICT)
class ResultRange(TypedDict, total=False):
    """Both ends are included. With no unit, they are in the one that is stored most."""

    min: float
    max: float
    unit: Text


ObservationTest = bool | ResultRange | list[str]


def _form_of_test(test: object) -> str:
    return "flag" if isinstance(test, bool) else "range" if isinstance(test, dict) else "texts"


CheckedTest = Annotated[
    Annotated[bool, Tag("flag")]
    | Annotated[ResultRange, NULL_IS_ABSENT, Tag("range")]
    | Annotated[TagValues, Tag("texts")],
    Discriminator(_form_of_test),
]


@with_config(STRICT)
class HistoryFilter(TypedDict, total=False):
    """It tests the encounters before the candidate's."""

    diagnoses: Annotated[CodeFilter, NULL_IS_ABSENT]
    procedures: Annotated[CodeFilter, NULL_IS_ABSENT]
    medications: Annotated[CodeFilter, NULL_IS_ABSENT]


@with_config(STRICT)
class Filter(TypedDict, total=False):
    """Every field must hold, and any one of a tag's values. A record that lacks the value fails."""

    sex: Sexes
    age: Annotated[AgeRange, NULL_IS_ABSENT]
    start: Annotated[StartRange, NULL_IS_ABSENT]
    tags: Annotated[dict[Name, TagValues], at_most(100, "tags")]
    diagnoses: Annotated[CodeFilter, NULL_IS_ABSENT]
    procedures: Annotated[CodeFilter, NULL_IS_ABSENT]
    medications: Annotated[CodeFilter, NULL_IS_ABSENT]
    observations: Annotated[dict[Name, CheckedTest], at_most(100, "observations")]
    history: Annotated[HistoryFilter, NULL_IS_ABSENT]


Factor = Annotated[float, Field(ge=0, le=10)]
History = Annotated[list[CheckedEncounter], Field(min_length=1, fail_fast=True), at_most(MAX_HISTORY, "encounters")]


@with_config(STRICT)
class Weights(TypedDict, total=False):
    """A factor for the weight of each part of the score. It is 1 unless given."""

    diagnoses: Factor
    procedures: Factor
    age: Factor
    sex: Factor
    results: Factor
    findings: Factor
    history: Factor
    treatment: Factor
    outcome: Factor


@with_config(STRICT)
class RetrieveQuery(TypedDict, total=False):
    """Give exactly one of `encounter`, `encounter_id`, `history`, `patient_id` and `bundle`.

    Of several encounters, the latest is the query and the others are its history.
    `k` is 10 and `cohort` 50 unless given.
    """

    encounter: CheckedEncounter
    encounter_id: Name
    history: History
    patient_id: Name
    bundle: Bundle
    k: K
    cohort: Annotated[int, Field(ge=0, le=1_000)]
    filter: Annotated[Filter, NULL_IS_ABSENT]
    weights: Annotated[Weights, NULL_IS_ABSENT]
    horizons: Horizons


@with_config(STRICT)
class PredictQuery(TypedDict, total=False):
    """Give exactly one of `history`, `patient_id` and `bundle`. `k` is 10 unless given."""

    history: History
    patient_id: Name
    bundle: Bundle
    k: K
    system: Name


class Titled(TypedDict):
    code: str
    title: str | None


class Neighbor(TypedDict):
    """`similarity` orders the list. It is the sum of each part times its weight. `distance` is the Hamming distance."""

    patient_id: str
    encounter_id: str
    similarity: float
    parts: NotRequired[dict[str, float]]
    comparable: bool
    distance: int
    shared: list[Titled]
    encounter: Record


class Share(Titled):
    """`interval` is the 95% interval of `share`, and `overall` is the share among all stored encounters."""

    count: int
    share: float
    interval: tuple[float, float]
    overall: float


class Treatment(Share):
    """A class of drugs. It has no `ingredients` where the records name only the class, or the class is not known."""

    ingredients: list[Share]


class CohortOutcome(TypedDict):
    """`informative`: whether, on held-out patients, cohorts foretold this outcome better than `overall` did."""

    name: str
    kind: Literal["rate", "mean"]
    n: int
    mean: float
    interval: tuple[float, float] | None
    overall: float
    informative: bool


class Spread(TypedDict):
    """The values of the `n` patients who have one."""

    n: int
    median: float | None
    quartiles: tuple[float, float] | None


class DiagnosisCount(Titled):
    """How many have the code or one under it, and how many have its category."""

    count: int
    category_count: int


class ResultSpread(Spread):
    """`value` is the query's own."""

    name: str
    unit: str | None
    value: float


class FindingCount(TypedDict):
    """`n` patients have this flag or text recorded, and `count` of them have the query's `value`."""

    name: str
    value: bool | int | float | str
    n: int
    count: int


class Makeup(TypedDict):
    """Who is in the cohort, with a row for each diagnosis and each observation of the query."""

    age: Spread
    sex: dict[str, int]
    diagnoses: list[DiagnosisCount]
    observations: list[ResultSpread]
    findings: list[FindingCount]


class Cohort(TypedDict):
    """What happened to the nearest comparable patients. It is no estimate of a treatment's effect."""

    size: int
    makeup: Makeup
    medications: list[Treatment]
    outcomes: list[CohortOutcome]
    follow_up: CohortFollowUp


class Retrieved(TypedDict):
    """`weights` are those of the parts that were used. `query` and `history` are what was made of a Bundle."""

    model: str
    weights: NotRequired[dict[str, float]]
    neighbors: list[Neighbor]
    cohort: Cohort | None
    warnings: list[Notice]
    query: NotRequired[Encounter]
    history: NotRequired[Sequence[Encounter]]


def the_one_of(query: Mapping[str, object], *names: str) -> str:
    given = [name for name in names if name in query]
    if len(given) != 1:
        raise NearcaseError("invalid_input", f"Give exactly one of {', '.join(names)}", given[1] if given else names[0])
    return given[0]
