"""A search's arguments, checked and turned into the arrays that the kernels take."""

from typing import NamedTuple

import numpy as np

from index.rows import Bytes, Floats, Ints
from index.where import EVERYTHING, MAX_QUORUM, Where

_NO_RANGES = np.empty((0, 3))


class Query(NamedTuple):
    where: Where
    words: Ints  # the code, filled with zeros to whole words
    ranges: Floats  # [ranges, 3]

    def narrowed(self, more: Where, columns: int) -> "Query":
        if not all(0 <= column < columns for column, _, _ in more.ranges):
            raise ValueError(f"a range must name one of this index's {columns} columns")
        if not all(1 <= quorum.needed <= MAX_QUORUM for quorum in more.quorums):
            raise ValueError(f"a quorum is from 1 to {MAX_QUORUM}")
        where = self.where & more
        return Query(where, self.words, ranges_of(where) if more.ranges else self.ranges)


def ranges_of(where: Where) -> Floats:
    return np.array(where.ranges, np.float64) if where.ranges else _NO_RANGES


def prepare(bits: Bytes, code_bytes: int) -> Query:
    """A query with no filter."""
    if bits.shape != (code_bytes,) or bits.dtype != np.uint8:
        raise ValueError(f"this index is searched with {code_bytes} bytes, not with {bits.dtype}{list(bits.shape)}")
    return Query(EVERYTHING, np.frombuffer(bits.tobytes() + bytes(-code_bytes % 8), np.int64), _NO_RANGES)
