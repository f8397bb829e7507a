"""Finding a drug's ingredients in its name or its NDC, by the tables made from the FDA's NDC Directory.

An ingredient is a substance without its salt, in lower-case words: `metoprolol`, `potassium chloride`.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from ehr.terminology.shipped import table

# The kinds of name. A minor ingredient, such as a salt or a solvent, counts only where a name has no other.
INGREDIENT, BRAND, MINOR = "ingredient", "brand", "minor"
LONGEST = 6  # words in a name
_SHORTEST_START = 7  # letters that may stand for an ingredient, as in "sulfamethox"
_ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]| for .*")
_NEGATED = re.compile(r"\b\w+[- ]free\b|\b(without|w/o) \w+")
_NO_TREATMENT = re.compile(
    r"\b(\w*flush(es)?|dwell|lock|heplock|priming|diluent|catheter clearance|line (care|patency)|kvo|tko|mini bag)\b"
    r"|^iso osmotic (dextrose|sodium chloride)$|^syringe \d* ?\d* ?(sodium chloride|iso osmotic|ns$|sw$|chemo$)"
)

_FLUSH_ALONE = re.compile(r"flush|hep\W?lock|diluent|syringe", re.IGNORECASE)


class Name(NamedTuple):
    kind: str
    ingredients: tuple[str, ...]


def _plain(text: str) -> str:
    """Lower case, without accents or apostrophes, and with a strength set off from the word before it."""
    text = re.sub("[\u0300-\u036f'\u2019]", "", unicodedata.normalize("NFKD", text[:500]).lower())
    return re.sub(r"(?<=[a-z]{5})(?=\d)", " ", text.replace("sulph", "sulf"))


def words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", _plain(text))


def code_of(ingredients: Iterable[str]) -> str:
    return "drug:" + "-".join(ingredients).replace(" ", "-")


def class_code(title: str) -> str:
    """The code of an established pharmacologic class (EPC)."""
    return "epc:" + "-".join(words(title))


def title_of(ingredient: str) -> str:
    """
    >>> title_of("polymyxin b"), title_of("folic acid")
    ('Polymyxin B', 'Folic acid')
    """
    text = re.sub(r"\b[a-z]\d*\b|\bcovid\b", lambda word: word[0].upper(), ingredient)
    return text[:1].upper() + text[1:]


class Formulary:
    def __init__(self, names: Mapping[str, Name]) -> None:
        self.names = names

    @cached_property
    def _single(self) -> list[str]:
        return sorted(name for name, (kind, _) in self.names.items() if kind == INGREDIENT and " " not in name)

    def _completed(self, start: str) -> Name | None:
        """The one ingredient that starts so."""
        place = bisect_left(self._single, start)
        fitting = {self.names[name] for name in self._single[place : place + 3] if name.startswith(start)}
        return fitting.pop() if len(fitting) == 1 and len(start) >= _SHORTEST_START else None

    def _found(self, text: str) -> list[Name]:
        """The names in the text, from the left, each as long as it can be."""
        found, rest = [], words(text)
        while rest:
            lengths = range(min(LONGEST, len(rest)), 1, -1)
            length = next((length for length in lengths if " ".join(rest[:length]) in self.names), 1)
            name = self.names.get(" ".join(rest[:length])) or self._completed(rest[0])
            found.append(name or Name("", ()))
            rest = rest[length:]
        return found

    def essential(self, ingredients: Iterable[str]) -> tuple[str, ...]:
        """In order, without the minor ones where there are others, and without `insulin` beside `insulin lispro`."""
        every = set(ingredients)
        major = {one for one in every if one not in self.names or self.names[one].kind != MINOR}
        kept = major or every - {"water"} or every
        return tuple(sorted(one for one in kept if not any(other.startswith(f"{one} ") for other in kept)))

    def ingredients(self, name: str) -> tuple[str, ...]:
        """Text in brackets, or a brand after the first word, counts only if the rest of the name has no drug."""
        text = _NEGATED.sub(" ", _plain(name))
        for part in dict.fromkeys([_ASIDE.sub(" ", text), text]):
            found = self._found(part)
            generic = any(kind == INGREDIENT for kind, _ in found)
            kept = [one for place, one in enumerate(found) if not (generic and place and one.kind == BRAND)]
            if ingredients := self.essential(each for one in kept for each in one.ingredients):
                return ingredients
        return ()

    def is_flush(self, name: str) -> bool:
        """Whether the name is of a flush or a diluent, which is no treatment. A fluid that is given by itself is."""
        ingredients = self.ingredients(name)
        if not _NO_TREATMENT.search(" ".join(words(name))):
            return ingredients == ("water",)
        active = [one for one in ingredients if self.names.get(one, Name("", ())).kind != MINOR]
        return set(active) <= {"heparin", "alteplase", "sodium citrate"} and bool(
            ingredients or _FLUSH_ALONE.search(name)
        )

    def code(self, name: str) -> str | None:
        """The code of the name's ingredients. A flush keeps that word, so that its code says what it is."""
        ingredients = (*self.ingredients(name), *(["flush"] if self.is_flush(name) else []))
        return code_of(ingredients) if ingredients else None


@cache
def shipped() -> Formulary:
    return Formulary({name: Name(kind, tuple(rest)) for name, kind, *rest in table("drug_names")})


def product(code: str) -> str | None:
    """The `drug:` code of an NDC. Its first nine digits name the product, and the last two the package."""
    digits = code.removeprefix("ndc:")
    row = table("ndc").get(digits[:9]) if len(digits) in (9, 11) else None
    return f"drug:{row[0]}" if row else None


@cache
def classes() -> dict[str, str]:
    """The class of each ingredient that has one, both as codes."""
    return {code_of([ingredient]): class_code(title) for ingredient, title in table("drug_classes")}


@cache
def class_titles() -> dict[str, str]:
    return {class_code(title): title for _, title in table("drug_classes")}
