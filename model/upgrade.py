"""Brings the contents of a model file of format 1 to format 2. The numbers here are those of release 0.1.0."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from model.cards import converted_card
from model.prediction.upgrade import upgrade as upgrade_predictor
from model.retrieval.facts import FactSettings
from model.retrieval.hashing import HashSettings
from model.retrieval.score import ScoreSettings

_FEATURES = {
    "age_knots": [0, 2, 6, 12, 18, 30, 45, 60, 75, 90, 120],
    "number_weight": 0.3,
    "principal_weight": 0.5,
    "usual_codes": 6,
}
_HASHING = {
    "result_slots": 23,
    "finding_slots": 8,
    "steps_per_year": 2.0,
    "middle_age": 60.0,
    "steps_per_deviation": 20.0,
    "buckets": 4_096,
    "categories": 28,
}
_OUTCOMES, _SKETCH, _OUTCOME_STEPS = 8, 32, 20.0
# The saved threshold was on the scale of the old ranking. This one is at the low end of those of newly trained models.
_CLOSE = 0.55


def from_format_1(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Changes both in place. The model keeps its id, encoder, hash codes and predictor."""
    description["card"] = converted_card(description["card"])
    for part in filter(None, map(description.get, ("retriever", "predictor"))):
        scales = [
            dict(zip(("name", "unit", "knots", "scores"), own, strict=True)) for own in part["features"]["scales"]
        ]
        part["features"] |= {"scales": scales, "settings": _FEATURES, "revisions": {}}
    if predictor := description.get("predictor"):
        own = {
            name.removeprefix("predictor."): tensors.pop(name)
            for name in list(tensors)
            if name.startswith("predictor.")
        }
        description["predictor"], own = upgrade_predictor(predictor, own)
        tensors |= {f"predictor.{name}": tensor for name, tensor in own.items()}
    if retriever := description.get("retriever"):
        retriever |= {"edition": 1, "history_features": [], "facts": asdict(FactSettings())}
        constants = retriever.pop("constants")
        if retriever["settings"]["method"] == "gdhn":
            retriever["network"] = {"width": len(tensors["retriever.bias"])}
        else:
            retriever |= {"network": _default_network(tensors, label_spread=constants[0]), "close": _CLOSE}


def _default_network(tensors: dict[str, Tensor], label_spread: float) -> dict[str, Any]:
    head, features = tensors["retriever.encoder.head.weight"], len(tensors["retriever.encoder.first"])
    slots, width = len(head) - _OUTCOMES, head.shape[1]
    outcomes = int(head[slots:].any(1).sum())  # the rows of those that were never recorded are zeros, and come last
    # The hasher read the outcomes, the sketch and the padded labels. It now reads the sketch, labels and outcomes.
    order = torch.cat([torch.arange(_OUTCOMES, _OUTCOMES + _SKETCH + slots), torch.arange(_OUTCOMES)])
    for name in ("mean", "scale", "dense"):
        tensors[f"retriever.hasher.{name}"] = tensors[f"retriever.hasher.{name}"][order]
    tensors["retriever.hasher.features"] = torch.zeros(features, tensors["retriever.hasher.dense"].shape[1])
    tensors["retriever.encoder.earlier"] = torch.zeros(0, width)
    outcome_spread = _OUTCOME_STEPS * (2 * max(outcomes, 1)) ** 0.5  # each was scaled to a deviation of 1
    return {
        "encoder": {"slots": slots, "outcomes": _OUTCOMES, "width": width, "outcome_steps": _OUTCOME_STEPS},
        "hashing": asdict(HashSettings()) | _HASHING,
        "score": asdict(ScoreSettings()),
        "forecasts": {
            "labels": slots,
            "outcomes": outcomes,
            "label_spread": label_spread,
            "outcome_spread": outcome_spread,
        },
    }
