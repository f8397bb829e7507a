"""From a plan, made on the CPU or the GPU, to the exact first n rows by distance and tie."""

import numpy as np
from numba import types

from index.blocks import BLOCKS, GROUP, KEYS, TIE, Blocks
from index.kernels.candidates import DISTANCE, DISTANCE_BITS, LAST_TIE, gather, sort
from index.kernels.intrinsics import (
    BLOCK,
    LINE_WORDS,
    ZERO,
    Line,
    Pointer,
    bytes_at_most,
    count_line,
    flat,
    given,
    kernel,
    load_line,
    load_word,
    lowest_bit,
    popcount,
    prefetch,
    step,
    store_line,
    used_words,
)
from index.kernels.scan_cpu import LIST_SIZE, fetch_planes, list_planes, prefilter
from index.query import Query
from index.rows import HIT_KEYS, Bytes, Floats, Hits, Ints

_FEW = 48  # with no more passing rows than this, their packed codes are less to read than the block's planes
_BATCH = 48  # rows wait until there are this many, so that their cache misses overlap
_SPARE = 2 * BLOCK  # room for a few batches and a whole block
_AHEAD = 8  # blocks, for the mask and the places
_PAGES = (0, 40)  # planes that are fetched three blocks early, so that their pages have been looked up
_FIXED = _SPARE + LINE_WORDS + 5 * LIST_SIZE  # the part of the workspace that does not grow with n


@step
def _next_round(plan: Bytes, blocks: int, low: int, high: int, ceiling: int, queue: Pointer) -> tuple[int, bool]:
    """Queues the blocks ranked from low to high whose floor is within the ceiling, and says if there are later ones."""
    count = later = 0
    for first in range(0, blocks, 64):
        hopeful = bytes_at_most(plan, plan.size - plan.shape[1] + first, ceiling) & ~(-2 << min(blocks - first - 1, 63))
        due = hopeful & bytes_at_most(plan, first, high)
        later |= hopeful ^ due
        if low:
            due &= ~bytes_at_most(plan, first, low - 1)
        while due:
            queue[count] = first + lowest_bit(due)
            due &= due - 1
            count += 1
    for place in range(_AHEAD + 1):
        queue[count + place] = 0
    return count, later != 0


@step
def _list_rows(rows: Line, line: Pointer, block: int, codes: Bytes, waiting: Pointer, count: int) -> int:
    """Adds the positions of a block's rows to those waiting, and starts to fetch their codes."""
    store_line(line, 0, rows)
    used = used_words(rows)
    while used:
        word = lowest_bit(used)
        used &= used - 1
        bits = line[word]
        while bits:
            position = block * BLOCK + word * 64 + lowest_bit(bits)
            bits &= bits - 1
            prefetch(codes, position * codes.shape[1])
            waiting[count] = position
            count += 1
    return count


@step
def _measure(blocks: Blocks, query: Ints, ceiling: int, ranged: bool, waiting: Pointer, count: int) -> int:
    """Keeps the waiting rows that are within the ceiling, now as candidates, and starts to fetch what is read next."""
    kept = 0
    for place in range(count):
        position = waiting[place]
        start = 8 * position * len(query)
        distance = popcount(load_word(blocks.codes, start) ^ query[0])
        for word in range(1, 4):  # a fixed bound, so that LLVM unrolls the loop and does not vectorise it
            if word < len(query):
                distance += popcount(load_word(blocks.codes, start + 8 * word) ^ load_word(query, word))
        near = distance <= ceiling
        if ranged:
            prefetch(blocks.values, position * near * blocks.values.shape[1])
        else:
            prefetch(blocks.keys, position * near * KEYS)
        waiting[kept] = position << DISTANCE_BITS | distance
        kept += near
    return kept


@step
def _keep_in_ranges(blocks: Blocks, ranges: Floats, waiting: Pointer, count: int) -> int:
    for bounds in range(len(ranges)):
        column, low, high = flat(blocks.values, int(ranges[bounds, 0])), ranges[bounds, 1], ranges[bounds, 2]
        kept = 0
        for place in range(count):
            position = waiting[place] >> DISTANCE_BITS
            value = column[position * blocks.values.shape[1]]
            inside = (low <= value) & (value <= high)
            prefetch(blocks.keys, position * inside * KEYS)
            waiting[kept] = waiting[place]
            kept += inside
        count = kept
    return count


@kernel(
    BLOCKS,
    given("uint8", 2),
    given("int64"),
    given("int64"),
    given("float64", 2),
    types.boolean,
    types.int64,
    types.int64,
    types.int64[::1],
    types.int64[:, ::1],
)
def _select(
    blocks: Blocks,
    plan: Bytes,
    mask: Ints,
    query: Ints,
    ranges: Floats,
    excludes: bool,
    group: int,
    ceiling: int,
    work: Ints,
    keys: Ints,
) -> int:
    n = keys.shape[1]
    room = 3 * n + 2 * _SPARE
    for place in range(3 * LIST_SIZE):
        work[place] = 0
    histogram, offsets, coming = flat(work, 0), flat(work, LIST_SIZE), flat(work, 2 * LIST_SIZE)
    levels, line = flat(work, 3 * LIST_SIZE), flat(work, 5 * LIST_SIZE)
    waiting, ties, pool = flat(work, _FIXED - _SPARE), flat(work, _FIXED), flat(work, _FIXED + room)
    spare, queue = flat(work, _FIXED + 2 * room), flat(work, _FIXED + 6 * room)
    row_keys, floors = flat(blocks.keys, 0), flat(plan, plan.size - plan.shape[1])

    # No row after (ceiling, last_tie) can be among the first n. `nearer` candidates are strictly under the ceiling,
    # and `histogram` counts them by distance.
    last_tie, nearer, pooled, waits = ZERO + LAST_TIE, ZERO, ZERO, ZERO
    # Blocks are visited in ever wider rounds of rank: the best come first, and the many skipped are never sorted.
    block_count, least = blocks.radii.shape[1], np.uint8(255)
    for block in range(block_count):
        least = min(least, plan[0, block])
    queued, turn, rank, width, more = ZERO, ZERO, ZERO + int(least), ZERO, True
    block, listed = ZERO - 1, ZERO
    while True:
        # The next block is chosen a turn early, so that its planes are fetched while this one is prefiltered.
        chosen, chosen_listed, enough = ZERO - 1, ZERO, waits + _BATCH
        while chosen < 0 and waits < enough and (turn < queued or more):
            if turn == queued:
                queued, more = _next_round(plan, block_count, rank, rank + width, ceiling, queue)
                turn, rank, width = ZERO, rank + width + 1, 2 * width + 1
                continue
            candidate = queue[turn]
            prefetch(mask, queue[turn + _AHEAD] * LINE_WORDS)
            for word in range(len(query)):
                prefetch(blocks.places, (queue[turn + _AHEAD] * len(query) + word) * 64)
            for plane in _PAGES:
                prefetch(blocks.planes, (queue[turn + 3] * blocks.planes.shape[1] + plane) * LINE_WORDS)
            turn += 1
            if floors[candidate] <= ceiling:
                passing = load_line(mask, candidate * LINE_WORDS)
                if count_line(passing) > _FEW:
                    chosen, chosen_listed = candidate, list_planes(blocks, query, candidate, ceiling, coming)
                else:
                    waits = _list_rows(passing, line, candidate, blocks.codes, waiting, waits)

        finished = turn == queued and not more and chosen < 0 and block < 0
        if waits >= _BATCH or finished:
            waits = _measure(blocks, query, ceiling, len(ranges) > 0, waiting, waits)
            for place in range(_keep_in_ranges(blocks, ranges, waiting, waits)):
                candidate = waiting[place]
                start, distance = (candidate >> DISTANCE_BITS) * KEYS, candidate & DISTANCE
                if row_keys[start + GROUP] == group and excludes:
                    continue
                ties[pooled], pool[pooled] = row_keys[start + TIE], candidate
                pooled += (distance < ceiling) | (ties[pooled] <= last_tie)
                histogram[distance] += 1
                nearer += distance < ceiling
            waits = ZERO
            while nearer >= n:
                ceiling, last_tie = ceiling - 1, LAST_TIE
                nearer -= histogram[ceiling]
            if pooled > room - _SPARE or finished:
                pooled = min(sort(ties, pool, pooled, histogram, ceiling, last_tie, levels, spare), n)
                if finished:
                    gather(blocks, ties, pool, pooled, keys)
                    return pooled
                if pooled == n:
                    last_tie = ties[n - 1]

        if block >= 0:
            near = prefilter(blocks, offsets, listed, ceiling, load_line(mask, block * LINE_WORDS), coming)
            waits = _list_rows(near, line, block, blocks.codes, waiting, waits)
        fetch_planes(blocks, coming, listed, chosen_listed)
        block, listed, offsets, coming = chosen, chosen_listed, coming, offsets


def select(blocks: Blocks, plan: Bytes, mask: Ints, query: Query, n: int, ceiling: int) -> Hits:
    """The first n rows, n > 0, of those that pass the query and are no farther than `ceiling`.

    A plan's first row ranks the blocks by how soon to visit them, and its last puts a floor under their distances.
    """
    work = np.empty(_FIXED + 6 * (3 * n + 2 * _SPARE) + plan.shape[1] + 2 * _AHEAD, np.int64)
    keys = np.empty((HIT_KEYS, n), np.int64)
    excludes, group = query.where.not_group is not None, query.where.not_group or 0
    found = _select(blocks, plan, mask, query.words, query.ranges, excludes, group, ceiling, work, keys)
    return Hits(keys if found == n else keys[:, :found].copy(), blocks.vectors)
