"""An encounter as a clinician would type it: age, sex, two diagnoses and the most unusual result."""

from ehr.encounter import Encounter
from model.observations import facts
from model.retrieval.facts import FactReader


def brief(encounter: Encounter, reader: FactReader) -> Encounter:
    diagnoses = encounter.get("diagnoses", [])
    if not encounter.get("diagnoses_ranked", True):
        diagnoses = sorted(diagnoses, key=lambda code: (-reader.code("diagnoses", code).rarity, code))
    scores = {fact[0]: score for fact in facts(encounter) if (score := reader.features.read(*fact).score) is not None}
    unusual = sorted(scores, key=lambda name: -abs(scores[name]))[:1]
    observations = {name: encounter["observations"][name] for name in unusual}
    return {**encounter, "diagnoses": diagnoses[:2], "procedures": [], "observations": observations}
