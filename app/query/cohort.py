"""How the nearest patients were treated and how they did, beside all stored encounters."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from scipy.special import stdtrit

from app.indexing.population import Population
from app.query.schemas import Cohort, CohortOutcome, Treatment
from app.store.statistics import treatments
from ehr.encounter import Record, plain_outcomes
from ehr.terminology.trees import Terminology

Z = 1.959963984540054


@lru_cache(1 << 14)
def wilson(count: int, n: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the normal one it has a width at 0 and at n."""
    centre, spread = count + Z * Z / 2, Z * math.sqrt(count * (n - count) / n + Z * Z / 4)
    return (centre - spread) / (n + Z * Z) if count else 0.0, (centre + spread) / (n + Z * Z) if count < n else 1.0


@lru_cache(1 << 10)
def _student(n: int) -> float:
    return float(stdtrit(n - 1, 0.975))


def _outcome(name: str, values: list[float], population: Population, informative: bool) -> CohortOutcome:
    n, total = len(values), math.fsum(values)
    mean, is_rate = total / n, not population.amounts.get(("outcomes", name, "number"))
    interval: tuple[float, float] | None = None
    if is_rate:
        interval = wilson(int(total), n)
    elif n > 1:
        margin = _student(n) * math.dist(values, [mean] * n) / math.sqrt(n * (n - 1))
        interval = (mean - margin, mean + margin)
    return {
        "name": name,
        "kind": "rate" if is_rate else "mean",
        "n": n,
        "mean": mean,
        "interval": interval,
        "overall": population.mean(name),
        "informative": informative,
    }


@lru_cache(1)
def _treatment_under(population: Population, terminology: Terminology) -> Callable[[str, int, int], Treatment]:
    """A cohort lists dozens of drugs, and the same counts come up again and again until the next write."""

    @lru_cache(1 << 14)
    def treatment(code: str, count: int, size: int) -> Treatment:
        return {
            "code": code,
            "title": terminology.title(code),
            "count": count,
            "share": count / size,
            "interval": wilson(count, size),
            "overall": population.amounts["treatments", code, ""] / population.encounters,
        }

    return treatment


def summarize(
    records: Sequence[Record], population: Population, terminology: Terminology, informative: Mapping[str, bool]
) -> Cohort:
    size, counts, treatment = len(records), treatments(records, terminology), _treatment_under(population, terminology)
    commonest = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    medications = [treatment(code, counts[code], size) for code in commonest]
    recorded: dict[str, list[float]] = defaultdict(list)
    for record in records:
        for name, value in plain_outcomes(record).items():
            recorded[name].append(value)
    outcomes = [_outcome(name, recorded[name], population, informative.get(name, False)) for name in sorted(recorded)]
    return {"size": size, "medications": medications, "outcomes": outcomes}
