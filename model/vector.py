"""The short vector that is stored for each encounter, and the score that re-ranks a shortlist by it.

| Bytes | What they hold |
|---|---|
| `2 * CATEGORIES` | 16-bit hashes of the diagnosis categories, then zeros |
| `OUTCOMES` | The expected outcomes |
| `SKETCH` | Age, results and findings, summed into a few slots |
| up to `SLOTS` | The square root of each label's probability |

Sums are taken in integers, so a score does not depend on the other rows, or on the width of the CPU's vectors.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ehr.encounter import Encounter
from model.features import AGE_KNOTS, NUMBER_WEIGHT, Bags, Features

CATEGORIES, OUTCOMES, SKETCH, SLOTS = 28, 8, 32, 128
OUTCOMES_AT = 2 * CATEGORIES
SKETCH_AT = OUTCOMES_AT + OUTCOMES
PROFILE_AT = SKETCH_AT + SKETCH
PER_DEVIATION = 20  # steps of a byte, for an outcome or a result
_NUMBER_SLOTS = 23

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F) -> F:
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)  # type: ignore[no-any-return]


class Weights(NamedTuple):
    """The score's terms. docs/retrieval.md has the formula."""

    gain: float = 1.0
    gain_overlap: float = 3.0
    overlap: float = 0.4
    outcome: float = 0.15
    sketch: float = 0.1
    copy: float = 0.1


class Packer:
    """Writes vectors: the parts that come straight from the encounter, beside the encoder's output."""

    def __init__(self, features: Features, slots: int) -> None:
        self.field, self.width = features.fields[0], PROFILE_AT + -(-slots // 32) * 32
        levels = features.terminology.levels
        self._category = lru_cache(1 << 16)(lambda code: 1 + xxh3_64_intdigest(levels(code).category.encode()) % 65535)
        # Age has slot 0, the commonest numbers have one each, and the tokens share the rest.
        self.slot, self.step = np.zeros(features.size, np.int32), np.zeros(features.size, np.float32)
        self.step[: len(AGE_KNOTS)] = 2 * (np.array(AGE_KNOTS) - 60)
        for rank, column in enumerate(features.first_column.values()):
            turn, place = divmod(rank, _NUMBER_SLOTS)
            self.slot[column], self.step[column] = 1 + place, (-1) ** turn * PER_DEVIATION / NUMBER_WEIGHT
        for rank, column in enumerate(features.column.values()):
            self.slot[column] = 1 + _NUMBER_SLOTS + rank % (SKETCH - 1 - _NUMBER_SLOTS)
        tokens = len(features.column)
        self.step[features.size - tokens :] = np.random.default_rng(0).choice([-12, -10, -8, 8, 10, 12], tokens)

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


@_compiled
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
    sums = np.empty(OUTCOMES + SKETCH)
    for row in range(len(vectors)):
        for label in range(slots):
            vectors[row, PROFILE_AT + label] = round(255 / np.sqrt(1 + np.exp(-output[row, label])))
        sums[:OUTCOMES], sums[OUTCOMES:] = PER_DEVIATION * output[row, slots:], 0
        for place in range(ends[row], ends[row + 1]):
            sums[OUTCOMES + slot[columns[place]]] += np.float64(weights[place]) * step[columns[place]]
        for place in range(len(sums)):
            vectors[row, OUTCOMES_AT + place] = round(min(max(128 + sums[place], 0), 255))


def spreads(vectors: Bytes) -> list[float]:
    """The root mean square distance of two encounters' profiles, and of their sketches."""
    return [max(float(2 * part.var(0).sum()) ** 0.5, 16) for part in np.hsplit(vectors, [SKETCH_AT, PROFILE_AT])[:0:-1]]


@_compiled
def _squared_distance(a: Bytes, b: Bytes) -> int:
    total = np.int32(0)
    for place in range(len(a)):
        gap = np.int32(np.int32(a[place]) - np.int32(b[place]))
        total = np.int32(total + np.int32(gap * gap))
    return int(total)


@_compiled
def similarities(query: Bytes, vectors: Bytes, constants: NDArray[np.float64]) -> Floats:
    """`constants` holds the `spreads` and then the `Weights`."""
    profile_spread, sketch_spread, gain, gain_overlap, overlap, outcome, sketch, copy = constants
    roots = query[PROFILE_AT:].astype(np.int32)
    chances = (roots * roots + 127) // 255
    mass = (roots * roots).sum()
    own = query[:OUTCOMES_AT].view(np.uint16)
    own = own[own > 0]
    scores = np.empty(len(vectors), np.float32)
    for row in range(len(vectors)):
        vector = vectors[row]
        profile = vector[PROFILE_AT:]
        other_mass, affinity, both = np.int32(0), np.int32(0), np.int32(0)
        for label in range(len(profile)):
            root = np.int32(profile[label])
            other_mass = np.int32(other_mass + root * root)
            affinity = np.int32(affinity + root * roots[label])
            both = np.int32(both + root * root * chances[label])
        count = common = 0
        for place in range(0, OUTCOMES_AT, 2):
            category = np.int32(vector[place]) + 256 * np.int32(vector[place + 1])
            if not category:
                break
            count += 1
            for mine in own:
                common += mine == category
        j = common / (len(own) + count - common) if len(own) + count else 0.0
        g = both / 255 / max(mass + other_mass - both / 255, 1)
        h = np.sqrt(mass + other_mass - 2 * affinity) / profile_spread
        o = np.sqrt(_squared_distance(query[OUTCOMES_AT:SKETCH_AT], vector[OUTCOMES_AT:SKETCH_AT])) / PER_DEVIATION
        z = np.sqrt(_squared_distance(query[SKETCH_AT:PROFILE_AT], vector[SKETCH_AT:PROFILE_AT])) / sketch_spread
        raw = g * (gain + gain_overlap * j) + overlap * j - h - outcome * o - sketch * z
        near = 0.5 + 0.5 * raw / np.sqrt(1 + raw * raw)
        apart = (z + h + (len(own) + count - 2 * common) * 0.1) / copy
        scores[row] = near + (1 - near) * max(0.0, 1 - apart) ** 2
    return scores
