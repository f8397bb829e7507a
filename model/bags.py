"""Sparse rows of features, which every network takes as its input."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor
from torch.autograd.function import Function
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
        """A column that a row holds twice gets the sum of its weights."""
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
        if matrix.requires_grad and matrix.is_cpu:
            return _CpuProduct.apply(columns, weights, ends, matrix)  # type: ignore[no-any-return,no-untyped-call]
        return _product(columns, weights, ends, matrix)


def _product(columns: Tensor, weights: Tensor, ends: Tensor, matrix: Tensor) -> Tensor:
    return F.embedding_bag(columns, matrix, ends, mode="sum", per_sample_weights=weights, include_last_offset=True)


class _CpuProduct(Function):
    """torch's own backward pass sorts the columns first, which makes it several times slower than this one."""

    @staticmethod
    def forward(context: Any, columns: Tensor, weights: Tensor, ends: Tensor, matrix: Tensor) -> Tensor:
        context.bags, context.shape = (columns.numpy(), weights.numpy(), ends.numpy()), matrix.shape
        return _product(columns, weights, ends, matrix.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[None, None, None, Tensor]:
        total = torch.zeros(context.shape)
        _add_gradient(Bags(*context.bags), gradient.contiguous().numpy(), total.numpy())
        return None, None, None, total


@njit(cache=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def _add_gradient(bags: Bags, gradient: NDArray[np.float32], total: NDArray[np.float32]) -> None:
    for row in range(len(gradient)):
        for place in range(bags.ends[row], bags.ends[row + 1]):
            target, source, weight = total[bags.columns[place]], gradient[row], bags.weights[place]
            for j in range(len(target)):
                target[j] += weight * source[j]


class Examples(NamedTuple):
    """What an encoder learns from. The first `training` rows are for training, and the rest for validation."""

    inputs: Bags
    labels: Sequence[Collection[str]]
    training: int
    features: int
