"""One code for one treatment, whichever package, strength or spelling an export gives."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology

# fmt: off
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
_SALTS = {
    "acetate", "besylate", "bisulfate", "bitartrate", "bromide", "calcium", "citrate", "dihydrochloride", "disodium",
    "fumarate", "hcl", "hyclate", "hydrobromide", "hydrochloride", "magnesium", "maleate", "mesylate", "monohyd",
    "monohydrate", "na", "oxalate", "phosphate", "potassium", "propionate", "sod", "sodium", "succ", "succinate",
    "sulfate", "sulphate", "tartrate",
}
# fmt: on
# In these the salt is the drug: magnesium sulfate is not magnesium oxide.
_MINERALS = {"aluminum", "barium", "calcium", "ferric", "ferrous", "magnesium", "potassium", "sodium", "zinc"}
_ASIDES = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\*nf\*|\bnda\d+|\bp\.f\.|\bsliding scale")
_ORDER_SETS = re.compile(r"-[^-]*(?:protocol|withdrawal|heart failure|hyperkalemia).*")


@lru_cache(maxsize=1 << 16)
def drug_by_name(name: str) -> str | None:
    """The code of a drug's name, without its strength, form, salt and brand.

    >>> drug_by_name("MetFORMIN HCl XR (Glucophage XR) 500mg Tab"), drug_by_name("0.9% Sodium Chloride")
    ('drug:metformin', 'drug:sodium-chloride')
    """
    words = re.findall(
        r"[^\W_]+", _ASIDES.sub(" ", _ORDER_SETS.sub("", unicodedata.normalize("NFKC", name[:500]).lower()))
    )
    words = [word for word in words if word not in _FORMS and not re.match(r"\d", word)]
    if words and words[0] not in _MINERALS:
        words[1:] = [word for word in words[1:] if word not in _SALTS]
    return "drug:" + "-".join(dict.fromkeys(words)) if words else None


def ndc(text: str) -> str | None:
    """The 11-digit form of a package code. Exports write 0 for none, and spreadsheets drop leading zeros."""
    parts = text.strip().removesuffix(".0").split("-")
    widths = {1: (11,), 3: (5, 4, 2)}.get(len(parts))
    if not widths or not all(map(str.isdigit, parts)) or not "".join(parts).strip("0"):
        return None
    return "ndc:" + "".join(part.zfill(width) for part, width in zip(parts, widths, strict=True))


def treatment(codes: Iterable[str | None], name: str | None, terminology: Terminology) -> str | None:
    """The ATC code that a drug's codes lead to, else its name, else a code, and a package's code last."""
    given = sorted(filter(None, codes), key=lambda code: system_of(code) == "ndc")
    named = drug_by_name(name) if name else None
    for code in given:
        if atc := next((node for node in terminology.lineage(code) if system_of(node) == "atc"), None):
            return atc
    container = name and re.search(r"[^\W\d]", name)  # a name of which nothing is left, such as Vial
    chosen = named or (None if container else next(iter(given), None))
    return chosen and terminology.standard(chosen)
