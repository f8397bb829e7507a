"""What MEDS codes mean. The standard fixes only birth and death, so these are the spellings of the common ETL tools."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ehr.readers.answers import NONE_KNOWN, PERSONAL, asks_for_identity, says_none
from ehr.readers.diagnoses import icd_code
from ehr.readers.mimic import icd
from ehr.readers.omop.vocabulary import concept_code
from ehr.readers.reading import Reading
from ehr.readers.rows import LeftOut
from ehr.readers.values import drug_code
from ehr.terminology.codes import ICD, system_of
from ehr.timeline.facts import Field

PREFIXES: dict[Field, str] = {
    "diagnoses": "DIAGNOSIS", "procedures": "PROCEDURE", "medications": "MEDICATION", "observations": "LAB"
}  # fmt: skip
# The codes that describe a subject or a visit, and not a fact.
ABOUT = (
    r"(?i)^(MEDS_BIRTH|MEDS_DEATH|FOLLOWED_UNTIL|AGE|PATIENT|ED_REGISTRATION|ED_OUT|VISIT_START|VISIT_END"
    r"|(HOSPITAL_)?(ADMISSION|DISCHARGE))(//|$)|^(GENDER|SEX|VISIT)/"
)
_FIELDS: dict[str, Field] = {
    **{prefix: field for field, prefix in PREFIXES.items()},
    **dict.fromkeys(("CONDITION", "DX"), "diagnoses"),
    **dict.fromkeys(("DRUG", "PRESCRIPTION", "INFUSION_START"), "medications"),
    **dict.fromkeys(("MEASUREMENT", "OBSERVATION", "VITAL", "VITALS", "SUBJECT_FLUID_OUTPUT"), "observations"),
}
_VOCABULARIES: dict[str, Field | None] = {
    **dict.fromkeys(("icd9cm", "icd10cm", "icd10"), "diagnoses"),
    **dict.fromkeys(("icd9proc", "icd10pcs", "cpt", "hcpcs"), "procedures"),
    **dict.fromkeys(("rxnorm", "rxnorm-extension", "ndc", "atc", "cvx"), "medications"),
    "loinc": "observations",
    "snomed": None,
}
_NO_FACT = re.compile(
    r"(TRANSFER_TO|ICU_ADMISSION|ICU_DISCHARGE|DRG|INFUSION_END|TIMELINE|CARE_SITE|MEDICATION//STOP|PROCEDURE//END"
    r"|LAB//SPECIMEN_COLLECTED)(/|$)"
)
_NOT_GIVEN = re.compile(r"(?i)\bnot\b|hold|held|stopped|removed|refused|delayed$|cancel|flushed")
_MIMIC_ITEM = re.compile(r"5[0-3]\d{3}|2[23]\d{4}")


class Described(NamedTuple):
    title: str | None = None
    parents: tuple[str, ...] = ()


class Meaning(NamedTuple):
    field: Field
    code: str
    unit: str | None = None
    answer: str | None = None  # a value that is a part of the code, as in RACE//WHITE


def _standard(text: str) -> str | None:
    """`ICD10CM/I50.9` and `LOINC//2160-0`, as OMOP names its vocabularies."""
    vocabulary, _, rest = text.partition("/")
    code = concept_code(
        vocabulary.upper().replace("RXNORM EXTENSION", "RxNorm Extension"), rest.lstrip("/").partition("//")[0]
    )
    return code if code and system_of(code) in _VOCABULARIES else None


def _drug(reading: Reading, codes: list[str], name: str | None) -> Meaning:
    return Meaning("medications", drug_code(reading, codes, name))


def _under_prefix(field: Field, parts: list[str], known: Described, reading: Reading) -> Meaning:
    """A code such as `DIAGNOSIS//ICD//10//I509`, `LAB//50912//mg/dL` or `MEDICATION//Heparin//Administered`."""
    parts = parts[1:] if parts[0] in ("START", "RESULT") and len(parts) > 1 else parts
    if parts[0] == "ICD" and len(parts) == 3 and field in ("diagnoses", "procedures") and parts[2] not in ("", "UNK"):
        return Meaning(field, icd(field, parts[2], parts[1]))
    if parts[0] in ("", "UNK", "ICD"):
        raise LeftOut("events with no code")
    named = _standard("//".join(parts))
    codes = [code for code in (named, *map(_standard, known.parents)) if code]
    rest = parts[2 if named and "/" not in parts[0] else 1 :]
    if field == "medications":
        if rest and _NOT_GIVEN.search(rest[-1]):
            raise LeftOut("drugs that were not given")
        return _drug(reading, codes, known.title if named or parts[0].isdigit() else parts[0])
    if field == "diagnoses":
        return Meaning(field, next(iter(codes), None) or icd_code(parts[0]) or f"meds:{parts[0]}")
    unit = rest[-1] if rest and rest[-1] != "UNK" and field == "observations" else None
    item = f"mimic:{parts[0]}" if _MIMIC_ITEM.fullmatch(parts[0]) else None
    return Meaning(field, item or next(iter(codes), f"meds:{parts[0]}"), unit)


def meaning(
    text: str, table: str, valued: bool, static: bool, listed: Mapping[str, Described], reading: Reading
) -> Meaning:
    """What another tool's code says. `table` is the OMOP table that it came from, where the dataset keeps that."""
    known, (prefix, *parts) = listed.get(text, Described()), text.split("//")
    if _NO_FACT.match(text):
        raise LeftOut("events that are no diagnosis, procedure, drug or result", prefix.partition("/")[0])
    code = _standard(text) if " " not in text.partition("/")[2] else None
    if parts and (field := _FIELDS.get(prefix.upper()) or ("procedures" if prefix == "HCPCS" and not code else None)):
        found = _under_prefix(field, parts, known, reading)
    elif code := code or next(filter(None, map(_standard, known.parents)), None):
        system, stated = system_of(code), _FIELDS.get(table.partition("_")[0].upper())
        field = _VOCABULARIES[system] or stated or ("observations" if valued else "diagnoses")
        field = stated if stated and system not in ICD else field
        found = _drug(reading, [code], known.title) if field == "medications" else Meaning(field, code)
    elif valued or static:
        if asks_for_identity(prefix):
            raise LeftOut(PERSONAL)
        last = parts[-1] if parts and parts[-1] != "UNK" else None
        name = "//".join([prefix, *parts[:-1]])
        found = (
            Meaning("observations", f"meds:{text}") if valued else Meaning("observations", f"meds:{name}", None, last)
        )
    else:
        raise LeftOut("events whose code is not understood", prefix[:40])
    if found.field != "observations" and (found.code in NONE_KNOWN or says_none(known.title or "")):
        raise LeftOut('entries that say "none known"')
    if found.field != "medications":
        reading.keep_title(found.code, known.title)
    return found
