"""The layout that the scan reads: rows in blocks of 512, each block with a centre and its codes as bit planes."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.kernels.intrinsics import BLOCK, LINE_WORDS, given
from index.rows import Bytes, Floats, Ints, Rows, offsets

TIE, ID, GROUP, SPAN = range(4)
SIZE_BITS = 24  # a SPAN is where the row's vector starts, above this many bits for its size
KEYS = 4
RADIUS_PLANES = 6  # for how far a radius is over its block's least; it is clipped to fit
_BLOCKS_AT_ONCE = 256

Scalar = TypeVar("Scalar", bound=np.generic)


class Blocks(NamedTuple):
    """A row's *position* is its place here, and its *radius* is its distance from its block's centre."""

    centres: Ints  # [words, blocks]
    radii: NDArray[np.int16]  # [2, blocks]: the least and the greatest
    places: Bytes  # [blocks, 64 * words]: each bit's plane. Those in which most rows leave the centre come first.
    planes: Ints  # [blocks + 1, RADIUS_PLANES + bits, LINE_WORDS]; the last block is zeros
    codes: Bytes  # [n, 8 * words]
    keys: Ints  # [n, KEYS]
    values: Floats  # [n, V]
    vectors: Bytes  # end to end, in order of arrival


BLOCKS = types.NamedTuple(
    [
        given("int64", 2),
        given("int16", 2),
        given("uint8", 2),
        given("int64", 3),
        given("uint8", 2),
        given("int64", 2),
        given("float64", 2),
        given("uint8"),
    ],
    Blocks,
)


def block_count(rows: int) -> int:
    return -(-rows // BLOCK)


def read_only(array: NDArray[Scalar]) -> NDArray[Scalar]:
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def whole_words(codes: Bytes) -> Bytes:
    """Codes with zeros added up to a multiple of eight bytes, which changes no distance."""
    padded = np.zeros((len(codes), -(-codes.shape[1] // 8) * 8), np.uint8)
    padded[:, : codes.shape[1]] = codes
    return padded


def distances(codes: Bytes, others: Bytes) -> NDArray[np.int16]:
    """Hamming distances along the last axis, between codes of whole words."""
    counts = np.bitwise_count(codes.view(np.uint64) ^ others.view(np.uint64))
    total: NDArray[np.int16] = np.einsum("...w->...", counts, dtype=np.int16)  # `sum` is slow along a short axis
    return total


def lay_out(rows: Rows, order: Ints, centres: Bytes) -> Blocks:
    """Puts row `order[p]` at position p. Any order and centres give right answers, and good ones give them sooner."""
    codes, centres = whole_words(rows.codes.take(order, axis=0)), whole_words(centres)
    count, code_bytes = len(centres), rows.codes.shape[1]
    radii = np.empty((2, count), np.int16)
    places = np.full((count, 8 * codes.shape[1]), 255, np.uint8)
    planes = _aligned_zeros((count + 1, RADIUS_PLANES + 8 * code_bytes, LINE_WORDS))
    for first in range(0, count, _BLOCKS_AT_ONCE):
        some = slice(first, min(first + _BLOCKS_AT_ONCE, count))
        # The last row is repeated to fill its block, so the filling widens no radius.
        positions = np.arange(some.start * BLOCK, some.stop * BLOCK).reshape(-1, BLOCK)
        members, centre = codes.take(positions, axis=0, mode="clip"), centres[some, None]  # [blocks, BLOCK, bytes]
        radius = distances(members, centre)
        radii[:, some] = radius.min(axis=1), radius.max(axis=1)
        excess = np.minimum(radius - radii[0, some, None], 2**RADIUS_PLANES - 1).astype(np.uint8)
        planes[some, :RADIUS_PLANES] = _bit_planes(excess[:, :, None])[:, :RADIUS_PLANES]
        agreeing = _bit_planes(~(members ^ centre)[:, :, :code_bytes])
        bits = np.bitwise_count(agreeing.view(np.uint64)).sum(axis=2).argsort(axis=1, kind="stable")
        planes[some, RADIUS_PLANES:] = agreeing[np.arange(len(bits))[:, None], bits]
        places[some, : 8 * code_bytes] = bits.argsort(axis=1)
    keys = np.empty((len(order), KEYS), np.int64)
    for key, column in ((TIE, rows.ties), (ID, rows.ids), (GROUP, rows.groups)):
        keys[:, key] = column[order]
    keys[:, SPAN] = (offsets(rows.vector_sizes)[:-1] << SIZE_BITS | rows.vector_sizes)[order]
    values = rows.values.take(order, axis=0).astype(np.float64, copy=False)
    arrays: list[Any] = [centres.view(np.int64).T, radii, places, planes, codes, keys, values, rows.vectors]
    return Blocks(*map(read_only, arrays))


def _bit_planes(table: Bytes) -> Ints:
    """[blocks, BLOCK, bytes] to [blocks, 8 * bytes, LINE_WORDS]: a line for each bit of a row."""
    columns = np.ascontiguousarray(table.transpose(0, 2, 1))[:, :, None, :]
    bits = columns & (1 << np.arange(8, dtype=np.uint8))[:, None]
    return np.packbits(bits.reshape(-1), bitorder="little").view(np.int64).reshape(len(table), -1, LINE_WORDS)


def _aligned_zeros(shape: tuple[int, int, int]) -> Ints:
    """Zeros that start at a cache line, so that reading a plane touches one line and not two."""
    size = shape[0] * shape[1] * shape[2]
    spare = np.zeros(size + LINE_WORDS, np.int64)
    start = -spare.ctypes.data // 8 % LINE_WORDS
    return spare[start : start + size].reshape(shape)
