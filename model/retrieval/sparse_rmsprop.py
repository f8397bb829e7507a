"""RMSprop on the CPU for large weight matrices whose inputs are mostly zero. It takes the usual steps, only sooner.

GDHN has ten million weights and batches of 32, so a plain step spends its time moving whole matrices through memory.
Here a product skips the zeros of its input, and each row of weights is updated as soon as its gradient is known.
A row that a batch does not use has only weight decay for a gradient. It takes those steps when it is next needed.

Shapes: an input is B x I, and a matrix I x O. Each kernel does one thread's `part` of the rows that it writes.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import Function

from model.bags import Bags

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Part = tuple[int, int]  # the first row and the end

_SMOOTHING, _EPSILON = np.float32(0.99), np.float32(1e-8)  # torch's defaults
_NEGLIGIBLE = np.float32(1e-15)  # smaller gradients count as zero, since their squares would be slow denormal floats
_VECTOR = 64  # floats in one pass of a vectorised loop
_BLOCK = 32_000  # floats of a matrix that one row of the input uses before the next row has its turn
_WEIGHTS_PER_THREAD = 250_000  # with fewer, waking a thread takes longer than the work
_kernel: Callable[[Any], Any] = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


class _Matrix(NamedTuple):
    weights: Floats
    squares: Floats  # the moving average of each squared gradient
    behind: Integers  # for each row, the steps of weight decay that it has yet to take
    rate: np.float32
    decay: np.float32


class SparseRMSprop:
    """Moves the given matrices into padded memory, and trains them. Each must go through `times` once in a step."""

    def __init__(self, matrices: Iterable[Tensor | nn.Linear], rate: float, decay: float) -> None:
        self._threads = torch.get_num_threads()
        self._pool, self._matrices = ThreadPoolExecutor(self._threads), {}
        for given in matrices:
            matrix = given.weight.T if isinstance(given, nn.Linear) else given
            weights, squares, behind = _padded(matrix), _zeros(*matrix.shape), np.zeros(len(matrix), np.int64)
            shared = torch.from_numpy(weights)[:, : matrix.shape[1]]
            if isinstance(given, nn.Linear):
                given.weight.data = shared.T
            else:
                given.data = shared
            self._matrices[shared.data_ptr()] = _Matrix(weights, squares, behind, np.float32(rate), np.float32(decay))

    def trains(self, weight: Tensor) -> bool:
        return weight.data_ptr() in self._matrices

    def times(self, x: Bags | Tensor, matrix: Tensor) -> Tensor:
        """x @ matrix. The zeros of x get no gradient, which is right where they come from a ReLU.

        The backward pass updates the matrix if it is one of those being trained. Otherwise x must be a constant.
        """
        x = x.dense(len(matrix)) if isinstance(x, Bags) else x
        return _Product.apply(x, matrix, self)  # type: ignore[no-any-return,no-untyped-call]

    def catch_up(self) -> None:
        """Brings every row up to date, so that the matrices can be read."""
        for own in self._matrices.values():
            self._run(_catch_up, own.weights, len(own.behind), own, np.ones(len(own.behind), bool))

    def _forward(self, x: Floats, matrix: Tensor) -> Tensor:
        if own := self._matrices.get(matrix.data_ptr()):
            self._run(_catch_up, own.weights, len(matrix), own, x.any(0))
        values, product = own.weights if own else _padded(matrix), _zeros(len(x), matrix.shape[1])
        block = max(_BLOCK * x.size // (values.shape[1] * max(np.count_nonzero(x), 1)), 4)
        self._run(_multiply, values, len(x), x, values, block, product)
        return torch.from_numpy(product)[:, : matrix.shape[1]]

    def _backward(
        self, x: Floats, matrix: Tensor, gradient: Tensor, for_x: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """The gradients of x and of the matrix."""
        if not (own := self._matrices.get(matrix.data_ptr())):
            return None, self._forward(np.ascontiguousarray(x.T), gradient)
        x_gradient = np.zeros(x.shape if for_x else (0, 0), np.float32)
        self._run(_learn, own.weights, len(matrix), own, x, _padded(gradient), x_gradient)
        return torch.from_numpy(x_gradient) if for_x else None, None

    def _run(self, kernel: Callable[..., None], matrix: Floats, rows: int, *arguments: object) -> None:
        """No sum is split between threads, so their number does not change the result."""
        threads = min(self._threads, 1 + matrix.size // _WEIGHTS_PER_THREAD)
        first, *others = [(rows * part // threads, rows * (part + 1) // threads) for part in range(threads)]
        running = [self._pool.submit(kernel, part, *arguments) for part in others]
        kernel(first, *arguments)
        for future in running:
            future.result()


class _Product(Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, trainer: SparseRMSprop) -> Tensor:
        context.x, context.matrix, context.trainer = x.detach().contiguous().numpy(), matrix, trainer
        return trainer._forward(context.x, matrix)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *context.trainer._backward(context.x, context.matrix, gradient, context.needs_input_grad[0]), None


def _zeros(rows: int, columns: int) -> Floats:
    """Each row is padded to whole vectors, and starts on a cache line. NumPy, unlike torch, asks for huge pages."""
    columns += -columns % _VECTOR
    flat = np.zeros(rows * columns + 16, np.float32)
    return flat[-flat.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def _padded(values: Tensor) -> Floats:
    padded = _zeros(*values.shape)
    padded[:, : values.shape[1]] = values.detach().numpy()
    return padded


@_kernel
def _nonzero(values: Floats, first: int, places: Integers, factors: Floats) -> int:
    """Lists the values that are not zero, with their places counted from `first`, and pads the lists to whole fours."""
    count = 0
    for place in range(len(values)):
        places[count], factors[count] = first + place, values[place]
        count += values[place] != 0
    while count % 4:
        places[count], factors[count] = places[0], 0
        count += 1
    return count


@_kernel
def _add_rows(total: Floats, matrix: Floats, rows: Integers, factors: Floats, count: int) -> None:
    """Adds the listed rows, each times its factor. Four at a time saves most of the reading and writing of `total`."""
    for k in range(0, count, 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p, q, r, s = factors[k], factors[k + 1], factors[k + 2], factors[k + 3]
        for j in range(len(total)):
            total[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


@_kernel
def _dot_rows(weights: Floats, matrix: Floats, rows: Integers, count: int, dots: Floats) -> None:
    """Sets `dots` at each listed row to that row's dot product with the weights."""
    for k in range(0, count, 4):
        a, b, c, d = matrix[rows[k]], matrix[rows[k + 1]], matrix[rows[k + 2]], matrix[rows[k + 3]]
        p = q = r = s = np.float32(0)
        for j in range(len(weights)):
            p, q, r, s = p + weights[j] * a[j], q + weights[j] * b[j], r + weights[j] * c[j], s + weights[j] * d[j]
        dots[rows[k]], dots[rows[k + 1]], dots[rows[k + 2]], dots[rows[k + 3]] = p, q, r, s


@_kernel
def _multiply(part: Part, x: Floats, matrix: Floats, block: int, product: Floats) -> None:
    """The matrix is read a block of rows at a time, which stays in the cache while every row of x uses it."""
    rows, factors = np.empty(block + 4, np.int64), np.empty(block + 4, np.float32)
    for first in range(0, len(matrix), block):
        for row in range(part[0], part[1]):
            count = _nonzero(x[row, first : first + block], first, rows, factors)
            _add_rows(product[row], matrix, rows, factors, count)


@_kernel
def _step(own: _Matrix, row: int, gradient: Floats) -> None:
    """RMSprop's update of one row. It leaves `gradient` as zeros."""
    weights, squares, rate, decay = own.weights[row], own.squares[row], own.rate, own.decay
    for j in range(len(weights)):
        g, gradient[j] = gradient[j] + decay * weights[j], 0
        g = g if abs(g) > _NEGLIGIBLE else np.float32(0)
        square = max(_SMOOTHING * squares[j] + (np.float32(1) - _SMOOTHING) * (g * g), _NEGLIGIBLE * _NEGLIGIBLE)
        weights[j], squares[j] = weights[j] - rate * g / (np.sqrt(square) + _EPSILON), square


@_kernel
def _catch_up(part: Part, own: _Matrix, needed: NDArray[np.bool_]) -> None:
    zeros = np.zeros(own.weights.shape[1], np.float32)
    for row in range(part[0], part[1]):
        while needed[row] and own.behind[row]:
            _step(own, row, zeros)
            own.behind[row] -= 1


@_kernel
def _learn(part: Part, own: _Matrix, x: Floats, gradient: Floats, x_gradient: Floats) -> None:
    """Takes one step from the gradient of x @ weights, and fills `x_gradient` unless that is empty."""
    row_gradient = np.zeros(gradient.shape[1], np.float32)
    users, factors = np.empty(len(x) + 4, np.int64), np.empty(len(x) + 4, np.float32)
    for row in range(part[0], part[1]):
        count = _nonzero(x[:, row], 0, users, factors)
        if count:
            if len(x_gradient):
                _dot_rows(own.weights[row], gradient, users, count, x_gradient[:, row])
            _add_rows(row_gradient, gradient, users, factors, count)
            _step(own, row, row_gradient)
        else:
            own.behind[row] += 1
