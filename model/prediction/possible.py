"""The diagnoses that a patient cannot have, given their sex and age.

The limits of age for pregnancy and for the diseases of adults are those of CMS's Medicare Code Editor.
"""

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from ehr.encounter import Encounter


class Kind(NamedTuple):
    """Diagnoses that only some patients can have, as categories and ranges of categories."""

    icd9: str
    icd10: str
    not_for: str | None = None  # a sex
    from_age: float = 0
    below_age: float = math.inf


KINDS = {
    "pregnancy": Kind("630-679 V22-V24 V27-V28 V89 V91", "A34 F53 O00-O9A Z32-Z37 Z39-Z3A", "male", 9, 65),
    "female organs": Kind("174 179-184 218-221 256 614-629", "C51-C58 D06 D25-D28 D39 E28 N70-N98 Q50-Q52 R87", "male"),
    "male organs": Kind("175 185-187 222 257 600-608", "C60-C63 D29 D40 E29 N40-N53 Q53-Q55 R86", "female"),
    "newborn": Kind("760-779 V29-V39", "A33 P00-P96 Z05 Z38", below_age=2),
    "adult": Kind("290 600 797", "F01 G30 H25 N40 R54", from_age=15),
}


@lru_cache(1 << 16)
def kinds_of(code: str) -> frozenset[str]:
    """The kinds that hold the whole of this chapter, block or category.

    >>> sorted(kinds_of("icd10cm:O10-O16")), sorted(kinds_of("icd9cm:600")), sorted(kinds_of("icd10cm:N00-N99"))
    (['pregnancy'], ['adult', 'male organs'], [])
    """
    system, _, value = code.partition(":")
    if system not in ("icd9cm", "icd10cm", "icd10"):
        return frozenset()
    first, last = value[:3], value.rpartition("-")[2][:3]
    return frozenset(
        name
        for name, kind in KINDS.items()
        for span in (kind.icd9 if system == "icd9cm" else kind.icd10).split()
        if span[:3] <= first and last <= span[-3:]
    )


def impossible_kinds(history: Sequence[Encounter], categories: Collection[str]) -> frozenset[str]:
    """By the latest sex and age that the history states. A kind that is among its own `categories` is possible."""
    sex = next((e["sex"] for e in reversed(history) if e.get("sex", "unknown") != "unknown"), "unknown")
    age = next((e["age"] for e in reversed(history) if "age" in e), None)
    ruled_out = (
        name
        for name, kind in KINDS.items()
        if sex == kind.not_for or (age is not None and not kind.from_age <= age < kind.below_age)
    )
    return frozenset(ruled_out).difference(*map(kinds_of, categories))
