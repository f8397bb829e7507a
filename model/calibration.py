"""From the network's scores to probabilities that mean what they say."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
BINS = 10
TERMS = 4
# Beside the real cases stand this many in which the network's own estimate is right, so that a few cases change little.
_PRIOR_CASES = 200


def terms(logit: Floats, degree: Floats, in_history: NDArray[np.bool_]) -> Floats:
    """What a node's probability is worked out from, along a new first axis."""
    return np.array([logit, np.log(degree + 1e-9), in_history, np.ones_like(logit)], np.float32)


def fit_calibration(rows: Floats, listed: NDArray[np.bool_]) -> Floats:
    """The weights of a logistic regression of `listed` on `rows`, which are TERMS x cases."""
    from sklearn.linear_model import LogisticRegression  # a second to import, which serving never pays

    own = sigmoid(rows[0])
    prior = _PRIOR_CASES / len(own)
    regression = LogisticRegression(C=100, fit_intercept=False, solver="newton-cholesky").fit(
        np.tile(rows.astype(np.float64), 2).T,
        np.repeat([True, False], len(own)),
        np.concatenate([listed + prior * own, ~listed + prior * (1 - own)]),
    )
    return np.asarray(regression.coef_[0], np.float32)


def sigmoid(logit: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.maximum(logit, -50))), np.float32)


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
