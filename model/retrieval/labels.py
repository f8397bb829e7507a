"""The labels in which similar encounters agree, and the graph of how they occur together."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from ehr.encounter import CodeField, Encounter, Record
from ehr.errors import Notice
from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology
from model.metrics import multi_hot

SIMILAR = 0.3  # the Jaccard index above which two encounters count as a similar pair
_CATEGORY = 3
_SAMPLE = 2_000


def labeller(
    terminology: Terminology, field: CodeField, level: int | None, ignored: Collection[str], ingredients: bool = False
) -> Callable[[Encounter], set[str]]:
    """Drugs count by their class, and other codes by their category, which is level 3, unless `level` names another.

    With `ingredients`, a drug that only the shipped table classes also counts as itself.
    """
    left_out = set(map(terminology.standard, ignored))

    @lru_cache(1 << 17)
    def labels(code: str) -> list[str]:
        line = terminology.lineage(code)
        if not left_out.isdisjoint(line):
            return []
        if field == "medications":
            if system_of(line[-1]) == "atc":
                return [terminology.drug_class(code, level or 4)]
            if level:
                return [line[-min(level, len(line))]]
            return [label for pair in terminology.treatments(code) for label in pair[: 1 + ingredients]]
        levels, depth = terminology.levels(code), level or _CATEGORY
        if depth <= _CATEGORY:
            return [levels[depth - 1] if len(line) > 1 else line[0]]
        return [line[max(0, line.index(levels.category) + _CATEGORY - depth)]]

    return lambda encounter: {label for code in encounter.get(field, ()) for label in labels(code)}


def commonest(sets: Sequence[Collection[str]]) -> list[str]:
    counts = Counter(label for own in sets for label in own)
    return sorted(counts, key=lambda label: (-counts[label], label))


def label_matrix(sets: Sequence[Collection[str]], columns: dict[str, int]) -> sparse.csr_array:
    """Encounters x columns, 0 or 1. Several labels may share a column, and a label with none is left out."""
    rows = [sorted({columns[label] for label in own if label in columns}) for own in sets]
    indices = np.array([column for row in rows for column in row], np.int32)
    ends = np.cumsum([0, *map(len, rows)])
    return sparse.csr_array(
        (np.ones(len(indices), np.float32), indices, ends), (len(rows), max(columns.values(), default=-1) + 1)
    )


def label_graph(labels: sparse.csr_array) -> Tensor:
    """Positive pointwise mutual information, with self-loops, normalised on both sides: C x C."""
    together = torch.from_numpy((labels.T @ labels).toarray())
    alone = together.diagonal().clamp(min=1)
    graph = torch.log(labels.shape[0] * together / torch.outer(alone, alone)).clamp(min=0) + torch.eye(len(alone))
    scale = graph.sum(1).rsqrt()
    return graph * torch.outer(scale, scale)


def jaccard(labels: Tensor) -> Tensor:
    """B x C to B x B. Two empty sets get 0."""
    both, sizes = labels @ labels.T, labels.sum(1)
    return both / (sizes[:, None] + sizes - both).clamp(min=1)


def too_fine(records: Sequence[Record], sets: Sequence[Collection[str]]) -> list[Notice]:
    """A warning if most patients have no similar one among a sample of the others."""
    one_each = list({record["patient_id"]: own for record, own in zip(records, sets, strict=True) if own}.values())
    labels = multi_hot(one_each[:_SAMPLE])
    both = (labels @ labels.T).toarray()
    sizes = both.diagonal()
    paired = ((both > SIMILAR * (sizes[:, None] + sizes - both)).sum(1) > 1).mean()
    if paired >= 0.5:
        return []
    detail = (
        f"The labels are too fine: only {paired:.0%} of patients have another whose labels are similar. "
        "Map them to classes with `nearcase terminology add`, or train with a lower --label-level."
    )
    return [{"code": "labels_too_fine", "detail": detail, "items": []}]
