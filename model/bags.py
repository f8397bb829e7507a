"""Sparse rows of features, which every network takes as its input."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F


class Bags(NamedTuple):
    """Sparse rows: row i holds the columns and weights from `ends[i]` to `ends[i + 1]`."""

    columns: NDArray[np.int32]
    weights: NDArray[np.float32]
    ends: NDArray[np.int32]

    def take(self, rows: Tensor) -> "Bags":
        starts = self.ends[rows.numpy()]
        sizes = self.ends[rows.numpy() + 1] - starts
        ends = np.cumsum(np.append(0, sizes), dtype=np.int32)
        places = np.arange(ends[-1]) + np.repeat(starts - ends[:-1], sizes)
        return Bags(self.columns[places], self.weights[places], ends)

    def dense(self, width: int) -> Tensor:
        dense = np.zeros((len(self.ends) - 1, width), np.float32)
        np.add.at(dense, (np.arange(len(dense)).repeat(np.diff(self.ends)), self.columns), self.weights)
        return torch.from_numpy(dense)

    def times(self, matrix: Tensor, dropout: float = 0.0) -> Tensor:
        """rows x M, times M x W."""
        columns, weights, ends = map(torch.from_numpy, self)
        if not matrix.is_cpu:
            columns, weights, ends = (part.to(matrix.device) for part in (columns, weights, ends))
        if dropout:
            weights = F.dropout(weights, dropout)
        return F.embedding_bag(columns, matrix, ends, mode="sum", per_sample_weights=weights, include_last_offset=True)


class Examples(NamedTuple):
    """What an encoder learns from. The first `training` rows are for training, and the rest for validation."""

    inputs: Bags
    labels: Sequence[Collection[str]]
    training: int
    features: int
