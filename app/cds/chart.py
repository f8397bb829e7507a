"""One patient's encounters, made by the FHIR reader from what an EHR sent."""

import re
from dataclasses import replace

from typing_extensions import TypedDict

from app.cds.searches import Resource, Sent, objects, resources
from ehr.encounter import MAX_TEXT, Encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.bundle import bundle_history
from ehr.readers.reading import ReadOptions
from ehr.terminology.trees import Terminology


class Banner(TypedDict):
    """It lets the clinician see that this is the right patient. Nearcase does not store it."""

    name: str | None
    birth_date: str | None


class Chart(TypedDict):
    """`history` is oldest first, and ends with the present encounter. `titles` are the EHR's words for its codes."""

    patient: Banner
    history: list[Encounter]
    titles: dict[str, str]
    warnings: list[Notice]


def _displays(sent: Sent) -> dict[str, str]:
    """By the part of a code after the colon."""
    found = [it for value in sent.values() for it in resources(value)]
    parts = [part for it in found for part in (it, *objects(it.get("component")))]
    concepts = objects([part.get(field) for part in parts for field in ("code", "medicationCodeableConcept")])
    concepts += [reason for it in found for reason in objects(it.get("reasonCode"))]
    codings = (coding for concept in concepts for coding in objects(concept.get("coding")))
    return {str(it.get("code")): it["display"][:MAX_TEXT] for it in codings if isinstance(it.get("display"), str)}


def _banner(patient: Resource) -> Banner:
    names = sorted(objects(patient.get("name")), key=lambda it: it.get("use") not in ("official", "usual"))
    name, born = next(iter(names), {}), patient.get("birthDate")
    given = name["given"] if isinstance(name.get("given"), list) else []
    text = " ".join(it for it in (*given, name.get("family")) if isinstance(it, str)) or str(name.get("text") or "")
    return {"name": text[:MAX_TEXT] or None, "birth_date": born[:10] if isinstance(born, str) else None}


def options_of(usual: ReadOptions, id_prefix: str | None, identifier_system: str | None) -> ReadOptions:
    """How one EHR's patients are named in the store. What its entry leaves out is as for any other Bundle."""
    prefix = usual.id_prefix if id_prefix is None else id_prefix
    return replace(usual, id_prefix=prefix, identifier_system=identifier_system or usual.identifier_system)


def read(
    sent: Sent, patient_id: str, encounter_id: str | None, terminology: Terminology, options: ReadOptions
) -> Chart:
    """An error's field is `prefetch`, the key of the search, and the path within it."""
    # The reader takes one patient only, so with the Patient there it refuses resources about any other.
    sent = {"patient": {"resourceType": "Patient", "id": patient_id}} | sent
    patients = resources(sent["patient"], "Patient")
    if [it.get("id") for it in patients] != [patient_id]:
        raise NearcaseError("invalid_input", "Expected the Patient whose chart is open", "prefetch.patient")
    bundle = {"resourceType": "Bundle", "entry": [{"resource": value} for value in sent.values()]}
    try:
        history, notices = bundle_history(bundle, terminology, options, encounter_id)
    except NearcaseError as error:
        keys = list(sent)
        field = re.sub(r"^bundle\.entry\[(\d+)\]\.resource", lambda at: f"bundle.{keys[int(at[1])]}", error.field or "")
        raise NearcaseError(error.code, error.detail, "prefetch" + field.removeprefix("bundle")) from None
    # Whoever fetched the chart says which parts are missing, and by their names.
    notices = [it for it in notices if it["code"] != "partial_bundle"]
    return {"patient": _banner(patients[0]), "history": history, "titles": _displays(sent), "warnings": notices}
