"""What goes into an index, and what a search gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

MAX_CODE_BYTES = 32


@dataclass(frozen=True, eq=False)
class Rows:
    """Encounters as the index sees them. Rows differ in length, so their terms and vectors stand end to end."""

    ids: Ints  # [n], the store's row numbers
    ties: Ints  # [n], hashes that order rows at the same distance
    groups: Ints  # [n], hashes of the patients
    codes: Bytes  # [n, B]
    values: Floats  # [n, V], NaN where missing
    terms: Ints  # [total], what filters look for
    term_counts: Ints  # [n]
    vectors: Bytes  # [total], which a search hands back untouched. It is empty while a snapshot is being written.
    vector_sizes: Ints  # [n]

    def __post_init__(self) -> None:
        # The kernels check no bounds, so shapes are checked here.
        columns = self.ties, self.groups, self.codes, self.values, self.term_counts, self.vector_sizes
        if any(len(column) != len(self) for column in columns):
            raise ValueError("every column needs one entry for each row")
        if self.codes.ndim != 2 or self.values.ndim != 2 or not 1 <= self.codes.shape[1] <= MAX_CODE_BYTES:
            raise ValueError(f"codes and values are tables, and a code has 1 to {MAX_CODE_BYTES} bytes")
        if self.codes.dtype != np.uint8 or self.vectors.dtype != np.uint8:
            raise ValueError("codes and vectors are bytes")
        if self.term_counts.sum() != len(self.terms) or len(self.vectors) not in (0, self.vector_sizes.sum()):
            raise ValueError("the rows' lengths must add up to those of the terms and of the vectors")

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def widths(self) -> tuple[int, int]:
        """B and V, which all the rows of one index share."""
        return self.codes.shape[1], self.values.shape[1]

    def keep(self, kept: NDArray[np.bool_]) -> "Rows":
        """The rows at which `kept` is true."""
        return Rows(
            self.ids[kept],
            self.ties[kept],
            self.groups[kept],
            self.codes[kept],
            self.values[kept],
            self.terms[kept.repeat(self.term_counts)],
            self.term_counts[kept],
            self.vectors[kept.repeat(self.vector_sizes)],
            self.vector_sizes[kept],
        )


def concatenate(parts: Sequence[Rows]) -> Rows:
    """A copy of all the parts' rows, in order."""
    return Rows(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Rows)))


def offsets(lengths: Ints) -> Ints:
    """Where each of these pieces starts when they stand end to end, and then where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), lengths]).cumsum()


DISTANCES, TIES, IDS, GROUPS, STARTS, SIZES = range(6)
HIT_KEYS = 6


@dataclass(frozen=True, eq=False, slots=True)
class Hits:
    """Rows in order of distance, and then of tie. Hit i has `sizes[i]` bytes of `vectors`, from `starts[i]` on."""

    keys: Ints  # [HIT_KEYS, k]
    vectors: Bytes  # always read-only, since Numba would compile a reader again for a writable array

    def __len__(self) -> int:
        return int(self.keys.shape[1])

    @property
    def distances(self) -> Ints:
        return self.keys[DISTANCES]  # type: ignore[no-any-return]

    @property
    def ids(self) -> Ints:
        return self.keys[IDS]  # type: ignore[no-any-return]

    @property
    def groups(self) -> Ints:
        return self.keys[GROUPS]  # type: ignore[no-any-return]

    @property
    def starts(self) -> Ints:
        return self.keys[STARTS]  # type: ignore[no-any-return]

    @property
    def sizes(self) -> Ints:
        return self.keys[SIZES]  # type: ignore[no-any-return]


NO_HITS = Hits(np.empty((HIT_KEYS, 0), np.int64), np.frombuffer(b"", np.uint8))
