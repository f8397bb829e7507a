"""What is hidden and what is rounded, for those who may not see other patients' records.

Every answer here is built field by field, so a field that is added to a cohort stays hidden until it is added here.
Rounding alone would show a patient who moves a figure across a rounding step, so `noise.py` blurs the figures first.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from app.query import summary_schemas as shape
from app.query.follow_up import CohortFollowUp, NextEncounters, Risk
from app.query.noise import Noise, sample_size
from app.query.schemas import Cohort, CohortOutcome, FindingCount, Makeup, Share, Spread, Treatment
from model.survival import Z, wilson

MIN_COUNT = 11
STEP = 5  # patients
RISK_STEP = 0.025  # of the margins around a risk


def stored_count(name: str, exact: int, noise: Noise) -> int | None:
    """A count among all stored encounters."""
    return _rounded(exact + noise.offset(name)) if exact >= MIN_COUNT else None


def _rounded(patients: float) -> int:
    """
    >>> [_rounded(n) for n in (11, 12, 13, 198)]
    [11, 11, 15, 200]
    """
    return max(MIN_COUNT, round(patients / STEP) * STEP)


class _Group(NamedTuple):
    """The patients among whom something is counted: their exact number, and the number that is shown."""

    exact: int
    shown: int

    def within(self, exact: int) -> "_Group":
        """A part that lacks only a few is shown as the whole, or it would give those few away."""
        scaled = min(_rounded(exact / self.exact * self.shown), self.shown)
        return _Group(exact, self.shown if self.exact - exact < MIN_COUNT else scaled)


class _Part(NamedTuple):
    patients: int | None
    share: float | None
    marks: shape.Marks


def _part(exact: int, group: _Group, share: float | None = None) -> _Part:
    """The shown share comes from the shown counts, so it tells nothing more than they do."""
    most = group.shown - MIN_COUNT
    if exact < MIN_COUNT:
        return _Part(None, None, {"hidden": True})
    if group.exact - exact < MIN_COUNT:
        floor = min(max(most, MIN_COUNT), group.shown)
        return _Part(floor, round(floor / group.shown, 3), {"at_least": True})
    shown = _rounded((exact / group.exact if share is None else share) * group.shown)
    shown = max(MIN_COUNT, min(shown, most)) if share is None else min(shown, group.shown)
    return _Part(shown, round(shown / group.shown, 3), {})


def _interval(part: _Part, group: _Group) -> shape.Interval:
    if part.patients is None or part.marks:
        return None
    counted = sample_size(group.shown)  # the sample is smaller than the cohort, so its interval is wider
    low, high = wilson(part.patients / group.shown * counted, counted)
    return round(low, 3), round(high, 3)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


def _overall(name: str, value: float | None, noise: Noise) -> float | None:
    """A share or a mean among all stored encounters."""
    if value is None or not 0 <= value <= 1:
        return value and _two_digits(value * (1 + noise.offset(name) / noise.encounters))
    blurred = min(value + noise.offset(name) / noise.encounters, 1)
    return _two_digits(blurred) if round(value * noise.encounters) >= MIN_COUNT else None


def _step_under(width: float) -> float:
    """
    >>> [_step_under(width) for width in (0.3, 1, 7.5)]
    [0.2, 1.0, 5.0]
    """
    power = 10.0 ** math.floor(math.log10(width))
    return next((step for step in (5 * power, 2 * power) if step <= width), power)


def _to_step(value: float, width: float) -> float:
    """Rounds to a step that fits in `width`. With no width, all the values are alike."""
    if width <= abs(value) * 1e-9:
        return _two_digits(value)
    return float(f"{round(value / _step_under(width)) * _step_under(width):.12g}")


def _share(row: Share, everyone: _Group, noise: Noise) -> shape.SummaryShare:
    part = _part(row["count"], everyone)
    return {
        "code": row["code"],
        "title": row["title"],
        "count": part.patients,
        "share": part.share,
        "interval": _interval(part, everyone),
        "overall": _overall(row["code"], row["overall"], noise),
        **part.marks,
    }


def _common(rows: Iterable[Share], everyone: _Group, noise: Noise) -> list[shape.SummaryShare]:
    """They are sorted again, since the order of the exact counts would tell apart those that were rounded alike.

    Of those, the rarest overall comes first, because it says the most about the cohort.
    """
    shown = [_share(row, everyone, noise) for row in rows if row["count"] >= MIN_COUNT]
    return sorted(shown, key=lambda it: (-(it["count"] or 0), "at_least" not in it, it["overall"] or 0, it["code"]))


def _treatments(rows: list[Treatment], everyone: _Group, noise: Noise) -> list[shape.SummaryTreatment]:
    ingredients = {row["code"]: row["ingredients"] for row in rows}
    classes = _common(rows, everyone, noise)
    return [{**it, "ingredients": _common(ingredients[it["code"]], everyone, noise)} for it in classes]


def _rests_on_few(mean: float, margin: float, n: int) -> bool:
    """Whether a few values make the whole sum, as with a rare outcome that is written as 0 or 1.

    The square of the sum over the sum of the squares is at most the number of values that are not 0.
    """
    variance = (margin / Z) ** 2 * (n - 1)
    distances = (mean, 1 - mean) if 0 <= mean <= 1 else (mean,)
    return any(n * it**2 < MIN_COUNT * (it**2 + variance) or not it for it in distances)


def _outcome(row: CohortOutcome, everyone: _Group, noise: Noise) -> shape.SummaryOutcome:
    group, mean = everyone.within(row["n"]), row["mean"]
    low, high = row["interval"] or (mean, mean)
    margin = (high - low) / 2
    shown: shape.SummaryOutcome = {
        "name": row["name"],
        "kind": row["kind"],
        "n": group.shown,
        "mean": None,
        "interval": None,
        "overall": _overall(row["name"], row["overall"], noise),
        "informative": row["informative"],
    }
    if row["kind"] == "rate":
        part = _part(round(mean * row["n"]), group)
        return {**shown, "mean": part.share, "interval": _interval(part, group), **part.marks}
    if _rests_on_few(mean, margin, row["n"]):
        return {**shown, "hidden": True}
    return {**shown, "mean": _to_step(mean, margin), "interval": (_to_step(low, margin), _to_step(high, margin))}


def _spread(row: Spread, everyone: _Group) -> shape.SummarySpread:
    """A quantile is one patient's value, so it is rounded. A quartile needs enough patients beyond it."""
    if row["n"] < MIN_COUNT or row["median"] is None or row["quartiles"] is None:
        return {"n": None, "median": None, "quartiles": None}
    low, high = row["quartiles"]
    median, low, high = (_to_step(value, (high - low) / 4) for value in (row["median"], low, high))
    quartiles = (low, high) if row["n"] >= 4 * MIN_COUNT else None
    return {"n": everyone.within(row["n"]).shown, "median": median, "quartiles": quartiles}


def _finding(row: FindingCount, everyone: _Group) -> shape.SummaryFinding:
    group = everyone.within(row["n"])
    return {"name": row["name"], "value": row["value"], "n": group.shown, "count": _part(row["count"], group).patients}


def _makeup(makeup: Makeup, everyone: _Group) -> shape.SummaryMakeup:
    sexes = {sex: _part(exact, everyone).patients for sex, exact in sorted(makeup["sex"].items())}
    return {
        "age": _spread(makeup["age"], everyone),
        "sex": {sex: shown for sex, shown in sexes.items() if shown},
        "diagnoses": [
            {
                "code": row["code"],
                "title": row["title"],
                "count": _part(row["count"], everyone).patients,
                "category_count": _part(row["category_count"], everyone).patients,
            }
            for row in makeup["diagnoses"]
        ],
        "observations": [
            {"name": row["name"], "unit": row["unit"], "value": row["value"], **_spread(row, everyone)}
            for row in makeup["observations"]
        ],
        "findings": [_finding(row, everyone) for row in makeup["findings"] if row["n"] >= MIN_COUNT],
    }


def _risk(event: str, row: Risk, group: _Group, noise: Noise) -> shape.SummaryRisk:
    shown: shape.SummaryRisk = {
        "days": row["days"],
        "risk": None,
        "interval": None,
        "at_risk": None,
        "overall": _overall(f"{event} {row['days']}", row["overall"], noise),
    }
    if row["risk"] is None or row["interval"] is None:  # the day is past the cohort's follow-up
        return shown
    part = _part(row["count"], group, row["risk"])
    if part.share is None or part.marks:
        return {**shown, "risk": part.share, **part.marks}
    below, above = (math.ceil(abs(end - row["risk"]) / RISK_STEP) * RISK_STEP for end in row["interval"])
    interval = round(max(0, part.share - below), 3), round(min(1, part.share + above), 3)
    at_risk = group.within(row["at_risk"]).shown if row["at_risk"] >= MIN_COUNT else None
    return {**shown, "risk": part.share, "interval": interval, "at_risk": at_risk}


def _next(following: NextEncounters, everyone: _Group, noise: Noise) -> shape.SummaryNext:
    if following["n"] < MIN_COUNT:
        return {"n": None, "among": "returned", "diagnoses": []}
    returned = everyone.within(following["n"])
    diagnoses: list[shape.SummaryNextDiagnosis] = [
        {
            "code": row["code"],
            "title": row["title"],
            "count": part.patients,
            "new": _part(row["new"], _Group(row["count"], part.patients)).patients,
            "share": part.share,
            "overall": _overall(f"next {row['code']}", row["overall"], noise),
            **part.marks,
        }
        for row in following["diagnoses"]
        if (part := _part(row["count"], returned)).patients is not None
    ]
    diagnoses.sort(key=lambda it: (-(it["count"] or 0), it["code"]))
    return {"n": returned.shown, "among": "returned", "diagnoses": diagnoses}


def _follow_up(follow_up: CohortFollowUp, everyone: _Group, noise: Noise) -> shape.SummaryFollowUp:
    events: list[shape.SummaryEvent] = []
    for event in follow_up["events"]:
        if event["n"] >= MIN_COUNT:
            group = everyone.within(event["n"])
            risks = [_risk(event["name"], row, group, noise) for row in event["at"]]
            events.append(
                {
                    "name": event["name"],
                    "n": group.shown,
                    "informative": event["informative"],
                    "censoring": event["censoring"],
                    "at": risks,
                }
            )
    return {"events": events, "next": _next(follow_up["next"], everyone, noise)}


def without_small_counts(sample: Cohort, size: int, noise: Noise) -> shape.SummaryCohort:
    """`sample` has at least `MIN_COUNT` patients of a cohort of this `size`, to which its counts are scaled.

    A rare drug or outcome is left out, since naming it would say that someone in the cohort has it.
    """
    everyone = _Group(sample["size"], size)
    return {
        "size": size,
        "makeup": _makeup(sample["makeup"], everyone),
        "medications": _treatments(sample["medications"], everyone, noise),
        "outcomes": [_outcome(row, everyone, noise) for row in sample["outcomes"] if row["n"] >= MIN_COUNT],
        "follow_up": _follow_up(sample["follow_up"], everyone, noise),
    }
