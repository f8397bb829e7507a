"""OMOP's vocabularies, by the names that they have here."""

import re

from ehr.terminology.codes import normalize
from ehr.terminology.drugs import ndc

_SYSTEMS = {"CPT4": "cpt", "RxNorm Extension": "rxnorm-extension"}


def concept_code(vocabulary: str, code: str) -> str | None:
    """`ICD10CM` and `I50.23` are `icd10cm:I50.23`. ICD-9 procedures are written without their dot, as MIMIC does."""
    system = _SYSTEMS.get(vocabulary) or re.sub(r"[^a-z0-9_.-]+", "-", vocabulary.lower()).lstrip("0123456789_.-")
    if system == "ndc":
        return ndc(code) if len(code) != 9 else f"ndc:{code}"
    if not system or not code.strip():
        return None
    return normalize(f"{system}:{code.replace('.', '') if system == 'icd9proc' else code}")
