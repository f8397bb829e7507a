"""Filters, and the bitmap of rows that may pass one."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import block_count, read_only
from index.machine import BLOCK, LINE_WORDS, ZERO, given, kernel, step
from index.rows import Floats, Ints, Rows

BINS = 32
_COMMON = 32  # from one row in 32, a bitmap is smaller than a list of 32-bit positions
_ROWS_AT_ONCE = 256 * BLOCK
_SAMPLE = 4096


@dataclass(frozen=True)
class Where:
    """What a row needs in order to be found. Every part must hold."""

    any_of: tuple[tuple[int, ...], ...] = ()  # one term from each set, so an empty set passes nothing
    none_of: tuple[int, ...] = ()
    ranges: tuple[tuple[int, float, float], ...] = ()  # column, low, high: inclusive, and NaN fails
    not_group: int | None = None

    @property
    def needs_mask(self) -> bool:
        return bool(self.any_of or self.none_of or self.ranges)

    def term_sets(self) -> Ints:
        """Each set as its length and then its terms: those of `any_of`, and last `none_of`."""
        sets = (*self.any_of, self.none_of)
        return np.fromiter(chain.from_iterable((len(terms), *terms) for terms in sets), np.int64)


class Postings(NamedTuple):
    """Which positions have each term, and which reach each of a column's quantiles."""

    rare: Ints  # [terms], sorted
    starts: Ints  # [terms + 1], into positions
    positions: NDArray[np.uint32]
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
    arrays: list[Any] = [*_invert_terms(rows, positions), *_invert_values(values)]
    return Postings(*map(read_only, arrays))


def _invert_terms(rows: Rows, positions: NDArray[np.uint32]) -> tuple[Any, ...]:
    pairs = rows.terms.astype(np.int64)
    pairs.sort()
    is_first = np.ones(len(pairs), np.bool_)
    np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:])
    terms = pairs[is_first]
    counts = np.diff(np.flatnonzero(is_first), append=len(pairs))
    # Common terms are numbered last, so one sort leaves the lists of the rare ones together at the front.
    is_common = counts >= max(len(rows) // _COMMON, BLOCK)
    numbers = (np.arange(len(terms)) + len(terms) * is_common) << 32
    term_counts = rows.term_counts
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        span = slice(rows.offsets[first], rows.offsets[min(some.stop, len(rows))])
        pairs[span] = numbers[terms.searchsorted(rows.terms[span])] | positions[some].repeat(term_counts[some])
    pairs.sort()
    starts = np.concatenate([[0], counts[~is_common].cumsum()])
    bitmaps = np.empty((is_common.sum(), block_count(len(rows)) * LINE_WORDS), np.int64)
    start = starts[-1]
    for words, count in zip(bitmaps, counts[is_common], strict=True):
        flags = np.zeros(len(rows), np.bool_)
        flags[pairs[start : start + count] & 0xFFFFFFFF] = True
        words[:] = bitmap(flags)
        start += count
    return terms[~is_common], starts, pairs[: starts[-1]].astype(np.uint32), terms[is_common], bitmaps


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


@step
def _last_at_most(rising: Any, value: Any) -> int:
    """The last place whose entry is at most `value`, or else 0."""
    place, size = 0, len(rising)
    while size > 1:
        half = size >> 1
        place += half * (rising[place + half] <= value)
        size -= half
    return place


@step
def _intersect(mask: Ints, other: Ints, flip: int) -> None:
    for word in range(len(mask)):
        mask[word] &= other[word] ^ flip


@step
def _unite(postings: Postings, terms: Ints, union: Ints) -> None:
    rare, starts, positions, common, bitmaps, _, _ = postings
    for word in range(len(union)):
        union[word] = 0
    for term in terms:
        place = _last_at_most(common, term)
        if len(common) and common[place] == term:
            for word in range(len(union)):
                union[word] |= bitmaps[place, word]
            continue
        place = _last_at_most(rare, term)
        if len(rare) and rare[place] == term:
            for position in positions[starts[place] : starts[place + 1]]:
                union[np.uint32(position >> 6)] |= 1 << (position & 63)


@kernel(POSTINGS, given("int64"), given("int64"), given("float64", 2), types.int64[::1], types.int64[::1])
def _fill_mask(postings: Postings, live: Ints, sets: Ints, ranges: Floats, mask: Ints, union: Ints) -> None:
    for word in range(len(mask)):
        mask[word] = live[word]
    start = 0
    while start < len(sets):
        end = start + 1 + sets[start]
        excluded = end == len(sets)
        if sets[start] or not excluded:
            _unite(postings, sets[start + 1 : end], union)
            _intersect(mask, union, ZERO - excluded)
        start = end
    for bounds in range(len(ranges)):
        column = int(ranges[bounds, 0])
        low = _last_at_most(postings.edges[column], ranges[bounds, 1])
        high = _last_at_most(postings.edges[column], ranges[bounds, 2]) + 1
        _intersect(mask, postings.at_least[column, low], ZERO)
        if high < BINS:
            _intersect(mask, postings.at_least[column, high], ~ZERO)


def make_mask(postings: Postings, live: Ints, sets: Ints, ranges: Floats) -> Ints:
    """The live rows that pass the term sets, and that lie in or next to the ranges.

    A range is rounded outwards to its column's quantiles, so it costs two bitmaps whatever its width.
    The selection checks the true value of the few rows that are near enough to matter.
    """
    mask = np.empty_like(live)
    _fill_mask(postings, live, sets, ranges, mask, np.empty_like(live))
    return mask
