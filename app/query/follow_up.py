"""What happened next to the nearest patients, beside all stored encounters."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from app.indexing.followed import Censoring, Followed
from app.store.statistics import Key
from ehr.counterparts import revision_of
from ehr.encounter import MAX_DAYS
from ehr.follow_up import DEATH, NEXT, OCCURRED, READMISSION, RETURNED, FollowUp, categories_in
from ehr.terminology.trees import Terminology
from model.survival import Integers, incidence, wilson

HORIZONS = (30, 180, 365)
OVERALL_POINTS = 50
Horizons = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_DAYS)]],
    Field(min_length=1, max_length=20, fail_fast=True),
    AfterValidator(lambda days: sorted(set(days))),
]


class Risk(TypedDict):
    """The cumulative incidence by this day, with its 95% interval. Each figure is null past its follow-up.

    `count` patients had the event by this day, and `at_risk` were still followed and free of it as the day began.
    """

    days: int
    risk: float | None
    interval: tuple[float, float] | None
    count: int
    at_risk: int
    overall: float | None


class EventCurve(TypedDict):
    """One event among the `n` patients whose source records it, of whom `count` had it. Follow-up ends on day `until`.

    Days run from the encounter's start, or for `readmission` from its discharge. `curve` has [days, risk] at each step,
    `band` has [days, low, high], and `overall_curve` is among all stored encounters, up to the last horizon.
    `informative`: whether, on held-out patients, cohorts predicted this event better than `overall` did.
    `censoring`: until when most stored patients without the event are followed.
    """

    name: str
    n: int
    count: int
    until: int
    informative: bool
    censoring: Censoring
    curve: list[tuple[int, float]]
    band: list[tuple[int, float, float]]
    overall_curve: list[tuple[int, float]]
    at: list[Risk]


class NextDiagnosis(TypedDict):
    """`count` patients had this category at their next encounter, `new` of them for the first time.

    `interval` is the 95% interval of `share`.
    """

    code: str
    title: str | None
    count: int
    new: int
    share: float
    interval: tuple[float, float]
    overall: float


class NextEncounters(TypedDict):
    """`n` of the cohort returned. `share` and `overall` are among those who returned, and not among everyone."""

    n: int
    among: Literal["returned"]
    diagnoses: list[NextDiagnosis]


class CohortFollowUp(TypedDict):
    events: list[EventCurve]
    next: NextEncounters


def summarize(
    cohort: Sequence[FollowUp],
    followed: Followed,
    amounts: Mapping[Key, int],
    terminology: Terminology,
    informative: Mapping[str, bool],
    horizons: Sequence[int] = HORIZONS,
) -> CohortFollowUp:
    """`followed` and `amounts` describe the whole store."""
    times = followed.times(cohort)
    events = [
        _event(name, times[name], cohort, followed, informative.get(name, False), horizons)
        for name in sorted(times, key=lambda name: (name != DEATH, name != READMISSION, name))
    ]
    return {"events": events, "next": _next_encounters(cohort, amounts, terminology)}


def _event(
    name: str,
    times: Integers,
    cohort: Sequence[FollowUp],
    followed: Followed,
    informative: bool,
    horizons: Sequence[int],
) -> EventCurve:
    days, status, _ = times
    own, overall, censoring = incidence(days, status), followed.overall(name), followed.censoring.get(name, "stated")
    at_best = followed.at_best.times(cohort).get(name) if censoring == "unknown" else None
    least = None if at_best is None else incidence(at_best[0], at_best[1])

    def interval_by(day: int) -> tuple[float, float] | None:
        """If the source knows of every death, the risk is lower than `own`. The interval reaches down to cover that."""
        interval, lower = own.interval_by(day), least and least.interval_by(day)
        return (min(interval[0], lower[0]), interval[1]) if interval and lower else interval

    event_days = sorted(days[status == OCCURRED].tolist())
    steps = sorted({0, *event_days})
    return {
        "name": name,
        "n": len(days),
        "count": len(event_days),
        "until": own.days[-1],
        "informative": informative,
        "censoring": censoring,
        "curve": [(day, own.risk_by(day) or 0.0) for day in steps],
        "band": [(day, *interval) for day in steps if (interval := interval_by(day))],
        "overall_curve": _overall_curve(followed, name, max(horizons)),
        "at": [
            {
                "days": day,
                "risk": own.risk_by(day),
                "interval": interval_by(day),
                "count": bisect_right(event_days, day),
                "at_risk": own.at_risk_on(day),
                "overall": overall.risk_by(day) if overall else None,
            }
            for day in horizons
        ],
    }


@lru_cache(16)
def _overall_curve(followed: Followed, name: str, last: int) -> list[tuple[int, float]]:
    overall = followed.overall(name)
    if overall is None:
        return []
    last = last if overall.complete else min(last, overall.days[-1])
    days = sorted({last * point // OVERALL_POINTS for point in range(OVERALL_POINTS + 1)})
    return [(day, overall.risk_by(day) or 0.0) for day in days]


def _next_encounters(
    cohort: Sequence[FollowUp], amounts: Mapping[Key, int], terminology: Terminology
) -> NextEncounters:
    returned = [follow_up for follow_up in cohort if "new" in follow_up]
    listed = [follow_up["recurring"] + follow_up["new"] for follow_up in returned]
    # Where the cohort has both revisions of ICD, its diagnoses are listed in the commoner one.
    revisions = [revision_of(terminology.levels(codes[0]).category) for codes in listed if codes]
    revision = max(("icd10cm", "icd9cm"), key=revisions.count)
    category = categories_in(revision, terminology)
    counts = Counter(chain(*[set(map(category, codes)) for codes in listed]))
    recurring = Counter(chain(*[set(map(category, follow_up["recurring"])) for follow_up in returned]))
    n, everyone = len(returned), amounts.get(RETURNED) or 1
    diagnoses: list[NextDiagnosis] = [
        {
            "code": code,
            "title": terminology.title(code),
            "count": counts[code],
            "new": counts[code] - recurring.get(code, 0),
            "share": counts[code] / n,
            "interval": wilson(counts[code], n),
            "overall": amounts.get((NEXT, code, revision), 0) / everyone,
        }
        for code in sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    ]
    return {"n": n, "among": "returned", "diagnoses": diagnoses}
