import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.trees import Terminology
from model.baselines import TfIdf, frequency, history_and_frequency
from model.metrics import (
    PredictionTruth,
    RetrievalTruth,
    average,
    cohort_weights,
    jaccard,
    outcome_skill,
    prediction_scores,
)

TERMS = Terminology()
SETS = st.sets(st.sampled_from("abcd"))


@given(st.lists(SETS, min_size=1, max_size=30), SETS, st.randoms(use_true_random=False))
def test_retrieval_metrics_match_their_definitions(stored, own, random):
    order = random.sample(range(len(stored)), len(stored))
    found = RetrievalTruth(stored, [own], stored, [own]).scores([order])

    def dcg(rows):
        return sum((2 ** jaccard(own, stored[row]) - 1) / np.log2(place + 2) for place, row in enumerate(rows[:10]))

    best = dcg(sorted(order, key=lambda row: -jaccard(own, stored[row])))
    assert found["ndcg@10"].mean() == (pytest.approx(dcg(order) / best) if best else None)
    if not any(stored):  # a store with no labels or diagnoses has no such figures
        assert found["diagnosis_overlap@10"].mean() is found["map@10"].mean() is None
        return
    top = np.array([[label in stored[row] for label in "abcd"] for row in order[:10]])
    fair_error = ((top.mean(0) - [label in own for label in "abcd"]) ** 2 - top.var(0) / max(len(top) - 1, 1)).sum()
    assert found["drug_skill@10"].weights[0] - found["drug_skill@10"].parts[0] == pytest.approx(fair_error, abs=1e-6)
    assert found["diagnosis_overlap@10"].mean() == pytest.approx(np.mean([jaccard(own, stored[r]) for r in order[:10]]))
    assert found["cohort_skill@50"].parts[0] == pytest.approx(0, abs=1e-6)  # the cohort is everyone
    places = [place for place, row in enumerate(order[:10], 1) if own & stored[row] or not own | stored[row]]
    assert found["map@10"].mean() == pytest.approx(np.mean([n / place for n, place in enumerate(places, 1)] or 0))


def test_precision_and_recall_count_every_relevant_stored_encounter():
    stored = [{"a"}, {"b"}, {"a", "c"}, {"a"}, set()]
    curve = RetrievalTruth(stored, [{"a"}, {"z"}], stored, [set(), set()]).precision_recall([[0, 1, 2]] * 2, [1, 3])
    assert [p[name] for p in curve for name in ("precision", "recall")] == pytest.approx([1, 1 / 3, 2 / 3, 2 / 3])


def test_an_unrecorded_outcome_is_not_a_zero():
    stored, happened = np.array([1, np.nan, 0, np.nan]), np.array([1, 0, np.nan, 1])
    skill = outcome_skill(stored, happened, cohort_weights([[0, 1], [2, 3], [0], [1]], 2, 4))
    assert skill.parts.tolist() == [0.25, 0.25, 0, 0] and skill.mean() == pytest.approx(2 / 3)


def test_prediction_metrics_match_their_definitions():
    ranking = list("abcdefghijklm")
    truths = [PredictionTruth(["k", "a", "z"], True, {"a", "b"}), PredictionTruth(["a"], False, {"a"})]
    found = {metric: score.mean() for metric, score in prediction_scores(truths, [ranking] * 2).items()}
    assert found == pytest.approx({"recall@10": (1 / 3 + 1) / 2, "new_recall@10": 1 / 2, "principal@5": 0})


def test_the_interval_resamples_patients_and_not_their_queries():
    values = np.random.default_rng(0).normal(size=100)
    once = average(values).interval(range(100))
    assert once[1] - once[0] == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert average(values.repeat(20)).interval(np.arange(100).repeat(20)) == pytest.approx(once)
    assert average(values).interval(["one"] * 100) is None


def test_tfidf_gives_a_patient_one_place_and_fills_the_list():
    stored = [{"patient_id": "often", "diagnoses": ["icd10cm:I50.9"]}] * 2_000
    stored += [{"patient_id": f"p{number}", "diagnoses": [f"local:{number % 4}"]} for number in range(9_000)]
    (rows,) = TfIdf(stored, TERMS).neighbors([{"diagnoses": ["icd10cm:I50.1"]}], 10)
    assert rows[0] < 2_000 and len({stored[row]["patient_id"] for row in rows}) == 10
    assert rows[1:] != sorted(rows[1:])  # ties are not broken by the order of rows


def test_tfidf_is_blind_to_the_labels_and_reads_measurements():
    stored = [
        {"patient_id": f"p{n}", "diagnoses": [f"local:{n % 2}"], "observations": {"x": {"value": n, "unit": "g"}}}
        for n in range(10)
    ]
    queries = [{"diagnoses": [f"local:{n}"], "observations": {"x": {"value": 9, "unit": "g"}}} for n in (0, 1)]
    first, second = TfIdf(stored, TERMS, "diagnoses").neighbors(queries, 3)
    assert first == second == [9, 8, 7]


def test_the_history_baseline_puts_later_diagnoses_first():
    common = frequency([{"diagnoses": [f"local:{number}"]} for number in range(10)], TERMS)
    history = [{"diagnoses": ["icd9cm:250.00"]}, {"diagnoses": ["icd9cm:428.0"]}]
    assert history_and_frequency(history, common, TERMS)[:3] == ["icd9cm:428", "icd9cm:250", "local:0"]
