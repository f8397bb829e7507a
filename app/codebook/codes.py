"""Searches for codes, and describes them."""

import math
from collections import Counter
from functools import lru_cache
from itertools import chain
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from app.codebook import labels
from app.codebook.choices import Added, Choices
from app.codebook.stored import KINDS, Kind, Stored
from app.codebook.words import words
from app.indexing.serving import ServingState
from ehr.counterparts import REVISIONS, category_in
from ehr.terminology import analytes
from ehr.terminology.codes import normalize
from ehr.terminology.units import normal_unit

_MOST_WORDS = 12
_MOST_CORRECTED = 4
_QUALIFIERS = words(
    "acute chronic mild moderate severe left right bilateral recurrent suspected possible probable likely known new "
    "onset stable advanced early longstanding controlled uncontrolled poorly well decompensated compensated attack"
)
_CLOSE = 1.8  # the cost up to which a match of all the words beats one without the qualifiers
_STORED_FIRST = 0.3  # the bonus of a common code for first place, too small to put a specific code before a general one
_STORED_AFTER = 3  # its bonus for the later places


class Described(TypedDict):
    """`label` is the title, or else words made from the code. `category` is what related diagnoses share.
    `categories` has its category in each revision of ICD, where there is just one, so that diagnoses pair across them.

    `count` is how often stored encounters list it or a code under it. A result has its commonest `form`, the `units`
    in which it may be given, the stored ones first, and the `values` that several patients have as text.
    `assumed_unit` is the unit in which the model reads a bare number.
    """

    code: str
    title: str | None
    label: str
    category: str
    categories: list[str]
    count: int | None
    form: NotRequired[Literal["number", "boolean", "text"]]
    units: NotRequired[list[str]]
    assumed_unit: NotRequired[str]
    values: NotRequired[list[str]]


def _is_range(code: str) -> bool:
    return code.startswith("icd") and "-" in code


class Codebook:
    """One revision's codes. Each table is built when it is first needed."""

    def __init__(self, serving: ServingState, least: int = 1, before: "Codebook | None" = None) -> None:
        self.population, self._stored = serving.population, Stored(serving.population, serving.terminology, least)
        self.terminology, self.retriever = self._stored.terminology, serving.model and serving.model.retriever
        unchanged = before and before._added.concepts is self.terminology.added
        self._added: Added = before._added if before and unchanged else Added(self.terminology.added)
        self._choices = lru_cache(len(KINDS))(lambda kind: Choices(kind, self._stored, self._added, self.label))

    def label(self, code: str) -> str:
        title = self.terminology.title
        if own := title(code):
            return own
        if (match := analytes.find(code)) and match.unit:  # `temperature_f` may be given in Celsius
            return match.analyte.title
        if above := next(filter(None, map(title, self.terminology.lineage(code))), None):
            return f"{above} ({code.partition(':')[2]})"
        return labels.spelt_out(code)

    def _count(self, code: str, kinds: tuple[Kind, ...]) -> int:
        standard = self.terminology.standard(code)
        counts = (self._stored.counts(kind) for kind in kinds)
        return sum(own[code] or own[standard] for own in counts)

    def describe(self, name: str, kinds: tuple[Kind, ...] = KINDS) -> Described:
        forms = self._stored.forms(name) if "observations" in kinds else Counter()
        try:
            code = name if name in self._stored.counts("observations") else normalize(name)
        except ValueError:  # an outcome's or an observation's name need be no code
            code = name
        item: Described = {
            "code": code,
            "title": self.terminology.title(code),
            "label": self.label(code),
            "category": self.terminology.levels(code).category,
            "categories": sorted({category_in(code, revision, self.terminology) for revision in REVISIONS}),
            "count": self._count(code, kinds) or forms.total(),
        }
        match = analytes.find(self.terminology.standard(code)) if "observations" in kinds else None
        if forms or match:
            ordered = [form for form, _ in forms.most_common()] or ["number"]
            item["form"] = "boolean" if ordered[0] == "boolean" else "text" if ordered[0] == "text" else "number"
            units = [form.removeprefix("number").strip() for form in ordered if form.startswith("number")]
            known = set(map(normal_unit, units))
            more = match.analyte.units if match and item["form"] == "number" else ()
            item["units"] = [*(units if forms else ()), *(unit for unit in more if normal_unit(unit) not in known)]
            if self.retriever and (assumed := self.retriever.features.unit_of(code, "")):
                item["assumed_unit"] = assumed
            if "text" in forms:
                item["values"] = self._stored.values(code)
        return item

    def _costs(self, typed: str, kinds: tuple[Kind, ...]) -> dict[str, float]:
        """If no name has all the words, qualifiers such as `mild` are left out, and then the spelling is corrected."""
        every, spelt = list(map(self._choices, kinds)), words(typed)[:_MOST_WORDS]
        found = [pair for own in every for pair in chain(own.by_code(typed), own.by_words(spelt), own.by_name(typed))]
        plain = [word for word in spelt if word not in _QUALIFIERS]
        if plain != spelt and min((cost for _, cost in found), default=math.inf) > _CLOSE:
            found += [(code, cost + _CLOSE) for own in every for code, cost in own.by_words(plain)]
        if not found and len(plain) <= _MOST_CORRECTED:
            found = [pair for own in every for pair in own.by_words(own.corrected(plain))]
        return dict(sorted(found, key=lambda pair: -pair[1]))

    def _ranked(self, typed: str, kinds: tuple[Kind, ...], ranges: bool) -> list[str]:
        costs = {code: cost for code, cost in self._costs(typed, kinds).items() if ranges or not _is_range(code)}
        tables = [self._stored.counts(kind) for kind in kinds]
        counts = {code: sum(table[code] for table in tables) for code in costs}

        def cost(code: str, preference: float) -> tuple[float, str]:
            commonness = 1 - 1 / (1 + math.log1p(counts[code]))  # from 0 to 1
            return costs[code] - preference * commonness, code

        first = min(costs, key=lambda code: cost(code, _STORED_FIRST), default=None)
        return sorted(costs, key=lambda code: (code != first, cost(code, _STORED_AFTER)))

    def find(self, typed: str, kind: Kind | None, limit: int, ranges: bool = True) -> list[Described]:
        """The plainest match comes first. After it, codes that are common in the store move up."""
        kinds = (kind,) if kind else KINDS
        if typed.strip():
            codes = self._ranked(typed, kinds, ranges)
        else:
            leading = chain.from_iterable(self._stored.leading(own)[:limit] for own in kinds)
            codes = sorted(dict.fromkeys(leading), key=lambda code: -self._count(code, kinds))
        return [self.describe(code, kinds) for code in codes[:limit]]


_latest: dict[int, Codebook] = {}


def codebook(serving: ServingState, least: int = 1) -> Codebook:
    """`least` is the smallest count of which the caller may know."""
    book = _latest.get(least)
    retriever = serving.model and serving.model.retriever
    if not book or book.population is not serving.population or book.retriever is not retriever:
        book = _latest[least] = Codebook(serving, least, book)
    return book
