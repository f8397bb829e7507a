"""An encounter's filter attributes: the terms and numbers that filters test.

Terms hold codes and units as they were stored, and not their ancestors, so that a new terminology leaves them true.
"""

import math
import struct
from functools import lru_cache

from app.store.hashing import stable_key
from ehr.encounter import CODE_FIELDS, Record, timestamp
from ehr.follow_up import day_number
from ehr.history import History
from model.observations import Value, facts, number

AGE, START, DAY = range(3)  # the columns of `Rows.values`. DAY is the day of the start as it was recorded.
VALUES = 3
_LARGEST_FLOAT = 3e38


@lru_cache(1 << 17)
def term(*parts: str) -> int:
    return stable_key("\0".join(parts))


RETURNING = term("history")  # the encounter has earlier ones


def number_term(name: str, unit: str, value: float) -> int:
    """The terms of one result in one unit stand in order of value, to seven digits, so a range is a span of them."""
    bits = int.from_bytes(struct.pack(">f", min(max(value, -_LARGEST_FLOAT), _LARGEST_FLOAT) + 0.0))  # -0 is 0
    return (term("number", name, unit) >> 32 << 32) + (bits ^ (0xFFFFFFFF if bits >> 31 else 1 << 31))


def finding_term(name: str, value: bool | str) -> int:
    return term("flag", name, str(value)) if isinstance(value, bool) else term("text", name, value.strip().casefold())


@lru_cache(1 << 16, typed=True)
def _observation_terms(name: str, value: Value, unit: str) -> list[int]:
    found = [finding_term(name, value)] if isinstance(value, bool | str) else []
    if not isinstance(value, bool) and (amount := number(value)) is not None:
        found.append(number_term(name, unit, amount))
    return found


def terms_of(record: Record, history: History) -> list[int]:
    terms = [term(field, code) for field in CODE_FIELDS for code in record.get(field, ())]
    terms += [term("tags", name, value) for name, value in record.get("tags", {}).items()]
    if "sex" in record:
        terms.append(term("sex", record["sex"]))
    for fact in facts(record):
        terms += _observation_terms(*fact)
    if history.encounters:
        terms.append(RETURNING)
        terms += [term("history", field, code) for field, codes in history.codes.items() for code in codes]
    return terms


def values_of(record: Record) -> tuple[float, float, float]:
    age = record.get("age", math.nan)
    return (
        (age, timestamp(record["start"]), day_number(record["start"]))
        if "start" in record
        else (age, math.nan, math.nan)
    )
