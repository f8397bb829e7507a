"""Titles, parents and mappings of codes: the built-in ICD and ATC trees, and what the user has added."""

import copy
import csv
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from ehr.terminology import analytes, gems, procedures, shipped
from ehr.terminology.codes import ICD, system_of

# A model saves the edition that it was trained with, so a released edition's tables and rules never change.
# 1 has the ICD diagnosis trees and ATC. 2 adds the GEMs, the procedure trees, the drug table and the analytes' names.
EDITION = 2
ATC_LENGTHS = (1, 3, 4, 5, 7)
_CACHED = 1 << 17


class Concept(NamedTuple):
    code: str
    title: str | None = None
    parent: str | None = None
    maps_to: str | None = None


class Levels(NamedTuple):
    chapter: str
    block: str
    category: str


@cache
def built_in(system: str) -> dict[str, Concept]:
    """The shipped tree of one of `ICD`'s systems. The WHO's ICD-10 is ICD-10-CM's down to the category."""
    source = "icd10cm" if system == "icd10" else system
    table = shipped.text(f"{source}.csv.gz")
    rows = csv.reader(table.replace(f"{source}:", f"{system}:").splitlines()[1:])
    return {
        code: Concept(code, title, parent or None)
        for code, title, parent in rows
        if system == source or "." not in code
    }


@cache
def _ranges(system: str) -> list[tuple[str, str, str]]:
    """First category, last category and code of each block, and then of each chapter."""
    nodes = sorted((c for c in built_in(system).values() if "-" in c.code), key=lambda c: c.parent is None)
    return [(*c.code.partition(":")[2].partition("-")[::2], c.code) for c in nodes]


def _built_in_parent(code: str) -> str | None:
    system, _, value = code.partition(":")
    if system == "atc":
        length = max((length for length in ATC_LENGTHS if length < len(value)), default=0)
        return f"atc:{value[:length]}" if length else None
    if system not in ICD:
        return None
    tree = built_in(system)
    if code in tree:
        return tree[code].parent
    parts = ICD[system].fullmatch(value)
    if not parts:
        return None
    category, rest = parts.groups()
    if rest:  # a retired or new code hangs under its longest known prefix
        prefixes = (f"{system}:{category}.{rest[:length]}" for length in range(min(len(rest) - 1, 4), 0, -1))
        return next(filter(tree.__contains__, prefixes), f"{system}:{category}")
    return next((node for low, high, node in _ranges(system) if len(low) == len(value) and low <= value <= high), None)


class Terminology:
    """An immutable view of the built-in trees under the user's concepts."""

    def __init__(self, added: Iterable[Concept] = (), edition: int = EDITION) -> None:
        self.added = {concept.code: concept for concept in added}
        self.edition = edition
        self.translate = lru_cache(_CACHED)(self._translate)
        self.analyte = lru_cache(_CACHED)(self._analyte)
        self.targets = lru_cache(1 << 10)(self._targets)
        self.lineage = lru_cache(_CACHED)(self._lineage)
        self.levels = lru_cache(_CACHED)(self._levels)
        self.drug_class = lru_cache(_CACHED)(self._drug_class)
        self.title: Callable[[str], str | None] = lru_cache(_CACHED)(self._title)

    def with_titles(self, titles: Mapping[str, str]) -> "Terminology":
        """The same trees, in which a code that has no title takes one of these."""
        titled = copy.copy(self)
        titled.title = lambda code: self.title(code) or titles.get(code)
        return titled

    def known(self, code: str) -> bool:
        system = system_of(code)
        if system == "atc":
            return len(code) - len("atc:") in ATC_LENGTHS
        if self._is_procedure(code) and procedures.title(procedures.undotted(code)):
            return True
        listed = self.levels(code).category if system == "icd10" else code
        return code in self.added or (system in ICD and listed in built_in(system))

    def standard(self, code: str) -> str:
        """Where the user's mappings lead: an NDC to its ATC code, a SNOMED CT concept to its ICD code."""
        seen = {code}
        while (concept := self.added.get(code)) and concept.maps_to and concept.maps_to not in seen:
            code = concept.maps_to
            seen.add(code)
        return procedures.undotted(code) if self._is_procedure(code) else code

    def _analyte(self, name: str) -> str:
        """One name for all the names of a result, through the user's mappings and then the table of analytes."""
        return analytes.analyte(self.standard(name)) if self.edition > 1 else name

    def _is_procedure(self, code: str) -> bool:
        return self.edition > 1 and system_of(code) in procedures.LENGTHS

    def _translate(self, code: str, system: str) -> str | None:
        """The code as one node of an ICD system: its single target, or its targets' common ancestor.

        A code that is already in the system stays as it is. None means that it has no counterpart there.
        """
        line = self.lineage(code)
        return gems.translate(line, system) if self.edition > 1 or system_of(line[0]) == system else None

    def _targets(self, code: str, system: str) -> tuple[str, ...]:
        """Every code of an ICD system to which this code, or one under it, maps in either direction of the GEMs."""
        line = self.lineage(code)
        return gems.targets(line, system) if self.edition > 1 or system_of(line[0]) == system else ()

    def _title(self, code: str) -> str | None:
        system = system_of(code)
        concepts = (self.added.get(code), built_in(system).get(code) if system in ICD else None)
        if title := next((concept.title for concept in concepts if concept and concept.title), None):
            return title
        return procedures.title(procedures.undotted(code)) if self._is_procedure(code) else None

    def _lineage(self, code: str) -> tuple[str, ...]:
        """The standard code, then its ancestors up to the chapter."""
        line: list[str] = []
        node: str | None = code
        while node and (node := self.standard(node)) not in line:  # a user's table may hold a cycle
            line.append(node)
            parent = procedures.parent(node) if self._is_procedure(node) else _built_in_parent(node)
            node = parent or (self.added[node].parent if node in self.added else None)
        return tuple(line)

    def _levels(self, code: str) -> Levels:
        """A chapter with no blocks is its own block. A code with no ancestors stands under its system's one block."""
        line = self.lineage(code)[::-1]
        system = system_of(line[0])
        groups = sum("-" in node for node in line) if system in ICD else min(2, len(line) - 1)
        if not groups:
            return Levels(f"{system}:*", f"{system}:*-*", line[0])
        return Levels(line[0], line[min(2, groups) - 1], line[min(groups, len(line) - 1)])

    def _drug_class(self, code: str, level: int = 4) -> str:
        """The drug's ATC class at this level where it is known, and else its standard code."""
        line = self.lineage(code)
        longest = len("atc:") + ATC_LENGTHS[level - 1]
        return next((node for node in line if node.startswith("atc:") and len(node) <= longest), line[0])
