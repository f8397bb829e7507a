"""What goes into an index, and what a search gives back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_CODE_BYTES = 32


@dataclass(frozen=True, eq=False)
class Rows:
    """Encounters as the index sees them. Row i has the terms `terms[offsets[i] : offsets[i + 1]]`."""

    ids: Ints  # [n], the store's row numbers
    ties: Ints  # [n], hashes that order rows at the same distance
    groups: Ints  # [n], hashes of the patients
    codes: Bytes  # [n, B]
    vectors: Bytes  # [n, W], handed back untouched
    values: Floats  # [n, V], NaN where missing
    terms: Ints  # [total]
    offsets: Ints  # [n + 1]

    def __post_init__(self) -> None:
        # The kernels check no bounds, so shapes are checked here.
        tables = (self.codes, self.vectors, self.values)
        if any(len(column) != len(self) for column in (self.ties, self.groups, *tables, self.offsets[1:])):
            raise ValueError("every column needs one entry for each row")
        if any(table.ndim != 2 for table in tables) or not 1 <= self.codes.shape[1] <= MAX_CODE_BYTES:
            raise ValueError(f"codes, vectors and values are tables, and a code has 1 to {MAX_CODE_BYTES} bytes")
        if self.codes.dtype != np.uint8 or self.vectors.dtype != np.uint8:
            raise ValueError("codes and vectors are bytes")
        if self.offsets[0] != 0 or self.offsets[-1] != len(self.terms) or (self.term_counts < 0).any():
            raise ValueError("offsets must rise from 0 to the number of terms")

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def widths(self) -> tuple[int, int, int]:
        """B, W and V, which all the rows of one index share."""
        return self.codes.shape[1], self.vectors.shape[1], self.values.shape[1]

    @property
    def term_counts(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    def keep(self, kept: NDArray[np.bool_]) -> "Rows":
        """The rows at which `kept` is true."""
        counts = self.term_counts
        return Rows(
            self.ids[kept],
            self.ties[kept],
            self.groups[kept],
            self.codes[kept],
            self.vectors[kept],
            self.values[kept],
            self.terms[np.repeat(kept, counts)],
            _offsets([counts[kept]]),
        )


def concatenate(parts: Sequence[Rows]) -> Rows:
    """A copy of all the parts' rows, in order."""
    names = ("ids", "ties", "groups", "codes", "vectors", "values", "terms")
    columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    return Rows(**columns, offsets=_offsets([part.term_counts for part in parts]))


def _offsets(counts: list[Ints]) -> Ints:
    return np.concatenate([np.zeros(1, np.int64), *counts]).cumsum()


@dataclass(frozen=True, eq=False, slots=True)
class Hits:
    """Rows in order of distance, and then of tie."""

    keys: Ints  # [4, k]: distances, ties, ids, groups
    vectors: Bytes  # [k, W]

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def distances(self) -> Ints:
        return self.keys[0]  # type: ignore[no-any-return]

    @property
    def ids(self) -> Ints:
        return self.keys[2]  # type: ignore[no-any-return]

    @property
    def groups(self) -> Ints:
        return self.keys[3]  # type: ignore[no-any-return]
