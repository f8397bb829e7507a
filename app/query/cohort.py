"""How the nearest comparable patients were treated and how they did, beside all stored encounters."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from scipy.special import stdtrit

from app.indexing.population import Population
from app.indexing.serving import ServingState
from app.query import follow_up, makeup
from app.query.filters import is_confounded
from app.query.schemas import Cohort, CohortOutcome, RetrieveQuery, Share, Treatment
from app.store.statistics import treatment_counts
from ehr.encounter import Encounter, Record
from ehr.errors import Notice
from ehr.follow_up import FollowUp
from ehr.terminology.trees import Terminology
from model.survival import wilson

SMALL = 10
_RATES = ("died", "readmitted_30d")
_SMALL_COHORT = f"The cohort has fewer than {SMALL} patients, so its figures say little"
_CONFOUNDED = (
    "The filter chooses patients by how they were treated. Who gets a treatment depends on how ill they are, "
    "so these outcomes do not show what the treatment does"
)


@lru_cache(1 << 10)
def _student(n: int) -> float:
    return float(stdtrit(n - 1, 0.975))


def _interval(values: list[float], mean: float, never_negative: bool) -> tuple[float, float] | None:
    """Student's 95% interval of a mean. For values that are never negative it is taken on the log scale."""
    n = len(values)
    if n < 2:
        return None
    margin = _student(n) * math.dist(values, [mean] * n) / math.sqrt(n * (n - 1))
    if never_negative and mean > 0:
        return mean * math.exp(-margin / mean), mean * math.exp(margin / mean)
    return mean - margin, mean + margin


def _outcome(name: str, values: list[float], population: Population, informative: bool) -> CohortOutcome:
    n, total = len(values), math.fsum(values)
    recorded, numerals, beyond_0_and_1, negatives = (
        population.amounts.get(("outcomes", name, form), 0) for form in ("", "numeral", "number", "negative")
    )
    # A number that has only been 0 or 1 so far, such as a length of stay, may yet be 2.
    is_rate = not beyond_0_and_1 and (numerals < recorded or name in _RATES)
    return {
        "name": name,
        "kind": "rate" if is_rate else "mean",
        "n": n,
        "mean": total / n,
        "interval": _interval(values, total / n, not negatives) if beyond_0_and_1 else wilson(int(total), n),
        "overall": population.mean(name),
        "informative": informative,
    }


@lru_cache(1)
def _share_under(population: Population, terminology: Terminology) -> Callable[[str, str, int, int], Share]:
    """A cohort lists dozens of drugs, and the same counts come up again and again until the next write."""

    @lru_cache(1 << 14)
    def share(drug_class: str, ingredient: str, count: int, size: int) -> Share:
        return {
            "code": ingredient or drug_class,
            "title": terminology.title(ingredient or drug_class),
            "count": count,
            "share": count / size,
            "interval": wilson(count, size),
            "overall": population.amounts.get(("treatments", drug_class, ingredient), 0) / population.encounters,
        }

    return share


def _medications(records: Sequence[Record], population: Population, terminology: Terminology) -> list[Treatment]:
    """Each class with its ingredients, the commonest first."""
    counts, share, size = treatment_counts(records, terminology), _share_under(population, terminology), len(records)
    classes: dict[str, Treatment] = {}
    for key in sorted(sorted(counts), key=counts.__getitem__, reverse=True):  # a class comes before its ingredients
        _, drug_class, ingredient = key
        if ingredient:
            classes[drug_class]["ingredients"].append(share(drug_class, ingredient, counts[key], size))
        else:
            classes[drug_class] = {**share(drug_class, "", counts[key], size), "ingredients": []}
    return list(classes.values())


def _outcomes(
    records: Sequence[Record], population: Population, informative: Mapping[str, bool]
) -> list[CohortOutcome]:
    recorded: dict[str, list[float]] = defaultdict(list)
    for record in records:
        for name, value in record.get("outcomes", {}).items():
            if not isinstance(value, dict):  # a time to an event is in the follow-up
                recorded[name].append(value)
    return [_outcome(name, recorded[name], population, informative.get(name, False)) for name in sorted(recorded)]


def summarize(
    records: Sequence[Record],
    followed: Sequence[FollowUp],
    query: Encounter,
    request: RetrieveQuery,
    serving: ServingState,
) -> tuple[Cohort, list[Notice]]:
    model, population, terminology = serving.require_model(), serving.population, serving.terminology
    assert model.retriever
    warnings: list[Notice] = []
    informative = model.card.get("informative", {})
    if is_confounded(request.get("filter", {})):
        informative = {}
        warnings.append({"code": "confounded", "detail": _CONFOUNDED, "items": []})
    if len(records) < SMALL:
        warnings.append({"code": "small_cohort", "detail": _SMALL_COHORT, "items": []})
    horizons = request.get("horizons", follow_up.HORIZONS)
    return {
        "size": len(records),
        "makeup": makeup.describe(query, records, model.retriever.features, population, terminology),
        "medications": _medications(records, population, terminology),
        "outcomes": _outcomes(records, population, informative),
        "follow_up": follow_up.summarize(
            followed, population.followed, population.amounts, terminology, informative, horizons
        ),
    }, warnings
