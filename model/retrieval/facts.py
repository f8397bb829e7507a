"""An encounter's stated facts, as the score compares them. A fact is a 32-bit key and a value of one byte.

A key is the number of its part, above a hash of the fact's name, so a code that training never saw still matches.
A code's or a finding's value is its weight, which grows with its rarity. A result's is its normal score.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from ehr.encounter import CodeField, Encounter
from ehr.history import History
from model.features import Features, token
from model.observations import Value, facts
from model.retrieval.earlier import HistoryFeatures

PARTS = ("diagnoses", "procedures", "age", "sex", "results", "findings", "history", "treatment", "outcome")
DIAGNOSES, PROCEDURES, AGE, SEX, RESULTS, FINDINGS, HISTORY, TREATMENT, OUTCOME = range(len(PARTS))
HASH_BITS = 28
STEPS_PER_WEIGHT = 16
MEDIAN, STEPS_PER_DEVIATION = 128, 24  # a result's value is MEDIAN + STEPS_PER_DEVIATION * its normal score
CHILD, ADULT = 13, 18  # a child is under the first age, and an adult is at least the second
_CACHED = 1 << 16

Facts = dict[int, int]  # values by key


@dataclass(frozen=True)
class FactSettings:
    """A code counts at each level of its tree, by these weights times that node's rarity."""

    code: float = 0.7  # shared among the nodes below the category
    category: float = 1.0
    block: float = 0.4
    earlier_decay: float = 0.6  # for each encounter since a code of the history was last listed
    earlier_floor: float = 0.3  # what is left of its weight in the end
    earlier_facts: int = 128  # the weightiest are kept
    unusual: float = 1.28  # the normal score beyond which lie the highest and the lowest tenth of the training values


class CodeFacts(NamedTuple):
    """One diagnosis or procedure. `keys` runs from the code itself up to its category."""

    facts: Facts
    keys: tuple[int, ...]
    unseen: tuple[int, ...]  # those of the keys that training never saw
    as_principal: int  # the key of having come for its category
    rarity: float
    category_rarity: float


def key(part: int, name: str) -> int:
    return part << HASH_BITS | xxh3_64_intdigest(name.encode()) >> 64 - HASH_BITS


def term(key: int, value: int = 0) -> int:
    """The name under which the index lists a fact's holders. Those of one result stand in order of its value."""
    return key << 8 | value


IS_CHILD, IS_ADULT = term(key(AGE, "child")), term(key(AGE, "adult"))


def _weight(weight: float) -> int:
    return min(max(round(STEPS_PER_WEIGHT * weight), 1), 255)


def _rarity(share: float) -> float:
    return math.log(1 + 1 / share)


class FactReader:
    def __init__(self, features: Features, earlier: HistoryFeatures, settings: FactSettings) -> None:
        self.features, self.earlier, self.settings = features, earlier, settings
        self._unseen = min(features.shares.values(), default=1) / 2  # rarer than anything that training kept
        self.code = lru_cache(_CACHED)(self._code)
        self.observation = lru_cache(_CACHED)(self._observation)
        self._earlier = lru_cache(_CACHED)(self._earlier_code)
        self._sexes = {sex: {key(SEX, sex): STEPS_PER_WEIGHT} for sex in ("female", "male", "other")}

    def codes(self, encounter: Encounter, field: CodeField) -> list[CodeFacts]:
        """None of the field that holds the labels, which the ranking must not read."""
        return [self.code(field, code) for code in encounter.get(field, ())] if field in self.features.fields else []

    def read(self, encounter: Encounter) -> tuple[Facts, list[int]]:
        """The encounter's facts, and the terms by which a search can find it: its codes, age and unusual results."""
        found = dict(self._sexes.get(encounter.get("sex", ""), ()))
        diagnoses = self.codes(encounter, "diagnoses")
        # Diagnoses that are the labels are no facts to compare, but they still decide who is comparable.
        keys = {own for code in encounter.get("diagnoses", ()) for own in self.code("diagnoses", code).keys}
        for code in diagnoses:
            found |= code.facts
        if diagnoses and encounter.get("diagnoses_ranked", True):
            found[diagnoses[0].as_principal] = 0
            keys.add(diagnoses[0].as_principal)
        for code in self.codes(encounter, "procedures"):
            found |= code.facts
            keys.add(code.keys[0])
        terms, age = list(map(term, keys)), encounter.get("age", math.nan)
        terms += [IS_CHILD] if age < CHILD else [IS_ADULT] if age >= ADULT else []
        for fact in reversed(facts(encounter)):  # of two values of one analyte, the first counts
            own_facts, own_terms = self.observation(*fact)
            found |= own_facts
            terms += own_terms
        return found, terms

    def read_history(self, history: History) -> Facts:
        """What was listed lately weighs most."""
        floor, decay, weights = self.settings.earlier_floor, self.settings.earlier_decay, dict[int, float]()
        for field, codes in history.codes.items():
            for code, (_, last) in codes.items():
                recency = floor + (1 - floor) * decay ** (history.encounters - last)
                for own, rarity in self._earlier(field, code).items():
                    if (weight := rarity * recency) > weights.get(own, 0):
                        weights[own] = weight
        kept = sorted(sorted(weights), key=weights.__getitem__, reverse=True)[: self.settings.earlier_facts]
        return {own: _weight(weights[own]) for own in kept}

    def rarity(self, name: str) -> float:
        """Of one of the features' tokens, among the training patients."""
        return _rarity(self.features.shares.get(name, self._unseen))

    def earlier_rarity(self, field: CodeField, code: str) -> float:
        return max(self._earlier(field, code).values(), default=0)

    def _code(self, field: CodeField, code: str) -> CodeFacts:
        part, settings = PARTS.index(field), self.settings
        standard = self.features.standard(code)
        line, levels = self.features.terminology.lineage(standard), self.features.terminology.levels(standard)
        below = line[: line.index(levels.category)]
        weights = {node: settings.code / len(below) for node in below} | {levels.category: settings.category}
        keys = tuple(key(part, node) for node in weights)
        if levels.block in line:
            weights.setdefault(levels.block, settings.block)
        rarities = {node: self.rarity(token(field, node)) for node in weights}
        own = {key(part, node): _weight(weight * rarities[node]) for node, weight in weights.items()}
        principal = key(part, token("principal", levels.category))
        unseen = tuple(key(part, node) for node in weights if token(field, node) not in self.features.shares)
        return CodeFacts(own, keys, unseen, principal, rarities[line[0]], rarities[levels.category])

    def _observation(self, name: str, value: Value, unit: str) -> tuple[Facts, list[int]]:
        reading = self.features.read(name, value, unit)
        if reading.score is not None:
            own, steps = (
                key(RESULTS, reading.name),
                min(max(round(MEDIAN + STEPS_PER_DEVIATION * reading.score), 0), 255),
            )
            return {own: steps}, [term(own, steps)] if abs(reading.score) >= self.settings.unusual else []
        if reading.finding:
            return {key(FINDINGS, reading.finding): _weight(self.rarity(reading.finding))}, []
        return {}, []

    def _earlier_code(self, field: CodeField, code: str) -> dict[int, float]:
        """Rarities by key. A model that learnt nothing of histories goes by the codes' rarity in encounters."""
        shares = self.earlier.shares or self.features.shares
        return {key(HISTORY, node): _rarity(shares.get(node, self._unseen)) for node in self.earlier.nodes(field, code)}
