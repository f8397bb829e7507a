"""The CPU scan: which blocks can hold a near row, and which of a block's 512 rows are near.

Take a block with centre c, a query at distance `apart` from c, and a row of radius r. Of the `apart` bits in which
the query differs from c, let the row side with c in m. Then the row's distance from the query is 2m + r - apart.
So the scan reads only those `apart` planes, and counts m for 512 rows at once with full adders.
"""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import RADIUS_PLANES, Blocks
from index.machine import (
    LINE_WORDS,
    add_lines,
    and_not,
    fill_line,
    given,
    kernel,
    load_line,
    lowest_bit,
    popcount,
    prefetch,
    step,
)
from index.rows import MAX_CODE_BYTES, Ints

FARTHEST = 8 * MAX_CODE_BYTES
LIST_SIZE = FARTHEST + 16
_MOST_PLANES = 240  # keeps 2m + r within nine bits; a plane left unread only lets more rows through


@kernel(given("int64", 2), given("int16", 2), given("int64"), types.int32[:, ::1])
def _fill_plan(centres: Ints, radii: NDArray[np.int16], query: Ints, plan: NDArray[np.int32]) -> None:
    count = centres.shape[1]
    apart = np.empty(count, np.uint16)
    for block in range(count):
        apart[block] = 0
    for word in range(len(query)):
        bits = query[word]
        for block in range(count):
            apart[block] += popcount(centres[word, block] ^ bits)
    starts = np.empty(FARTHEST + 1, np.uint32)
    for distance in range(len(starts)):
        starts[distance] = 0
    for block in range(count):
        starts[apart[block]] += 1
    total = 0
    for distance in range(len(starts)):
        starts[distance], total = total, total + starts[distance]
    for block in range(count):
        place = starts[apart[block]]
        starts[apart[block]] = place + 1
        plan[place, 0] = block
        plan[place, 1] = max(np.int64(apart[block]) - radii[1, block], radii[0, block] - np.int64(apart[block]))


def make_plan(blocks: Blocks, query: Ints) -> NDArray[np.int32]:
    """[blocks, 2]: each block and a floor under its rows' distances, by the triangle inequality. Nearest first."""
    plan = np.empty((blocks.centres.shape[1], 2), np.int32)
    _fill_plan(blocks.centres, blocks.radii, query, plan)
    return plan


@step
def list_planes(centres: Ints, planes: Ints, query: Ints, block: int, offsets: Ints) -> int:
    """Writes the offsets of the planes where the query differs from the centre, and then 8 of a plane of zeros."""
    size = planes.shape[1] * LINE_WORDS
    first = block * size
    for plane in range(RADIUS_PLANES):
        prefetch(planes, first + plane * LINE_WORDS)
    apart = 0
    for word in range(len(query)):
        differing = centres[word, block] ^ query[word]
        base = first + (RADIUS_PLANES + 64 * word) * LINE_WORDS
        count = popcount(differing)
        # Eight at a time and past the end, since a loop that stops at the last bit is mispredicted.
        for eight in range(apart, apart + count, 8):
            for place in range(8):
                offsets[np.uint64(eight + place)] = base + lowest_bit(differing) * LINE_WORDS
                differing &= differing - 1
        apart += count
    for place in range(8):
        offsets[np.uint64(apart + place)] = (len(planes) - 1) * size
    return apart


@step
def _add_four(planes: Ints, offsets: Ints, at: int, ones: Any, twos: Any) -> tuple[Any, Any, Any]:
    first, ones = add_lines(ones, load_line(planes, offsets[at]), load_line(planes, offsets[at + 1]))
    second, ones = add_lines(ones, load_line(planes, offsets[at + 2]), load_line(planes, offsets[at + 3]))
    fours, twos = add_lines(twos, first, second)
    return ones, twos, fours


@step
def sieve(planes: Ints, block: int, offsets: Ints, apart: int, limit: int, passing: Any, coming: Ints) -> Any:
    """Those of the `passing` rows with 2m + (r - the least r) <= limit. Meanwhile it fetches the `coming` planes."""
    first = block * planes.shape[1] * LINE_WORDS
    zero = fill_line(0)
    # c0 to c7 are the bits of m + (r - the least r) // 2.
    c0, c1 = load_line(planes, first + LINE_WORDS), load_line(planes, first + 2 * LINE_WORDS)
    c2, c3 = load_line(planes, first + 3 * LINE_WORDS), load_line(planes, first + 4 * LINE_WORDS)
    c4 = c5 = c6 = c7 = zero
    for eight in range((min(apart, _MOST_PLANES) + 7) >> 3):
        for place in range(8):
            prefetch(planes, coming[8 * eight + place])
        c0, c1, low = _add_four(planes, offsets, 8 * eight, c0, c1)
        c0, c1, high = _add_four(planes, offsets, 8 * eight + 4, c0, c1)
        carry, c2 = add_lines(c2, low, high)
        carry, c3 = add_lines(c3, carry, zero)
        carry, c4 = add_lines(c4, carry, zero)
        carry, c5 = add_lines(c5, carry, zero)
        carry, c6 = add_lines(c6, carry, zero)
        carry, c7 = add_lines(c7, carry, zero)
    # A nine-bit number is over the limit exactly when adding 511 - limit to it carries out.
    addend = 511 - min(max(limit, 0), 511)
    carry = zero
    for bits in (load_line(planes, first), c0, c1, c2, c3, c4, c5, c6, c7):
        carry, _ = add_lines(carry, bits, fill_line(-(addend & 1)))
        addend >>= 1
    return and_not(passing, carry)
