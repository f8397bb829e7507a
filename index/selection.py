"""From a plan of blocks, made on the CPU or the GPU, to the exact first n rows by distance and tie."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from index.blocks import BLOCKS, GROUP, ID, KEYS, SOURCE, TIE, Blocks
from index.machine import (
    BLOCK,
    LINE_WORDS,
    ZERO,
    copy_bytes,
    count_line,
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
from index.query import Query
from index.rows import Bytes, Floats, Hits, Ints
from index.scan_cpu import FARTHEST, LIST_SIZE, list_planes, sieve

_LAST_TIE = 2**63 - 1
_FEW = 24  # with no more passing rows than this, their packed codes are less to read than the block's planes
_BATCH = 48  # rows wait until there are this many, so that their cache misses overlap
_SPARE = 2 * BLOCK  # room for a batch that ends with a whole block
_AHEAD = 8

# A candidate is a pair: its tie, and its position and distance in one word.
_DISTANCE_BITS = 9
_DISTANCE = 2**_DISTANCE_BITS - 1


@step
def _list_rows(line: Ints, used: int, block: int, codes: Bytes, waiting: Ints, count: int) -> int:
    """Adds the positions of the line's set bits to those waiting, and starts to fetch their codes."""
    while used:
        word = lowest_bit(used)
        used &= used - 1
        bits = line[word]
        while bits:
            position = block * BLOCK + word * 64 + lowest_bit(bits)
            bits &= bits - 1
            prefetch(codes, position * codes.shape[1])
            waiting[np.uint64(count)] = position
            count += 1
    return count


@step
def _measure(blocks: Blocks, query: Ints, ceiling: int, ranged: bool, waiting: Ints, count: int) -> int:
    """Keeps the waiting rows that are within the ceiling, now with their distances, and starts to fetch their keys."""
    kept = 0
    for place in range(count):
        position, distance = waiting[place], 0
        for word in range(len(query)):
            distance += popcount(load_word(blocks.codes, 8 * (position * len(query) + word)) ^ query[word])
            if word == 3:  # a known bound, so that LLVM unrolls this loop and does not vectorise it
                break
        near = distance <= ceiling
        prefetch(blocks.keys, position * near * KEYS)
        prefetch(blocks.values, position * (near & ranged) * blocks.values.shape[1])
        waiting[np.uint64(kept)] = position << _DISTANCE_BITS | distance
        kept += near
    return kept


@step
def _in_ranges(values: Floats, position: int, ranges: Floats) -> bool:
    inside = True
    for bounds in range(len(ranges)):
        value = values[position, int(ranges[bounds, 0])]
        inside &= (ranges[bounds, 1] <= value) & (value <= ranges[bounds, 2])
    return inside


@step
def _sort(pool: Ints, count: int, ceiling: int, spare: Ints, levels: Floats, starts: Ints) -> int:
    """Drops the candidates beyond the ceiling, sorts the rest by distance and tie, and counts them.

    Ties are hashes, so where one lies between the least and the greatest at its distance all but gives its place.
    """
    size, least, scale, first = levels[0], levels[1], levels[2], levels[3]
    for distance in range(ceiling + 1):
        size[distance], least[distance], scale[distance] = 0.0, np.inf, -np.inf
    kept = 0
    for place in range(count):
        spare[kept, 0], spare[kept, 1] = pool[place, 0], pool[place, 1]
        kept += pool[place, 1] & _DISTANCE <= ceiling
    for place in range(kept):
        tie, distance = float(spare[place, 0]), spare[place, 1] & _DISTANCE
        size[distance] += 1
        least[distance], scale[distance] = min(least[distance], tie), max(scale[distance], tie)
        starts[place] = 0
    total = 0.0
    for distance in range(ceiling + 1):
        first[distance] = total
        total += size[distance]
        scale[distance] = (size[distance] - 0.5) / max(scale[distance] - least[distance], 1.0)
    for place in range(kept):
        distance = spare[place, 1] & _DISTANCE
        bucket = int(first[distance] + (spare[place, 0] - least[distance]) * scale[distance])
        spare[place, 2] = bucket
        starts[bucket] += 1
    end = 0
    for bucket in range(kept):
        starts[bucket], end = end, end + starts[bucket]
    for place in range(kept):
        target = starts[spare[place, 2]]
        starts[spare[place, 2]] = target + 1
        pool[target, 0], pool[target, 1] = spare[place, 0], spare[place, 1]
    for place in range(1, kept):
        key, row = pool[place, 0], pool[place, 1]
        while place and (pool[place - 1, 0] > key) & ((pool[place - 1, 1] ^ row) & _DISTANCE == 0):
            pool[place, 0], pool[place, 1] = pool[place - 1, 0], pool[place - 1, 1]
            place -= 1
        pool[place, 0], pool[place, 1] = key, row
    return kept


@step
def _gather(blocks: Blocks, pool: Ints, count: int, keys: Ints, vectors: Bytes) -> None:
    width = vectors.shape[1]
    for place in range(count):
        position = pool[place, 1] >> _DISTANCE_BITS
        keys[0, place], keys[1, place] = pool[place, 1] & _DISTANCE, pool[place, 0]
        keys[2, place], keys[3, place] = blocks.keys[position, ID], blocks.keys[position, GROUP]
        pool[place, 0] = blocks.keys[position, SOURCE] * width
    for place in range(count):
        for byte in range(0, width + 63, 64):
            prefetch(blocks.vectors, pool[min(place + _AHEAD, count - 1), 0] + min(byte, width - 1))
        copy_bytes(vectors, place * width, blocks.vectors, pool[place, 0], width)


@kernel(
    BLOCKS,
    given("int32", 2),
    given("int64"),
    given("int64"),
    given("float64", 2),
    types.boolean,
    types.int64,
    types.int64,
    types.int64[:, ::1],
    types.uint8[:, ::1],
)
def _select(
    blocks: Blocks,
    plan: NDArray[np.int32],
    mask: Ints,
    query: Ints,
    ranges: Floats,
    excludes: bool,
    group: int,
    ceiling: int,
    keys: Ints,
    vectors: Bytes,
) -> int:
    n = len(vectors)
    room = 3 * n + 2 * _SPARE
    pool, spare, starts = np.empty((room, 2), np.int64), np.empty((room, 3), np.int64), np.empty(room, np.int64)
    levels, waiting = np.empty((4, FARTHEST + 1), np.float64), np.empty(_SPARE, np.int64)
    line, tally = np.empty(LINE_WORDS, np.int64), np.empty(LIST_SIZE, np.int64)
    offsets, coming = np.empty(LIST_SIZE, np.int64), np.empty(LIST_SIZE, np.int64)
    for place in range(LIST_SIZE):
        tally[place] = offsets[place] = coming[place] = 0

    # No row after (ceiling, last_tie) can be among the first n. `nearer` candidates are strictly under the ceiling.
    last_tie, nearer, pooled, waits = _LAST_TIE, ZERO, ZERO, ZERO
    block, apart, turn = ZERO - 1, ZERO, 0
    while True:
        # A block is chosen one turn before it is sieved, so that its planes arrive while the one before is counted.
        chosen, chosen_apart = ZERO - 1, ZERO
        while turn < len(plan) and chosen < 0 and waits < _BATCH:
            candidate, floor = ZERO + plan[turn, 0], plan[turn, 1]
            turn += 1
            if floor > ceiling:
                continue
            prefetch(mask, plan[min(turn + _AHEAD, len(plan) - 1), 0] * LINE_WORDS)
            passing = load_line(mask, candidate * LINE_WORDS)
            if count_line(passing) > _FEW:
                chosen, chosen_apart = candidate, list_planes(blocks.centres, blocks.planes, query, candidate, coming)
            else:
                store_line(line, 0, passing)
                waits = _list_rows(line, used_words(passing), candidate, blocks.codes, waiting, waits)

        finished = turn == len(plan) and chosen < 0 and block < 0
        if waits >= _BATCH or finished:
            for place in range(_measure(blocks, query, ceiling, len(ranges) > 0, waiting, waits)):
                position, distance = waiting[place] >> _DISTANCE_BITS, waiting[place] & _DISTANCE
                tie = blocks.keys[position, TIE]
                wanted = (distance < ceiling) | ((distance == ceiling) & (tie <= last_tie))
                wanted &= (blocks.keys[position, GROUP] != group) | (not excludes)
                wanted &= _in_ranges(blocks.values, position, ranges)
                pool[pooled, 0], pool[pooled, 1] = tie, waiting[place]
                pooled += wanted
                tally[distance] += wanted
                nearer += wanted & (distance < ceiling)
            waits = ZERO
            while nearer >= n:
                ceiling, last_tie = ceiling - 1, _LAST_TIE
                nearer -= tally[ceiling]
            if pooled > room - _SPARE or finished:
                pooled = min(_sort(pool, pooled, ceiling, spare, levels, starts), n)
                if finished:
                    _gather(blocks, pool, pooled, keys, vectors)
                    return pooled
                if pooled == n:
                    last_tie = pool[n - 1, 0]

        if block >= 0:
            limit = ceiling + apart - blocks.radii[0, block]
            near = sieve(blocks.planes, block, offsets, apart, limit, load_line(mask, block * LINE_WORDS), coming)
            store_line(line, 0, near)
            waits = _list_rows(line, used_words(near), block, blocks.codes, waiting, waits)
        block, apart = chosen, chosen_apart
        for place in range(apart + 8):
            offsets[place] = coming[place]


def select(blocks: Blocks, plan: NDArray[np.int32], mask: Ints, query: Query, n: int, ceiling: int) -> Hits:
    """The first n rows, n > 0, of those in the plan's blocks that pass the query and are no farther than `ceiling`."""
    keys, vectors = np.empty((4, n), np.int64), np.empty((n, blocks.vectors.shape[1]), np.uint8)
    group = query.where.not_group
    found = _select(
        blocks, plan, mask, query.words, query.ranges, group is not None, group or 0, ceiling, keys, vectors
    )
    return Hits(keys, vectors) if found == n else Hits(keys[:, :found].copy(), vectors[:found])


@kernel(
    given("int64", 2), given("uint8", 2), given("int64", 2), given("uint8", 2), types.int64[:, ::1], types.uint8[:, ::1]
)
def _merge(left: Ints, left_vectors: Bytes, right: Ints, right_vectors: Bytes, keys: Ints, vectors: Bytes) -> None:
    width = vectors.shape[1]
    i = j = 0
    for place in range(len(vectors)):
        if j == len(right_vectors) or (
            i < len(left_vectors) and (left[0, i], left[1, i]) <= (right[0, j], right[1, j])
        ):
            for key in range(len(keys)):
                keys[key, place] = left[key, i]
            copy_bytes(vectors, place * width, left_vectors, i * width, width)
            i += 1
        else:
            for key in range(len(keys)):
                keys[key, place] = right[key, j]
            copy_bytes(vectors, place * width, right_vectors, j * width, width)
            j += 1


def merge(left: Hits, right: Hits, n: int) -> Hits:
    """The first n of two lists of at most n hits each."""
    if not len(right):
        return left
    n = min(n, len(left) + len(right))
    hits = Hits(np.empty((4, n), np.int64), np.empty((n, left.vectors.shape[1]), np.uint8))
    _merge(left.keys, left.vectors, right.keys, right.vectors, hits.keys, hits.vectors)
    return hits
