import numpy as np
import pytest

from app.evaluation.events import Source, Truth, auc, score_events, truth_by
from ehr.terminology.trees import Terminology
from model.survival import incidence


def registry(prefix, size, seed):
    """Odd patients die ten times as fast as even ones, and everyone may be lost to follow-up."""
    random = np.random.default_rng(seed)
    death, lost = random.exponential(np.where(np.arange(size) % 2, 100, 1_000)), random.uniform(0, 1_000, size)
    outcomes = [{"death": {"event": bool(d < c), "days": int(min(d, c))}} for d, c in zip(death, lost, strict=True)]
    return [
        {"patient_id": f"{prefix}{n}", "encounter_id": f"{prefix}{n}", "outcomes": o} for n, o in enumerate(outcomes)
    ]


def test_like_cohorts_are_informative_and_mixed_ones_are_not():
    stored, queries = registry("s", 1_000, 0), registry("q", 400, 1)
    alike = [range(n % 2, 1_000, 2) for n in range(400)]
    mixed = [range(n, n + 50) for n in range(400)]
    odd = {"odd": np.arange(400) % 2 == 1}
    report = score_events(stored, queries, queries, {"model": alike, "tfidf": mixed}, Terminology(), odd)["death"]
    assert report["informative"]
    assert [at["days"] for at in report["at"]] == [30, 180, 365]
    half_year = report["at"][1]
    assert half_year["auc"] == pytest.approx(0.835, abs=0.04)
    assert half_year["skill"]["model"] == pytest.approx(0.45, abs=0.1)
    assert max(half_year["calibration_error"], abs(half_year["bias"])) < 0.04
    assert not score_events(stored, queries, queries, {"model": mixed}, Terminology(), {})["death"]["informative"]
    (group,) = report["details"]["groups"]
    assert list(group["means"].values()) == pytest.approx([1 - np.exp(-3.65)] * 2, abs=0.1)


def test_a_source_that_records_no_deaths_is_left_out_of_the_scores():
    def stay(number, source, **fields):
        ids = {"patient_id": str(number), "encounter_id": str(number), "source": Source(source, 0)}
        return ids | {"start": "2020-01-01", "followed_until": "2022-01-01", **fields}

    ward = [stay(n, "ward", **{"death": "2020-01-10"} if n % 2 else {}) for n in range(80)]
    clinic = [stay(n, "clinic") for n in range(80, 160)]
    stored, queries = ward[:40] + clinic[:40], ward[40:] + clinic[40:]
    report = score_events(stored, queries, queries, {"model": [range(80)] * 80}, Terminology(), {})["death"]
    assert (report["queries"], report["at"][0]["predicted"], report["at"][0]["observed"]) == (40, 0.5, 0.5)


def test_the_weights_give_back_the_risk_under_censoring():
    random = np.random.default_rng(0)
    days, status = random.integers(0, 30, 200), random.integers(0, 3, 200)
    truth = truth_by(15, days, status)
    assert truth.weights.mean() == pytest.approx(1)
    assert np.average(truth.happened, weights=truth.weights) == pytest.approx(incidence(days, status).risk_by(15))


def test_a_tie_counts_half_in_the_auc():
    truth = Truth(np.array([True, True, False, False]), np.array([1.0, 1.0, 1.0, 0.0]))
    assert auc(np.array([0.9, 0.5, 0.5, 1.0]), truth) == 0.75
