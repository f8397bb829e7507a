"""FHIR's codings, as codes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from ehr.readers.answers import NONE_KNOWN, NOTHING_KNOWN, is_personal, is_unanswered, says_none
from ehr.readers.diagnoses import icd_code, split_codes
from ehr.readers.fhir.resources import CodeableConcept, Coding, Resource
from ehr.readers.free_text import is_clinical, may_name_someone
from ehr.readers.reading import Reading
from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.drugs import ndc
from ehr.timeline.facts import ANY_ICD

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
    "": r"nullflavor|data-absent-reason|absent-unknown|list-empty-reason|113883\.5\.1008$",
}
_PREFERRED = {
    "diagnoses": ("icd10cm", "icd9cm", "icd10", ANY_ICD, "snomed"),
    "procedures": ("icd10pcs", "icd9proc", "cpt", "hcpcs", "snomed"),
    "observations": ("loinc", "snomed"),
}
# A classification may need several codes for one condition or procedure. In other systems they are synonyms.
_CLASSIFICATIONS = {*ICD, ANY_ICD, "icd10pcs", "icd9proc"}
# These name a group of results, such as "Vital signs". Epic puts one beside the code of the result itself.
_GROUPS = {f"loinc:{code}" for code in ("8716-3", "85353-1", "29274-8", "34565-2", "26436-6", "11502-2", "18719-5")}
_GROUPS |= {"loinc:18723-7", "snomed:46680005"}
# FHIR's profiles give each vital sign one code, beside which a server may put a finer one, such as "oral temperature".
_VITAL_SIGNS = {
    f"loinc:{code}"
    for code in ("8867-4", "9279-1", "8310-5", "8302-2", "29463-7", "39156-5", "8480-6", "8462-4", "59408-5", "9843-4")
}
_LONGEST_URL = 500
_LONGEST_NAME = 100  # characters; a longer text is a sentence about the patient


@lru_cache(maxsize=1 << 12)
def system_name(url: str) -> str:
    """An unknown system is named by its URL: `http://example.org/labs` is `example.org.labs`."""
    url = url.strip().lower()
    name = next((name for name, pattern in _SYSTEMS.items() if re.search(pattern, url)), None)
    spelt = re.sub(r"[^a-z0-9_-]+", ".", re.sub(r"^(https?://(www\.)?|urn:)", "", url)).strip(".")
    return name if name is not None else spelt if spelt[:1].isalpha() else f"local.{spelt}".strip(".")


def code_of(coding: Coding, field: str) -> str | None:
    system, code = system_name(coding.get("system", "")[:_LONGEST_URL]), coding.get("code", "").strip()
    if not system or not code:
        return None
    if field == "procedures" and system in ("icd9cm", "icd9proc"):  # one URL serves both volumes of ICD-9-CM
        system, code = "icd9proc", code.replace(".", "") or code
    if field == "procedures" and system == "icd10" and len(code) == 7:
        system = "icd10pcs"
    if field == "diagnoses" and system == "icd10pcs" and "." in code:  # claims put both under CMS's one URL
        system = "icd10cm"
    return ndc(code) if system == "ndc" else normalize(f"{system}:{code}")


def _codes(coding: Coding, field: str) -> Iterator[str]:
    """One coding's codes. An ICD coding may hold a dagger and asterisk pair, and may come with no system."""
    code = code_of(coding, field)
    system = system_of(code) if code and coding.get("system", "").strip() else ANY_ICD
    if code and field == "diagnoses" and system in (*ICD, ANY_ICD):
        found = [icd_code(part, system) for part in split_codes(coding["code"][:200])]
        if all(found):
            yield from filter(None, found)
            return
    if code:
        yield code


def _is_excluded(coding: Coding) -> bool:
    """German codings state their certainty in an extension, in which A means that the diagnosis was ruled out."""
    certainties = (it for it in coding.get("extension", ()) if it.get("url", "").endswith("diagnosesicherheit"))
    marked = "icd" in coding.get("system", "").lower() and re.search(r"\d\S* +A\b", coding.get("code", "")[:200])
    return bool(marked) or any(it.get("valueCoding", {}).get("code") == "A" for it in certainties)


def denial(concept: CodeableConcept) -> str | None:
    """Why a Condition's, Procedure's or drug's code states that there is no such fact, if it does."""
    codings = concept.get("coding", ())
    if any(map(_is_excluded, codings)):
        return "diagnoses that were ruled out"
    # The words of a classification are not read: ICD's "No diagnosis" has a code of its own.
    plain = [it for it in codings if system_name(it.get("system", "")[:_LONGEST_URL]) not in _CLASSIFICATIONS]
    texts = [text for it in plain for text in (it.get("code", ""), it.get("display", ""))]
    texts += [concept.get("text", "")] if len(plain) == len(codings) else []
    if any(code_of(it, "") in NONE_KNOWN for it in plain) or any(map(says_none, texts)):
        return NOTHING_KNOWN
    return None


def _text_code(typed: str, field: str, reading: Reading) -> list[str]:
    """Other users see a code, so a text that may name a person becomes one only if the user's terminology lists it."""
    text = " ".join(typed.split())
    code = f"text:{text.lower()}"
    if code in reading.terminology.added:
        return [code]
    if not text or is_personal(text, _LONGEST_NAME) or is_unanswered(text):
        return []
    is_safe = not may_name_someone(text) if field == "observations" else is_clinical(text)
    return [code] if is_safe else []


def concept_codes(concept: CodeableConcept, field: str, reading: Reading) -> list[str]:
    """The codes in the most useful system, or the text where there is no coding."""
    preferred = _PREFERRED[field]
    found = ((code, coding) for coding in concept.get("coding", ()) for code in _codes(coding, field))
    coded = {code: coding for code, coding in found if code not in _GROUPS}
    if not coded:
        displays = (it.get("display") for it in concept.get("coding", ()) if not it.get("code"))
        return _text_code(concept.get("text") or next(filter(None, displays), ""), field, reading)
    best = min(coded, key=lambda code: ((*preferred, system_of(code)).index(system_of(code)), code not in _VITAL_SIGNS))
    if system_of(best) in _CLASSIFICATIONS:
        same = [code for code in coded if system_of(code) == system_of(best) or coded[code] is coded[best]]
        parents = {code for code, following in pairwise(sorted(same)) if following.startswith(code)}
        codes = [code for code in same if code not in parents]
    else:
        codes = [best]
    for code in codes:
        # Only a coding's display is the code system's own wording. A concept's text was typed about one patient.
        # The display of a dagger and asterisk pair is the title of neither code.
        if system_of(code) != ANY_ICD and (len(codes) == 1 or len(split_codes(coded[code]["code"][:200])) == 1):
            reading.keep_title(code, coded[code].get("display"))
    return codes


def label(concept: CodeableConcept) -> str | None:
    displays = (coding.get("display", "").strip() for coding in concept.get("coding", ()))
    return next(filter(None, displays), concept.get("text", "").strip()) or None


def has_code(concept: CodeableConcept, *codes: str) -> bool:
    """Whether a status or category is one of these. Servers that send it as text write "Entered in Error"."""
    given = [it.get("code") or it.get("display", "") for it in concept.get("coding", ())] or [concept.get("text", "")]
    return any(code.strip().lower().replace(" ", "-") in codes for code in given)


def in_category(resource: Resource, *codes: str) -> bool:
    return any(has_code(category, *codes) for category in resource.get("category", ()))
