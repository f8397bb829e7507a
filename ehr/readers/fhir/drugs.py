"""Drugs: which one a resource names, and whether the patient only reported taking it."""

from ehr.encounter import MAX_TEXT
from ehr.readers.answers import is_personal, is_unanswered
from ehr.readers.fhir.codings import code_of, denial, in_category, label
from ehr.readers.fhir.references import Scope
from ehr.readers.fhir.resources import CodeableConcept, Ingredient, Reference, Resource
from ehr.readers.free_text import may_name_someone
from ehr.readers.reading import Reading
from ehr.terminology.drugs import treatment
from ehr.timeline.facts import Fact

_MAX_INGREDIENTS = 30


def is_reported(drug: Resource, visit: str | None, scope: Scope) -> bool:
    """Whether the drug is one that the patient takes anyway, and was not ordered or given here."""
    if drug["resourceType"] == "MedicationRequest":  # US Core files what a patient reports under the intent `plan`
        reported = drug.get("reportedBoolean") or "reportedReference" in drug or drug.get("intent") == "plan"
        return bool(reported) or in_category(drug, "patientspecified", "patient-specified")
    if drug["resourceType"] != "MedicationStatement" or in_category(drug, "inpatient"):
        return False
    source, period = scope.target(drug.get("informationSource"), "Patient"), drug.get("effectivePeriod", {})
    since = period.get("start") or drug.get("effectiveDateTime", "")
    standing = visit and since and (since[:10] < drug.get("dateAsserted", "")[:10] or (period and "end" not in period))
    by_patient = source and source.kind in ("Patient", "RelatedPerson")
    return bool(standing or by_patient) or in_category(drug, "community", "patientspecified")


def _may_be_personal(name: str, reading: Reading) -> bool:
    """A name with a known ingredient is stored as that ingredient. Any other is stored as its words."""
    return not reading.terminology.drugs.named(name) and (is_personal(name, MAX_TEXT) or may_name_someone(name))


def _named_drug(concept: CodeableConcept, reading: Reading) -> list[str]:
    # MIMIC files an order such as "IV therapy" as a MedicationRequest, though it names no drug.
    codings = [it for it in concept.get("coding", ()) if not it.get("system", "").endswith("medication-poe-iv")]
    coded = {code: it.get("display") for it in codings if (code := code_of(it, "medications"))}
    # MIMIC gives a drug's name as a code.
    names = [it.get("code") for it in codings if it.get("system", "").endswith("medication-name")]
    name = next(filter(None, (*names, *coded.values(), concept.get("text"), label(concept))), None)
    typed = name not in (*names, *coded.values())
    if name and (is_unanswered(name) or (typed and _may_be_personal(name, reading))):
        name = None
    code = treatment(coded, name, reading.terminology)
    if code in coded:  # its title is the code system's display, never the text that was typed for this patient
        reading.keep_title(code, coded[code])
    else:
        code = reading.drug(list(coded), name)
    return [code] if code else []


def drug_facts(
    concept: CodeableConcept | None, reference: Reference | None, scope: Scope, mixed: bool = False
) -> list[Fact]:
    if concept:
        return [Fact("medications", code) for code in _named_drug(concept, scope.reading)]
    if inner := scope.inner(reference):
        return medication_facts(inner, scope, mixed)
    target = scope.target(reference, "Medication")
    # The reference's display serves until the Medication itself comes.
    shown = _named_drug({"text": reference["display"]}, scope.reading) if reference and "display" in reference else []
    if target:
        return [Fact("medications", next(iter(shown), None), ref=scope.name(target))]
    return [Fact("medications", code) for code in shown]


def _ingredients(medication: Resource) -> list[Ingredient]:
    """MIMIC names a mixture's parts in an identifier: `Name--formulary code--NDC`, with `_` between them."""
    for identifier in medication.get("identifier", ())[:10]:
        if identifier.get("system", "").endswith("identifier/medication-mix"):
            names = (part.partition("--")[0] for part in identifier.get("value", "").split("_"))
            return [{"itemCodeableConcept": {"text": name}} for name in names]
    return medication.get("ingredient", [])


def _without_carriers(ingredients: list[Ingredient], reading: Reading) -> list[Ingredient]:
    """The saline that a drug is dissolved in adds nothing to the code of the whole mixture, and is no treatment."""
    names = [
        label(it.get("itemCodeableConcept", {})) or it.get("itemReference", {}).get("display") for it in ingredients
    ]

    def code(without: int | None) -> str | None:
        return treatment(
            [], " / ".join(str(name) for at, name in enumerate(names) if at != without), reading.terminology
        )

    if len(names) < 2 or not all(names) or not (whole := code(None)):
        return ingredients
    return [it for at, it in enumerate(ingredients) if code(at) != whole] or ingredients


def medication_facts(medication: Resource, scope: Scope, mixed: bool = False) -> list[Fact]:
    """A Medication's code or, where it has none, its active ingredients."""
    concept = medication.get("code", {})
    # MIMIC gives a drug's name as an identifier.
    identifiers = medication.get("identifier", ())[:10]
    if names := [it for it in identifiers if it.get("system", "").endswith("medication-name")]:
        concept = {
            "coding": [*concept.get("coding", ()), {"system": names[0]["system"], "code": names[0].get("value", "")}]
        }
    if denial(concept):
        return []
    if (facts := drug_facts(concept, None, scope, mixed)) or mixed:
        return facts
    active = [it for it in _ingredients(medication)[:_MAX_INGREDIENTS] if it.get("isActive", True)]
    parts = [
        (it.get("itemCodeableConcept"), it.get("itemReference")) for it in _without_carriers(active, scope.reading)
    ]
    return [fact for concept, reference in parts for fact in drug_facts(concept, reference, scope, mixed=True)]
