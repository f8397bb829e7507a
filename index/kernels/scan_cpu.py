"""The CPU scan: which blocks can hold a near row, and which of a block's 512 rows are near.

Take a block with centre c, a query at distance `apart` from c, and a row of radius r. Of the `apart` bits in which
the query differs from c, let the row side with c in m. Then the row's distance from the query is 2m + r - apart.
So the scan need read only those `apart` planes, and counts m for 512 rows at once with full adders.

Of the other bits, let the row leave c in t. Its distance is also apart - r + 2t, so a far block's near rows have
a tiny t. Counting t over only the few planes in which rows most often leave c already rules out nearly all the rest.
"""

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import RADIUS_PLANES, Blocks
from index.kernels.intrinsics import (
    LINE_WORDS,
    Line,
    Pointer,
    add_lines,
    and_not,
    bytes_at_most,
    fill_line,
    flat,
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
LIST_SIZE = FARTHEST + 24
_COUNTS_T, _LIMIT = LIST_SIZE - 2, LIST_SIZE - 1  # places after a list of planes
_FIRST_PLANES, _PLANES_FOR_T = 20, 8  # enough that about one row in a block passes by chance
_MOST_PLANES = 8 + 224  # keeps 2m + r within nine bits; a plane left unread only lets more rows through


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
def list_planes(blocks: Blocks, query: Ints, block: int, ceiling: int, offsets: Pointer) -> int:
    """Writes the offsets of the planes to read, in eights, and gives their number. The first eight are the radius's."""
    centres, places, planes = blocks.centres, blocks.places, blocks.planes
    size, least, greatest = planes.shape[1] * LINE_WORDS, blocks.radii[0, block], blocks.radii[1, block]
    first, zeros = block * size, (len(planes) - 1) * size
    for plane in range(8):
        offsets[plane] = first + plane * LINE_WORDS if plane < RADIUS_PLANES and (greatest - least) >> plane else zeros
    apart = 0
    for word in range(len(query)):
        apart += popcount(centres[word, block] ^ query[word])
    most_t = max(ceiling + greatest - apart, 0) >> 1
    last, outside = min(_FIRST_PLANES + _PLANES_FOR_T * most_t, planes.shape[1] - RADIUS_PLANES - 1), 0
    for word in range(len(query)):
        telling = bytes_at_most(places, block * places.shape[1] + 64 * word, last)
        outside += popcount(telling & ~(centres[word, block] ^ query[word]))
    counts_t = outside < apart and greatest - least < 1 << RADIUS_PLANES  # a clipped radius would lose rows
    # The sum of twice the planes and r - the least r must be at most LIMIT + ceiling, or over LIMIT - ceiling.
    offsets[_COUNTS_T], offsets[_LIMIT] = counts_t, apart - least + counts_t * (2 * outside - 1)
    listed = 8
    for word in range(len(query)):
        wanted, at = centres[word, block] ^ query[word], block * places.shape[1] + 64 * word
        if counts_t:
            wanted = bytes_at_most(places, at, last) & ~wanted
        count, place_of = popcount(wanted), flat(places, at)
        # Eight at a time and past the end, since a loop that stops at the last bit is mispredicted.
        for eight in range(listed, listed + count, 8):
            for place in range(8):
                offsets[eight + place] = first + (RADIUS_PLANES + place_of[lowest_bit(wanted) & 63]) * LINE_WORDS
                wanted &= wanted - 1
        listed += count
    for place in range(8):
        offsets[listed + place] = zeros
    return (min(listed, _MOST_PLANES) + 7) & ~7


@step
def fetch_planes(blocks: Blocks, offsets: Pointer, start: int, stop: int) -> None:
    for eight in range(start, stop, 8):
        for place in range(8):
            prefetch(blocks.planes, offsets[eight + place])


@step
def _add_four(planes: Ints, offsets: Pointer, at: int, ones: Line, twos: Line) -> tuple[Line, Line, Line]:
    first, ones = add_lines(ones, load_line(planes, offsets[at]), load_line(planes, offsets[at + 1]))
    second, ones = add_lines(ones, load_line(planes, offsets[at + 2]), load_line(planes, offsets[at + 3]))
    fours, twos = add_lines(twos, first, second)
    return ones, twos, fours


@step
def prefilter(blocks: Blocks, offsets: Pointer, listed: int, ceiling: int, passing: Line, coming: Pointer) -> Line:
    """Those of the `passing` rows that may be within the ceiling. Meanwhile it fetches as many `coming` planes."""
    planes, zero = blocks.planes, fill_line(0)
    fetch_planes(blocks, coming, 0, 8)
    # c0 to c7 are the bits of the sum of the planes and (r - the least r) // 2.
    c0, c1, c2 = load_line(planes, offsets[1]), load_line(planes, offsets[2]), load_line(planes, offsets[3])
    c3, c4, c5, c6, c7 = load_line(planes, offsets[4]), load_line(planes, offsets[5]), zero, zero, zero
    for eight in range(8, listed, 8):
        fetch_planes(blocks, coming, eight, eight + 8)
        c0, c1, low = _add_four(planes, offsets, eight, c0, c1)
        c0, c1, high = _add_four(planes, offsets, eight + 4, c0, c1)
        carry, c2 = add_lines(c2, low, high)
        carry, c3 = add_lines(c3, carry, zero)
        carry, c4 = add_lines(c4, carry, zero)
        carry, c5 = add_lines(c5, carry, zero)
        carry, c6 = add_lines(c6, carry, zero)
        carry, c7 = add_lines(c7, carry, zero)
    limit = offsets[_LIMIT] + (-ceiling if offsets[_COUNTS_T] else ceiling)
    # A nine-bit number is over the limit exactly when adding 511 - limit to it carries out.
    addend, over = 511 - min(max(limit, 0), 511), fill_line(-np.int64(limit < 0))
    for bits in (load_line(planes, offsets[0]), c0, c1, c2, c3, c4, c5, c6, c7):
        over, _ = add_lines(over, bits, fill_line(-(addend & 1)))
        addend >>= 1
    _, failing = add_lines(over, fill_line(-offsets[_COUNTS_T]), zero)
    return and_not(passing, failing)
