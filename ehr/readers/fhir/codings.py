"""FHIR's codings and values, as codes and observations."""

import re
from functools import lru_cache
from typing import Any

from ehr.readers.assemble import LONGEST_ANSWER, quantity
from ehr.readers.fhir.resources import CodeableConcept, Coding, Quantity, Result
from ehr.readers.numbers import number
from ehr.readers.reading import Reading
from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.drugs import ndc

_OID = "urn:oid:2.16.840.1.113883.6."
# Tried in order on the system's URL in lower case. Producers spell the URLs of one system in many ways.
_SYSTEMS = {
    "icd10pcs": rf"icd-?10-?pcs|procedure-icd10|cms\.gov/medicare/coding/icd10$|{_OID}4$",
    "icd9proc": rf"procedure-icd9|icd-?9-?(cm.)?proc|{_OID}104$",
    "icd10cm": rf"icd-?10-?cm|diagnosis-icd10|{_OID}90$",
    "icd9cm": rf"icd-?9(?!\d)|{_OID}(103|2|42)$",
    "icd10": rf"icd-?10(?!\d)|{_OID}3$",
    "snomed": rf"snomed|{_OID}96$",
    "loinc": rf"loinc|{_OID}1$",
    "rxnorm": rf"rxnorm|{_OID}88$",
    "atc": rf"\batc\b|{_OID}73$",
    "ndc": rf"\bndc\b|{_OID}69$",
    "cpt": rf"\bcpt4?\b|{_OID}12$",
    "hcpcs": rf"hcpcs|{_OID}285$",
    "mimic": r"mimic-d-(lab)?items$",
    "": r"nullflavor|data-absent-reason",
}
_PREFERRED = {
    "diagnoses": ("icd10cm", "icd9cm", "icd10", "snomed"),
    "procedures": ("icd10pcs", "icd9proc", "cpt", "hcpcs", "snomed"),
    "observations": ("loinc", "snomed"),
}
_IDENTIFYING = re.compile(
    r"\b(name|address|street|city|zip|postal|postcode|phone|telephone|e-?mail|birth|identifier|id|mrn|ssn|contact)\b"
    r"|record number|social security|loinc:(56799-0|45392-8|45394-4|54125-0|21112-8|42077-8|45396-9|76435-7)\b",
    re.IGNORECASE,
)


@lru_cache(maxsize=1 << 12)
def system_name(url: str) -> str:
    """An unknown system is named by its URL: `http://example.org/labs` is `example.org.labs`."""
    url = url.strip().lower()[:500]
    name = next((name for name, pattern in _SYSTEMS.items() if re.search(pattern, url)), None)
    spelt = re.sub(r"[^a-z0-9_-]+", ".", re.sub(r"^(https?://(www\.)?|urn:)", "", url)).strip(".")
    return name if name is not None else spelt if spelt[:1].isalpha() else f"local.{spelt}".strip(".")


def code_of(coding: Coding, field: str) -> str | None:
    system, code = system_name(coding.get("system", "")), coding.get("code", "").strip()
    if not system or not code:
        return None
    if field == "procedures" and system in ("icd9cm", "icd9proc"):  # one URL serves both volumes of ICD-9-CM
        system, code = "icd9proc", code.replace(".", "") or code
    if system in ICD:
        code = code.rstrip("†*+!") or code
    return ndc(code) if system == "ndc" else normalize(f"{system}:{code}")


def concept_code(concept: CodeableConcept, field: str, reading: Reading) -> str | None:
    """The code in the most useful system, or the text where there is no coding."""
    preferred = _PREFERRED[field]
    coded = [(code, coding) for coding in concept.get("coding", ()) if (code := code_of(coding, field))]
    if not coded:
        text = " ".join(concept.get("text", "").lower().split())
        return f"text:{text[:200]}" if text else None
    code, coding = min(coded, key=lambda pair: (*preferred, system_of(pair[0])).index(system_of(pair[0])))
    reading.keep_title(code, coding.get("display") or (concept.get("text") if field == "observations" else None))
    return code


def label(concept: CodeableConcept) -> str | None:
    displays = (coding.get("display", "").strip() for coding in concept.get("coding", ()))
    return next(filter(None, displays), concept.get("text", "").strip()) or None


def has_code(concept: CodeableConcept, *codes: str) -> bool:
    given = [coding.get("code", "") for coding in concept.get("coding", ())] or [concept.get("text", "")]
    return any(code.lower() in codes for code in given)


def _measured(amount: Quantity) -> Any:
    if "value" not in amount:
        return None
    coded = "unitsofmeasure" in amount.get("system", "") and amount.get("code")
    value = f"{amount['comparator']}{amount['value']}" if amount.get("comparator") else amount["value"]
    return quantity(value, coded or amount.get("unit") or amount.get("code"))


def value_of(result: Result, code: str) -> Any:
    """An Observation's or component's value, or None if it has none that can be kept."""
    if "valueQuantity" in result:
        return _measured(result["valueQuantity"])
    if answer := result.get("valueCodeableConcept"):
        codes = list(filter(None, (code_of(coding, "observations") for coding in answer.get("coding", ()))))
        if codes:
            return (label(answer) or codes[0])[:200]
    if text := (result.get("valueString") or (answer or {}).get("text") or "").strip():
        if len(text) > LONGEST_ANSWER or _IDENTIFYING.search(f"{code} {label(result.get('code', {}))}"):
            return None
        return number(text) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text) else text
    if span := result.get("valueRange"):
        ends = [end for end in (span.get("low", {}), span.get("high", {})) if "value" in end]
        return _measured(ends[0] | {"value": sum(end["value"] / len(ends) for end in ends)}) if ends else None
    if ratio := result.get("valueRatio"):
        above, below = (part.get("value") for part in (ratio.get("numerator", {}), ratio.get("denominator", {})))
        return None if above is None or below is None else f"{above:g}:{below:g}"
    return result.get("valueBoolean", result.get("valueInteger"))
