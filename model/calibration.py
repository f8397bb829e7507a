"""Whether stated probabilities come true as often as they say."""

import numpy as np
from numpy.typing import NDArray

BINS = 10


def reliability(probability: NDArray[np.float64], happened: NDArray[np.bool_]) -> list[dict[str, float]]:
    """For each tenth of the probability scale that holds a case: their number, mean probability and observed share."""
    bins = np.minimum(probability * BINS, BINS - 1).astype(int)
    return [
        {
            "n": int(inside.sum()),
            "predicted": float(probability[inside].mean()),
            "observed": float(happened[inside].mean()),
        }
        for inside in (bins == number for number in np.unique(bins))
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    """The expected calibration error: the mean gap between predicted and observed."""
    return sum(b["n"] * abs(b["predicted"] - b["observed"]) for b in bins) / sum(b["n"] for b in bins)
