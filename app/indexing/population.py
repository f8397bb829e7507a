"""A worker's view of the store's statistics: the figures among all stored encounters, and the codes that they hold."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from app.indexing import attributes
from app.store.statistics import ENCOUNTERS, OUTCOME_SCALE, Entry, Key
from ehr.encounter import CODE_FIELDS
from ehr.terminology.trees import Terminology


@dataclass(frozen=True, eq=False)
class Population:
    amounts: dict[Key, int] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)  # those that came with the records
    # The terms of the stored codes at or under each (field, code). Later revisions share it and only add to it,
    # which is harmless to earlier ones: a term that none of their rows has selects nothing.
    descendants: dict[tuple[str, str], list[int]] = field(default_factory=dict)

    def updated(self, entries: Iterable[Entry], terminology: Terminology) -> "Population":
        amounts, titles = self.amounts.copy(), self.titles.copy()
        for key, amount, title in entries:
            kind, name, _ = key
            if kind in CODE_FIELDS and key not in amounts:
                for node in terminology.lineage(name):
                    self.descendants.setdefault((kind, node), []).append(attributes.term(kind, name))
            amounts[key] = amount
            if title:
                titles[name] = title
        return Population(amounts, titles, self.descendants)

    @property
    def encounters(self) -> int:
        return self.amounts.get(ENCOUNTERS, 0)

    def mean(self, outcome: str) -> float:
        return self.amounts.get(("outcome_sums", outcome, ""), 0) / (
            self.amounts["outcomes", outcome, ""] * OUTCOME_SCALE
        )
