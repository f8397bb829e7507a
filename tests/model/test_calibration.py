import numpy as np
import pytest

from model.calibration import calibration_error, fit_calibration, reliability, sigmoid, terms


def overconfident(count):
    rng = np.random.default_rng(0)
    logit = rng.normal(-1, 1.5, count).astype(np.float32)
    return terms(2 * logit, sigmoid(logit) / 3, rng.random(count) < 0.3), rng.random(count) < sigmoid(logit)


def test_calibration_mends_overconfident_scores():
    rows, listed = overconfident(40_000)
    mended = sigmoid(fit_calibration(rows[:, :20_000], listed[:20_000]) @ rows)
    assert calibration_error(reliability(sigmoid(rows[0]), listed)) > 0.08
    assert calibration_error(reliability(mended[20_000:], listed[20_000:])) < 0.015


def test_a_few_cases_of_one_kind_change_little():
    rows, _ = overconfident(10)
    mended = sigmoid(fit_calibration(rows, np.ones(10, bool)) @ rows)
    assert np.abs(mended - sigmoid(rows[0])).max() < 0.1


def test_the_error_weighs_each_bin_by_its_cases():
    bins = reliability(np.array([0.25, 0.25, 0.25, 1.0]), np.array([False, False, False, True]))
    assert [b["n"] for b in bins] == [3, 1]
    assert calibration_error(bins) == pytest.approx(0.75 * 0.25)
