import random
import subprocess
import sys
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.errors import NearcaseError
from ehr.synthetic import generate
from ehr.terminology.trees import Concept, Terminology
from model.baselines import categories, frequency, history_and_frequency
from model.calibration import calibration_error, reliability
from model.metrics import PredictionTruth, prediction_scores
from model.prediction.history import by_patient
from model.prediction.nodes import MAX_NODES
from model.prediction.predictor import Predictor
from model.prediction.settings import PUBLISHED, SPARE, WINDOW, PredictorSettings
from model.prediction.training import train_predictor

TERMS = Terminology([Concept("snomed:84114007", "Heart failure", maps_to="icd10cm:I50.9")])
QUICK = PredictorSettings(pretraining=1, epochs=1)
HEART = {"age": 70, "diagnoses": ["icd10cm:I50.23"]}


def trained(records, settings=QUICK, terminology=TERMS):
    patients = by_patient(records)
    parts = ([record for patient in part for record in patient] for part in (patients[40:], patients[:40]))
    return train_predictor(*parts, terminology, settings)


def renamed(records, prefix):
    return [record | {"patient_id": prefix + record["patient_id"]} for record in records]


@pytest.fixture(scope="module")
def predictor():
    """Trained on ICD-10-CM, some ICD-9-CM, a flat system, and one patient with facts of their own."""
    older = [record | {"diagnoses": ["icd9cm:428.0", "icd9cm:280.9"]} for record in renamed(generate(10), "old")]
    flat = [record | {"diagnoses": ["local:a", "local:b"]} for record in renamed(generate(10), "flat")]
    own = {"diagnoses": ["local:only-mine"], "medications": ["drug:only-mine"], "observations": {"note": "only-mine"}}
    alone = [{"patient_id": "alone", "encounter_id": f"alone-{n}", **own} for n in range(9)]
    return trained([*generate(400), *older, *flat, *alone], PredictorSettings())


def predict(predictor, history, k=100, system=None):
    return predictor.predict(history, k, system, TERMS)


def codes(answer, level="category"):
    return [diagnosis["code"] for diagnosis in answer["levels"][level]]


def scores(predictor, train, test):
    cases = [(own[:place], own[place]) for own in by_patient(test) for place in range(1, len(own))]
    truths = [
        PredictionTruth(categories(following, TERMS), True, {c for e in history for c in categories(e, TERMS)})
        for history, following in cases
    ]
    common = frequency([record for own in by_patient(train) for record in own[1:]], TERMS)
    rankings = {
        "model": [codes(predict(predictor, history)) for history, _ in cases],
        "history": [history_and_frequency(history, common, TERMS) for history, _ in cases],
        "frequency": [list(common)] * len(cases),
    }
    return {name: {m: s.mean() for m, s in prediction_scores(truths, own).items()} for name, own in rankings.items()}


def test_it_beats_the_patients_own_history(predictor):
    found = scores(predictor, generate(400), generate(250, seed=1))
    assert all(found["model"][metric] > found["history"][metric] + 0.05 for metric in found["model"])


def test_its_probabilities_come_true(predictor):
    forecasts = [
        (diagnosis["probability"], diagnosis["code"] in categories(own[place], TERMS))
        for own in by_patient(generate(300, seed=2))
        for place in range(1, len(own))
        for diagnosis in predict(predictor, own[:place], 10)["levels"]["category"]
    ]
    assert calibration_error(reliability(*np.array(forecasts).T)) < 0.03


def test_with_no_signal_it_is_no_worse_than_frequency():
    rng, pool = random.Random(0), [f"icd10cm:{letter}{number}" for letter in "CIK" for number in range(10, 30)]
    weights = [1 / (place + 2) for place in range(len(pool))]
    train, test = (
        [r | {"diagnoses": list(dict.fromkeys(rng.choices(pool, weights, k=3)))} for r in generate(400, seed)]
        for seed in (0, 1)
    )
    found = scores(trained(train, PredictorSettings()), train, test)
    assert found["model"]["recall@10"] > found["frequency"]["recall@10"] - 0.02


DIAGNOSES = ["icd10cm:I50.23", "icd10cm:E11.9", "icd10cm:C50.1", "icd10cm:QA0", "icd10cm:W19.X", "icd9cm:428.0"]
DIAGNOSES += ["icd9cm:E849.7", "icd9cm:281", "local:a", "local:new", "other:1", "snomed:84114007"]
ENCOUNTERS = st.fixed_dictionaries(
    {"age": st.floats(0, 150), "diagnoses": st.lists(st.sampled_from(DIAGNOSES), unique=True)},
    optional={"diagnoses_ranked": st.booleans(), "observations": st.just({"loinc:2160-0": 1e9})},
)


@given(st.lists(ENCOUNTERS, min_size=1, max_size=4), st.sampled_from([None, "icd9cm", "icd10cm", "local"]))
def test_every_answer_is_a_distribution_over_one_tree(predictor, history, system):
    answer = predict(predictor, history, 10_000, system)
    above = {None: 1}
    for depth, level in enumerate(answer["levels"].values()):
        degrees = [diagnosis["degree"] for diagnosis in level]
        assert sum(degrees) == pytest.approx(1, abs=1e-4) and degrees == sorted(degrees, reverse=True)
        assert all(0 <= diagnosis["probability"] <= above[diagnosis["parent"]] for diagnosis in level)
        listed = {TERMS.levels(code)[depth] for encounter in history for code in encounter["diagnoses"]}
        marked = {diagnosis["code"] for diagnosis in level if diagnosis["in_history"]}
        assert marked >= listed.intersection(diagnosis["code"] for diagnosis in level)
        assert marked <= listed or len({code.partition(":")[0] for code in listed | marked}) > 1
        above = {diagnosis["code"]: diagnosis["probability"] for diagnosis in level}
        assert len(above) == len(level)
    assert len({code.partition(":")[0] for code in codes(answer)} | {system} - {None}) == 1
    assert codes(predict(predictor, history, 2, system)) == codes(answer)[:2]


def test_the_answer_is_in_the_system_of_the_latest_diagnoses_unless_another_is_named(predictor):
    history = [HEART, {"diagnoses": ["icd9cm:428.0"]}, {"age": 71}]
    assert set(codes(predict(predictor, history))) == {"icd9cm:428", "icd9cm:280"}
    assert "icd10cm:I50" in codes(predict(predictor, history, 5, "ICD10CM"))
    with pytest.raises(NearcaseError) as caught:
        predict(predictor, history, system="icd11")
    assert (caught.value.code, caught.value.field) == ("unknown_system", "system")


def test_a_diagnosis_in_the_other_revision_is_in_the_history_and_can_recur(predictor):
    def marked(code, system):
        answer = predict(predictor, [{"age": 70, "diagnoses": [code]}], 5, system)
        return {diagnosis["code"] for diagnosis in answer["levels"]["category"] if diagnosis["in_history"]}

    assert marked("icd9cm:428.0", "icd10cm") == {"icd10cm:I50"}
    assert marked("icd10cm:I50.23", "icd9cm") == {"icd9cm:428"}
    assert marked("icd9cm:496", "icd10cm") == {"icd10cm:J44"}


@pytest.fixture(scope="module")
def careless():
    """Trained on records in which anyone may have anything."""
    rng, pool = random.Random(0), ["O24.9", "O99.0", "N40.0", "N80.0", "P07.3", "I10"]
    return trained([r | {"diagnoses": [f"icd10cm:{code}" for code in rng.sample(pool, 3)]} for r in generate(120)])


@pytest.mark.parametrize(
    ("patient", "possible"),
    [
        ({"sex": "male", "age": 25}, "I10 N40"),
        ({"sex": "female", "age": 25}, "I10 N80 O24 O99"),
        ({"sex": "female", "age": 80}, "I10 N80"),
        ({"sex": "male", "age": 0}, "I10 P07"),
        ({"sex": "other", "age": 25}, "I10 N40 N80 O24 O99"),
        ({"diagnoses": ["icd10cm:I10"]}, "I10 N40 N80 O24 O99 P07"),
        ({"sex": "male", "age": 25, "diagnoses": ["icd10cm:O24.9"]}, "I10 N40 O24 O99"),
    ],
)
def test_an_impossible_diagnosis_has_no_chance_unless_the_history_has_its_kind(careless, patient, possible):
    answer = predict(careless, [patient, {"diagnoses": ["icd10cm:I10"]}])
    assert sorted(codes(answer)) == [f"icd10cm:{code}" for code in possible.split()]
    assert ("icd10cm:O00-O9A" in codes(answer, "chapter")) == ("O24" in possible)
    for level in answer["levels"].values():
        assert sum(diagnosis["degree"] for diagnosis in level) == pytest.approx(1, abs=1e-4)


def test_it_learns_from_the_gaps_between_encounters_where_there_are_dates():
    def visits(gap, patient="query"):
        """Only the gap between the first two visits tells what the third is for."""
        third = "icd10cm:N18.6" if gap < 30 else "icd10cm:J18.9"
        days = [date(2020, 1, 1) + timedelta(day) for day in (0, gap, gap + 60)]
        return [
            {"patient_id": patient, "encounter_id": f"{patient}-{day}", "start": str(day), "diagnoses": [code]}
            for day, code in zip(days, ("icd10cm:I10", "icd10cm:E11.9", third), strict=True)
        ]

    records = [record for n in range(300) for record in visits((3, 400)[n % 2] + n % 7, f"p{n}")]
    dated = trained(records, PredictorSettings())
    for gap, expected in ((5, "icd10cm:N18"), (380, "icd10cm:J18")):
        (first,) = predict(dated, visits(gap)[:2], 1)["levels"]["category"]
        assert first["code"] == expected and first["probability"] > 0.7
    undated = trained([{name: value for name, value in r.items() if name != "start"} for r in records])
    assert predict(undated, visits(5)[:2]) == predict(undated, visits(380)[:2])


def test_a_saved_predictor_answers_by_its_own_constants():
    odd = trained(generate(120), replace(QUICK, window=3, recency=0.5, spare=4, recurrence_width=8))
    meta, tensors = odd.state()
    history = generate(10)[:5]
    assert predict(Predictor.from_state(orjson.loads(orjson.dumps(meta)), tensors), history) == predict(odd, history)
    assert codes(predict(odd, history)) == codes(predict(odd, history[-3:]))


def test_a_flat_system_has_one_chapter_and_one_block(predictor):
    answer = predict(predictor, [{"diagnoses": ["local:a"]}])
    assert [len(level) for level in answer["levels"].values()] == [1, 1, 2]


def test_a_system_that_training_lacked_is_named_in_a_warning(predictor):
    answer = predict(predictor, [{"age": 60, "diagnoses": ["other:1"]}])
    warnings = {warning["code"]: warning["items"] for warning in answer["warnings"]}
    assert warnings == {"unknown_system": ["other"], "unknown_codes": ["other:1"]}


def test_a_never_seen_code_counts_through_its_ancestor(predictor):
    answer = predict(predictor, [{"diagnoses": ["icd10cm:I50.999"]}] * 2, 3)
    assert "icd10cm:I50" in codes(answer)
    assert [(w["code"], w["items"]) for w in answer["warnings"]] == [("unknown_codes", ["icd10cm:I50.999"])]


def test_a_category_that_training_never_saw_can_recur(predictor):
    answer = predict(predictor, [{"age": 30, "diagnoses": ["icd10cm:E84.0"]}] * 3, 10)
    (found,) = (diagnosis for diagnosis in answer["levels"]["category"] if diagnosis["code"] == "icd10cm:E84")
    assert (found["title"], found["parent"], found["in_history"]) == ("Cystic fibrosis", "icd10cm:E70-E88", True)


@pytest.mark.parametrize("history", [[], [{}], [{"diagnoses": ["other:1"], "tags": {"site": "north"}}]])
def test_a_history_with_nothing_usable_is_refused(predictor, history):
    with pytest.raises(NearcaseError) as caught:
        predict(predictor, history)
    assert caught.value.code == "nothing_usable"


def test_outcomes_and_tags_change_nothing(predictor):
    later = HEART | {"outcomes": {"readmitted_30d": True}, "tags": {"site": "north"}}
    assert predict(predictor, [later]) == predict(predictor, [HEART])


def test_a_long_history_is_cut_with_a_warning_and_still_marks_its_diagnoses(predictor):
    answer = predict(predictor, [{"diagnoses": ["icd10cm:J18.9"]}, *[HEART] * 1_999])
    recent = predict(predictor, [HEART] * WINDOW)
    assert codes(answer) == codes(recent)
    assert [warning["code"] for warning in answer["warnings"]] == ["long_history"] and not recent["warnings"]
    assert {d["code"] for d in answer["levels"]["category"] if d["in_history"]} == {"icd10cm:I50", "icd10cm:J18"}


def test_the_state_gives_the_same_answers_and_keeps_the_mappings_of_training(predictor):
    meta, tensors = predictor.state()
    again = Predictor.from_state(orjson.loads(orjson.dumps(meta)), tensors)
    assert predict(again, [HEART]) == predict(predictor, [HEART])
    mapped = again.predict([{"diagnoses": ["snomed:84114007"]}], 10, None, Terminology())
    assert mapped["levels"] == predict(predictor, [{"diagnoses": ["icd10cm:I50.9"]}], 10)["levels"]


def test_the_state_holds_no_id_and_nothing_that_only_one_patient_has(predictor):
    text = orjson.dumps(predictor.state()[0])
    assert b"local:a" in text
    assert not any(secret in text for secret in (b"only-mine", b"alone", b"s000"))


def test_the_basis_is_the_share_that_returned_the_median_gap_and_their_usual_ages():
    def stay(patient, number, start):
        return HEART | {"patient_id": f"p{patient}", "encounter_id": f"p{patient}-{number}", "start": start}

    records = [
        stay(p, n, start) | {"age": p / 2 + 5 * (1 - n)}
        for p in range(200)
        for n, start in enumerate(["2024-01-11", "2024-01-01"])
    ]
    assert trained(records).basis == {"returned": 0.5, "median_gap_days": 10, "ages": [4.5, 95]}


@pytest.mark.parametrize(
    ("records", "why"),
    [
        ([patient[0] for patient in by_patient(generate(100))], "No patient has two encounters"),
        (generate(10), "return visits"),
        ([record | {"diagnoses": []} for record in generate(100)], "return visits"),
        ([record | {"diagnoses": [f"local:{record['patient_id']}"]} for record in generate(100)], "return visits"),
        ([record | {"patient_id": "one"} for record in generate(100)], "several patients"),
    ],
)
def test_too_little_data_is_refused_with_the_reason(records, why):
    with pytest.raises(NearcaseError, match=why) as caught:
        train_predictor(records, [], TERMS, QUICK)
    assert caught.value.code == "cannot_train"


def test_it_trains_with_no_validation_patient_and_with_diagnoses_alone():
    records = [
        {field: record[field] for field in ("patient_id", "encounter_id", "diagnoses")} for record in generate(60)
    ]
    assert len(codes(predict(train_predictor(records, [], TERMS, QUICK), [HEART], 5))) == 5


def test_the_output_stays_bounded_however_many_codes_there_are():
    records = [
        record | {"diagnoses": [f"local:{(number * 70 + place) % 5_000}" for place in range(70)]}
        for number, record in enumerate(generate(120))
    ]
    assert len(trained(records).nodes.at) == MAX_NODES + 3 * SPARE


def test_the_published_method_trains_and_reads_codes_only():
    predictor = trained(generate(120), replace(PUBLISHED, epochs=2))
    assert predict(predictor, [HEART]) == predict(predictor, [HEART | {"age": 20, "sex": "male"}])


def test_serving_imports_nothing_slow_that_only_training_needs():
    script = "import sys, model.prediction.predictor; print([m for m in ('scipy.stats',) if m in sys.modules])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "[]\n"
