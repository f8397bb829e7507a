"""The codes that a person can pick and the words for them: the stored ones first, and then the terminology's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from typing import Literal, NotRequired, cast, get_args

from typing_extensions import TypedDict

from app.codebook import labels
from app.codebook.search import Entry, entry, matching
from app.indexing.serving import ServingState
from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.trees import Concept, built_in

Kind = Literal["diagnoses", "procedures", "medications", "observations"]
KINDS: tuple[Kind, ...] = get_args(Kind)
_SHIPPED = ("icd10cm", "icd9cm")
_stored_entry = lru_cache(1 << 17)(entry)


class Described(TypedDict):
    """`label` is the title, or else words made from the code. `category` is what related diagnoses share."""

    code: str
    title: str | None
    label: str
    category: str


class Found(Described):
    """`count` is how often stored encounters list it or a code under it. An observation has its commonest `form`."""

    count: int
    form: NotRequired[Literal["number", "boolean", "text"]]
    units: NotRequired[list[str]]


def _is_range(code: str) -> bool:
    return system_of(code) in ICD and "-" in code


def _broadest_first(concepts: Mapping[str, Concept]) -> list[Entry]:
    """A concept that only maps to another, such as one of a drug's many NDCs, comes last."""
    titled = [concept for concept in concepts.values() if concept.title]
    titled.sort(key=lambda c: (bool(c.maps_to), _is_range(c.code), len(c.code), c.code))
    return [entry(concept.code, concept.title or "") for concept in titled]


@cache
def _shipped(system: str) -> list[Entry]:
    return _broadest_first(built_in(system))


class Codebook:
    """One revision's codes. Each table is built when it is first needed."""

    def __init__(self, serving: ServingState, before: "Codebook | None" = None) -> None:
        self.population, self.terminology = serving.population, serving.terminology
        added = self.terminology.added
        self._added: Callable[[], list[Entry]] = cache(lambda: _broadest_first(added))
        if before and before.terminology.added is added:
            self._added = before._added
        self._tables: dict[Kind | None, tuple[Counter[str], list[Entry]]] = {}

    def _listed(self, *kinds: str) -> Iterator[tuple[str, str, str, int]]:
        """A count of 0 is what a deleted encounter leaves, and its codes must not outlive it."""
        return ((*key, amount) for key, amount in self.population.amounts.items() if amount and key[0] in kinds)

    @cached_property
    def _members(self) -> dict[str, list[str]]:
        members = defaultdict(list)
        for _, code, _, _ in sorted(self._listed("medications"), key=lambda drug: (-drug[3], drug[1])):
            if title := self.terminology.title(code):
                for node in self.terminology.lineage(code):
                    members[node].append(title)
        return dict(members)

    @cached_property
    def _forms(self) -> dict[str, list[str]]:
        forms = defaultdict(list)
        for _, name, form, _ in sorted(self._listed("observations"), key=lambda result: (-result[3], result[2])):
            forms[name].append(form)
        return dict(forms)

    def label(self, code: str) -> str:
        title = self.terminology.title
        if own := title(code):
            return own
        if code in self._members:
            return labels.by_members(self._members[code])
        if above := next(filter(None, map(title, self.terminology.lineage(code))), None):
            return f"{above} ({code.partition(':')[2]})"
        return labels.spelt_out(code)

    def describe(self, name: str) -> Described:
        code = name
        if name not in self._forms:
            with suppress(ValueError):  # an outcome's or an observation's name need be no code
                code = normalize(name)
        category = self.terminology.levels(code).category
        return {"code": code, "title": self.terminology.title(code), "label": self.label(code), "category": category}

    def _stored(self, kind: Kind | None) -> tuple[Counter[str], list[Entry]]:
        """The commonest first. Of the codes above them that no encounter lists, only categories keep their place."""
        if kind not in self._tables:
            counts: Counter[str] = Counter()
            leading = set()
            for field, code, _, amount in self._listed(*([kind] if kind else KINDS)):
                line = () if field == "observations" else self.terminology.lineage(code)
                for node in {code, *line}:
                    counts[node] += amount
                leading |= {code, self.terminology.levels(code).category} if field == "diagnoses" else {code}
            order = sorted(counts, key=lambda code: (code not in leading, -counts[code], -len(code), code))
            self._tables[kind] = counts, [_stored_entry(code, self.label(code)) for code in order]
        return self._tables[kind]

    def _candidates(self, typed: str, kind: Kind | None) -> Iterator[str]:
        counts, stored = self._stored(kind)
        systems = list(dict.fromkeys(map(system_of, counts)))
        shipped = [system for system in dict.fromkeys([*systems, *_SHIPPED]) if system in ICD]
        if kind not in (None, "diagnoses"):
            shipped = []
        for code in _whole_codes(typed, systems or shipped):
            if code in counts or (system_of(code) in shipped and code in built_in(system_of(code))):
                yield code
        yield from matching(typed, stored)
        if not typed.strip():
            return
        for code in matching(typed, self._added()):
            # The user's table does not say what kind of thing a concept is, but its system does.
            own = {system_of(code), system_of(self.terminology.standard(code))}
            if not kind or not own.isdisjoint([*systems, *shipped]):
                yield code
        for system in shipped:
            yield from matching(typed, _shipped(system))

    def find(self, typed: str, kind: Kind | None, limit: int, ranges: bool = True) -> list[Found]:
        """A whole code first, then the stored ones by how common they are, then the rest from the broadest."""
        counts = self._stored(kind)[0]
        found: dict[str, Found] = {}
        for code in self._candidates(typed, kind):
            if code in found or (_is_range(code) and not ranges):
                continue
            found[code] = item = cast(Found, {**self.describe(code), "count": counts[code]})
            if forms := self._forms.get(code):
                item["form"] = "boolean" if forms[0] == "boolean" else "text" if forms[0] == "text" else "number"
                item["units"] = [form.removeprefix("number").strip() for form in forms if form.startswith("number")]
            if len(found) == limit:
                break
        return list(found.values())


def _whole_codes(typed: str, systems: Iterable[str]) -> Iterator[str]:
    for code in [typed] if ":" in typed else (f"{system}:{typed}" for system in systems):
        with suppress(ValueError):
            yield normalize(code)


_latest: list[Codebook] = []


def codebook(serving: ServingState) -> Codebook:
    before = next(iter(_latest), None)
    if before and before.population is serving.population:
        return before
    book = Codebook(serving, before)
    _latest[:] = [book]
    return book
