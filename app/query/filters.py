"""A query's filter, interpreted once, into the integer sets and ranges that every kind of search takes."""

import math
from collections.abc import Iterable

from app.indexing import attributes
from app.indexing.serving import ServingState
from app.query.schemas import Filter
from app.store.hashing import stable_key
from ehr.encounter import CODE_FIELDS, timestamp
from ehr.errors import NearcaseError, Notice
from index.kernels.mask import Where


def _last_moment(bound: str) -> float:
    is_date = len(bound) == len("2024-03-14")
    return math.nextafter(timestamp(bound) + 86_400, -math.inf) if is_date else timestamp(bound)


def interpret(wanted: Filter, own_patient: str | None, serving: ServingState) -> tuple[Where, list[Notice]]:
    any_of: list[tuple[int, ...]] = []
    none_of: list[int] = []
    unmatched: list[str] = []

    def covered(field: str, codes: Iterable[str]) -> tuple[int, ...]:
        terms: set[int] = set()
        for code in codes:
            found = serving.population.descendants.get((field, serving.terminology.standard(code)), ())
            terms.update(found)
            if not found and not serving.terminology.known(code):
                unmatched.append(code)
        return tuple(terms)

    for field in CODE_FIELDS:
        if codes := wanted.get(field):
            any_of += [covered(field, [code]) for code in codes.get("all", ())]
            any_of += [covered(field, codes["any"])] if codes.get("any") else []
            none_of += covered(field, codes.get("none", ()))
    if "sex" in wanted:
        any_of.append(tuple(attributes.term("sex", sex) for sex in wanted["sex"]))
    for name, values in wanted.get("tags", {}).items():
        any_of.append(tuple(attributes.term("tags", name, value) for value in values))

    ranges: list[tuple[int, float, float]] = []
    if age := wanted.get("age"):
        ranges.append((attributes.AGE, age.get("min", -math.inf), age.get("max", math.inf)))
    if start := wanted.get("start"):
        low = timestamp(start["min"]) if "min" in start else -math.inf
        ranges.append((attributes.START, low, _last_moment(start["max"]) if "max" in start else math.inf))
    for column, low, high in ranges:
        if low > high:
            raise NearcaseError("invalid_input", "min is above max", f"filter.{('age', 'start')[column]}")

    detail = "These codes of the filter are in no terminology and no stored encounter, so they match nothing"
    notices = [Notice(code="unknown_filter_codes", detail=detail, items=unmatched)] if unmatched else []
    own = None if own_patient is None else stable_key(own_patient)
    return Where(tuple(any_of), tuple(none_of), tuple(ranges), own), notices
