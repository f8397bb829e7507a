"""A diagnosis in the other revision of ICD, as far as it can be told apart at the level of categories."""

from functools import lru_cache

from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology

REVISIONS = ("icd9cm", "icd10cm")


def revision_of(code: str) -> str | None:
    system = system_of(code)
    return "icd10cm" if system == "icd10" else system if system in REVISIONS else None


@lru_cache(1 << 16)
def counterparts(code: str, system: str, terminology: Terminology) -> tuple[str, ...]:
    """The codes of another ICD system that this one may stand for: one, unless it maps to several categories.

    >>> counterparts("icd9cm:428.23", "icd10cm", Terminology()), counterparts("icd9cm:428.0", "icd9cm", Terminology())
    (('icd10cm:I50.23',), ())
    """
    node = terminology.translate(code, system)
    if node is None or system_of(terminology.standard(code)) == system:
        return ()
    if "-" not in node:
        return (node,)
    return tuple(target for target in terminology.targets(code, system) if node in terminology.lineage(target))


def category_in(code: str, revision: str, terminology: Terminology) -> str:
    """The code's category in this revision where it has just one, and otherwise its own category."""
    category = terminology.levels(code).category
    if revision_of(category) in (None, revision):
        return category
    node = terminology.translate(code, revision)
    return terminology.levels(node).category if node and "-" not in node else category
