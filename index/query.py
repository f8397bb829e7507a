"""A search's arguments, checked and turned into the arrays that the kernels take."""

from typing import NamedTuple

import numpy as np

from index.kernels.mask import Where
from index.rows import Bytes, Floats, Ints

_NO_RANGES = np.empty((0, 3))


class Query(NamedTuple):
    where: Where
    words: Ints  # the code, filled with zeros to whole words
    sets: Ints | None  # None where the filter needs no mask
    ranges: Floats  # [ranges, 3]


def prepare(bits: Bytes, where: Where, widths: tuple[int, int, int]) -> Query:
    code_bytes, _, columns = widths
    if bits.shape != (code_bytes,) or bits.dtype != np.uint8:
        raise ValueError(f"this index is searched with {code_bytes} bytes, not with {bits.dtype}{list(bits.shape)}")
    words = np.frombuffer(bits.tobytes() + bytes(-code_bytes % 8), np.int64)
    if not where.needs_mask:
        return Query(where, words, None, _NO_RANGES)
    if not all(0 <= column < columns for column, _, _ in where.ranges):
        raise ValueError(f"a range must name one of this index's {columns} columns")
    return Query(where, words, where.term_sets(), np.array(where.ranges, np.float64).reshape(-1, 3))
