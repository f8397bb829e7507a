"""Who is in the cohort: their ages and sexes, and how many have each of the query's diagnoses and results."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from app.indexing.population import Population
from app.query.schemas import DiagnosisCount, FindingCount, Makeup, ResultSpread, Spread
from ehr.encounter import Encounter, Quantity, Record
from ehr.terminology.trees import Terminology
from model.features import Features
from model.observations import Value, fact, facts, in_unit, number, plausibility


def describe(
    query: Encounter, cohort: Sequence[Record], features: Features, population: Population, terminology: Terminology
) -> Makeup:
    results, findings = _observations(query, cohort, features, population, terminology)
    return {
        "age": spread([record["age"] for record in cohort if "age" in record]),
        "sex": dict(sorted(Counter([record.get("sex", "unknown") for record in cohort]).items())),
        "diagnoses": _diagnoses(query, cohort, population, terminology),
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
    query: Encounter, cohort: Sequence[Record], population: Population, terminology: Terminology
) -> list[DiagnosisCount]:
    listed = [record["diagnoses"] for record in cohort if "diagnoses" in record]

    def holders(code: str) -> int:
        return len(listed) - sum(map(population.covered("diagnoses", code, terminology).isdisjoint, listed))

    def row(code: str) -> DiagnosisCount:
        category, count = terminology.levels(code).category, holders(code)
        in_category = count if category == code else max(count, holders(category))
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
            same = theirs.count(value) if isinstance(value, bool) else sum(_text(own) == _text(value) for own in theirs)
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


def _text(value: object) -> str:
    return str(value).strip().casefold()


def _in_one_unit(name: str, given: Sequence[Value | Quantity], target: str, features: Features) -> list[float]:
    """Values that are no numbers, or that cannot be converted, are left out."""
    by_unit: dict[str, list[float]] = defaultdict(list)
    by_unit[""] = [own for own in given if type(own) is float or type(own) is int]  # the usual case, taken quickly
    for own in given if len(by_unit[""]) < len(given) else ():
        _, value, unit = fact(name, own)
        if isinstance(own, dict | str) and (amount := number(value)) is not None:
            by_unit[unit].append(amount)
    values: list[float] = []
    for unit, amounts in by_unit.items():
        if (source := features.unit_of(name, unit)) == target:
            values += amounts
        elif source:
            converted = (in_unit(name, amount, source, target) for amount in amounts)
            values += [amount for amount in converted if amount is not None]
    return values
