"""A worker's view of the population statistics: figures among all stored encounters, and the codes that they hold."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from app.indexing.followed import Followed
from app.store.statistics import ENCOUNTERS, OUTCOME_SCALE, Entry, Key
from ehr.encounter import CODE_FIELDS
from ehr.terminology.codes import system_of
from ehr.terminology.gems import OTHER_REVISION
from ehr.terminology.trees import Terminology

_CACHED = 1 << 12


@dataclass(frozen=True, eq=False)
class Population:
    """The statistics at one revision. Its methods are given the terminology of that revision."""

    amounts: dict[Key, int] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)  # those that came with the records
    followed: Followed = field(default_factory=Followed)
    # For each (field, node), the codes at or under it that have ever been stored, in either revision of ICD.
    # Later revisions share it and only add to it.
    descendants: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    _covered: dict[tuple[str, str, bool], frozenset[str]] = field(default_factory=dict, init=False)
    _names: dict[str, list[str]] = field(default_factory=dict, init=False)

    def updated(self, entries: Iterable[Entry], terminology: Terminology) -> "Population":
        entries, amounts, titles = list(entries), self.amounts.copy(), self.titles.copy()
        for key, amount, title in entries:
            kind, name, _ = key
            if kind in CODE_FIELDS and key not in amounts:
                for node in _nodes_above(name, terminology):
                    self.descendants.setdefault((kind, node), []).append(name)
            amounts[key] = amount
            if title:
                titles[name] = title
        followed = self.followed.updated((entry.key, entry.amount) for entry in entries)
        return Population(amounts, titles, followed, self.descendants)

    @property
    def encounters(self) -> int:
        return self.amounts.get(ENCOUNTERS, 0)

    def mean(self, outcome: str) -> float:
        total = self.amounts.get(("outcome_sums", outcome, ""), 0)
        return total / (self.amounts["outcomes", outcome, ""] * OUTCOME_SCALE)

    def covered(self, kind: str, code: str, terminology: Terminology, every_target: bool = False) -> frozenset[str]:
        """The stored codes that count as this one: itself, those under it, and their counterparts in the other ICD."""
        key = kind, code, every_target
        if (found := self._covered.get(key)) is None:
            found = self._under(kind, terminology.standard(code))
            if system := _other_revision(code, terminology):
                foreign = terminology.targets(code, system) if every_target else ()
                # A category has been mapped through its descendants. A single code also takes its own counterpart.
                node = terminology.translate(code, system)
                if node and _is_specific(node, terminology) and not _has_children_stored(code, found, terminology):
                    foreign += (node,)
                found = found.union(*(self._under(kind, own) for own in foreign))
            if len(self._covered) < _CACHED:
                self._covered[key] = found
        return found

    def broader(self, kind: str, code: str, terminology: Terminology) -> set[str]:
        """The stored codes above this one or above its counterparts, which may or may not stand for it."""
        system = _other_revision(code, terminology)
        lines = map(terminology.lineage, (code, *(terminology.targets(code, system) if system else ())))
        above = {node for line in lines for node in line[1:] if _is_specific(node, terminology)}
        return {own for node in above for own in self._under(kind, node) if terminology.standard(own) == node}

    def names_of(self, observation: str, terminology: Terminology) -> list[str]:
        """The stored names of this observation. One analyte may have several."""
        if not self._names:
            names = defaultdict(list)
            for name in sorted(self._forms):
                names[terminology.analyte(name)].append(name)
            self._names.update(names)
        return self._names.get(terminology.analyte(observation), [])

    def forms_of(self, observation: str, terminology: Terminology) -> dict[tuple[str, str], int]:
        """How often this observation is stored under each name and form."""
        return {(name, form): n for name in self.names_of(observation, terminology) for form, n in self._forms[name]}

    @cached_property
    def _forms(self) -> dict[str, list[tuple[str, int]]]:
        forms = defaultdict(list)
        for (kind, name, form), amount in self.amounts.items():
            if kind == "observations" and amount:
                forms[name].append((form, amount))
        return dict(forms)

    def _under(self, kind: str, node: str) -> frozenset[str]:
        return frozenset(code for code in self.descendants.get((kind, node), ()) if self.amounts.get((kind, code, "")))


def _other_revision(code: str, terminology: Terminology) -> str | None:
    return OTHER_REVISION.get(system_of(terminology.standard(code)))


def _nodes_above(code: str, terminology: Terminology) -> set[str]:
    system = _other_revision(code, terminology)
    counterpart = terminology.translate(code, system) if system else None
    return {*terminology.lineage(code), *(terminology.lineage(counterpart) if counterpart else ())}


def _is_specific(node: str, terminology: Terminology) -> bool:
    """Whether it is a category or lies under one."""
    return node not in terminology.levels(node)[:2]


def _has_children_stored(code: str, found: frozenset[str], terminology: Terminology) -> bool:
    """Whether this is a category to which some stored codes of the other revision already map."""
    standard = terminology.standard(code)
    is_category = terminology.levels(code).category == standard
    return is_category and any(standard not in terminology.lineage(own) for own in found)
