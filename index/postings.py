"""Which rows have each term, and which reach each quantile of a column: all that a mask is made from."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import block_count, read_only
from index.kernels.intrinsics import BLOCK, LINE_WORDS, given
from index.rows import Floats, Ints, Rows, offsets

BINS = 32
MAX_ROWS = 2**27  # an entry of a list has 24 bits for the place of a byte
_COMMON = 32  # from one row in 32, a bitmap is no larger than a list can be
_ROWS_AT_ONCE = 256 * BLOCK
_SAMPLE = 4096


class Postings(NamedTuple):
    """A common term has a bitmap. A rare one has a list of its bitmap's bytes that are not zero."""

    rare: Ints  # [terms], sorted
    starts: Ints  # [terms + 1], into entries
    entries: NDArray[np.uint32]  # a byte's place << 8 | the byte
    common: Ints  # [terms], sorted
    bitmaps: Ints  # [terms, words]
    edges: Floats  # [V, BINS], rising from -inf
    at_least: Ints  # [V, BINS, words]


POSTINGS = types.NamedTuple(
    [
        given("int64"),
        given("int64"),
        given("uint32"),
        given("int64"),
        given("int64", 2),
        given("float64", 2),
        given("int64", 3),
    ],
    Postings,
)


def bitmap(flags: NDArray[np.bool_]) -> Ints:
    """Packs the last axis into words, filled with zeros to whole blocks."""
    packed = np.zeros((*flags.shape[:-1], block_count(flags.shape[-1]) * BLOCK // 8), np.uint8)
    packed[..., : -(-flags.shape[-1] // 8)] = np.packbits(flags, axis=-1, bitorder="little")
    return packed.view(np.int64)


def invert(rows: Rows, positions: NDArray[np.uint32], values: Floats) -> Postings:
    """Row i stands at `positions[i]`, and `values` are in order of position."""
    if len(rows) > MAX_ROWS:
        raise ValueError(f"an index holds at most {MAX_ROWS:,} rows")
    arrays: list[Any] = [*_invert_terms(rows, positions), *_invert_values(values)]
    return Postings(*map(read_only, arrays))


def _invert_terms(rows: Rows, positions: NDArray[np.uint32]) -> tuple[Any, ...]:
    pairs = rows.terms.astype(np.int64)
    pairs.sort()
    firsts = _firsts(pairs)
    terms, counts = pairs[firsts], np.diff(firsts, append=len(pairs))
    # Common terms are numbered last, so one sort leaves the lists of the rare ones together at the front.
    is_common = counts >= max(len(rows) // _COMMON, BLOCK)
    numbers = (np.arange(len(terms)) + len(terms) * is_common) << 32
    term_counts, starts = rows.term_counts, offsets(rows.term_counts)
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        span = slice(starts[first], starts[min(some.stop, len(rows))])
        pairs[span] = numbers[terms.searchsorted(rows.terms[span])] | positions[some].repeat(term_counts[some])
    pairs.sort()
    start = counts[~is_common].sum()
    starts, entries = _lists(pairs[:start], np.flatnonzero(~is_common))
    bitmaps = np.empty((is_common.sum(), block_count(len(rows)) * LINE_WORDS), np.int64)
    for words, count in zip(bitmaps, counts[is_common], strict=True):
        flags = np.zeros(len(rows), np.bool_)
        flags[pairs[start : start + count] & 0xFFFFFFFF] = True
        words[:] = bitmap(flags)
        start += count
    return terms[~is_common], starts, entries, terms[is_common], bitmaps


def _lists(pairs: Ints, numbers: Ints) -> tuple[Ints, NDArray[np.uint32]]:
    """From sorted `number << 32 | position`, which this overwrites, to the starts and entries of the numbers' lists."""
    bits = np.uint8(1) << (pairs.astype(np.uint8) & 7)
    pairs >>= 3
    firsts = _firsts(pairs)
    entries = pairs.astype(np.uint32)[firsts] << 8 | np.bitwise_or.reduceat(bits, firsts)
    return np.append(firsts.searchsorted(pairs.searchsorted(numbers << 29)), len(firsts)), entries


def _firsts(rising: Ints) -> Ints:
    """Where each run of equal numbers starts."""
    is_first = np.ones(len(rising), np.bool_)
    np.not_equal(rising[1:], rising[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def _invert_values(values: Floats) -> tuple[Floats, Ints]:
    edges = np.full((values.shape[1], BINS), -np.inf)
    for column, sample in zip(edges, values[:: len(values) // _SAMPLE + 1].T, strict=True):
        known = np.sort(sample[~np.isnan(sample)])
        if len(known):
            column[1:] = known[np.arange(1, BINS) * len(known) // BINS]
    at_least = np.empty((*edges.shape, block_count(len(values)) * LINE_WORDS), np.int64)
    for first in range(0, len(values), _ROWS_AT_ONCE):
        columns = np.ascontiguousarray(values[first : first + _ROWS_AT_ONCE].T)
        at_least[:, :, first // 64 : (first + _ROWS_AT_ONCE) // 64] = bitmap(columns[:, None] >= edges[:, :, None])
    return edges, at_least
