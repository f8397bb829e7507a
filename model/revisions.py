"""Reads ICD-9 and ICD-10 codes in one revision, so that a model sees one meaning as one code."""

from collections import Counter
from collections.abc import Callable, Mapping

from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology

_REVISIONS = (("icd10cm", "icd9cm", "icd10"), ("icd10pcs", "icd9proc"))


def main_revisions(listed: Mapping[str, int], terminology: Terminology) -> dict[str, str]:
    """For each other ICD system of diagnoses or of procedures, the one that these codes use most."""
    counts: Counter[str] = Counter()
    for code, count in listed.items():
        counts[system_of(terminology.standard(code))] += count
    main = {systems: max(systems, key=counts.__getitem__) for systems in _REVISIONS}
    return {
        system: main[systems]
        for systems in main
        for system in systems
        if counts[main[systems]] and system != main[systems]
    }


def translated(code: str, revisions: Mapping[str, str], terminology: Terminology, share: Callable[[str], float]) -> str:
    """A code with several targets becomes their common ancestor, and one with none stays as it is.

    Where that ancestor is broader than a category, it would match too much, so the target with the greatest `share` of
    the training patients is taken.
    """
    system = revisions.get(system_of(terminology.standard(code)))
    if not system or not (node := terminology.translate(code, system)):
        return code
    if terminology.levels(node).block != node and terminology.levels(node).chapter != node:
        return node
    under = [target for target in terminology.targets(code, system) if node in terminology.lineage(target)]
    return max(under, key=lambda target: (share(target), share(terminology.levels(target).category)), default=code)
