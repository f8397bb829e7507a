"""What the encoder sees of an encounter, as sparse weighted columns. Fitted once in training, and saved with it."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from ehr.encounter import CodeField, Encounter, Record
from ehr.errors import Notice
from ehr.terminology.trees import Terminology
from model.bags import Bags
from model.observations import Scale, Value, facts, in_unit, number

MIN_PATIENTS = 2
MIN_PATIENTS_FOR_VALUES = 5  # for a free text, and for the scale of a number
MAX_TOKENS = 20_000
MAX_NUMBERS = 1_000
AGE_KNOTS = (0, 2, 6, 12, 18, 30, 45, 60, 75, 90, 120)  # the first columns: an age is shared between two knots
PER_NUMBER = 4  # columns: the score, that it was measured, and how far it is above and below the usual range
NUMBER_WEIGHT = 0.3
_PRINCIPAL_WEIGHT = 0.5
_USUAL_CODES = 6  # in a longer list each code weighs less, so that it does not drown the rest
_CACHED = 1 << 16
_DETAILS = {
    "unknown_codes": "Too few training patients had these codes. Each counts through any known ancestor",
    "unknown_observations": "Too few training patients had these observations, so they were left out",
    "unknown_values": "The model does not know the values given for these observations, so they were left out",
    "unknown_units": "These observations were left out: their units cannot be converted to those used in training",
}


class Reading(NamedTuple):
    """What one observation adds to a row."""

    columns: "array[int]"
    weights: "array[float]"
    score: float = 0.0
    trouble: str | None = None  # the code of the notice, if it was left out


def token(kind: str, name: str, value: str = "") -> str:
    return f"{kind}\0{name}\0{value}"


def visible_fields(hidden: CodeField) -> list[CodeField]:
    fields: tuple[CodeField, ...] = ("diagnoses", "procedures")
    return [field for field in fields if field != hidden]


def _code_tokens(kind: str, code: str, terminology: Terminology) -> list[str]:
    line = terminology.lineage(code)
    return [token(kind, node) for node in (line[-3:] if kind == "principal" else line)]


def _code_groups(encounter: Encounter, fields: Iterable[CodeField]) -> list[tuple[str, list[str], float]]:
    """The kind, codes and weight of each group of codes."""
    groups: list[tuple[str, list[str], float]] = []
    for field in fields:
        if codes := encounter.get(field):
            groups.append((field, codes, min(1, _USUAL_CODES / len(codes)) ** 0.5))
            if field == "diagnoses" and encounter.get("diagnoses_ranked", True):
                groups.append(("principal", codes[:1], _PRINCIPAL_WEIGHT))
    return groups


def _value_token(name: str, value: Value) -> str:
    return token("text", name, value.strip().casefold()) if isinstance(value, str) else token("flag", name, str(value))


def _plain_tokens(encounter: Encounter, groups: Iterable[tuple[str, list[str], float]]) -> list[str]:
    """The sex and the length of each list of codes."""
    tokens = [_length_token(kind, len(codes)) for kind, codes, _ in groups if kind != "principal"]
    return tokens if (sex := encounter.get("sex", "unknown")) == "unknown" else [*tokens, token("sex", sex)]


def _length_token(field: str, length: int) -> str:
    return token("length", field, str(min(length, 8 + min(length, 40) // 8)))


class Features:
    """The columns are the age knots, then `PER_NUMBER` for each scale, then one for each token."""

    def __init__(
        self,
        tokens: dict[str, float],
        scales: dict[str, Scale],
        hidden: CodeField,
        terminology: Terminology,
    ) -> None:
        self.shares = tokens  # the share of the training patients who had each
        self.scales, self.terminology, self.fields = scales, terminology, visible_fields(hidden)
        self.first_column = {name: len(AGE_KNOTS) + PER_NUMBER * place for place, name in enumerate(scales)}
        first_token = len(AGE_KNOTS) + PER_NUMBER * len(scales)
        self.column = {name: column for column, name in enumerate(tokens, first_token)}
        self.size = first_token + len(tokens)
        self._names = {*scales, *(name.split("\0")[1] for name in tokens if name.startswith(("text", "flag")))}
        self.read = lru_cache(_CACHED)(self._read)
        self._codes = lru_cache(_CACHED)(self._code_columns)

    @classmethod
    def fit(cls, records: Iterable[Record], hidden: CodeField, terminology: Terminology) -> "Features":
        patients = defaultdict(list)
        for record in records:
            patients[record["patient_id"]].append(record)
        code_tokens = lru_cache(_CACHED)(lambda kind, code: _code_tokens(kind, code, terminology))
        fields = visible_fields(hidden)
        tokens: Counter[str] = Counter()
        measured: Counter[str] = Counter()
        readings: dict[str, Counter[tuple[float, str]]] = defaultdict(Counter)
        for encounters in patients.values():
            own, numbers = set(), set()
            for encounter in encounters:
                groups = _code_groups(encounter, fields)
                own.update(_plain_tokens(encounter, groups))
                own.update(*(code_tokens(kind, code) for kind, codes, _ in groups for code in codes))
                for name, value, unit in facts(encounter):
                    if isinstance(value, bool | str):
                        own.add(_value_token(name, value))
                    if not isinstance(value, bool) and (amount := number(value)) is not None:
                        numbers.add(name)
                        readings[name][amount, unit] += 1
            tokens.update(own)
            measured.update(numbers)
        for name in [name for name in tokens if name.startswith("text") and tokens[name] < MIN_PATIENTS_FOR_VALUES]:
            del tokens[name]
        shares = {name: tokens[name] / len(patients) for name in _top(tokens, MIN_PATIENTS, MAX_TOKENS)}
        scales = {
            name: Scale.fit(name, readings[name]) for name in _top(measured, MIN_PATIENTS_FOR_VALUES, MAX_NUMBERS)
        }
        return cls(shares, scales, hidden, terminology)

    def state(self) -> dict[str, Any]:
        """Lists, as the order sets the columns and a JSON object need not keep it."""
        scales = [[name, *scale] for name, scale in self.scales.items()]
        return {"tokens": list(map(list, self.shares.items())), "scales": scales}

    @classmethod
    def from_state(cls, state: dict[str, Any], hidden: CodeField, terminology: Terminology) -> "Features":
        scales = {name: Scale(*scale) for name, *scale in state["scales"]}
        return cls(dict(state["tokens"]), scales, hidden, terminology)

    def bags(self, encounters: Iterable[Encounter]) -> Bags:
        columns, weights, ends = array("i"), array("f"), array("i", [0])
        for encounter in encounters:
            groups = _code_groups(encounter, self.fields)
            for kind, codes, weight in groups:
                found = {column for code in codes for column in self._codes(kind, code)[0]}
                columns.extend(sorted(found))
                weights += array("f", [weight]) * len(found)
            for name in _plain_tokens(encounter, groups):
                if name in self.column:
                    columns.append(self.column[name])
                    weights.append(1)
            readings = list(starmap(self.read, facts(encounter)))
            for reading in [*readings, _age(encounter["age"])] if "age" in encounter else readings:
                columns += reading.columns
                weights += reading.weights
            ends.append(len(columns))
        return Bags(np.frombuffer(columns, np.int32), np.frombuffer(weights, np.float32), np.frombuffer(ends, np.int32))

    def unknown_codes(self, encounter: Encounter) -> list[str]:
        return [code for field in self.fields for code in encounter.get(field, ()) if not self._codes(field, code)[1]]

    def novelty(self, encounter: Encounter) -> float:
        """The share of the diagnosis categories that training lacked, or of the procedures' if diagnoses are hidden."""
        field, levels = self.fields[0], self.terminology.levels
        categories = {levels(code).category for code in encounter.get(field, ())}
        return sum(token(field, category) not in self.shares for category in categories) / max(len(categories), 1)

    def usable(self, encounter: Encounter) -> bool:
        return (
            "age" in encounter
            or token("sex", encounter.get("sex", "")) in self.column
            or any(self._codes(field, code)[0] for field in self.fields for code in encounter.get(field, ()))
            or any(self.read(*fact).columns for fact in facts(encounter))
        )

    def notices(self, encounter: Encounter) -> list[Notice]:
        """Whatever `bags` could not use in full."""
        items = defaultdict(list, unknown_codes=self.unknown_codes(encounter))
        for fact in facts(encounter):
            if trouble := self.read(*fact).trouble:
                items[trouble].append(fact[0])
        return [{"code": code, "detail": _DETAILS[code], "items": names} for code, names in items.items() if names]

    def _code_columns(self, kind: str, code: str) -> tuple[list[int], bool]:
        """The columns of the code and its ancestors, and whether the code has its own."""
        tokens = _code_tokens(kind, code, self.terminology)
        return [self.column[name] for name in tokens if name in self.column], tokens[0] in self.column

    def _read(self, name: str, value: Value, unit: str) -> Reading:
        """True and 1 are one key in the cache, so they must read alike: as a flag or a number, whichever is known."""
        found: dict[int, float] = {}
        own = _value_token(name, bool(value) if value in (0, 1) else value)
        if own in self.column:
            found[self.column[own]] = 1
        score, trouble = 0.0, "unknown_values" if name in self._names else "unknown_observations"
        if (scale := self.scales.get(name)) and (amount := number(value)) is not None:
            if (converted := in_unit(name, amount, unit, scale.unit)) is None:
                return Reading(array("i"), array("f"), trouble="unknown_units")
            score = scale.score(converted)
            for column, part in enumerate((score, 1, max(score - 1, 0), max(-score - 1, 0)), self.first_column[name]):
                if part:
                    found[column] = NUMBER_WEIGHT * part
        # Where training only ever saw a flag set, false says what leaving it out says.
        understood = bool(found) or (value == 0 and _value_token(name, True) in self.column)
        return Reading(array("i", found), array("f", found.values()), score, None if understood else trouble)


@lru_cache(4096)
def _age(age: float) -> Reading:
    below, share = divmod(float(np.interp(age, AGE_KNOTS, range(len(AGE_KNOTS)))), 1)
    columns = [int(below), min(int(below) + 1, len(AGE_KNOTS) - 1)]
    return Reading(array("i", columns), array("f", [1 - share, share]))


def _top(counts: Counter[str], least: int, most: int) -> Sequence[str]:
    return sorted((name for name in counts if counts[name] >= least), key=lambda name: (-counts[name], name))[:most]
