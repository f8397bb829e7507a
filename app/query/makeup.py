"""Who is in the cohort: their ages and sexes, and how many have each of the query's diagnoses and results."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

from app.indexing.population import Population
from app.query.schemas import DiagnosisCount, FindingCount, Makeup, ResultSpread, Spread
from ehr.encounter import Encounter, Quantity, Record
from ehr.terminology.trees import Terminology
from model.features import Features
from model.observations import Value, facts, in_unit, number, plausibility

_NUMBER_TYPES = {int, float}


def describe(
    query: Encounter, cohort: Sequence[Record], features: Features, population: Population, terminology: Terminology
) -> Makeup:
    results, findings = _observations(query, cohort, features, population, terminology)
    return {
        "age": spread([record["age"] for record in cohort if "age" in record]),
        "sex": dict(sorted(Counter([record.get("sex", "unknown") for record in cohort]).items())),
        "diagnoses": _diagnoses(query, cohort, features, population, terminology),
        "observations": results,
        "findings": findings,
    }


def spread(values: list[float]) -> Spread:
    """Quartiles are interpolated as NumPy and R do by default.

    >>> spread([4, 1, 2, 3])
    {'n': 4, 'median': 2.5, 'quartiles': (1.75, 3.25)}
    """
    if not values:
        return {"n": 0, "median": None, "quartiles": None}
    values.sort()

    def quantile(quarters: int) -> float:
        below, rest = divmod(quarters * (len(values) - 1), 4)
        return values[below] + (values[below + 1] - values[below]) * rest / 4 if rest else values[below]

    return {"n": len(values), "median": quantile(2), "quartiles": (quantile(1), quantile(3))}


def _diagnoses(
    query: Encounter, cohort: Sequence[Record], features: Features, population: Population, terminology: Terminology
) -> list[DiagnosisCount]:
    """A code's category is its own, and also the one in the model's revision of ICD, by which the score goes."""
    members: dict[str, list[int]] = defaultdict(list)  # the places in the cohort of those who have each code
    for place, record in enumerate(cohort):
        for code in record.get("diagnoses", ()):
            members[code].append(place)

    def holders(code: str) -> set[int]:
        present = population.covered("diagnoses", code, terminology).intersection(members)
        return set[int]().union(*map(members.__getitem__, present))

    def row(code: str) -> DiagnosisCount:
        categories = {terminology.levels(own).category for own in (code, features.standard(code))}
        count = len(having := holders(code))
        in_category = len(having.union(*map(holders, categories)))
        return {"code": code, "title": terminology.title(code), "count": count, "category_count": in_category}

    return list(map(row, query.get("diagnoses", ())))


def _observations(
    query: Encounter, cohort: Sequence[Record], features: Features, population: Population, terminology: Terminology
) -> tuple[list[ResultSpread], list[FindingCount]]:
    """A result is given in the query's unit or, where it has none, in the model's."""
    results: list[ResultSpread] = []
    findings: list[FindingCount] = []
    observed = [record["observations"] for record in cohort if "observations" in record]
    for name, value, unit in facts(query):
        names = population.names_of(name, terminology)
        if isinstance(value, bool) or (amount := number(value)) is None:
            theirs = [own[alias] for alias in names for own in observed if alias in own]
            same = theirs.count(value) if isinstance(value, bool) else _texts(theirs).count(*_texts([value]))
            findings.append({"name": name, "value": value, "n": len(theirs), "count": same})
            continue
        target, values, remaining = features.unit_of(name, unit), [], observed
        if plausibility(name, value, target).status == "impossible":
            continue
        for alias in names:
            values += _in_one_unit(alias, [own[alias] for own in remaining if alias in own], target, features)
            remaining = [own for own in remaining if alias not in own] if alias != names[-1] else []
        results.append({"name": name, "unit": target or None, "value": amount, **spread(values)})
    return results, findings


def _texts(values: Iterable[object]) -> list[str]:
    return [str(value).strip().casefold() for value in values]


def _by_unit(given: Sequence[Value | Quantity]) -> dict[str, list[Value]]:
    values: dict[str, list[Value]] = defaultdict(list)
    for own in given:
        if isinstance(own, dict):
            values[own.get("unit", "")].append(own["value"])
        else:
            values[""].append(own)
    return values


def _numbers(values: list[Value]) -> list[float]:
    """A grade or a bound counts as a number. A flag or another text is left out."""
    if _NUMBER_TYPES.issuperset(map(type, values)):  # the usual case, which needs no reading
        return cast(list[float], values)
    amounts = (number(value) for value in values if not isinstance(value, bool))
    return [amount for amount in amounts if amount is not None]


def _in_one_unit(name: str, given: Sequence[Value | Quantity], target: str, features: Features) -> list[float]:
    """Values that cannot be converted are left out."""
    amounts: list[float] = []
    for unit, values in _by_unit(given).items():
        if (source := features.unit_of(name, unit)) == target:
            amounts += _numbers(values)
        elif source:
            converted = (in_unit(name, amount, source, target) for amount in _numbers(values))
            amounts += [amount for amount in converted if amount is not None]
    return amounts
