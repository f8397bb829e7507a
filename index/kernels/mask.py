"""Filters, and the bitmap of rows that may pass one."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numba import types

from index.kernels.intrinsics import ZERO, Pointer, flat, given, kernel, or_byte, step
from index.postings import BINS, POSTINGS, Postings
from index.rows import Floats, Ints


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
def _find(terms: Ints, term: int) -> int:
    """The term's place, or -1."""
    place = _last_at_most(terms, term)
    return place if len(terms) > 0 and terms[place] == term else -1


@step
def _unite(postings: Postings, terms: Ints, union: Ints) -> Pointer:
    """The bitmap of the rows with any of the terms. It is written to `union`, unless it is stored as it stands."""
    if len(terms) == 1 and _find(postings.common, terms[0]) >= 0:
        return flat(postings.bitmaps, _find(postings.common, terms[0]) * len(union))
    for word in range(len(union)):
        union[word] = 0
    for term in terms:
        common, rare = _find(postings.common, term), _find(postings.rare, term)
        if common >= 0:
            for word in range(len(union)):
                union[word] |= postings.bitmaps[common, word]
        elif rare >= 0:
            entries = flat(postings.entries, postings.starts[rare])
            for entry in range(postings.starts[rare + 1] - postings.starts[rare]):
                or_byte(union, entries[entry] >> 8, entries[entry])
    return flat(union, 0)


@kernel(POSTINGS, given("int64"), given("int64"), given("float64", 2), types.int64[::1], types.int64[::1])
def _fill_mask(postings: Postings, live: Ints, sets: Ints, ranges: Floats, mask: Ints, union: Ints) -> None:
    for word in range(len(mask)):
        mask[word] = live[word]
    start = ZERO
    while start < len(sets):
        end = start + 1 + sets[start]
        flip = ZERO - (end == len(sets))  # all ones for `none_of`
        if sets[start] or not flip:
            having = _unite(postings, sets[start + 1 : end], union)
            for word in range(len(mask)):
                mask[word] &= having[word] ^ flip
        start = end
    for bounds in range(len(ranges)):
        column = int(ranges[bounds, 0])
        low = _last_at_most(postings.edges[column], ranges[bounds, 1])
        high = _last_at_most(postings.edges[column], ranges[bounds, 2]) + 1
        reaching, past = postings.at_least[column, low], postings.at_least[column, min(high, BINS - 1)]
        bounded = ZERO - (high < BINS)
        for word in range(len(mask)):
            mask[word] &= reaching[word] & ~(past[word] & bounded)


def make_mask(postings: Postings, live: Ints, sets: Ints, ranges: Floats) -> Ints:
    """The live rows that pass the term sets, and that lie in or next to the ranges.

    A range is rounded outwards to its column's quantiles, so it costs two bitmaps whatever its width.
    The selection checks the true value of the few rows that are near enough to matter.
    """
    mask = np.empty(len(live), np.int64)
    _fill_mask(postings, live, sets, ranges, mask, np.empty(len(live), np.int64))
    return mask
