"""The CPU scan: which blocks can hold a near row, and which of a block's 512 rows are near.

Take a block with centre c, a query at distance `apart` from c, and a row of radius r. Of the `apart` bits in which
the query differs from c, let the row side with c in m. Then the row's distance from the query is 2m + r - apart.
So the scan reads only those `apart` planes, and counts m for 512 rows at once with full adders.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import RADIUS_PLANES, Blocks
from index.machine import (
    LINE_WORDS,
    Line,
    Pointer,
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
from index.rows import MAX_CODE_BYTES, Bytes, Ints

FARTHEST = 8 * MAX_CODE_BYTES
PLAN_SLACK = 63  # a plan is read 64 blocks at a time
LIST_SIZE = FARTHEST + 16
_MOST_PLANES = 224  # keeps 2m + r within nine bits; a plane left unread only lets more rows through


@kernel(given("int64", 2), given("int16", 2), given("int64"), types.uint8[:, ::1])
def _fill_plan(centres: Ints, radii: NDArray[np.int16], query: Ints, plan: Bytes) -> None:
    ranks, floors, count = plan[0], plan[1], centres.shape[1]
    for block in range(count):
        ranks[block] = 0
    # A distance of 256 is kept as 255, which the 1 taken from the inner floor allows for.
    for word in range(len(query)):
        bits = query[word]
        for block in range(count):
            ranks[block] = min(ranks[block] + popcount(centres[word, block] ^ bits), 255)
    for block in range(count):
        apart = np.int16(ranks[block])
        floors[block] = max(np.int16(apart - radii[1, block]), np.int16(radii[0, block] - apart - 1), np.int16(0))


def make_plan(blocks: Blocks, query: Ints) -> Bytes:
    """Ranks blocks by the distance of their centres, and takes their floors from the triangle inequality."""
    plan = np.empty((2, blocks.radii.shape[1] + PLAN_SLACK), np.uint8)
    _fill_plan(blocks.centres, blocks.radii, query, plan)
    return plan


@step
def list_planes(blocks: Blocks, query: Ints, block: int, offsets: Pointer) -> int:
    """Writes the offsets of the planes where the query differs from the centre, and then 8 of a plane of zeros."""
    centres, planes = blocks.centres, blocks.planes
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
                offsets[eight + place] = base + lowest_bit(differing) * LINE_WORDS
                differing &= differing - 1
        apart += count
    for place in range(8):
        offsets[apart + place] = (len(planes) - 1) * size
    return apart


@step
def _add_four(planes: Ints, offsets: Pointer, at: int, ones: Line, twos: Line) -> tuple[Line, Line, Line]:
    first, ones = add_lines(ones, load_line(planes, offsets[at]), load_line(planes, offsets[at + 1]))
    second, ones = add_lines(ones, load_line(planes, offsets[at + 2]), load_line(planes, offsets[at + 3]))
    fours, twos = add_lines(twos, first, second)
    return ones, twos, fours


@step
def sieve(
    blocks: Blocks, block: int, offsets: Pointer, apart: int, ceiling: int, passing: Line, coming: Pointer
) -> Line:
    """Those of the `passing` rows that may be within the ceiling. Meanwhile it fetches the `coming` planes."""
    planes = blocks.planes
    limit = ceiling + apart - blocks.radii[0, block]  # on 2m + (r - the least r)
    first = block * planes.shape[1] * LINE_WORDS
    zero = fill_line(0)
    # c0 to c7 are the bits of m + (r - the least r) // 2.
    c0, c1 = load_line(planes, first + LINE_WORDS), load_line(planes, first + 2 * LINE_WORDS)
    c2, c3 = load_line(planes, first + 3 * LINE_WORDS), load_line(planes, first + 4 * LINE_WORDS)
    c4, c5, c6, c7 = load_line(planes, first + 5 * LINE_WORDS), zero, zero, zero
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
