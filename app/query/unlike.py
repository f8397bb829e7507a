"""Warns where most of a cohort differ from the patient in pregnancy, in age, or in how often they have come."""

from collections.abc import Sequence
from statistics import median

from ehr.encounter import Encounter, Record
from ehr.errors import Notice
from ehr.history import History
from model.prediction.possible import kinds_of
from model.retrieval.facts import ADULT

_NOT_PREGNANT = (
    "This patient has a diagnosis of pregnancy and most of the cohort do not, so their treatments may be unsafe"
)
_OTHER_AGE = "Most of the cohort are much {} than this patient, so their treatments and outcomes may not apply"
_FEWER_VISITS = (
    "Most of the cohort had far fewer earlier encounters than this patient, so their rates of readmission and other "
    "outcomes may be too low"
)
_MANY_VISITS = 4


def _is_pregnant(encounter: Encounter) -> bool:
    return any("pregnancy" in kinds_of(code) for code in encounter.get("diagnoses", ()))


def like_age(age: float) -> float:
    """How many years apart two patients may be. A year matters more to an infant than to an adult."""
    return min(2 + age, 5 + age / 5) if age < ADULT else 10 + age / 5


def notices(
    query: Encounter, cohort: Sequence[Record], history: History | None = None, earlier: Sequence[int] = ()
) -> list[Notice]:
    """`earlier` has each member's number of earlier encounters."""
    details = []
    if _is_pregnant(query) and 2 * sum(map(_is_pregnant, cohort)) < len(cohort):
        details.append(_NOT_PREGNANT)
    if "age" in query:
        age, ages = query["age"], sorted([record["age"] for record in cohort if "age" in record])
        if ages and ages[(len(ages) - 1) // 2] > age + like_age(age):
            details.append(_OTHER_AGE.format("older"))
        elif ages and ages[len(ages) // 2] < age - like_age(age):
            details.append(_OTHER_AGE.format("younger"))
    visits = history.encounters if history else 0
    if visits >= _MANY_VISITS and earlier and 2 * median(earlier) < visits:
        details.append(_FEWER_VISITS)
    return [{"code": "unlike_cohort", "detail": ". ".join(details), "items": []}] if details else []
