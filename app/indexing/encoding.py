"""Encounters to the bytes that the store keeps for a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from app.store.models import Shape
from ehr.encounter import Record
from ehr.history import History

if TYPE_CHECKING:
    from model.retrieval.retriever import Retriever


def shape_of(retriever: "Retriever | None") -> Shape:
    return Shape(retriever.bits // 8, retriever.width) if retriever else Shape(0, 0)


def encode(
    retriever: "Retriever | None", records: Sequence[Record], histories: Sequence[History] | None = None
) -> list[bytes]:
    return [row.tobytes() for row in np.hstack(retriever.encode(records))] if retriever and records else []
