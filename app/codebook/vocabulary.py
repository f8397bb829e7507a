"""The shipped names of diagnoses, procedures, drugs and results, indexed for the search when first needed."""

import re
from collections.abc import Iterator
from functools import cache

from app.codebook.search import Index, Term
from app.codebook.words import JOINING, words
from ehr.terminology import analytes, formulary, shipped
from ehr.terminology.trees import built_in

EVERYDAY = -0.6  # the cost of a name in our own lists, which beats an equal title
_INCLUDED = 0.1
_DEEPER = 0.01  # for each character of a code, so that of two equal titles the broader comes first
_RANGE = 0.7
# Codes of pregnancy, newborns, external causes and history repeat the names of diseases, and are seldom what is meant.
_SELDOM = {
    "icd10cm": re.compile(r"[OPQV-Z]|T(3[6-9]|[45]\d|6[0-5])"),
    "icd9cm": re.compile(r"6[3-7]|7[4-7]|9[6-8]|[EV]"),
}
_SELDOM_COST = 0.5
_MANIFESTATION = 1.5  # such a code only ever follows that of the underlying disease
_PAIR = re.compile(r"([\w-]+) and ([\w-]+)(?:, unspecified)?")  # as in "Hypo-osmolality and hyponatremia"
_HALF = 0.3
_LISTS = {"diagnosis_names": ("icd10cm", "icd9cm"), "procedure_names": ("icd10pcs", "icd9proc")}
_LONGEST_PHRASE = 5


def _everyday(system: str) -> Iterator[Term]:
    """The shorthand and lay names in our own lists. The commonest come first, and win a tie."""
    for name, systems in _LISTS.items():
        for names, *codes in shipped.rows(name) if system in systems else ():
            for code in codes[systems.index(system)].split():
                yield from (Term(f"{system}:{code}", one, EVERYDAY) for one in names.split(", "))


def code_cost(code: str) -> float:
    """How much less likely a code is to be meant than its name alone suggests."""
    system, _, value = code.partition(":")
    seldom = system in _SELDOM and _SELDOM[system].match(value)
    if "-" in value and system.startswith("icd"):
        return _RANGE + _SELDOM_COST * bool(seldom)
    return _DEEPER * min(len(value), 8) + _SELDOM_COST * bool(seldom)


def _titles(system: str) -> Iterator[Term]:
    """Leaves out seven-character codes, which repeat their parents' words. The store's own index has those in use."""
    if system in _SELDOM:
        titles = ((code, concept.title or "") for code, concept in built_in(system).items())
    else:
        titles = ((f"{system}:{value}", title) for value, title in shipped.table(system))
    for code, title in titles:
        if "-" in code or len(code.partition(":")[2].replace(".", "")) < 7:
            cost = code_cost(code) + _MANIFESTATION * ("classified elsewhere" in title)
            yield Term(code, title, cost)
            if pair := _PAIR.fullmatch(title):
                yield from (Term(code, half, cost + _HALF) for half in pair.groups())
    for value, name in shipped.table("icd10cm_terms") if system == "icd10cm" else ():
        yield Term(f"{system}:{value}", name, code_cost(f"{system}:{value}") + _INCLUDED)


@cache
def exact(system: str) -> dict[tuple[str, ...], str]:
    """The code of each everyday name."""
    return {tuple(words(name)): code for code, name, _ in reversed(list(_everyday(system)))}


@cache
def icd(system: str) -> Index:
    return Index([*_everyday(system), *_titles(system)])


@cache
def icd_codes(system: str) -> list[tuple[str, str]]:
    """Each code without its dot and with it, sorted."""
    values = (code.partition(":")[2] for code in built_in(system)) if system in _SELDOM else None
    return sorted((value.replace(".", ""), value) for value in values or (row[0] for row in shipped.table(system)))


@cache
def drugs() -> Index:
    """Ingredients by all their names, and classes. Solvents and flavours, which have no class, are left out."""
    terms = [Term(code, title, 2 * _INCLUDED) for code, title in formulary.class_titles().items()]
    for name, (kind, ingredients) in formulary.shipped().names.items():
        code = formulary.code_of(sorted(ingredients))
        if code in formulary.classes() or kind != formulary.MINOR:
            terms.append(Term(code, name, _INCLUDED * ((name,) != ingredients) + 0.5 * (len(ingredients) > 1)))
    terms += [Term(code, name, EVERYDAY) for code, names in shipped.rows("class_names") for name in names.split(", ")]
    return Index(terms)


@cache
def results() -> Index:
    return Index(Term(one.name, name, EVERYDAY) for one in analytes.every() for name in (one.title, *one.synonyms))


@cache
def _phrases() -> dict[tuple[str, ...], list[list[str]]]:
    """For each everyday name, all the names on its line, the formal one first."""
    phrases: dict[tuple[str, ...], list[list[str]]] = {}
    for names, *_ in (row for name in _LISTS for row in shipped.rows(name)):
        spelt = list(map(words, names.split(", ")))
        for name in spelt:
            phrases.setdefault(tuple(name), spelt)
    return phrases


def other_names(typed: list[str]) -> list[list[str]]:
    return [name for name in _phrases().get(tuple(typed), ()) if name != typed]


def formal(typed: list[str]) -> list[str]:
    """The words with each piece of shorthand written out.

    >>> formal(["ckd3"]), formal(["severe", "copd"])
    (['chronic', 'kidney', 'disease', '3'], ['severe', 'chronic', 'obstructive', 'pulmonary', 'disease'])
    """
    phrases = _phrases()
    written: list[str] = []
    glued = (re.fullmatch(r"([a-z]{2,})(\d[a-z]?)", word) for word in typed)
    parts = (
        found.groups() if found and (word,) not in phrases else [word] for word, found in zip(typed, glued, strict=True)
    )
    rest = [word for part in parts for word in part]
    while rest:
        lengths = range(min(_LONGEST_PHRASE, len(rest)), 0, -1)
        length = next((length for length in lengths if tuple(rest[:length]) in phrases), 0)
        known = length and not (length == 1 and rest[0] in JOINING)
        written += phrases[tuple(rest[:length])][0] if known else rest[:1]
        rest = rest[length or 1 :]
    return written
