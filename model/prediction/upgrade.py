"""Brings a predictor from a model file of format 1 up to the present format."""

from typing import Any

import torch
from torch import Tensor

# Release 0.1.0 had these in its code, and did not save them.
FORMAT_1 = {"window": 20, "recency": 0.8, "spare": 32, "recurrence_width": 32, "gaps": False}


def upgrade(meta: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its answers stay as they were, and so do its weights."""
    return meta | {"edition": 1, "settings": meta["settings"] | FORMAT_1}, tensors


def without_backwards(meta: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Release 0.1.0 also trained on histories read backwards. The input that marked them is 0 in every answer."""
    if "backwards" not in meta["settings"]:
        return meta, tensors
    context, hidden = tensors["context"], tensors["recurrence.hidden.weight"]
    return meta | {
        "settings": {name: own for name, own in meta["settings"].items() if name != "backwards"}
    }, tensors | {
        "context": torch.cat([context[:1], context[2:]]),
        "recurrence.hidden.weight": torch.cat([hidden[:, :8], hidden[:, 9:]], 1),
    }
