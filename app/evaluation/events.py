"""Whether cohorts predict death, readmission and other events, scored with regard for censoring."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, compare
from app.evaluation.groups import Forecast, Members, forecast
from app.indexing.followed import Censoring, Followed
from app.query.retrieve import COHORT
from ehr.encounter import Record
from ehr.follow_up import AS_OF, CENSORED, OCCURRED, FollowUp, count, follow_ups
from ehr.terminology.trees import Terminology
from ehr.timeline.as_of import Coverage
from model.calibration import BINS, calibration_error
from model.metrics import Numbers, Rankings, Score, skill
from model.prediction.history import by_patient
from model.survival import Integers, incidence

HORIZONS = (30, 180, 365, 1825)
_YEAR = 365
MAX_EVENTS = 20
MIN_CASES = 5  # a horizon is scored where this many queries had the event by then, and as many did not


class HorizonReport(TypedDict):
    """`observed` is the queries' own risk, and `bias` is the mean of their cohorts' risks less that."""

    days: int
    known: int  # queries that were not censored before this day
    skill: Compared
    auc: float
    calibration_error: float
    calibration: list[dict[str, float]]
    predicted: float
    observed: float
    bias: float


class EventReport(TypedDict):
    """`skill` is the Brier skill over all the horizons together, and it decides `informative`.

    `details` are for cohorts of the default size, at the horizon of `details_days`.
    """

    queries: int
    informative: bool
    censoring: Censoring
    skill: Compared
    at: list[HorizonReport]
    details: Forecast | None
    details_days: int


class Source(NamedTuple):
    name: str
    as_of: int  # a day number, or 0 where the records' own dates must tell


class SourcedRecord(Record, total=False):
    """A record as `train` and `evaluate` read it from the store."""

    source: Source


_UNNAMED = Source("", 0)


class Truth(NamedTuple):
    """For each query: whether it had the event by the horizon, and its weight, which is 0 where that is unknown."""

    happened: NDArray[np.bool_]
    weights: Numbers


class Timed(NamedTuple):
    """The queries that have a time for one event."""

    days: Integers
    status: Integers
    patients: list[str]
    members: Members


def followed_among(records: Sequence[Record], terminology: Terminology) -> tuple[dict[str, FollowUp], Followed]:
    """Each record's follow-up by its encounter id, and all of them together."""
    found, followed = _follow(records, terminology)
    return {encounter_id: follow_up for (_, encounter_id), follow_up in found.items()}, followed


def _follow(records: Sequence[Record], terminology: Terminology) -> tuple[dict[tuple[str, str], FollowUp], Followed]:
    """Derives follow-up as the store does. The records that name no source count as one more source."""
    coverage: dict[str, Coverage] = defaultdict(Coverage)
    for record in records:
        name, stated = _source(record)
        coverage[name].stated = stated
        coverage[name].note(record.get("start"), record["encounter_id"])
    as_of = {name: own.stated or own.as_of() for name, own in coverage.items()}
    found: dict[tuple[str, str], FollowUp] = {}
    for patient in by_patient(records):
        sources = [_source(record).name for record in patient]
        own = follow_ups(patient, terminology, sources, min(as_of[name] for name in sources))
        found |= dict(zip(map(_ids, patient), own, strict=True))
    days = [((AS_OF, name, ""), day) for name, day in as_of.items()]
    return found, Followed().updated([*count(found.values(), terminology).items(), *days])


def _source(record: Record) -> Source:
    return cast(SourcedRecord, record).get("source", _UNNAMED)


def _ids(record: Record) -> tuple[str, str]:
    """A test file from another site may use the same encounter ids as the store."""
    return record["patient_id"], record["encounter_id"]


def score_events(
    stored: Sequence[Record],
    tested: Sequence[Record],
    queries: Sequence[Record],
    cohorts: Mapping[str, Rankings],
    terminology: Terminology,
    members: Members,
) -> dict[str, EventReport]:
    """`tested` has every record of the queries' patients. `cohorts` has, for "model" and then for each baseline, each
    query's cohort as rows of `stored`.
    """
    if not any(map(has_times, queries)) or not _had_an_event(tested, terminology):
        return {}
    by_ids, followed = _follow([*stored, *tested], terminology)
    past, actual = (followed.times([by_ids[_ids(record)] for record in some]) for some in (stored, queries))
    reports = {}
    for name in sorted(sorted(past.keys() & actual.keys()), key=lambda name: -actual[name].size)[:MAX_EVENTS]:
        days, status, places = actual[name]
        own = {method: [found[place] for place in places] for method, found in cohorts.items()}
        patients = [queries[place]["patient_id"] for place in places]
        timed = Timed(days, status, patients, {group: inside[places] for group, inside in members.items()})
        if report := _score_event(past[name], len(stored), timed, own, followed.censoring[name]):
            reports[name] = report
    return reports


def _had_an_event(records: Sequence[Record], terminology: Terminology) -> bool:
    """This spares deriving the whole store's follow-up where there is nothing to score."""
    series = _follow(records, terminology)[1].series
    return any(counted.total(OCCURRED) for counted in series.values())


def has_times(record: Record) -> bool:
    """Whether anything that followed this encounter could be timed."""
    return "start" in record or any(isinstance(outcome, dict) for outcome in record.get("outcomes", {}).values())


def _score_event(
    past: Integers, stored: int, timed: Timed, cohorts: Mapping[str, Rankings], censoring: Censoring
) -> EventReport | None:
    days, status, patients, _ = timed
    overall = incidence(past[0], past[1])
    truths = {day: truth_by(day, days, status) for day in HORIZONS}
    base = {day: risk for day in HORIZONS if (risk := overall.risk_by(day)) is not None and _has_cases(truths[day])}
    if not base:
        return None
    forecasts = {method: _forecasts(past, stored, found, base) for method, found in cohorts.items()}
    forecasts["overall"] = np.tile(list(base.values()), (len(days), 1))
    happened, weights = (np.stack(part, 1) for part in zip(*(truths[day] for day in base), strict=True))
    errors = {method: weights * (risks - happened) ** 2 for method, risks in forecasts.items()}  # queries x horizons
    scores: dict[str, dict[str, Score]] = {
        method: {"all": skill(error.sum(1), errors["overall"].sum(1))}
        | {str(day): skill(error[:, n], errors["overall"][:, n]) for n, day in enumerate(base)}
        for method, error in errors.items()
    }
    compared = compare(scores, patients)
    shown = max((day for day in base if day <= _YEAR), default=min(base))
    default = _forecasts(past, stored, [rows[:COHORT] for rows in cohorts["model"]], {shown: base[shown]})[:, 0]
    return {
        "queries": len(days),
        "censoring": censoring,
        "informative": compared["all"]["against"]["overall"]["result"] == "better",
        "skill": compared["all"],
        "at": [_horizon(day, forecasts["model"][:, n], truths[day], compared[str(day)]) for n, day in enumerate(base)],
        "details": _details(default, base[shown], truths[shown], timed),
        "details_days": shown,
    }


def _details(risks: Numbers, overall: float, truth: Truth, timed: Timed) -> Forecast | None:
    happened, weights = truth
    gain = skill(weights * (risks - happened) ** 2, weights * (overall - happened) ** 2)
    predicted, observed = Score(weights * risks, weights), Score(weights * happened, weights)
    return forecast(gain, predicted, observed, timed.patients, timed.members)


def truth_by(horizon: int, days: Integers, status: Integers) -> Truth:
    """A query whose fate is known also stands for those that were censored: it weighs 1 / P(still followed by then)."""
    censored = status == CENSORED
    # On the scale of half days, a day's events come before its censoring, as they do in the estimate of the risk.
    censoring = incidence(2 * days + censored, np.where(censored, OCCURRED, CENSORED))
    lost = np.array([0, *censoring.risk])[np.searchsorted(censoring.days, 2 * np.minimum(days, horizon), "right")]
    known = ~censored | (days >= horizon)
    return Truth((status == OCCURRED) & (days <= horizon), known / (1 - lost))


def _has_cases(truth: Truth) -> bool:
    return bool(min(truth.happened.sum(), (~truth.happened & (truth.weights > 0)).sum()) >= MIN_CASES)


def _forecasts(past: Integers, stored: int, cohorts: Rankings, overall: Mapping[int, float]) -> Numbers:
    """Queries x horizons. Where a cohort gives no risk, its reader is left with the overall one."""
    times = np.full((2, stored), -1)
    times[:, past[2]] = past[:2]
    forecasts = np.tile(list(overall.values()), (len(cohorts), 1))
    for query, rows in enumerate(cohorts):
        days, status = times[:, np.asarray(rows, int)]
        if (timed := days >= 0).any():
            own = incidence(days[timed], status[timed])
            forecasts[query] = [base if (risk := own.risk_by(day)) is None else risk for day, base in overall.items()]
    return forecasts


def auc(risks: Numbers, truth: Truth) -> float:
    """The weighted chance that a query with the event was given a higher risk than one without. A tie counts half."""
    level = np.unique(risks, return_inverse=True)[1]
    cases, others = (np.bincount(level, truth.weights * side) for side in (truth.happened, ~truth.happened))
    return float(cases @ (others.cumsum() - others / 2) / (cases.sum() * others.sum()))


def reliability(risks: Numbers, truth: Truth) -> list[dict[str, float]]:
    """For each tenth of the scale of risk: the queries' weight, their mean risk, and the share that had the event."""
    tenth = np.minimum(risks * BINS, BINS - 1).astype(int)
    sums = (np.bincount(tenth, truth.weights * values).tolist() for values in (1, risks, truth.happened))
    return [{"n": n, "predicted": risk / n, "observed": had / n} for n, risk, had in zip(*sums, strict=True) if n]


def _horizon(day: int, risks: Numbers, truth: Truth, compared: Compared) -> HorizonReport:
    bins = reliability(risks, truth)
    predicted, observed = float(risks.mean()), float(np.average(truth.happened, weights=truth.weights))
    return {
        "days": day,
        "known": int(np.count_nonzero(truth.weights)),
        "skill": compared,
        "auc": auc(risks, truth),
        "calibration_error": calibration_error(bins),
        "calibration": bins,
        "predicted": predicted,
        "observed": observed,
        "bias": predicted - observed,
    }
