"""Titles, parents and mappings of codes: the built-in ICD and ATC trees, and what the user has added."""

import copy
import csv
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from ehr.terminology import analytes, gems, procedures, shipped
from ehr.terminology.codes import ICD, system_of
from ehr.terminology.medications import DRUG_SYSTEMS, Medications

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


@cache
def _atc_classes() -> dict[str, str]:
    return {f"atc:{code}": title for code, title in shipped.rows("atc_classes")}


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
    """An immutable view of the built-in trees together with the user's concepts."""

    def __init__(self, added: Iterable[Concept] = (), edition: int = EDITION) -> None:
        self.added = {concept.code: concept for concept in added}
        self.edition = edition
        self.translate = lru_cache(_CACHED)(self._translate)
        self.analyte = lru_cache(_CACHED)(self._analyte)
        self.targets = lru_cache(1 << 10)(self._targets)
        self.lineage = lru_cache(_CACHED)(self._lineage)
        self.levels = lru_cache(_CACHED)(self._levels)
        self.drug_class = lru_cache(_CACHED)(self._drug_class)
        self.treatments = lru_cache(_CACHED)(self._treatments)
        self._own_title = lru_cache(_CACHED)(self._title)
        self.title: Callable[[str], str | None] = self._own_title

    @cached_property
    def drugs(self) -> Medications:
        return Medications(self.added)

    def with_titles(self, titles: Mapping[str, str]) -> "Terminology":
        """The same trees, in which a code that has no title takes one of these."""
        titled = copy.copy(self)
        titled.title = lambda code: self._own_title(code) or titles.get(code) or self._stand_in_title(code)
        return titled

    def known(self, code: str) -> bool:
        system = system_of(code)
        if system == "atc":
            return len(code) - len("atc:") in ATC_LENGTHS
        if self._is_procedure(code) and procedures.title(procedures.undotted(code)):
            return True
        if self._is_drug(code) and self.drugs.title(self.drugs.standard(code)):
            return True
        listed = self.levels(code).category if system == "icd10" else code
        return code in self.added or (system in ICD and listed in built_in(system))

    def standard(self, code: str) -> str:
        """Follows the user's mappings, such as from an NDC to its ATC code, and then those of the drug table."""
        seen = {code}
        while (target := self._target(code)) and target not in seen:
            code = target
            seen.add(code)
        return code

    def _target(self, code: str) -> str | None:
        if (concept := self.added.get(code)) and concept.maps_to:
            return concept.maps_to
        if self._is_drug(code):
            return None if concept and concept.parent else self.drugs.target(code)
        return procedures.undotted(code) if self._is_procedure(code) else None

    def _is_drug(self, code: str) -> bool:
        return self.edition > 1 and system_of(code) in DRUG_SYSTEMS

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
        if self._is_drug(code):
            return self.drugs.title(self.drugs.standard(code))
        return procedures.title(procedures.undotted(code)) if self._is_procedure(code) else None

    def _stand_in_title(self, code: str) -> str | None:
        """For a code that nobody has titled: our words for an analyte or an ATC class, or a mapped drug's title."""
        if system_of(code) == "atc":
            is_drug = len(code) == len("atc:") + ATC_LENGTHS[-1]
            return (self.drugs.mapped_titles if is_drug else _atc_classes()).get(code)
        match = analytes.find(code) if system_of(code) in ("loinc", "mimic") else None
        return match.analyte.title if match else None

    def _parent(self, code: str) -> str | None:
        parent = procedures.parent(code) if self._is_procedure(code) else _built_in_parent(code)
        parent = parent or (self.added[code].parent if code in self.added else None)
        return parent or (self.drugs.parent(code) if self._is_drug(code) else None)

    def _chain(self, code: str) -> tuple[str, ...]:
        line: list[str] = []
        node: str | None = code
        while node and (node := self.standard(node)) not in line:  # a user's table may hold a cycle
            line.append(node)
            node = self._parent(node)
        return tuple(line)

    def _parts(self, line: tuple[str, ...]) -> tuple[str, ...]:
        """The ingredients of a combination that the user's tables do not place."""
        parts = self.drugs.ingredients(line[0]) if len(line) == 1 and self._is_drug(line[0]) else ()
        return parts if len(parts) > 1 else ()

    def _lineage(self, code: str) -> tuple[str, ...]:
        """The standard code, then its ancestors up to the chapter. A combination has those of each ingredient."""
        line = self._chain(code)
        return tuple(dict.fromkeys([*line, *(node for part in self._parts(line) for node in self._chain(part))]))

    def _levels(self, code: str) -> Levels:
        """A chapter with no blocks is its own block. A code with no ancestors stands under its system's one block."""
        line = self._chain(code)[::-1]
        system = system_of(line[0])
        groups = sum("-" in node for node in line) if system in ICD else min(2, len(line) - 1)
        if not groups:
            return Levels(f"{system}:*", f"{system}:*-*", line[0])
        return Levels(line[0], line[min(2, groups) - 1], line[min(groups, len(line) - 1)])

    def _drug_class(self, code: str, level: int = 4) -> str:
        """The drug's ATC class at this level, else its pharmacologic class, else its standard code."""
        line = self._chain(code)
        longest = len("atc:") + ATC_LENGTHS[level - 1]
        classes = (node for node in line if (node.startswith("atc:") and len(node) <= longest) or node[:4] == "epc:")
        return next(classes, line[0])

    def _treatments(self, code: str) -> tuple[tuple[str, str], ...]:
        """The class and the code of each of a drug's ingredients. A flush or a diluent has none.

        The two are the same for an ingredient that has no class, and for a code that is itself a class.
        """
        own = self.drugs.standard(code) if self._is_drug(code) else code
        if self._is_drug(own) and self.drugs.is_flush(own):
            return ()
        line = self._chain(code)
        if parts := self._parts(line):
            return tuple((self.drug_class(part), self._ingredient(part)) for part in parts)
        return ((self.drug_class(code), self._ingredient(own if self.standard(own) == line[0] else code)),)

    def _ingredient(self, code: str) -> str:
        """The standard code, unless a named drug is mapped straight to its class."""
        standard = self.standard(code)
        named = self._is_drug(code) and system_of(standard) == "atc" and self.drugs.ingredients(code)
        return code if named and standard == self.drug_class(code) else standard
