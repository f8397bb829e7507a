"""The products of the FDA's NDC Directory, reduced to ingredients, their names and their classes.

`scripts/drug_tables.py` makes the shipped tables this way, and `nearcase terminology add` reads a newer download.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ehr.terminology import formulary, shipped
from ehr.terminology.drugs import ndc, without_salt
from ehr.terminology.formulary import BRAND, INGREDIENT, LONGEST, MINOR, Formulary, Name, code_of, words
from ehr.terminology.trees import Concept, built_in

# fmt: off
COLUMNS = (
    "PRODUCTNDC", "PRODUCTTYPENAME", "PROPRIETARYNAME", "NONPROPRIETARYNAME", "DOSAGEFORMNAME", "ROUTENAME",
    "MARKETINGCATEGORYNAME", "SUBSTANCENAME", "PHARM_CLASSES",
)
# fmt: on
_MOST_INGREDIENTS = 4  # a longer list is a vitamin mixture, a vaccine or a cosmetic
_LEAST_PRODUCTS = 10  # an unapproved substance with fewer is most often a flavour or a herb
_AGREEMENT = 0.7  # the share of a brand's products that must hold its ingredients
_CLASS = re.compile(r"(?:^|(?<=\],))\s*([^\[\]]*?) \[EPC\]")
_NO_DRUG = re.compile(r"allergenic|homeopathic", re.IGNORECASE)
_NO_INGREDIENT = re.compile(r"\b(POLLEN|ION|CATION|ANTIGEN)\b")
# fmt: off
_MINOR = {
    "acetic acid", "air", "alcohol", "aluminum", "balanced crystalloid", "benzyl alcohol", "calcium", "citric acid",
    "dextrose", "iron", "lactated ringers", "magnesium", "phosphorus", "potassium", "sodium", "sodium chloride",
    "sodium lactate", "sucrose", "tromethamine", "water", "zinc",
}
# fmt: on


class Product(NamedTuple):
    """A row of product.txt, in the order of `COLUMNS`."""

    ndc: str
    kind: str
    brand: str
    generic: str
    form: str
    route: str
    category: str
    substances: str
    classes: str

    @property
    def approved(self) -> bool:
        return self.category.startswith(("NDA", "ANDA", "BLA"))


class Directory(NamedTuple):
    names: dict[str, Name]
    classes: dict[str, str]  # ingredient: the title of its class
    products: dict[str, str]  # an NDC of nine digits: its `drug:` code


def _listed_names() -> dict[str, tuple[str, ...]]:
    names: dict[str, tuple[str, ...]] = {}
    for ingredients, others in shipped.rows("drug_names"):
        own = tuple(ingredients.split(" + "))
        names |= {one: (one,) for one in own} | {" ".join(words(name)): own for name in others.split(", ") if name}
    return names


def _listed_classes() -> dict[str, str]:
    return {one: title for title, ingredients in shipped.rows("drug_classes") for one in ingredients.split(", ")}


def _substances(product: Product) -> list[tuple[str, str]]:
    """Each substance's whole name, and its name without the salt."""
    names = (re.sub(r"\(.*|,.*", "", name) for name in product.substances.split(";") if not _NO_INGREDIENT.search(name))
    spelt = [own for own in map(words, names) if len("".join(own)) > 2 and len(own) <= LONGEST]
    return [(" ".join(own), " ".join(without_salt(own))) for own in spelt]


def _ingredient_names(products: list[Product]) -> dict[str, Name]:
    listed = {one: (one,) for one in _listed_classes()} | _listed_names()
    names, uses = dict(listed), Counter(dict.fromkeys(listed, _LEAST_PRODUCTS))
    for product in products:
        for whole, bare in _substances(product):
            own = listed.get(whole) or listed.get(bare) or (bare,)
            names |= {name: own for name in (whole, bare) if name not in names}
            uses[own[0]] += _LEAST_PRODUCTS if product.approved else 1
    major = {one for one, count in uses.items() if count >= _LEAST_PRODUCTS and one not in _MINOR}
    return {name: Name(MINOR if major.isdisjoint(own) else INGREDIENT, own) for name, own in names.items()}


def _ordinary_words(products: list[Product]) -> set[str]:
    """Words that do not identify a brand: those of forms, routes, classes and diseases, and those after many brands."""
    following = defaultdict(set)
    for first, *rest in filter(None, (words(product.brand) for product in products)):
        for word in rest:
            following[word].add(first)
    texts = {f"{product.form} {product.route} {product.classes}" for product in products}
    texts.add("fallback grow keeps navy option physician plan react target today trace")
    texts |= {concept.title or "" for system in ("icd9cm", "icd10cm") for concept in built_in(system).values()}
    return {word for word, brands in following.items() if len(brands) > 3} | {w for text in texts for w in words(text)}


def _brands(contents: dict[Product, tuple[str, ...]], known: Formulary) -> dict[str, Name]:
    """A brand is a product's name or its first word, where nearly all the products so named share ingredients."""
    ordinary = _ordinary_words(list(contents))
    seen: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    eligible = set()
    for product, ingredients in contents.items():
        own, names = words(product.brand), []
        if own and len(own[0]) > 3 and own[0].isalpha() and own[0] not in ordinary:
            names.append(own[0])
        if 1 < len(own) < 4 and not all(word in ordinary or len(word) < 3 or word.isdigit() for word in own):
            names.append(" ".join(own))
        for name in names:
            seen[name][ingredients] += 1
        if (product.approved or "OTC" not in product.kind) and not known.ingredients(product.brand):
            eligible.update(names)
    brands = {}
    for brand, counts in seen.items():
        base = min(counts, key=lambda own: (len(own), -counts[own], own))
        agreeing = sum(count for own, count in counts.items() if {*base} <= {*own})
        if brand in eligible and agreeing >= _AGREEMENT * counts.total() and not {*base} <= _MINOR:
            brands[brand] = Name(BRAND, base)
    return {brand: name for brand, name in brands.items() if " " not in brand or brands.get(brand.split()[0]) != name}


def _classes(contents: dict[Product, tuple[str, ...]]) -> dict[str, str]:
    """One class for each ingredient. Of several, it is the one with the most members."""
    own: dict[str, set[str]] = defaultdict(set)
    shared: dict[str, set[str]] = defaultdict(set)
    for product, ingredients in contents.items():
        if ";" not in product.substances and len(ingredients) == 1:
            own[ingredients[0]].update(_CLASS.findall(product.classes))
    for product, ingredients in contents.items():  # what is sold only in combination has the class that is left over
        lacking = [one for one in ingredients if one not in own]
        left = set(_CLASS.findall(product.classes)).difference(*(own[one] for one in ingredients if one in own))
        if len(lacking) == len(left) == 1 and len(ingredients) == product.substances.count(";") + 1:
            shared[lacking[0]] |= left
    members = Counter(title for titles in own.values() for title in titles)
    found = {one: titles for one, titles in (shared | own).items() if titles and one not in _MINOR}
    best = {one: min(titles, key=lambda title: (-members[title], title)) for one, titles in found.items()}
    return best | _listed_classes()


def condense(rows: Iterable[Product]) -> Directory:
    products = [row for row in rows if not _NO_DRUG.search(f"{row.kind} {row.category} {row.classes}")]
    known = Formulary(_ingredient_names(products))
    contents, codes = {}, {}
    for product in products:
        own = known.essential(one for whole, _ in _substances(product) for one in known.names[whole].ingredients)
        # A kit may list only its solvent, and a fluid or a vaccine is known by its name and not by its contents.
        by_name = {*own} <= _MINOR or "VACCINE" in product.kind or "RINGER" in product.brand.upper()
        if by_name or len(own) > _MOST_INGREDIENTS:
            own = known.ingredients(product.brand) or known.ingredients(product.generic)
        if 0 < len(own) <= _MOST_INGREDIENTS and (code := ndc(product.ndc)):
            contents[product] = own
            flush = any(map(known.is_flush, (product.brand, product.generic)))
            codes[code.removeprefix("ndc:")] = code_of([*own, "flush"] if flush else own)
    return Directory(_brands(contents, known) | dict(known.names), _classes(contents), codes)


def additions(directory: Directory) -> Iterator[Concept]:
    """What a download has beyond the shipped tables, as concepts."""
    old = formulary.shipped().names
    for name, (kind, own) in directory.names.items():
        if name not in old and kind != MINOR and own != (name,) and code_of([name]) != code_of(own):
            yield Concept(code_of([name]), maps_to=code_of(own))
        elif name not in old and kind == INGREDIENT:
            yield Concept(code_of(own), formulary.title_of(name))
    for ingredient, title in directory.classes.items():
        if code_of([ingredient]) not in formulary.classes():
            yield Concept(code_of([ingredient]), parent=formulary.class_code(title))
    for title in sorted(set(directory.classes.values()) - set(formulary.class_titles().values())):
        yield Concept(formulary.class_code(title), title)
    for digits, code in directory.products.items():
        if formulary.product(digits) != code:
            yield Concept(f"ndc:{digits}", maps_to=code)
