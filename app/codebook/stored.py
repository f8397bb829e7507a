"""What the store holds, as far as one caller may know it: its codes, their counts, and how its results are written."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Literal, get_args

from app.indexing.population import Population
from ehr.terminology.codes import system_of
from ehr.terminology.drugs import drug_by_name
from ehr.terminology.trees import Terminology

Kind = Literal["diagnoses", "procedures", "medications", "observations"]
KINDS: tuple[Kind, ...] = get_args(Kind)
LEAST_PATIENTS = 5  # a text that fewer patients have may be someone's free text
_MOST_VALUES = 50


class Stored:
    """A code with a count under `least`, or one that only deleted encounters had, is treated as absent."""

    def __init__(self, population: Population, terminology: Terminology, least: int) -> None:
        self._population, self._least = population, least
        self.terminology = terminology
        if least > 1:
            shown = {name for kind in KINDS for name, _, _ in self._listed(kind)}
            self.terminology = terminology.with_titles({c: t for c, t in population.titles.items() if c in shown})
        self._counts: dict[Kind, Counter[str]] = {}

    def _listed(self, kind: str, least: int = 1) -> Iterator[tuple[str, str, int]]:
        """Each name and form with its count."""
        least, amounts = max(least, self._least), self._population.amounts.items()
        return ((name, form, amount) for (own, name, form), amount in amounts if own == kind and amount >= least)

    def _is_drug(self, code: str) -> bool:
        """Release 0.1.0 stored flushes, empty codes and the names of containers among the drugs."""
        system, _, value = code.partition(":")
        return bool(value and self.terminology.treatments(code) and (system != "drug" or drug_by_name(value)))

    def counts(self, kind: Kind) -> Counter[str]:
        """How often encounters list each code or one under it. A drug counts under its standard code alone."""
        if kind not in self._counts:
            counts: Counter[str] = Counter()
            for code, _, amount in self._listed(kind):
                if kind == "medications":
                    nodes = self.terminology.lineage(code) if self._is_drug(code) else ()
                else:
                    nodes = (code,) if kind == "observations" else (code, *self.terminology.lineage(code))
                for node in dict.fromkeys(nodes):
                    counts[node] += amount
            self._counts[kind] = counts
        return self._counts[kind]

    def systems(self, kind: Kind) -> list[str]:
        """The commonest first."""
        totals: Counter[str] = Counter()
        for code, _, amount in self._listed(kind):
            totals[system_of(self.terminology.standard(code))] += amount
        return sorted(totals, key=lambda system: (-totals[system], system))

    def leading(self, kind: Kind) -> list[str]:
        """The codes to offer before anything is typed, the commonest first: those listed, and diagnoses' categories."""
        counts, terminology = self.counts(kind), self.terminology
        codes = {terminology.standard(code) if kind == "medications" else code for code, _, _ in self._listed(kind)}
        codes |= {terminology.levels(code).category for code in codes if kind == "diagnoses"}
        return sorted(codes & counts.keys(), key=lambda code: (-counts[code], -len(code), code))

    def _by_analyte(self, kind: str, least: int = 1) -> dict[str, Counter[str]]:
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for name, form, amount in sorted(self._listed(kind, least)):
            found[self.terminology.analyte(name)][form] += amount
        return dict(found)

    @cached_property
    def _forms(self) -> dict[str, Counter[str]]:
        return self._by_analyte("observations")

    @cached_property
    def _values(self) -> dict[str, Counter[str]]:
        return self._by_analyte("values", LEAST_PATIENTS)

    def forms(self, name: str) -> Counter[str]:
        """How often a result has each form, under any of its names."""
        return self._forms.get(self.terminology.analyte(name), Counter())

    def values(self, name: str) -> list[str]:
        """The commonest texts of a result."""
        counts = self._values.get(self.terminology.analyte(name), Counter())
        return [text for text, _ in counts.most_common(_MOST_VALUES)]
