"""Sorts the rows that a scan has found, and turns them into hits.

A candidate is one word, its position above its distance, with its tie at the same place of another array.
"""

import numpy as np
from numba import types

from index.blocks import GROUP, ID, KEYS, SIZE_BITS, SPAN, Blocks, read_only
from index.kernels.intrinsics import Pointer, copy_bytes, flat, given, kernel, prefetch, step
from index.rows import DISTANCES, GROUPS, HIT_KEYS, IDS, SIZES, STARTS, TIES, Bytes, Hits, Ints

DISTANCE_BITS = 9
DISTANCE = 2**DISTANCE_BITS - 1
LAST_TIE = 2**63 - 1
_CACHE_LINE, _MOST_PREFETCHED = 64, 512  # bytes


@step
def sort(
    ties: Pointer,
    pool: Pointer,
    count: int,
    histogram: Pointer,
    ceiling: int,
    last_tie: int,
    levels: Pointer,
    spare: Pointer,
) -> int:
    """Drops the candidates beyond the ceiling, sorts the rest by distance and tie, and counts them.

    Tie-break keys are uniform hashes, so a bucket sort nearly orders them, and an insertion sort finishes the job.
    `histogram` counts the candidates at each distance under the ceiling. Those at it have no key above `last_tie`.
    """
    kept_ties, kept_pool = flat(spare, 0), flat(spare, count)
    buckets, starts = flat(spare, 2 * count), flat(spare, 3 * count)
    kept = 0
    for place in range(count):
        kept_ties[kept], kept_pool[kept] = ties[place], pool[place]
        kept += pool[place] & DISTANCE <= ceiling
    least, greatest = LAST_TIE, -LAST_TIE
    for place in range(kept):
        least, greatest = min(least, kept_ties[place]), max(greatest, kept_ties[place])
        starts[place] = 0
    total = 0
    for distance in range(ceiling + 1):
        size = histogram[distance] if distance < ceiling else kept - total
        levels[2 * distance], levels[2 * distance + 1] = total, size
        total += size
    # The span is taken in halves, which cannot overflow, and a little wide, so that a share stays under 1.
    scale = 0.999 / ((greatest >> 1) - (least >> 1) + 1.0)
    last_scale = 0.999 / (max((min(greatest, last_tie) >> 1) - (least >> 1), 0) + 1.0)
    for place in range(kept):
        distance = kept_pool[place] & DISTANCE
        share = ((kept_ties[place] >> 1) - (least >> 1)) * (scale if distance < ceiling else last_scale)
        buckets[place] = bucket = levels[2 * distance] + int(share * levels[2 * distance + 1])
        starts[bucket] += 1
    total = 0
    for bucket in range(kept):
        starts[bucket], total = total, total + starts[bucket]
    for place in range(kept):
        target = starts[buckets[place]]
        starts[buckets[place]] = target + 1
        ties[target], pool[target] = kept_ties[place], kept_pool[place]
    for place in range(1, kept):
        tie, candidate = ties[place], pool[place]
        while place and (ties[place - 1] > tie) & ((pool[place - 1] ^ candidate) & DISTANCE == 0):
            ties[place], pool[place] = ties[place - 1], pool[place - 1]
            place -= 1
        ties[place], pool[place] = tie, candidate
    return kept


@step
def gather(blocks: Blocks, ties: Pointer, pool: Pointer, count: int, keys: Ints) -> None:
    """Writes the candidates as hits, and starts to fetch their vectors, which the caller reads next."""
    for place in range(count):
        row = flat(blocks.keys, (pool[place] >> DISTANCE_BITS) * KEYS)
        keys[DISTANCES, place], keys[TIES, place] = pool[place] & DISTANCE, ties[place]
        keys[IDS, place], keys[GROUPS, place] = row[ID], row[GROUP]
        keys[STARTS, place], keys[SIZES, place] = row[SPAN] >> SIZE_BITS, row[SPAN] & (1 << SIZE_BITS) - 1
    for place in range(count):
        for byte in range(0, min(keys[SIZES, place] + _CACHE_LINE - 1, _MOST_PREFETCHED), _CACHE_LINE):
            prefetch(blocks.vectors, keys[STARTS, place] + byte)


@kernel(given("int64", 2), given("uint8"), given("int64", 2), given("uint8"), types.int64[:, ::1], types.uint8[::1])
def _merge(left: Ints, left_vectors: Bytes, right: Ints, right_vectors: Bytes, keys: Ints, vectors: Bytes) -> None:
    i = j = end = 0
    for place in range(keys.shape[1]):
        if j == right.shape[1] or (
            i < left.shape[1] and (left[DISTANCES, i], left[TIES, i]) <= (right[DISTANCES, j], right[TIES, j])
        ):
            for key in range(HIT_KEYS):
                keys[key, place] = left[key, i]
            copy_bytes(vectors, end, left_vectors, left[STARTS, i], left[SIZES, i])
            i += 1
        else:
            for key in range(HIT_KEYS):
                keys[key, place] = right[key, j]
            copy_bytes(vectors, end, right_vectors, right[STARTS, j], right[SIZES, j])
            j += 1
        keys[STARTS, place] = end
        end += keys[SIZES, place]


def merge(left: Hits, right: Hits, n: int) -> Hits:
    """The first n of two lists of at most n hits each."""
    if not len(left) or not len(right):
        return left if len(left) else right
    keys = np.empty((HIT_KEYS, min(n, len(left) + len(right))), np.int64)
    vectors = np.empty(left.sizes.sum() + right.sizes.sum(), np.uint8)
    _merge(left.keys, left.vectors, right.keys, right.vectors, keys, vectors)
    return Hits(keys, read_only(vectors))
