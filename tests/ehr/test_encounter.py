import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.encounter import in_order, parse_json, to_encounter, to_record
from ehr.errors import NearcaseError

IDS = {"patient_id": "007", "encounter_id": "1234567890123456789"}


def test_a_record_is_normalised_and_survives_json():
    record = to_record(
        {**IDS, "sex": "Female", "age": None, "diagnoses": ["ICD10CM:i509", "icd10cm:I50.9"]}
        | {"observations": {"a": 0, "b": None, "c": {"value": 1.4, "unit": "mg/dL"}, "d": "<0.01", "e": False}}
    )
    assert record == {
        **IDS,
        "sex": "female",
        "diagnoses": ["icd10cm:I50.9"],
        "observations": {"a": 0, "c": {"value": 1.4, "unit": "mg/dL"}, "d": "<0.01", "e": False},
    }
    assert to_record(parse_json(orjson.dumps(record))) == record


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"patient_id": 7}, "patient_id"),
        ({"encounter_id": None}, "encounter_id"),
        ({"encounter_id": "secret\0"}, "encounter_id"),
        ({"encounter_id": "secret\ud800"}, "encounter_id"),
        ({"diagnosis": ["secret"]}, "diagnosis"),
        ({"diagnoses": ["icd10cm:I10", "secret"]}, "diagnoses[1]"),
        ({"age": 300}, "age"),
        ({"age": True}, "age"),
        ({"start": "2024-02-30"}, "start"),
        ({"start": "03/04/2024"}, "start"),
        ({"observations": {"a": float("nan")}}, "observations.a"),
        ({"observations": {"a": "secret" * 200}}, "observations.a"),
        ({"outcomes": {"a": "secret"}}, "outcomes.a"),
        ({"diagnoses": ["a:1"] * 5001, "procedures": ["a:1"] * 5000}, None),
    ],
)
def test_bad_input_names_its_field_and_repeats_no_value(change, field):
    with pytest.raises(NearcaseError) as caught:
        to_record({**IDS, **change})
    assert caught.value.field == field
    assert "secret" not in str(caught.value)


def test_the_largest_encounter_is_taken():
    assert len(to_record({**IDS, "age": 1, "diagnoses": [f"a:{n}" for n in range(10_000)]})["diagnoses"]) == 10_000


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["value", "unit", "a:b"]), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(["start", "age", "sex", "diagnoses", "observations", "outcomes", "tags"]), JSON))
def test_anything_is_refused_or_stable(fields):
    try:
        encounter = to_encounter(fields)
    except NearcaseError as error:
        assert error.code == "invalid_input"
    else:
        assert to_encounter(orjson.loads(orjson.dumps(encounter))) == encounter


@given(st.permutations(["2024-03-14", "2024-03-14T09:00:00+05:00", "2024-03-14T05:00", "2024-03-14T01:00:00-05:00"]))
def test_order_is_by_time_whatever_the_zone(starts):
    hours = [encounter["start"][11:13] for encounter in in_order({"start": start} for start in starts)]
    assert hours == ["", "09", "05", "01"]


def test_order_falls_back_to_sequence_and_then_to_the_given_order():
    assert in_order([{"sequence": 10}, {"sequence": 9}]) == [{"sequence": 9}, {"sequence": 10}]
    assert in_order([{"age": 2}, {"age": 1}]) == [{"age": 2}, {"age": 1}]
