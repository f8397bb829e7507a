"""An Encounter: its kind, whether the patient died in it, and the diagnoses that it lists."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ehr.encounter import timestamp, validate
from ehr.readers.fhir.codings import concept_codes, denial, label
from ehr.readers.fhir.events import event_facts, void_cause
from ehr.readers.fhir.references import Scope, aliases
from ehr.readers.fhir.resources import (
    REFERENCE,
    STOPS,
    CodeableConcept,
    Diagnosis,
    Reference,
    Resource,
    is_vague,
    read_time,
)
from ehr.readers.kinds import kind_in_words
from ehr.readers.reading import Summary
from ehr.terminology.codes import ICD, system_of
from ehr.timeline.facts import ANY_ICD, Fact, Item, Role, Visit

_V3_CLASSES = dict.fromkeys(("IMP", "ACUTE", "NONAC", "OBSENC", "SS"), "inpatient")
_V3_CLASSES |= {"EMER": "emergency", "AMB": "outpatient"} | dict.fromkeys(("HH", "VR", "FLD", "PRENC"), "other")
_V2_CLASSES = {"I": "inpatient", "B": "inpatient", "E": "emergency", "O": "outpatient", "R": "outpatient", "P": "other"}
_V2_SYSTEM = re.compile(r"v2[-/]0004$|113883\.(12\.4|18\.5)$")
_SNOMED_KINDS = {"32485007": "inpatient", "183452005": "inpatient", "8715000": "inpatient"}
_SNOMED_KINDS |= {"50849002": "emergency", "4525004": "emergency"}
_ONGOING = ("arrived", "triaged", "in-progress", "onleave")

# Each standard system of dispositions, by its URL or OID, with its codes for a death.
_DEATHS = {
    r"hl7\.org/(fhir|codesystem)/discharge-disposition$": ("exp",),
    r"nubc\.org|v2[-/]0112$|113883\.(6\.301\.5|12\.112|18\.46)$|ptnt_dschrg_stus_cd": ("20", "40", "41", "42"),
}
_DIED = re.compile(r"\b(exp|expired|died|deceased|dead|death|doa|morgue|mortuary|funeral|tod|verstorben|décès)\b")
_ALIVE = re.compile(r"\b(not|non|alive)\b")

# The uses of a diagnosis, from the one that best says what the encounter was about. Ranks count within each.
_USES = (
    r"principal|primary|8319008", r"dd|discharge.*|final.*|89100005", r"billing.*", r"post-op.*", r"",
    r"ad|admi.*|52870002", r"pre-op.*", r"cc|chief.*",
)  # fmt: skip
_WITHIN_USE = 1000


def _class_names(encounter: Resource) -> Iterator[str]:
    """What the user may call this encounter's class in a mapping. Its types come first, since they say more."""
    for concept in (*encounter.get("type", ()), CodeableConcept(coding=[encounter.get("class", {})])):
        for coding in concept.get("coding", ()):
            yield f"{coding.get('system', '')}|{coding.get('code', '')}"
            yield coding.get("display", "")
        yield concept.get("text", "")
    yield encounter.get("class", {}).get("code", "")


def _is_mimic_admission(encounter: Resource) -> bool:
    """MIMIC on FHIR gives its hospital admissions the class of their urgency, and tells them by their identifier."""
    systems = (it.get("system", "") for it in encounter.get("identifier", ()))
    return any(system.endswith("mimic/identifier/encounter-hosp") for system in systems)


def _arrival(admission: Resource, start: str) -> str:
    """MIMIC's period starts at the order to admit. Its first location is where the patient arrived."""
    stops = validate(STOPS, admission.get("location") or [])
    times = (read_time(stop.get("period", {}).get("start"), "location.period.start") for stop in stops)
    return min((start, *filter(None, times)), key=timestamp)


def _kind(encounter: Resource, classes: Mapping[str, str]) -> str | None:
    """Only the class makes a stay. Cerner gives a discharge disposition to clinic visits too."""
    if classes and (mapped := next(filter(None, (classes.get(it.casefold()) for it in _class_names(encounter))), None)):
        return mapped
    if _is_mimic_admission(encounter):
        return "inpatient"
    coding = encounter.get("class", {})
    system, code = coding.get("system", "").lower(), coding.get("code", "").strip().upper()
    if code in _V3_CLASSES and (not system or re.search(r"act-?(encounter)?code|113883\.5\.4$", system)):
        return _V3_CLASSES[code]
    if code in _V2_CLASSES and (not system or _V2_SYSTEM.search(system)):
        return _V2_CLASSES[code]
    stated = kind_in_words(coding.get("display", "")) or kind_in_words(code)
    # Epic's class is a step such as "Admission" or "Discharge", and its patient class is among the types.
    if stated and not re.fullmatch(r"admission|appointment", coding.get("display", "").lower()):
        return stated
    for concept in encounter.get("type", ()):
        codes = (it.get("code", "") for it in concept.get("coding", ()) if "snomed" in it.get("system", ""))
        words = (label(concept) or "", concept.get("text", ""))
        if typed := next(filter(None, (*map(_SNOMED_KINDS.get, codes), *map(kind_in_words, words))), None):
            return typed
    return stated


def _died(disposition: CodeableConcept, summary: Summary) -> bool | None:
    """A code counts only in its own system: a site's code 41 may well mean "Home". Otherwise the words decide."""
    words = [disposition.get("text", "")]
    for coding in disposition.get("coding", ()):
        system, code = coding.get("system", "").lower(), coding.get("code", "").strip().lower()
        deaths = next((codes for pattern, codes in _DEATHS.items() if re.search(pattern, system)), None)
        if deaths and code and code != "oth":
            return code in deaths
        if "snomed" in system and code in ("371828006", "419099009", "183676005"):
            return True
        words += [coding.get("display", ""), re.sub(r"[\d_]", " ", code)]
    text = " ".join(words).lower()
    if disposition.get("coding") and not text.strip():
        name = "|".join(disposition["coding"][0].get(part, "") for part in ("system", "code"))  # type: ignore[misc]
        summary.leave_out("discharge dispositions with an unknown code and no display", name=name[:200])
        return None
    return bool(_DIED.search(text)) and not _ALIVE.search(text)


def _use(diagnosis: Diagnosis) -> int:
    """Its place in `_USES`. A comorbidity, or any other use, comes last."""
    use = diagnosis.get("use", {})
    texts = [it.get("code", "") for it in use.get("coding", ())] + [label(use) or ""] if use else [""]
    texts = [text.lower().removesuffix(" diagnosis") for text in texts if text or not use]
    return next((n for n, pattern in enumerate(_USES) if any(re.fullmatch(pattern, it) for it in texts)), len(_USES))


def _ranks(listed: Sequence[Diagnosis]) -> list[float | None]:
    """One order over all uses, led by the best use that singles out a first diagnosis. With none, there is no order."""
    uses = [_use(diagnosis) for diagnosis in listed]
    sizes = Counter(uses)
    leaders = {use for use, it in zip(uses, listed, strict=True) if "rank" in it or (sizes[use] == 1 and "use" in it)}
    lead = min(leaders, default=None)
    if lead is None or (lead == len(_USES) and all(_is_secondary(it) for it in listed if _use(it) == lead)):
        return [None] * len(listed)
    return [
        (0 if use == lead else use + 1) * _WITHIN_USE + min(diagnosis.get("rank", _WITHIN_USE), _WITHIN_USE - 1)
        for use, diagnosis in zip(uses, listed, strict=True)
    ]


def _is_secondary(diagnosis: Diagnosis) -> bool:
    use = diagnosis.get("use", {})
    texts = [label(use) or "", *(it.get("code", "") for it in use.get("coding", ()))]
    return "rank" not in diagnosis or any(re.match(r"(?i)cm$|comorbid|secondary", text) for text in texts)


def _listed(reference: Reference, visit: str, rank: float | None, role: Role, scope: Scope) -> Iterator[Fact]:
    """The Condition or Procedure that an Encounter refers to, as facts of that visit."""
    target, inner = scope.target(reference, "Condition"), scope.inner(reference)
    if inner and inner["resourceType"] == "Condition":
        if cause := void_cause(inner):
            scope.reading.summary.leave_out(cause)
        else:
            yield from (Fact(it.field, it.code, visit, rank=rank, role=role) for it in event_facts(inner, scope))
    elif target and target.kind == "Condition":
        yield Fact("diagnoses", None, visit, rank=rank, role=role, ref=scope.name(target))
    elif target and target.kind == "Procedure" and role == "event":
        yield Fact("procedures", None, visit, ref=scope.name(target))
    else:
        cause = "diagnoses and reasons of an Encounter that refer to no Condition"
        scope.reading.summary.leave_out(cause, name=reference.get("display"))


def _reasons(encounter: Resource, visit: str, scope: Scope) -> Iterator[Fact]:
    """A reason in a site's own words, such as "Medication refill", is no diagnosis."""
    for concept in encounter.get("reasonCode", ()):
        codes = [] if denial(concept) else concept_codes(concept, "diagnoses", scope.reading)
        codes = [code for code in codes if system_of(code) in (*ICD, ANY_ICD, "snomed")]
        scope.reading.summary.leave_out("reasons for a visit with no ICD or SNOMED CT code", not codes, label(concept))
        yield from (Fact("diagnoses", code, visit, role="reason") for code in codes)
    for reference in encounter.get("reasonReference", ()):
        yield from _listed(reference, visit, None, "reason", scope)


def encounter_items(encounter: Resource, visit: str, scope: Scope, classes: Mapping[str, str]) -> list[Item]:
    summary, period = scope.reading.summary, encounter.get("period", {})
    start, end = read_time(period.get("start"), "period.start"), read_time(period.get("end"), "period.end")
    if end and (is_vague(period.get("start")) or is_vague(period["end"])):
        summary.leave_out("ends of encounters that are dated only by a year or a month")
        end = None
    if start and _is_mimic_admission(encounter):
        start = _arrival(encounter, start)
    if not (kind := _kind(encounter, classes)) and (coding := encounter.get("class")):
        name = coding.get("display") or f"{coding.get('system', '')}|{coding.get('code', '')}"
        summary.leave_out(f"the kind of encounters whose class {name[:100]!r} is not understood (see [classes])")
    summary.leave_out("the kind of encounters that have no class", not (kind or "class" in encounter or scope.query))
    died = _died(encounter.get("hospitalization", {}).get("dischargeDisposition", {}), summary)
    parent = scope.visit(validate(REFERENCE, encounter.get("partOf") or {}))
    ongoing = encounter.get("status", "").lower() in _ONGOING
    items: list[Item] = [Visit(visit, start, end, kind, died, parent, aliases(encounter), ongoing=ongoing)]
    listed = encounter.get("diagnosis", [])
    for diagnosis, rank in zip(listed, _ranks(listed), strict=True):
        items += _listed(diagnosis.get("condition", {}), visit, rank, "event", scope)
    return [*items, *_reasons(encounter, visit, scope)]
