import numpy as np
import pytest

from model.calibration import calibration_error, reliability


def test_true_probabilities_have_no_error_and_inflated_ones_have():
    rng = np.random.default_rng(0)
    probability = rng.random(50_000) / 2
    happened = rng.random(50_000) < probability
    assert calibration_error(reliability(probability, happened)) < 0.01
    assert calibration_error(reliability(2 * probability, happened)) == pytest.approx(0.25, abs=0.01)


def test_the_error_weighs_each_bin_by_its_cases():
    bins = reliability(np.array([0.25, 0.25, 0.25, 1.0]), np.array([False, False, False, True]))
    assert [b["n"] for b in bins] == [3, 1]
    assert calibration_error(bins) == pytest.approx(0.75 * 0.25)
