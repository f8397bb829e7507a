"""What the drug table says of a code, once the drugs in the user's tables have been added to it."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from ehr.terminology import formulary
from ehr.terminology.codes import system_of
from ehr.terminology.formulary import BRAND, INGREDIENT, Formulary, Name, code_of

if TYPE_CHECKING:
    from ehr.terminology.trees import Concept

DRUG_SYSTEMS = ("drug", "ndc", "epc")
_CACHED = 1 << 16


def _name(code: str) -> str:
    return " ".join(formulary.words(code.partition(":")[2]))


class Medications:
    """A `drug:` code is read as a name, so `drug:lasix` and `drug:furosemide-iv` are `drug:furosemide`."""

    def __init__(self, added: Mapping[str, "Concept"]) -> None:
        self._added = added
        self.named = lru_cache(_CACHED)(self._named)
        self.ingredients = lru_cache(_CACHED)(self._ingredients)

    @cached_property
    def _own(self) -> list["Concept"]:
        return [concept for code, concept in self._added.items() if code.startswith("drug:")]

    @cached_property
    def formulary(self) -> Formulary:
        names = dict(formulary.shipped().names)
        new = [(_name(concept.code), concept.maps_to) for concept in self._own if _name(concept.code) not in names]
        names |= {name: Name(INGREDIENT, (name,)) for name, target in new if name and not target}
        known = Formulary(names)
        brands = {name: known.ingredients(target[5:]) for name, target in new if target and target[:5] == "drug:"}
        return Formulary(names | {name: Name(BRAND, own) for name, own in brands.items() if own})

    @cached_property
    def _mapped(self) -> dict[str, str]:
        """The user's mappings of other names of a drug, such as `drug:lasix`, where those names agree."""
        targets = defaultdict(set)
        for own in self._own:
            if own.maps_to and system_of(own.maps_to) != "drug":
                targets[self.standard(own.code)].add(own.maps_to)
        return {code: min(to) for code, to in targets.items() if len(to) == 1}

    @cached_property
    def mapped_titles(self) -> dict[str, str]:
        """For each code to which the user maps a known drug, that drug's title."""
        titles = ((own.maps_to, self.title(self.standard(own.code))) for own in reversed(self._own) if own.maps_to)
        return {target: title for target, title in titles if title}

    def _named(self, name: str) -> str | None:
        return self.formulary.code(name)

    def _ingredients(self, code: str) -> tuple[str, ...]:
        names = self.formulary.ingredients(code[5:]) if system_of(code) == "drug" and not self.is_flush(code) else ()
        return tuple(code_of([name]) for name in names)

    def is_flush(self, code: str) -> bool:
        return system_of(code) == "drug" and (self.named(code[5:]) or "").endswith((":flush", "-flush"))

    def standard(self, code: str) -> str:
        """The code of the ingredients of a name or an NDC, whatever the user has mapped them to."""
        system, _, value = code.partition(":")
        if system == "ndc":
            return formulary.product(code) or code
        return (self.named(value) if system == "drug" else None) or code

    def target(self, code: str) -> str | None:
        """The next step towards a standard code. The user's mapping of a product holds for its packages."""
        if system_of(code) == "ndc" and len(code) == len("ndc:") + 11 and code[:-2] in self._added:
            return code[:-2]
        if (standard := self.standard(code)) != code:
            return standard
        return self._mapped.get(code)

    def parent(self, code: str) -> str | None:
        own = formulary.classes().get(code)
        return "drug:insulin" if own and code.startswith("drug:insulin-") else own

    def title(self, code: str) -> str | None:
        if system_of(code) == "epc":
            return formulary.class_titles().get(code)
        if self.is_flush(code):
            return formulary.title_of(_name(code))
        return " / ".join(formulary.title_of(_name(part)) for part in self.ingredients(code)) or None
