"""A query's filter, interpreted once, into the terms and ranges that every kind of search takes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from app.indexing import attributes
from app.indexing.serving import ServingState
from app.query.schemas import Filter, HistoryFilter, ObservationTest, ResultRange
from app.store.hashing import stable_key
from ehr.encounter import CODE_FIELDS, CodeField, timestamp
from ehr.errors import NearcaseError, Notice
from ehr.follow_up import day_number
from index.where import Terms, Where
from model.features import Features
from model.observations import in_unit

Range = tuple[int, float, float]
_DETAILS = {
    "unknown_filter_codes": "These codes are in no terminology and no stored encounter, so they match nothing",
    "unmatched_filter_codes": "No stored encounter has these codes of the filter, so they match nothing",
    "coarser_codes": "The records are coded less finely than the filter, so it matches none. They have these codes",
    "coarser_codes_excluded": "These broader codes may stand for those that the filter leaves out, so they were too",
    "unknown_filter_observations": "No stored encounter has these observations in this form, so they match nothing",
    "unconverted_filter_units": "Some stored values of these results have units that cannot be converted, and fail",
}


def interpret(
    wanted: Filter, own_patient: str | None, serving: ServingState, features: Features
) -> tuple[Where, list[Notice]]:
    where = Where(not_group=None if own_patient is None else stable_key(own_patient))
    if not wanted:
        return where, []
    reader = _Reader(serving, features)
    any_of = [reader.observation(name, test) for name, test in wanted.get("observations", {}).items()]
    if "sex" in wanted:
        any_of.append(tuple(attributes.term("sex", sex) for sex in wanted["sex"]))
    for name, values in wanted.get("tags", {}).items():
        any_of.append(tuple(attributes.term("tags", name, value) for value in values))
    where &= Where(tuple(any_of), ranges=tuple(_ranges(wanted)))
    where &= reader.codes(wanted) & reader.codes(wanted.get("history", {}), "history")
    noted = reader.noted.items()
    return where, [
        {"code": code, "detail": _DETAILS[code], "items": list(dict.fromkeys(items))} for code, items in noted
    ]


def is_confounded(wanted: Filter) -> bool:
    """Choosing patients by what was done in the encounter itself also chooses them by how it went."""
    return any(any(wanted.get(field, {}).values()) for field in ("medications", "procedures"))  # type: ignore[attr-defined]


def _ranges(wanted: Filter) -> Iterator[Range]:
    if age := wanted.get("age"):
        yield attributes.AGE, *_bounds(age.get("min"), age.get("max"), "filter.age")
    start = wanted.get("start", {})
    low, high = start.get("min"), start.get("max")
    if low and high and (low[:10] > high[:10] if _is_date(low) or _is_date(high) else timestamp(low) > timestamp(high)):
        raise NearcaseError("invalid_input", "min is above max", "filter.start")
    if low:
        column, moment = _moment(low)
        yield column, moment, math.inf
    if high:
        column, moment = _moment(high)
        yield column, -math.inf, moment


def _moment(bound: str) -> tuple[int, float]:
    """A date is compared with the day that was recorded, whatever the zone, and a time with the moment itself."""
    return (attributes.DAY, day_number(bound)) if _is_date(bound) else (attributes.START, timestamp(bound))


def _is_date(bound: str) -> bool:
    return len(bound) == len("2024-03-14")


def _bounds(low: float | None, high: float | None, field: str) -> tuple[float, float]:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if low > high:
        raise NearcaseError("invalid_input", "min is above max", field)
    return low, high


class _Reader:
    """Turns codes and observations into the terms of what is stored, and notes what the caller should know."""

    def __init__(self, serving: ServingState, features: Features) -> None:
        self.population, self.terminology, self.features = serving.population, serving.terminology, features
        self.noted: dict[str, list[str]] = defaultdict(list)

    def codes(self, wanted: Filter | HistoryFilter, *prefix: str) -> Where:
        any_of: list[Terms] = []
        none_of: Terms = ()
        for field in CODE_FIELDS:
            codes = wanted.get(field, {})
            sets = [*([code] for code in codes.get("all", ())), *filter(None, [codes.get("any")])]
            any_of += [self._terms(field, own, prefix, excluding=False) for own in sets]
            none_of += self._terms(field, codes.get("none", ()), prefix, excluding=True)
        return Where(tuple(any_of), none_of)

    def _terms(self, field: CodeField, codes: Iterable[str], prefix: tuple[str, ...], excluding: bool) -> Terms:
        stored: set[str] = set()
        for code in codes:
            found = self.population.covered(field, code, self.terminology, every_target=excluding)
            broader = self.population.broader(field, code, self.terminology) - found
            if broader and (excluding or not found):
                self.noted["coarser_codes_excluded" if excluding else "coarser_codes"] += sorted(broader)
            elif not found:
                self.noted["unmatched_filter_codes" if self.terminology.known(code) else "unknown_filter_codes"].append(
                    code
                )
            stored |= found | broader if excluding else found
        return tuple(attributes.term(*prefix, field, code) for code in stored)

    def observation(self, name: str, test: ObservationTest) -> Terms:
        forms = self.population.forms_of(name, self.terminology)
        if isinstance(test, dict):
            terms: Terms = tuple(self._spans(name, test, forms))
        else:
            values: Iterable[bool | str] = [test] if isinstance(test, bool) else test
            names = {own for own, form in forms if (form == "boolean") == isinstance(test, bool)}
            terms = tuple(attributes.finding_term(own, value) for own in names for value in values)
        if not terms:
            self.noted["unknown_filter_observations"].append(name)
        return terms

    def _spans(self, name: str, test: ResultRange, forms: Mapping[tuple[str, str], int]) -> list[tuple[int, int]]:
        """The range in each of the stored units. A number with no unit is read as it is in a query."""
        field, unit_of = f"filter.observations.{name[:100]}", self.features.unit_of
        bounds, spans = _bounds(test.get("min"), test.get("max"), field), []
        stored: Counter[tuple[str, str]] = Counter()
        for (own, form), count in forms.items():
            if form != "boolean":  # a text such as "<0.01" or "2+" is a number too
                stored[own, "" if form == "text" else form.removeprefix("number").strip()] += count
        usual = max(stored, key=lambda form: (bool(unit_of(*form)), stored[form], form), default=(name, ""))
        source = unit_of(name, test.get("unit", "")) or unit_of(*usual)
        for own, unit in stored:
            target = unit_of(own, unit) or unit_of(*usual)
            low, high = (bound if math.isinf(bound) else in_unit(own, bound, source, target) for bound in bounds)
            if low is None or high is None:
                self.noted["unconverted_filter_units"].append(name)
            else:
                spans.append((attributes.number_term(own, unit, low), attributes.number_term(own, unit, high)))
        if stored and not spans:
            theirs = f"are in {unit_of(*usual)}" if unit_of(*usual) else "have no unit, so give none"
            raise NearcaseError(
                "invalid_input", f"This unit cannot be converted. The stored values {theirs}", f"{field}.unit"
            )
        return spans
