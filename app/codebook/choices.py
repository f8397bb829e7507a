"""Which codes a text may mean in one field of the record, and at what cost. See search.py for the scale."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import takewhile

from app.codebook import vocabulary
from app.codebook.search import Index, Term
from app.codebook.stored import Kind, Stored
from app.codebook.words import words
from ehr.terminology import analytes
from ehr.terminology.codes import normalize, system_of
from ehr.terminology.trees import Concept

Costs = Iterator[tuple[str, float]]
ELSEWHERE = 20  # the cost of a code in a system that the store does not use
_WHOLE_CODE = -5
_ANALYTE = -1.5  # where no field is given, SBP is a blood pressure before it is a peritonitis
_CODE_START = 0.5
_REWORDED = 0.15
_TRANSLATED = 0.25
_SECOND_SYSTEM = 0.4
_NOT_STORED = 0.8  # for a drug or a result, of which there is no general one to prefer
_SYSTEMS = {"diagnoses": ("icd10cm", "icd9cm"), "procedures": ("icd10pcs", "icd9proc")}
_MOST_BY_CODE = 100
_index = lru_cache(8)(Index)  # most writes change the counts, and not the codes


class Added:
    """The concepts of the user's tables. One that only maps to another, such as one of many NDCs, costs more."""

    def __init__(self, concepts: dict[str, Concept]) -> None:
        self.concepts = concepts

    @cached_property
    def index(self) -> Index:
        titled = (concept for concept in self.concepts.values() if concept.title)
        return Index(Term(own.code, own.title or "", 0.5 * bool(own.maps_to)) for own in titled)


class Choices:
    def __init__(self, kind: Kind, stored: Stored, added: Added, label: Callable[[str], str]) -> None:
        self.kind, self._added, self._label = kind, added, label
        self._terminology, self._counts, self._used = stored.terminology, stored.counts(kind), stored.systems(kind)
        shipped = _SYSTEMS.get(kind, ())
        used = [system for system in self._used if system in shipped or (system == "icd10" and kind == "diagnoses")]
        others = [system for system in shipped if system not in used]
        self._systems = {system: _SECOND_SYSTEM * bool(place) for place, system in enumerate(used)}
        self._systems |= {system: ELSEWHERE * (place + bool(self._used)) for place, system in enumerate(others)}

    @cached_property
    def _stored(self) -> Index:
        codes = sorted(self._counts)
        return _index(tuple(Term(code, self._label(code), vocabulary.code_cost(code)) for code in codes))

    @cached_property
    def _spellings(self) -> list[tuple[str, str]]:
        """Each stored code without its dot, both with its system and without, sorted."""
        spelt = ((code.upper().replace(".", ""), code) for code in self._counts)
        return sorted((text, code) for whole, code in spelt for text in {whole, whole.rpartition(":")[2]})

    @cached_property
    def _analytes(self) -> dict[str, list[str]]:
        """The stored names of each analyte, among them variants such as `baseline_creatinine`."""
        names: dict[str, list[str]] = {}
        for name in self._counts:
            match = analytes.find(self._terminology.standard(name), analytes.TIMES)
            names.setdefault(match.analyte.name if match else name, []).append(name)
        return names

    def by_code(self, typed: str) -> Costs:
        """A whole code, and the codes that start so. With no system and no digit, the text is a word."""
        system, _, value = typed.strip().rpartition(":")
        if not (system or re.fullmatch(r"\S*\d\S*", value)):
            return
        for own in [system] if system else [*self._used, *self._systems]:
            with suppress(ValueError):
                code = normalize(f"{own}:{value}")
                if self._is_listed(code) and self._fits(code):
                    standard = code if code in self._counts else self._terminology.standard(code)
                    yield standard, _WHOLE_CODE + self._systems.get(system_of(code), 0) * (not system)
        for code in _starting(typed.strip().upper().replace(".", ""), self._spellings):
            yield code, _CODE_START + vocabulary.code_cost(code)
        for own, cost in self._systems.items():
            if own != "icd10" and system.lower() in ("", own) and value:
                for found in _starting(value.upper().replace(".", ""), vocabulary.icd_codes(own)):
                    yield f"{own}:{found}", 2 * _CODE_START + cost + vocabulary.code_cost(f"{own}:{found}")

    def _is_listed(self, code: str) -> bool:
        return code in self._counts or (system_of(code) != "atc" and self._terminology.known(code))

    def _fits(self, code: str) -> bool:
        """A user's table does not say what kind of thing a concept is, but the systems of its lineage do."""
        if code in self._counts:
            return True
        systems = set(map(system_of, self._terminology.lineage(code)))
        if self.kind == "medications":
            drug_systems = {"atc", "drug", "epc", "ndc", "rxnorm", *self._used} - {"snomed", "omop", "local"}
            return bool(self._terminology.treatments(code)) and not systems.isdisjoint(drug_systems)
        return not systems.isdisjoint(
            [*self._used, *self._systems, *(["loinc"] if self.kind == "observations" else [])]
        )

    def by_words(self, typed: list[str]) -> Costs:
        readings = [(typed, 0.0)]
        if self.kind in _SYSTEMS and (formal := vocabulary.formal(typed)) != typed:
            readings.append((formal, _REWORDED))
        for reading, extra in readings:
            for code, cost in self._matches(reading):
                yield code, cost + extra
        for name in vocabulary.other_names(typed):  # a local code may be titled with any of them
            found = self._stored.find(name).items()
            yield from ((code, cost + _REWORDED) for code, cost in found if cost < 1 and code[:3] != "icd")

    def _matches(self, typed: list[str]) -> Costs:
        for code, cost in self._stored.find(typed).items():
            yield code, cost + self._systems.get(system_of(code), 0)
        if self._added.concepts:
            yield from ((code, cost + 1) for code, cost in self._added.index.find(typed).items() if self._fits(code))
        if self.kind == "medications":
            yield from self._drugs(vocabulary.drugs().find(typed).items())
        elif self.kind == "observations":
            for analyte, cost in vocabulary.results().find(typed).items():
                for name in self._analytes.get(analyte, [analyte]):
                    exact = name in self._counts and self._terminology.analyte(name) == analyte
                    yield name, cost + _NOT_STORED * (not exact)
        else:
            yield from self._icd(typed)

    def _icd(self, typed: list[str]) -> Costs:
        """ICD-9-CM's titles are terse and old, so ICD-10-CM's names count for it too, through the mappings."""
        modern = vocabulary.icd("icd10cm").find(typed) if self.kind == "diagnoses" else {}
        for system, extra in self._systems.items():
            if code := vocabulary.exact("icd10cm" if system == "icd10" else system).get(tuple(typed)):
                yield self._terminology.translate(code, system) or code, 2 * vocabulary.EVERYDAY + extra
            if system != "icd10":
                found = modern if system == "icd10cm" else vocabulary.icd(system).find(typed)
                yield from ((code, cost + extra) for code, cost in found.items())
            if system in ("icd10", "icd9cm") and extra < ELSEWHERE:
                for code, cost in modern.items():
                    if (node := self._terminology.translate(code, system)) and "-" not in node:
                        lost = 0 if system == "icd10" else _TRANSLATED * (1 if "." in node else 2) - min(cost, 0)
                        yield node, cost + extra + lost

    def _drugs(self, found: Iterable[tuple[str, float]]) -> Costs:
        for listed, cost in found:
            code = self._terminology.standard(listed)
            yield code, cost + _NOT_STORED * (code not in self._counts)

    def corrected(self, typed: list[str]) -> list[str]:
        if self.kind == "observations":
            index = vocabulary.results()
        else:
            index = vocabulary.drugs() if self.kind == "medications" else vocabulary.icd(_SYSTEMS[self.kind][0])
        return list(map(index.corrected, typed))

    def by_name(self, typed: str) -> Costs:
        """A drug or a result as a chart writes it, with a dose, a form or a specimen."""
        if self.kind == "medications" and (code := self._terminology.drugs.named(typed)):
            if self._terminology.treatments(code):
                yield from self._drugs([(code, 2 * _REWORDED)])
            # The store may hold the drug, or only its class, under a code of another system.
            for place, node in enumerate(self._terminology.lineage(code)[:2]):
                found = self._stored.find(words(self._terminology.title(node) or "")).items()
                yield from ((own, cost + 2 * _REWORDED + place) for own, cost in found if cost < 1)
        elif self.kind == "observations" and (match := analytes.find(typed)):
            stored = self._analytes.get(match.analyte.name, ())
            same = [name for name in stored if self._terminology.analyte(name) == match.analyte.name]
            yield from ((name, _ANALYTE) for name in same or [match.analyte.name])


def _starting(start: str, spellings: list[tuple[str, str]]) -> list[str]:
    """The shortest codes whose spellings start so."""
    first = bisect_left(spellings, (start,))
    fitting = takewhile(lambda pair: pair[0].startswith(start), spellings[first : first + 20 * _MOST_BY_CODE])
    return sorted((code for _, code in fitting), key=len)[:_MOST_BY_CODE]
