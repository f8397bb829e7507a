"""The values of Observations and their components."""

import re
from typing import Any

from ehr.readers.answers import PERSONAL, UNANSWERED, asks_for_identity, is_personal, is_unanswered
from ehr.readers.fhir.codings import code_of, label
from ehr.readers.fhir.resources import CodeableConcept, Quantity, Result
from ehr.readers.free_text import may_name_someone
from ehr.readers.numbers import number
from ehr.timeline.facts import quantity

_NO_VALUE = "results with no usable value"
_TRUTH = {"yes": True, "snomed:373066001": True, "loinc:LA33-6": True, "true": True}
_TRUTH |= {"no": False, "snomed:373067005": False, "loinc:LA32-8": False, "false": False}
# Unknown, not applicable, not done, refused, and "unknown if ever smoked".
_UNANSWERED = {f"snomed:{code}" for code in (261665006, 385432009, 385660001, 443390004, 266927001)}
_UNANSWERED |= {"loinc:LA4489-6", "loinc:LA30122-8"}


def _measured(amount: Quantity) -> Any:
    if "value" not in amount:
        return None
    coded = "unitsofmeasure" in amount.get("system", "") and amount.get("code")
    value = f"{amount['comparator']}{amount['value']}" if amount.get("comparator") else amount["value"]
    return quantity(value, coded or amount.get("unit") or amount.get("code"))


def _typed(text: str, question: str) -> tuple[Any, str]:
    if not text or is_unanswered(text):
        return None, UNANSWERED if text else _NO_VALUE
    if text.lower() in _TRUTH:
        return _TRUTH[text.lower()], ""
    if is_personal(text) or asks_for_identity(question) or may_name_someone(text):
        return None, PERSONAL
    return number(text) if re.fullmatch(r"-?\d{1,15}(\.\d+)?", text) else text, ""


def _answer(answer: CodeableConcept, question: str) -> tuple[Any, str]:
    coded = {code: it for it in answer.get("coding", ()) if (code := code_of(it, "observations"))}
    if not coded and any("code" in it for it in answer.get("coding", ())):  # only null flavours
        other = any(it.get("code") == "OTH" for it in answer["coding"])
        return _typed(answer.get("text", "").strip(), question) if other else (None, UNANSWERED)
    if not coded:
        return _typed(label(answer) or "", question)
    words = label({"coding": list(coded.values())})
    if words is None and not (is_personal(text := answer.get("text", "").strip()) or may_name_someone(text)):
        words = text
    if coded.keys() & _UNANSWERED or is_unanswered(words or next(iter(coded)).partition(":")[2]):
        return None, UNANSWERED
    flags = ({"Y": "yes", "N": "no"}.get(it["code"]) for it in coded.values() if "0136" in it.get("system", ""))
    keys = (*coded, *flags, (words or "").lower().removesuffix(" (qualifier value)"))
    return next((_TRUTH[key] for key in keys if key in _TRUTH), (words or next(iter(coded)))[:200]), ""


def value_of(result: Result, code: str) -> tuple[Any, str]:
    """An Observation's or a component's value, or None and why it has none that can be kept."""
    if "dataAbsentReason" in result:  # some servers send a value of 0 beside it
        return None, UNANSWERED
    if "valueQuantity" in result:
        return _measured(result["valueQuantity"]), _NO_VALUE
    question = f"{code} {label(result.get('code', {}))}"
    if answer := result.get("valueCodeableConcept"):
        return _answer(answer, question)
    if "valueString" in result:
        return _typed(result["valueString"].strip(), question)
    if span := result.get("valueRange"):
        low, high = (end if "value" in end else None for end in (span.get("low", {}), span.get("high", {})))
        if low and high:
            return _measured(low | {"value": low["value"] / 2 + high["value"] / 2}), ""
        bound = low or high
        return bound and _measured(bound | {"comparator": ">=" if low else "<="}), _NO_VALUE
    if ratio := result.get("valueRatio"):
        above, below = (part.get("value") for part in (ratio.get("numerator", {}), ratio.get("denominator", {})))
        return None if above is None or below is None else f"{above:g}:{below:g}", _NO_VALUE
    if result.get("valueInteger", 0) >= 1000 and asks_for_identity(question):
        return None, PERSONAL
    return result.get("valueBoolean", result.get("valueInteger")), _NO_VALUE
