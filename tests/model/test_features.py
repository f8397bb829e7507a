import numpy as np
import orjson
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.trees import Concept, Terminology
from model import features as module
from model.features import Features
from model.observations import Scale, number

TERMS = Terminology([Concept("snomed:84114007", maps_to="icd10cm:I50.9")])
CREATININE = "loinc:2160-0"


def patient(row, **fields):
    return {"patient_id": f"p{row}", "encounter_id": f"e{row}", **fields}


@pytest.fixture(scope="module")
def features():
    records = [
        patient(
            row,
            age=20 + row,
            sex="female",
            diagnoses=["icd10cm:I50.9", "icd10cm:E11.9"][:: 1 if row % 2 else -1],
            medications=["atc:C03CA01"],
            observations={
                CREATININE: {"value": 0.5 + row / 20, "unit": "mg/dL"},
                "local:troponin": "<0.01" if row % 2 else row / 10,
                "local:protein": ["neg", "trace", "1+", "3+"][row % 4],
                "local:constant": 7,
                "local:copd": True,
                "local:note": "Mrs Rare" if row < 4 else "routine",
            },
        )
        for row in range(40)
    ]
    return Features.fit(records, "medications", TERMS)


def row_of(features, **encounter):
    bags = features.bags([encounter])
    return np.bincount(bags.columns, bags.weights, features.size)


def observed(features, name, value):
    return row_of(features, observations={name: value})


def troubles(features, **encounter):
    return {notice["code"]: notice["items"] for notice in features.notices(encounter)}


def test_another_unit_is_converted(features):
    same = observed(features, CREATININE, {"value": 88.4, "unit": "µmol/L"})
    assert same == pytest.approx(observed(features, CREATININE, 1.0), abs=1e-3)
    assert same != pytest.approx(observed(features, CREATININE, 88.4), abs=0.1)


@pytest.mark.parametrize("name", [CREATININE, "local:troponin"])
def test_a_unit_that_cannot_be_converted_or_checked_is_left_out_and_named(features, name):
    value = {"value": 88, "unit": "mL/min"}
    assert not observed(features, name, value).any()
    assert troubles(features, observations={name: value}) == {"unknown_units": [name]}


def test_a_unit_beside_a_grade_is_ignored(features):
    with_unit = observed(features, "local:protein", {"value": "1+", "unit": "mg/dL"})
    assert with_unit.any() and (with_unit == observed(features, "local:protein", "1+")).all()


def test_training_values_in_several_units_share_one_scale():
    scale = Scale.fit(CREATININE, {(1.0, "mg/dL"): 3, (2.0, "MG/DL"): 3, (132.6, "umol/L"): 4, (9.0, "furlong"): 1})
    assert scale.knots == pytest.approx([1, 1.5, 2], abs=0.01)


@pytest.mark.parametrize(
    ("text", "value"),
    [("<0.01", 0.01), (">= 60", 60), ("1e3", 1000), ("2+", 2), ("trace", 0.5), ("nan", None), ("120/80", None)],
)
def test_numbers_are_read_from_text(text, value):
    assert number(text) == value


def test_grades_and_bounds_keep_their_order(features):
    grades = [features.read("local:protein", text, "").score for text in ("negative", "±", "+", "++", "3+")]
    assert grades == sorted(set(grades))
    assert features.read("local:troponin", "<0.01", "").score < features.read("local:troponin", 0.5, "").score


def test_missing_is_not_zero(features):
    assert observed(features, "local:troponin", 0).any()
    assert not row_of(features).any()


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**63), 2**63) | st.just("1e999"))
def test_no_value_swamps_the_rest(features, value):
    for name in (CREATININE, "local:constant"):
        assert np.abs(observed(features, name, value)).max() < 1


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.floats(-1e300, 1e300))
def test_any_training_values_give_a_finite_scale(values, value):
    assert abs(Scale.fit("x", {(own, ""): 1 for own in values}).score(value)) < 4


def test_a_new_code_counts_through_its_ancestors_and_is_named(features):
    new, unrelated = "icd10cm:I50.79", "local:xyz"
    assert row_of(features, diagnoses=[new]) @ row_of(features, diagnoses=["icd10cm:I50.9"]) >= 3
    assert troubles(features, diagnoses=[new, unrelated, "icd10cm:E11.9"]) == {"unknown_codes": [new, unrelated]}
    assert features.usable({"diagnoses": [new]})
    assert not features.usable({"diagnoses": [unrelated], "sex": "unknown", "medications": ["atc:C03CA01"]})


def test_a_mapped_code_reads_as_its_standard_code(features):
    assert (row_of(features, diagnoses=["snomed:84114007"]) == row_of(features, diagnoses=["icd10cm:I50.9"])).all()


def test_order_matters_only_where_diagnoses_are_ranked(features):
    def alike(ranked):
        codes = ["icd10cm:I50.9", "icd10cm:E11.9"]
        one, other = (row_of(features, diagnoses=codes[::step], diagnoses_ranked=ranked) for step in (1, -1))
        return (one == other).all()

    assert alike(ranked=False)
    assert not alike(ranked=True)


def test_unknown_observations_and_values_are_named(features):
    observations = {"local:new": 3, "local:note": "Mrs Rare", "local:copd": False, CREATININE: "haemolysed"}
    assert troubles(features, observations=observations) == {
        "unknown_observations": ["local:new"],
        "unknown_values": ["local:note", CREATININE],
    }


def test_true_and_one_read_alike_whichever_comes_first(features):
    assert features._read("local:copd", 1, "") == features._read("local:copd", True, "")
    assert features._read("local:troponin", 1, "") == features._read("local:troponin", True, "")


def test_the_vocabulary_counts_patients_and_not_encounters():
    lone = {"diagnoses": ["local:secret"], "observations": {"secret:flag": True, "secret:number": 5}}
    records = [patient(0, **lone)] * 30 + [patient(row, observations={"note": "secret"}) for row in range(4)]
    assert b"secret" not in orjson.dumps(Features.fit(records, "medications", TERMS).state())


def test_100_000_distinct_codes_give_a_bounded_vocabulary():
    records = [patient(row, diagnoses=[f"local:{row // 2}-{n}" for n in range(2_000)]) for row in range(100)]
    assert Features.fit(records, "medications", TERMS).size < module.MAX_TOKENS + 100


def test_taking_rows_matches_a_dense_product(features):
    encounters = [{"age": 30}, {}, {"diagnoses": ["icd10cm:I50.9"], "observations": {CREATININE: 2}}]
    rows, matrix = [2, 1, 0, 2], torch.randn(features.size, 3, generator=torch.Generator().manual_seed(0))
    dense = np.array([row_of(features, **encounters[row]) for row in rows]) @ matrix.numpy()
    assert features.bags(encounters).take(torch.tensor(rows)).times(matrix).numpy() == pytest.approx(dense, abs=1e-5)


def test_a_translated_code_is_no_finer_than_the_training_codes():
    records = [patient(row, diagnoses=["icd9cm:428", "icd9cm:250.02", "icd9cm:491"]) for row in range(5)]
    standard = Features.fit(records, "medications", TERMS, one_revision=True).standard
    assert [standard(f"icd10cm:{code}") for code in ("I50.23", "J44.1", "E11.9")] == [
        "icd9cm:428",
        "icd9cm:491",
        "icd9cm:250.00",
    ]
    assert standard("icd9cm:428.23") == "icd9cm:428.23"


def test_urea_counts_as_the_urea_nitrogen_of_training():
    records = [patient(row, observations={"local:bun": 10 + row}) for row in range(20)]
    read = Features.fit(records, "medications", TERMS).read
    assert read("local:urea", 7, "mmol/L").score == pytest.approx(read("local:bun", 19.6, "").score, abs=0.01)
