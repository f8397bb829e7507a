"""Brings a predictor from a model file of format 1 up to the present format."""

from typing import Any

from torch import Tensor

# Release 0.1.0 had these in its code, and did not save them.
FORMAT_1 = {"window": 20, "recency": 0.8, "spare": 32, "recurrence_width": 32, "gaps": False}


def upgrade(meta: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its answers stay as they were, and so do its weights."""
    return meta | {"edition": 1, "settings": meta["settings"] | FORMAT_1}, tensors
