"""The report's first table: whether each kind of answer did better than its baseline, and for whom it did not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.codebook.labels import spelt_out
from app.evaluation.comparison import Compared, Result, figure
from app.evaluation.evaluate import Evaluation
from app.evaluation.events import MIN_CASES
from app.evaluation.groups import AGE_BANDS, Forecast, Group
from app.evaluation.retrieval import RetrievalReport
from app.query.cohort import SMALL
from app.query.retrieve import COHORT

_WORST_FIRST: tuple[Result, ...] = ("too_few", "worse", "unclear", "better")
_EXCEPTIONS = {"worse": "Worse for", "unclear": "No clear gain for", "too_few": "Too few cases to judge for"}
_NOTABLE_BIAS = 0.1  # as a share of the observed figure
_CENSORING = {
    "unknown": "The living count only until their last visit, so the risks and what was observed may both run high.",
    "last_contact": "Patients count only until their last visit, so deaths outside care are not scored.",
}


class Finding(NamedTuple):
    answer: str
    baseline: str
    result: Result
    notes: list[str]


def _result(compared: Compared) -> Result:
    """The result against the hardest baseline."""
    return min((own["result"] for own in compared["against"].values()), key=_WORST_FIRST.index)


def _name(group: str) -> str:
    return group.lower().replace(":", "")


def result_within(group: Group, metric: str) -> Result:
    """A group in which an outcome hardly ever happened says little about it, however many patients it has."""
    observed = group["means"].get("observed") if metric == "skill" else None
    too_few = observed is not None and abs(observed) * group["queries"] < MIN_CASES
    return "too_few" if too_few else _result(group["metrics"][metric])


def _exceptions(overall: Compared, groups: Sequence[Group], metric: str) -> Iterator[str]:
    """The groups that do not share a gain. Where there is no gain at all, there is nothing to except."""
    results = {group["group"]: result_within(group, metric) for group in groups if metric in group["metrics"]}
    for wanted, words in _EXCEPTIONS.items() if _result(overall) == "better" else ():
        if names := [_name(name) for name, result in results.items() if result == wanted]:
            yield f"{words}: {'; '.join(names)}."


def _bias(predicted: float | None, observed: float | None, interval: list[float] | None, whose: str) -> Iterator[str]:
    if predicted is None or observed is None or not interval:
        return
    if interval[0] * interval[1] > 0 and abs(predicted - observed) > _NOTABLE_BIAS * abs(observed):
        side = "high" if predicted > observed else "low"
        yield f"It runs {side}{whose}: cohorts stated {figure(predicted)}, and {figure(observed)} was observed."


def _about(forecast: Forecast | None) -> Iterator[str]:
    if forecast is None or _result(forecast["skill"]) == "too_few":
        return
    yield from _exceptions(forecast["skill"], forecast["groups"], "skill")
    yield from _bias(forecast["predicted"], forecast["observed"], forecast["bias_interval"], "")
    for group in forecast["groups"]:
        if result_within(group, "skill") != "too_few":
            means, whose = group["means"], f" for {_name(group['group'])}"
            yield from _bias(means["predicted"], means["observed"], group.get("bias_interval"), whose)


def _outcome(name: str, skill: Compared, details: Forecast | None, size: int, *notes: str) -> Finding:
    result = skill["against"]["overall"]["result"]
    if result == "better" and details and _result(details["skill"]) != "better":
        notes = (f"That holds for cohorts of {size}. The default of {COHORT} is too noisy to show a gain.", *notes)
    return Finding(name, "the overall figure", result, [*notes, *_about(details)])


def _of_retrieval(report: RetrievalReport, labels: str) -> Iterator[Finding]:
    if likeness := report["metrics"].get("likeness"):
        small = f"{report['warned']['small_cohort']:.0%} of queries had under {SMALL} comparable patients."
        notes = [*_exceptions(likeness, report["groups"], "likeness"), small]
        yield Finding("Similar patients", "TF-IDF", _result(likeness), notes)
    if report["treatments"]:
        own = report["treatments"]["forecast"]
        yield Finding(f"The cohort's {labels}", "the overall shares", _result(own["skill"]), list(_about(own)))
    size = report["outcome_cohort"]
    for name, details in report["outcome_details"].items():
        yield _outcome(f"Outcome: {spelt_out(name)}", report["outcomes"][name], details, size)
    for name, event in report["events"].items():
        limit = _CENSORING.get(event["censoring"]) if name == "death" else None
        title = f"Risk over time: {spelt_out(name)}"
        yield _outcome(title, event["skill"], event["details"], size, *filter(None, [limit]))


def findings(evaluation: Evaluation) -> Iterator[Finding]:
    if evaluation["retrieval"]:
        yield from _of_retrieval(evaluation["retrieval"], evaluation["settings"]["labels"])
    if (prediction := evaluation["prediction"]) and (recall := prediction["metrics"].get("recall@10")):
        notes = list(_exceptions(recall, prediction["groups"], "recall@10"))
        yield Finding("Next diagnoses", "own history and frequency", _result(recall), notes)


def untested(evaluation: Evaluation) -> list[str]:
    """The groups that no test encounter has."""
    parts = (evaluation["retrieval"], evaluation["prediction"])
    tested = {group["group"] for part in parts if part for group in part["groups"]}
    expected = ["Sex: female", "Sex: male", *(f"Age: {band}" for band in AGE_BANDS), "Main diagnosis: rare"]
    return [_name(name) for name in expected if name not in tested]
