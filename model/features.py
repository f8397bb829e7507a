"""What the encoder sees of an encounter, as sparse weighted columns. Fitted once in training, and saved with it."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from ehr.encounter import CodeField, Encounter, Record
from ehr.errors import Notice
from ehr.terminology.trees import Terminology
from ehr.terminology.units import stand_in, unit_of
from model.bags import Bags
from model.observations import Scale, Value, facts, in_unit, is_grade, number, plausibility, possible_readings
from model.revisions import main_revisions, translated

MIN_PATIENTS = 2
MIN_PATIENTS_FOR_VALUES = 5  # for a free text, and for the scale of a number
MAX_TOKENS = 20_000
MAX_NUMBERS = 1_000
PER_NUMBER = 4  # columns: the score, that it was measured, and how far it is above and below the usual range
_CACHED = 1 << 16
_DETAILS = {
    "unknown_codes": "Few or no training patients had these codes, so each counts as a broader code where there is one",
    "unknown_observations": "Too few training patients had these observations, so they were left out",
    "unknown_values": "The model does not know the values given for these observations, so they were left out",
    "unknown_units": "These observations were left out: their units cannot be converted to those used in training",
    "impossible_values": "These values are impossible in their units, so they were left out",
    "extreme_values": "These values came with no unit, and are extreme in the one that was assumed. They were used",
}


@dataclass(frozen=True)
class FeatureSettings:
    age_knots: Sequence[float] = (0, 2, 6, 12, 18, 30, 45, 60, 75, 90, 120)  # an age is shared between two of these
    number_weight: float = 0.3
    principal_weight: float = 0.5
    usual_codes: int = 6  # in a longer list each code weighs less, so that it does not drown the rest


class Reading(NamedTuple):
    """What one observation adds to a row. A known result has a `name` and a `score`, and a known finding a token."""

    columns: "array[int]"
    weights: "array[float]"
    name: str = ""
    score: float | None = None
    finding: str | None = None
    trouble: str | None = None  # the code of a notice
    advice: str = ""  # for the notice's detail


def token(kind: str, name: str, value: str = "") -> str:
    return f"{kind}\0{name}\0{value}"


def visible_fields(hidden: CodeField) -> list[CodeField]:
    fields: tuple[CodeField, ...] = ("diagnoses", "procedures")
    return [field for field in fields if field != hidden]


def _code_tokens(kind: str, line: Sequence[str]) -> list[str]:
    return [token(kind, node) for node in (line[-3:] if kind == "principal" else line)]


def _code_groups(encounter: Encounter, fields: Iterable[CodeField]) -> list[tuple[str, list[str]]]:
    """The kind and the codes of each group of codes."""
    groups: list[tuple[str, list[str]]] = []
    for field in fields:
        if codes := encounter.get(field):
            groups.append((field, codes))
            if field == "diagnoses" and encounter.get("diagnoses_ranked", True):
                groups.append(("principal", codes[:1]))
    return groups


def _stated_unit(name: str, unit: str, terminology: Terminology) -> str:
    return unit_of(name, unit) if terminology.edition > 1 else unit


def _value_token(name: str, value: Value) -> str:
    return token("text", name, value.strip().casefold()) if isinstance(value, str) else token("flag", name, str(value))


def _plain_tokens(encounter: Encounter, groups: Iterable[tuple[str, list[str]]]) -> list[str]:
    """The sex and the length of each list of codes."""
    tokens = [_length_token(kind, len(codes)) for kind, codes in groups if kind != "principal"]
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
        revisions: dict[str, str],
        settings: FeatureSettings,
    ) -> None:
        self.shares = tokens  # the share of the training patients who had each
        self.scales, self.terminology, self.fields = scales, terminology, visible_fields(hidden)
        self.revisions, self.settings = revisions, settings
        knots = len(settings.age_knots)
        self.first_column = {name: knots + PER_NUMBER * place for place, name in enumerate(scales)}
        first_token = knots + PER_NUMBER * len(scales)
        self.column = {name: column for column, name in enumerate(tokens, first_token)}
        self.size = first_token + len(tokens)
        self._names = {*scales, *(name.split("\0")[1] for name in tokens if name.startswith(("text", "flag")))}
        self.read = lru_cache(_CACHED)(self._read)
        self.standard = lru_cache(_CACHED)(self._standard)
        self.lineage = lru_cache(_CACHED)(lambda code: terminology.lineage(self.standard(code)))
        self._age = lru_cache(4096)(self._age_columns)
        self._codes = lru_cache(_CACHED)(self._code_columns)

    @classmethod
    def fit(
        cls, records: Iterable[Record], hidden: CodeField, terminology: Terminology, one_revision: bool = False
    ) -> "Features":
        """With `one_revision`, every ICD code is read in the revision that these records use most."""
        records = list(records)
        patients = defaultdict(list)
        for record in records:
            patients[record["patient_id"]].append(record)
        fields, settings = visible_fields(hidden), FeatureSettings()
        listed = Counter(code for record in records for field in fields for code in record.get(field, ()))
        revisions = main_revisions(listed, terminology) if one_revision else {}

        @lru_cache(_CACHED)
        def code_tokens(kind: str, code: str) -> list[str]:
            return _code_tokens(kind, terminology.lineage(translated(code, revisions, terminology, listed.__getitem__)))

        tokens: Counter[str] = Counter()
        measured: Counter[str] = Counter()
        readings: dict[str, Counter[tuple[float, str]]] = defaultdict(Counter)
        for encounters in patients.values():
            own, numbers = set(), set()
            for encounter in encounters:
                groups = _code_groups(encounter, fields)
                own.update(_plain_tokens(encounter, groups))
                own.update(*(code_tokens(kind, code) for kind, codes in groups for code in codes))
                for given, value, unit in facts(encounter):
                    name = terminology.analyte(given)
                    if isinstance(value, bool | str):
                        own.add(_value_token(name, value))
                    if not isinstance(value, bool) and (amount := number(value)) is not None:
                        numbers.add(name)
                        readings[name][amount, _stated_unit(given, unit, terminology)] += 1
            tokens.update(own)
            measured.update(numbers)
        for name in [name for name in tokens if name.startswith("text") and tokens[name] < MIN_PATIENTS_FOR_VALUES]:
            del tokens[name]
        shares = {name: tokens[name] / len(patients) for name in most_common(tokens, MIN_PATIENTS, MAX_TOKENS)}
        possible = {
            name: possible_readings(name, readings[name])
            for name in most_common(measured, MIN_PATIENTS_FOR_VALUES, MAX_NUMBERS)
        }
        scales = {name: Scale.fit(name, own) for name, own in possible.items() if own}
        return cls(shares, scales, hidden, terminology, revisions, settings)

    def state(self) -> dict[str, Any]:
        """Tokens and scales are lists, since their order sets the columns and a JSON object need not keep it."""
        return {
            "tokens": list(map(list, self.shares.items())),
            "scales": [{"name": name, **scale._asdict()} for name, scale in self.scales.items()],
            "revisions": self.revisions,
            "settings": asdict(self.settings),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], hidden: CodeField, terminology: Terminology) -> "Features":
        scales = {own["name"]: Scale(own["unit"], own["knots"], own["scores"]) for own in state["scales"]}
        settings = FeatureSettings(**state["settings"])
        return cls(dict(state["tokens"]), scales, hidden, terminology, state["revisions"], settings)

    def list_weight(self, codes: int) -> float:
        return math.sqrt(self.settings.usual_codes / codes) if codes > self.settings.usual_codes else 1.0

    def bags(self, encounters: Iterable[Encounter]) -> Bags:
        columns, weights, ends = array("i"), array("f"), array("i", [0])
        for encounter in encounters:
            groups = _code_groups(encounter, self.fields)
            if self.revisions:  # a code that is given in both revisions counts once
                groups = [(kind, list(dict.fromkeys(map(self.standard, codes)))) for kind, codes in groups]
            for kind, codes in groups:
                found = {column for code in codes for column in self._codes(kind, code)[0]}
                columns.extend(sorted(found))
                weight = self.settings.principal_weight if kind == "principal" else self.list_weight(len(codes))
                weights += array("f", [weight]) * len(found)
            for name in _plain_tokens(encounter, groups):
                if name in self.column:
                    columns.append(self.column[name])
                    weights.append(1)
            readings = self.readings(encounter)
            for reading in [*readings, self._age(encounter["age"])] if "age" in encounter else readings:
                columns += reading.columns
                weights += reading.weights
            ends.append(len(columns))
        return Bags(np.frombuffer(columns, np.int32), np.frombuffer(weights, np.float32), np.frombuffer(ends, np.int32))

    def readings(self, encounter: Encounter) -> list[Reading]:
        """Where two observations are of one analyte, the first counts."""
        return list({own.name: own for own in starmap(self.read, reversed(facts(encounter)))}.values())

    def unit_of(self, name: str, unit: str) -> str:
        """The unit that was given, or else the one that the name implies, or else the one that training had."""
        scale = self.scales.get(self.terminology.analyte(name))
        return _stated_unit(name, unit, self.terminology) or (scale.unit if scale else "")

    def unknown_codes(self, encounter: Encounter) -> list[str]:
        return [code for field in self.fields for code in encounter.get(field, ()) if not self._codes(field, code)[1]]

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
        details = dict(_DETAILS)
        for fact in facts(encounter):
            if (reading := self.read(*fact)).trouble:
                items[reading.trouble].append(fact[0])
                details[reading.trouble] += reading.advice
        return [{"code": code, "detail": details[code], "items": names} for code, names in items.items() if names]

    @cached_property
    def _divided(self) -> set[str]:
        """The codes under which training had finer ones."""
        coded = (name.split("\0") for name in self.shares if name.startswith(tuple(self.fields)))
        return {node for _, code, _ in coded for node in self.terminology.lineage(code)[1:]}

    def _standard(self, code: str) -> str:
        """The code in the ICD revision that the model knows. A translation is no finer than training's codes."""

        def share(node: str) -> float:
            return max(self.shares.get(token(field, node), 0) for field in self.fields)

        node = translated(code, self.revisions, self.terminology, share)
        known = next(filter(share, self.terminology.lineage(node)), node)
        return node if node == code or known in self._divided else known

    def _age_columns(self, age: float) -> Reading:
        knots = self.settings.age_knots
        below, share = divmod(float(np.interp(age, knots, range(len(knots)))), 1)
        return Reading(array("i", [int(below), min(int(below) + 1, len(knots) - 1)]), array("f", [1 - share, share]))

    def _code_columns(self, kind: str, code: str) -> tuple[list[int], bool]:
        """The columns of the code and its ancestors, and whether the code has its own."""
        tokens = _code_tokens(kind, self.lineage(code))
        return [self.column[name] for name in tokens if name in self.column], tokens[0] in self.column

    def _read(self, given: str, value: Value, unit: str) -> Reading:
        """True and 1 are one key in the cache, so they must read alike: as a flag or a number, whichever is known."""
        name, found, advice = self.terminology.analyte(given), dict[int, float](), ""
        if name not in self.scales and self.terminology.edition > 1 and type(value) in (int, float):
            other = stand_in(given, float(value), unit)  # urea for urea nitrogen, or the reverse
            if other and other[0] in self.scales:
                return self._read(*other)
        own = _value_token(name, bool(value) if value in (0, 1) else value)
        if own in self.column:
            found[self.column[own]] = 1
        doubt: str | None = None
        score, trouble = None, "unknown_values" if name in self._names else "unknown_observations"
        if (scale := self.scales.get(name)) and (amount := number(value)) is not None:
            assumed = scale.unit if is_grade(value) else self.unit_of(given, unit)
            if (converted := in_unit(given, amount, assumed, scale.unit)) is None:
                return Reading(array("i"), array("f"), trouble="unknown_units")
            status, likely = plausibility(given, value, assumed)
            advice = f". Is {given} in {likely}?" if likely else ""
            if status == "impossible":
                return Reading(array("i"), array("f"), trouble="impossible_values", advice=advice)
            doubt = "extreme_values" if status == "extreme" and not unit else None
            score = scale.score(converted)
            for column, part in enumerate((score, 1, max(score - 1, 0), max(-score - 1, 0)), self.first_column[name]):
                if part:
                    found[column] = self.settings.number_weight * part
            score += scale.beyond(converted)
        # Where training only ever saw a flag set, false says what leaving it out says.
        understood = bool(found) or (value == 0 and _value_token(name, True) in self.column)
        finding = own if own in self.column else None
        return Reading(
            array("i", found),
            array("f", found.values()),
            name,
            score,
            finding,
            doubt if understood else trouble,
            advice,
        )


def most_common(counts: Counter[str], least: int, most: int) -> Sequence[str]:
    return sorted((name for name in counts if counts[name] >= least), key=lambda name: (-counts[name], name))[:most]
