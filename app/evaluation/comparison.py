"""A model's scores beside the baselines', and what they amount to in plain words."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from typing_extensions import TypedDict

from model.metrics import Score

MIN_PATIENTS = 20  # with fewer, a bootstrap is too sure of itself


class Baseline(NamedTuple):
    title: str
    in_a_sentence: str


BASELINES = {
    "tfidf": Baseline("TF-IDF", "TF-IDF"),
    "history": Baseline("Own history", "the patient's own history"),
    "frequency": Baseline("Frequency", "frequency"),
    "overall": Baseline("Overall figure", "the overall figure"),
}

Result = Literal["better", "worse", "unclear", "too_few"]
Scores = Mapping[str, Mapping[str, Score]]  # by method, "model" first and then the main baseline, and by metric


class Against(TypedDict):
    """One baseline's score, and the model's lead over it on the same queries."""

    value: float | None
    interval: list[float] | None
    lead: float | None
    lead_interval: list[float] | None
    result: Result


class Compared(TypedDict):
    model: float | None
    interval: list[float] | None
    baseline: float | None
    against: dict[str, Against]


def compare(scores: Scores, patients: Sequence[str]) -> dict[str, Compared]:
    """Every metric that some query counts for. `patients` names each query's patient."""
    compared: dict[str, Compared] = {}
    for metric, own in scores["model"].items():
        if own.mean() is not None:
            against = {name: _against(own, rest[metric], patients) for name, rest in scores.items() if name != "model"}
            compared[metric] = {
                "model": own.mean(),
                "interval": own.interval(patients),
                "baseline": next(iter(against.values()))["value"],
                "against": against,
            }
    return compared


def _against(own: Score, other: Score, patients: Sequence[str]) -> Against:
    lead = own - other
    interval = lead.interval(patients)
    counted = {patient for patient, weight in zip(patients, own.weights, strict=True) if weight > 0}
    result: Result = "too_few"
    if interval and len(counted) >= MIN_PATIENTS:
        result = "better" if interval[0] > 1e-6 else "worse" if interval[1] < -1e-6 else "unclear"
    return {
        "value": other.mean(),
        "interval": other.interval(patients),
        "lead": lead.mean(),
        "lead_interval": interval,
        "result": result,
    }


class Task(NamedTuple):
    """What one sentence of the verdict is about. `all_of_them` names its metrics together."""

    name: str
    metrics: Mapping[str, Compared]
    all_of_them: str = "every metric"


def verdict(*tasks: Task) -> str:
    """A sentence for each task, and a single one for all that had too few test patients."""
    untested = [task.name for task in tasks if _has_too_few(task.metrics)]
    sentences = [_sentence(*task) for task in tasks if task.name not in untested]
    if untested:
        names = _listed([untested[0], *(name[0].lower() + name[1:] for name in untested[1:])])
        sentences.append(f"{names} cannot be compared with the baselines, which takes {MIN_PATIENTS} test patients.")
    return " ".join(sentences)


def _has_too_few(metrics: Mapping[str, Compared]) -> bool:
    first = next(iter(metrics.values()), None)
    return first is None or any(against["result"] == "too_few" for against in first["against"].values())


def _sentence(task: str, metrics: Mapping[str, Compared], all_of_them: str) -> str:
    """The first metric decides whether the model beats a baseline, and the others qualify that."""
    first = next(iter(metrics.values()))
    alike: dict[tuple[str, str], list[str]] = {}
    for baseline in first["against"]:
        results = {metric: compared["against"][baseline]["result"] for metric, compared in metrics.items()}
        alike.setdefault(_finding(results, all_of_them), []).append(BASELINES[baseline].in_a_sentence)
    # A baseline that was not beaten comes first, since that is the finding.
    found = sorted(alike.items(), key=lambda item: item[0][0] == "beats")
    clauses = [f"{verb} {_listed(baselines)}{rest}" for (verb, rest), baselines in found]
    return f"{task} {'; it '.join(clauses)}."


def _finding(results: Mapping[str, Result], all_of_them: str) -> tuple[str, str]:
    """The words before and after the baseline's name."""
    ahead, behind = ([m for m, result in results.items() if result == wanted] for wanted in ("better", "worse"))
    level = [metric for metric in results if metric not in ahead + behind]
    notes = [f", and is behind on {_listed(behind)}" * bool(behind)]
    if next(iter(results)) in ahead:
        notes.append(f", with no clear difference on {_listed(level)}" * bool(level))
        return "beats", f" on {_listed(ahead) if behind or level else all_of_them}{''.join(notes)}"
    notes.append(f", though it is ahead on {_listed(ahead)}" * bool(ahead))
    return "is no better than", f" as far as these patients show{''.join(notes)}"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def figure(value: float | None, interval: Sequence[float] | None = None) -> str:
    """
    >>> figure(0.25, [0.2, 0.3]), figure(None)
    ('0.250 (0.200, 0.300)', 'none')
    """
    if value is None:
        return "none"
    return f"{value:z.3f} ({interval[0]:z.3f}, {interval[1]:z.3f})" if interval else f"{value:z.3f}"
