"""The short vector that is stored for each encounter.

| Bytes | What they hold |
|---|---|
| `2 * CATEGORIES` | 16-bit hashes of the diagnosis categories, then zeros |
| `OUTCOMES` | The expected outcomes |
| `NUMBERS` | Age and results |
| `FINDINGS` | Codes, flags and texts, each added to one slot with a random step |
| up to `SLOTS` | The square root of each label's probability |
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ehr.encounter import Encounter
from model.bags import Bags
from model.features import AGE_KNOTS, NUMBER_WEIGHT, Features

CATEGORIES, OUTCOMES, NUMBERS, FINDINGS, SLOTS = 28, 8, 24, 8, 128
OUTCOMES_AT = 2 * CATEGORIES
NUMBERS_AT = OUTCOMES_AT + OUTCOMES
FINDINGS_AT = NUMBERS_AT + NUMBERS
PROFILE_AT = FINDINGS_AT + FINDINGS
PER_DEVIATION = 20  # steps of a byte, for an outcome or a result
_PER_YEAR, _MIDDLE_AGE = 2, 60
_STEPS = [sign * size for sign in (-1, 1) for size in range(7, 14)]

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """It keeps the interpreter's lock: these take less time than getting it back would."""
    return numba.njit(cache=True, error_model="numpy")(function)  # type: ignore[no-any-return]


class Packer:
    """Writes vectors: the parts that come straight from the encounter, beside the encoder's output."""

    def __init__(self, features: Features, slots: int) -> None:
        self.field, self.width = features.fields[0], PROFILE_AT + -(-slots // 32) * 32
        levels = features.terminology.levels
        self._category = lru_cache(1 << 16)(lambda code: 1 + xxh3_64_intdigest(levels(code).category.encode()) % 65535)
        # Age has slot 0 to itself. The commonest numbers have one each, which the rarer ones share.
        self.slot, self.step = np.zeros(features.size, np.int32), np.zeros(features.size, np.float32)
        self.step[: len(AGE_KNOTS)] = _PER_YEAR * (np.array(AGE_KNOTS) - _MIDDLE_AGE)
        for rank, column in enumerate(features.first_column.values()):
            turn, place = divmod(rank, NUMBERS - 1)
            self.slot[column], self.step[column] = 1 + place, (-1) ** turn * PER_DEVIATION / NUMBER_WEIGHT
        for rank, (name, column) in enumerate(features.column.items()):
            self.slot[column] = NUMBERS + rank % FINDINGS
            self.step[column] = _STEPS[xxh3_64_intdigest(name.encode()) % len(_STEPS)]

    def pack(self, encounters: Sequence[Encounter], x: Bags, output: Floats) -> Bytes:
        vectors = np.zeros((len(encounters), self.width), np.uint8)
        categories = vectors[:, :OUTCOMES_AT].view("<u2")
        for row, encounter in enumerate(encounters):
            if hashes := self._hashes(encounter.get(self.field, ())):
                categories[row, : len(hashes)] = hashes
        _write(vectors, output, *x, self.slot, self.step)
        return vectors

    def _hashes(self, codes: Iterable[str]) -> list[int]:
        """A list that is too long keeps its lowest hashes, so two such lists keep the same part of what they share."""
        return sorted(set(map(self._category, codes)))[:CATEGORIES]


@compiled
def _write(
    vectors: Bytes,
    output: Floats,
    columns: NDArray[np.int32],
    weights: Floats,
    ends: NDArray[np.int32],
    slot: NDArray[np.int32],
    step: Floats,
) -> None:
    slots = output.shape[1] - OUTCOMES
    sums = np.empty(PROFILE_AT - OUTCOMES_AT)
    for row in range(len(vectors)):
        for label in range(slots):
            vectors[row, PROFILE_AT + label] = round(255 / np.sqrt(1 + np.exp(-output[row, label])))
        sums[:OUTCOMES], sums[OUTCOMES:] = PER_DEVIATION * output[row, slots:], 0
        for place in range(ends[row], ends[row + 1]):
            sums[OUTCOMES + slot[columns[place]]] += np.float64(weights[place]) * step[columns[place]]
        for place in range(len(sums)):
            vectors[row, OUTCOMES_AT + place] = round(min(max(128 + sums[place], 0), 255))
