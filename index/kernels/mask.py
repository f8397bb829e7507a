"""The bitmap of the rows that may pass a filter."""

from typing import Any

import numpy as np
from numba import types

from index.kernels.intrinsics import ZERO, Pointer, flat, given, kernel, or_byte, step
from index.postings import BINS, POSTINGS, Postings
from index.query import ranges_of
from index.rows import Floats, Ints
from index.where import MAX_QUORUM, Where

_COUNTER_BITS = MAX_QUORUM.bit_length() - 1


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
def _within(terms: Ints, lowest: int, highest: int) -> tuple[int, int]:
    """The place of the first of the sorted terms that lies in this span, and the place after the last."""
    if len(terms) == 0:
        return ZERO, ZERO
    first = _last_at_most(terms, lowest)
    last = first if lowest == highest else _last_at_most(terms, highest)
    return first + (terms[first] < lowest), last + (terms[last] <= highest)


@step
def _unite(postings: Postings, spans: Ints, union: Ints) -> Pointer:
    """The bitmap of the rows with a term in any span. It is written to `union`, unless it is stored as it stands."""
    if len(spans) == 2 and spans[0] == spans[1]:
        first, end = _within(postings.common, spans[0], spans[1])
        if first < end:
            return flat(postings.bitmaps, first * len(union))
    for word in range(len(union)):
        union[word] = 0
    for span in range(0, len(spans), 2):
        first, end = _within(postings.common, spans[span], spans[span + 1])
        for common in range(first, end):
            for word in range(len(union)):
                union[word] |= postings.bitmaps[common, word]
        first, end = _within(postings.rare, spans[span], spans[span + 1])
        entries = flat(postings.entries, postings.starts[first])  # the lists of neighbouring terms stand end to end
        for entry in range(postings.starts[end] - postings.starts[first]):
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


@kernel(POSTINGS, given("int64", 2), types.int64, types.int64[::1], types.int64[::1], types.int64[:, ::1])
def _keep_quorum(postings: Postings, members: Ints, needed: int, mask: Ints, union: Ints, counters: Ints) -> None:
    """Adds up each row's weights in a counter that has one bitmap for each of its bits, and a last one for overflow.

    A counter starts `needed` short of overflowing, so the last bitmap ends as that of the rows that pass.
    """
    for bit in range(_COUNTER_BITS + 1):
        for word in range(len(mask)):
            counters[bit, word] = -((MAX_QUORUM - needed) >> bit & 1)
    for member in range(len(members)):
        having, weight = _unite(postings, members[member][:2], union), min(members[member, 2], needed)
        for word in range(len(mask)):
            carry = ZERO
            for bit in range(_COUNTER_BITS):
                before, added = counters[bit, word], having[word] & -(weight >> bit & 1)
                counters[bit, word] = before ^ added ^ carry
                carry = before & added | carry & (before ^ added)
            counters[_COUNTER_BITS, word] |= carry | having[word] & -(weight >> _COUNTER_BITS)
    for word in range(len(mask)):
        mask[word] &= counters[_COUNTER_BITS, word]


def make_mask(postings: Postings, within: Ints, where: Where) -> Ints:
    """Those of the rows `within` that have the filter's terms, and that lie in or next to its ranges.

    A range is rounded outwards to its column's quantiles, so it costs two bitmaps whatever its width.
    The selection checks the true value of the few rows that are near enough to matter.
    """
    mask, union = np.empty(len(within), np.int64), np.empty(len(within), np.int64)
    _fill_mask(postings, within, where.term_sets(), ranges_of(where), mask, union)
    for weights, needed in where.quorums:
        members = np.array([(term, term, weight) for term, weight in weights.items()], np.int64).reshape(-1, 3)
        _keep_quorum(postings, members, needed, mask, union, np.empty((_COUNTER_BITS + 1, len(mask)), np.int64))
    return mask
