"""Summaries without records: what is hidden, and what is rounded."""

from typing import cast

from ehr.encounter import Encounter

MIN_COUNT = 11
STEP = 5


def count(exact: int) -> int | None:
    """
    >>> [count(n) for n in (0, 10, 11, 12, 13, 198)]
    [None, None, 11, 11, 15, 200]
    """
    return max(MIN_COUNT, round(exact / STEP) * STEP) if exact >= MIN_COUNT else None


def without(encounter: Encounter, *names: str) -> Encounter:
    return cast(Encounter, {name: value for name, value in encounter.items() if name not in names})
