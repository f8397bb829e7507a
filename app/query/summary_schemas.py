"""The shape of an answer with no records in it. A figure that rests on too few patients is null."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from app.indexing.followed import Censoring
from app.query.schemas import Titled
from ehr.encounter import Encounter
from ehr.errors import Notice

Interval = tuple[float, float] | None


class Marks(TypedDict, total=False):
    """`hidden`: it rests on fewer than 11 patients. `at_least`: all but fewer than 11 had it, and this is a floor."""

    hidden: Literal[True]
    at_least: Literal[True]


class SummaryShare(Titled, Marks):
    count: int | None
    share: float | None
    interval: Interval
    overall: float | None


class SummaryTreatment(SummaryShare):
    ingredients: list[SummaryShare]


class SummaryOutcome(Marks):
    name: str
    kind: Literal["rate", "mean"]
    n: int
    mean: float | None
    interval: Interval
    overall: float | None
    informative: bool


class SummarySpread(TypedDict):
    n: int | None
    median: float | None
    quartiles: Interval


class SummaryResult(SummarySpread):
    name: str
    unit: str | None
    value: float


class SummaryFinding(TypedDict):
    name: str
    value: bool | int | float | str
    n: int
    count: int | None


class SummaryDiagnosis(Titled):
    count: int | None
    category_count: int | None


class SummaryMakeup(TypedDict):
    """A count of 11 less than the cohort's size means that many or more."""

    age: SummarySpread
    sex: dict[str, int]
    diagnoses: list[SummaryDiagnosis]
    observations: list[SummaryResult]
    findings: list[SummaryFinding]


class SummaryRisk(Marks):
    days: int
    risk: float | None
    interval: Interval
    at_risk: int | None
    overall: float | None


class SummaryEvent(TypedDict):
    name: str
    n: int
    informative: bool
    censoring: Censoring
    at: list[SummaryRisk]


class SummaryNextDiagnosis(Titled, Marks):
    count: int | None
    new: int | None
    share: float | None
    overall: float | None


class SummaryNext(TypedDict):
    n: int | None
    among: Literal["returned"]
    diagnoses: list[SummaryNextDiagnosis]


class SummaryFollowUp(TypedDict):
    events: list[SummaryEvent]
    next: SummaryNext


class SummaryCohort(TypedDict):
    size: int
    medications: list[SummaryTreatment]
    outcomes: list[SummaryOutcome]
    makeup: SummaryMakeup
    follow_up: SummaryFollowUp


class Summarized(TypedDict):
    """What the `summary` scope gets from /retrieve. `neighbors` is always empty."""

    model: str
    summary: Literal[True]
    neighbors: tuple[()]
    cohort: SummaryCohort | None
    warnings: list[Notice]
    weights: NotRequired[dict[str, float]]
    query: NotRequired[Encounter]
    history: NotRequired[list[Encounter]]
