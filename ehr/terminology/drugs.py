"""One code for one treatment, whichever package, strength or spelling an export gives."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ehr.terminology import formulary
from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology

# fmt: off
# These are dropped only from a name in which the table finds no ingredient.
_FORMS = {
    "actuat", "actuation", "aerosol", "amp", "ampule", "and", "auto", "bag", "cap", "caps", "capsule", "capsules",
    "cartridge", "chewable", "coated", "cr", "cream", "day", "delayed", "disintegrating", "dose", "dr", "drip", "drop",
    "drops", "dry", "ec", "elixir", "enema", "enteric", "er", "extended", "film", "for", "g", "gel", "gm", "hfa",
    "hour", "hr", "im", "immediate", "in", "infusion", "inh", "inhalation", "inhaler", "inj", "injectable", "injection",
    "injector", "ir", "iu", "iv", "jelly", "la", "liquid", "lotion", "mcg", "mdi", "meq", "metered", "mg", "ml", "mmol",
    "nasal", "neb", "odt", "oint", "ointment", "ophth", "ophthalmic", "oral", "otic", "pack", "packet", "patch", "pca",
    "pen", "pf", "po", "powder", "prefilled", "premix", "product", "rectal", "release", "sl", "soln", "solution",
    "spray", "sr", "sublingual", "supp", "suppository", "supps", "susp", "suspension", "syringe", "syrup", "system",
    "tab", "tablet", "tablets", "tabs", "topical", "transdermal", "ug", "unit", "units", "unt", "vial", "viscous", "w",
    "wafer", "with", "xl", "xr",
}
_HYDRATES = {
    "anhydrous", "dihydrate", "hemihydrate", "heptahydrate", "hexahydrate", "hydrate", "monohyd", "monohydrate",
    "pentahydrate", "sesquihydrate", "tetrahydrate", "trihydrate",
}
_SALTS = _HYDRATES | {
    "acetate", "acetonide", "alafenamide", "alfa", "aspartate", "axetil", "benzathine", "benzoate", "besylate",
    "bisulfate", "bitartrate", "bromide", "butyrate", "calcium", "camsylate", "carbonate", "chloride", "cilexetil",
    "citrate", "cypionate", "decanoate", "diacetate", "dihydrochloride", "dimaleate", "dimeglumine", "dimesylate",
    "diphosphate", "dipotassium", "dipropionate", "disodium", "disoproxil", "ditosylate", "edisylate", "enanthate",
    "epolamine", "erbumine", "ethanolate", "ethylsuccinate", "etexilate", "fumarate", "furoate", "gluconate", "hcl",
    "hemifumarate", "hippurate", "hyclate", "hydrobromide", "hydrochloride", "lactate", "lactobionate", "magnesium",
    "malate", "maleate", "mandelate", "medoxomil", "meglumine", "mesylate", "methylsulfate", "mofetil",
    "monohydrochloride", "mononitrate", "na", "nitrate", "olamine", "oxalate", "palmitate", "pamoate", "phosphate",
    "pidolate", "pivalate", "polacrilex", "polistirex", "potassium", "propanediol", "propionate", "proxetil",
    "recombinant", "saccharate", "sod", "sodium", "stearate", "strontium", "succ", "succinate", "sulfate", "tartrate",
    "tosylate", "trifenatate", "trisodium", "tromethamine", "valerate", "xinafoate", "zinc",
}
# After these the salt is the drug: magnesium sulfate is not magnesium oxide.
_MINERALS = {
    "aluminum", "ammonium", "barium", "benzyl", "bismuth", "calcium", "chromic", "cupric", "dimethyl", "ethyl",
    "ferric", "ferrous", "gallium", "isosorbide", "magnesium", "manganese", "methyl", "monomethyl", "potassium",
    "silver", "sodium", "strontium", "trisodium", "zinc",
}
# fmt: on
_ASIDES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\*nf\*|\bnda\d+|\bp\.f\.|\bsliding scale", re.IGNORECASE)
_ATC = re.compile(r"[ABCDGHJLMNPRSV][01][0-9](?:[A-Z](?:[A-Z](?:[0-9]{2})?)?)?|V20", re.IGNORECASE)


def without_salt(words: Sequence[str]) -> list[str]:
    """A substance's words without the salt, the water of crystallisation, or a molecular weight."""
    dropped = _HYDRATES if words and words[0] in _MINERALS else _SALTS
    return [*words[:1], *(word for word in words[1:] if word not in dropped and not re.fullmatch(r"\d{3,}", word))]


@lru_cache(maxsize=1 << 16)
def _by_words(name: str) -> str | None:
    words = formulary.words(_ASIDES.sub(" ", name[:500]))
    kept = without_salt([word for word in words if word not in _FORMS and not word[0].isdigit()])
    return formulary.code_of(dict.fromkeys(kept)) if kept else None


@lru_cache(maxsize=1 << 16)
def drug_by_name(name: str) -> str | None:
    """The code of a name's ingredients or, where it has no known one, of its words without strength, form and salt.

    >>> drug_by_name("MetFORMIN HCl XR (Glucophage XR) 500mg Tab"), drug_by_name("Lasix"), drug_by_name("Zorbex 5 mg")
    ('drug:metformin', 'drug:furosemide', 'drug:zorbex')
    """
    return formulary.shipped().code(name) or _by_words(name)


def is_flush(name: str) -> bool:
    """Whether the name is of a flush or a diluent, for which `treatment` gives None."""
    return formulary.shipped().is_flush(name)


def is_atc(text: str) -> bool:
    """Whether a text with no system is an ATC code. `D50`, `D10W` and `B12` are names of drugs."""
    return bool(_ATC.fullmatch(text)) and not formulary.shipped().ingredients(text)


def ndc(text: str) -> str | None:
    """The 11-digit form of a package code, or the 9-digit form of a product's.

    Exports write 0 for none, and spreadsheets drop leading zeros.
    """
    parts = text.strip().removesuffix(".0").split("-")
    widths = {1: (11,), 2: (5, 4), 3: (5, 4, 2)}.get(len(parts))
    if not widths or not all(map(str.isdigit, parts)) or not "".join(parts).strip("0"):
        return None
    return "ndc:" + "".join(part.zfill(width) for part, width in zip(parts, widths, strict=True))


def treatment(codes: Iterable[str | None], name: str | None, terminology: Terminology) -> str | None:
    """The code under which a drug is stored. It is None for a flush, a diluent or a container.

    The first of these is taken: the ATC code to which a code leads, the ingredients in the name, those of an NDC,
    the name's words, and a code, a package's last.
    """
    given = sorted(filter(None, codes), key=lambda code: system_of(code) == "ndc")
    spelt = _by_words(name) if name else None
    named = spelt if spelt in terminology.added else name and terminology.drugs.named(name)
    if named and not terminology.treatments(named):
        return None
    for code in given:
        if atc := next((node for node in terminology.lineage(code) if system_of(node) == "atc"), None):
            return atc
    listed = next((code for code in given if system_of(terminology.standard(code)) == "drug"), None)
    container = name and re.search(r"[^\W\d]", name)  # a name of which nothing is left, such as Vial
    chosen = named or listed or spelt or (None if container else next(iter(given), None))
    return terminology.standard(chosen) if chosen and terminology.treatments(chosen) else None
