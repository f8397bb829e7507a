"""The score that re-ranks a shortlist by its stored vectors. docs/retrieval.md explains each term.

Sums are taken in integers, so a row's score depends neither on the other rows nor on the CPU's vector width.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model.retrieval.vector import (
    FINDINGS_AT,
    NUMBERS_AT,
    OUTCOMES_AT,
    PER_DEVIATION,
    PROFILE_AT,
    Bytes,
    Floats,
    compiled,
)

_LEAST_SPREAD = 64  # so that differences which are only noise are not blown up


class Weights(NamedTuple):
    """One set for all data, fitted on validation splits of three public sets at once."""

    gain: float = 6.0
    lead_overlap: float = 0.54
    stranger: float = 0.2  # what it costs a leader to share no diagnosis at all
    offset: float = 0.8  # how far the later places lean away from gain, so that the cohort as a whole does not
    overlap: float = 0.16
    profile: float = 1.0
    profile_squared: float = 0.63
    relief: float = 15.0  # how far shared diagnoses excuse a different profile
    sketch: float = 0.19
    outcome: float = 0.03
    twin: float = 0.5  # the distance within which a near copy of the query is lifted towards 1


def constants(vectors: Bytes, weights: Weights) -> NDArray[np.float64]:
    """What `similarities` needs: the typical distance of two profiles and of two sketches, and the weights."""
    parts = vectors[:, PROFILE_AT:], vectors[:, NUMBERS_AT:PROFILE_AT]
    return np.array([*(max(np.sqrt(2 * part.var(0).sum()), _LEAST_SPREAD) for part in parts), *weights])


@compiled
def _squared_distance(query: Bytes, vectors: Bytes, row: int, start: int, size: int) -> int:
    total = np.int32(0)
    for place in range(size):
        at = np.uintp(start + place)
        gap = np.int32(np.int32(query[at]) - np.int32(vectors[row, at]))
        total = np.int32(total + np.int32(gap * gap))
    return int(total)


@compiled
def _squashed(score: float, novelty: float, alike: float) -> float:
    x = 1.5 * score + 0.9 - 0.7 * novelty  # the same for every row, so it only sets the level
    squashed = 0.5 + 0.5 * x / np.sqrt(1 + x * x)
    return float(squashed + (1 - squashed) * alike * alike)


@compiled
def similarities(query: Bytes, vectors: Bytes, constants: NDArray[np.float64], novelty: float) -> Floats:
    """2 x rows: the lead score, and the likeness. `novelty` is the share of the query's categories that are new."""
    profile_spread, sketch_spread, gain, lead_overlap, stranger, offset = constants[:6]
    overlap, profile, profile_squared, relief, sketch, outcome, twin = constants[6:]
    roots = query[PROFILE_AT:].astype(np.int32)  # 255 is a probability of 1
    mass, peak = (roots * roots).sum(), max(roots.max(), 1)
    chances, step = np.rint(255 * (roots / peak) ** 2).astype(np.int32), peak**2 / 255**3
    both = (roots * roots * chances).sum() * step
    own_gain = both / max(2 * mass - both, 1)
    gain *= max(own_gain, 1e-3) ** -0.25
    own = query[:OUTCOMES_AT].view(np.uint16)
    own = own[own > 0]
    if not len(own):  # gain is held in check by overlap, so a query with no diagnoses is ranked by likeness alone
        gain = offset = lead_overlap = stranger = 0.0

    # The integer sums come first, in one loop, so that the loop of divisions and roots can take several rows at once.
    sums = np.empty((8, len(vectors)), np.int32)
    for row in range(len(vectors)):
        other_mass, affinity, weighted = np.int32(0), np.int32(0), np.int32(0)
        for label in range(len(roots)):
            root = np.int32(vectors[row, PROFILE_AT + label])
            other_mass = np.int32(other_mass + root * root)
            affinity = np.int32(affinity + root * roots[label])
            weighted = np.int32(weighted + root * root * chances[label])
        count = common = 0
        for place in range(0, OUTCOMES_AT, 2):
            category = np.int32(vectors[row, place]) + 256 * np.int32(vectors[row, place + 1])
            if not category:
                break
            count += 1
            for mine in range(len(own)):
                common += own[mine] == category
        sums[0, row], sums[1, row], sums[2, row] = other_mass, affinity, weighted
        sums[3, row], sums[4, row] = common, len(own) + count - common
        sums[5, row] = _squared_distance(query, vectors, row, OUTCOMES_AT, NUMBERS_AT - OUTCOMES_AT)
        sums[6, row] = _squared_distance(query, vectors, row, NUMBERS_AT, FINDINGS_AT - NUMBERS_AT)
        sums[7, row] = _squared_distance(query, vectors, row, FINDINGS_AT, PROFILE_AT - FINDINGS_AT)

    scores = np.empty((2, len(vectors)), np.float32)
    for row in range(len(vectors)):
        masses, both = float(mass) + sums[0, row], sums[2, row] * step
        common, union, numbers, findings = sums[3, row], sums[4, row], float(sums[6, row]), float(sums[7, row])
        j = common / max(union, 1)
        g = both / max(masses - both, 1.0) - own_gain
        h = np.sqrt(masses - 2.0 * sums[1, row]) / profile_spread
        z = np.sqrt(numbers + findings) / sketch_spread
        o = np.sqrt(float(sums[5, row])) / PER_DEVIATION
        apart = np.sqrt(numbers + 16 * findings) / sketch_spread + h / 4 + (union - common)
        alike = max(0.0, 1 - apart / twin)
        g *= (1 - alike) ** 2
        near = overlap * j - profile * h / (1 + relief * j) - profile_squared * h * h - sketch * z - outcome * o
        lead, likeness = near + gain * g - lead_overlap * (1 - j) - stranger * (common == 0), near - offset * g
        scores[0, row], scores[1, row] = _squashed(lead, novelty, alike), _squashed(likeness, novelty, alike)
    return scores
