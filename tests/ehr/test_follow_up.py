from ehr.follow_up import (
    ALIVE_AT_AS_OF,
    ALIVE_AT_CONTACT,
    CENSORED,
    DEAD_AT_CONTACT,
    DEAD_AT_CUTOFF,
    DIED_FIRST,
    OCCURRED,
    count,
    day_number,
    follow_ups,
    has_died,
    parse_form,
)
from ehr.terminology.trees import Terminology

TERMS = Terminology()


def stay(start, end, **fields):
    return {"kind": "inpatient", "start": start, "end": end, **fields}


def times(name, records, **options):
    return [found.get("derived", {}).get(name) for found in follow_ups(records, TERMS, **options)]


def test_a_living_patient_is_censored_at_the_last_contact_or_where_the_source_says():
    records = [stay("2024-01-01", "2024-01-05"), {"start": "2024-02-01T23:00:00-05:00"}, {}]
    assert times(ALIVE_AT_CONTACT, records) == [[31, CENSORED], [0, CENSORED], None]
    records[0]["followed_until"] = "2024-03-01"
    assert times("death", records) == [[60, CENSORED], [29, CENSORED], None]
    records[0]["death"] = "2024-03-02"
    assert times(DEAD_AT_CUTOFF, records) == [[60, CENSORED], [29, CENSORED], None]


def test_a_death_on_any_record_ends_them_all():
    records = [stay("2024-01-01", "2024-01-05"), stay("2024-01-20T08:00", "2024-01-20T19:00", death="2024-01-20")]
    assert times(DEAD_AT_CONTACT, [*records, {"start": "2024-03-01"}]) == [[19, OCCURRED], [0, OCCURRED], None]
    assert times("readmission", records) == [[15, OCCURRED], None]


def test_a_death_in_hospital_is_dated_by_the_end_of_the_stay():
    assert times(DEAD_AT_CONTACT, [stay("2024-01-01", "2024-01-05", outcomes={"died": True})]) == [[4, OCCURRED]]
    undated = [{"start": "2024-01-01", "outcomes": {"died": True}}]
    assert has_died(undated)
    assert follow_ups(undated, TERMS) == [{}]


def test_only_an_admission_after_a_live_discharge_is_a_readmission():
    records = [
        stay("2024-01-01", "2024-01-10"),
        stay("2024-01-03", "2024-01-05"),
        {"kind": "emergency", "start": "2024-01-12", "end": "2024-01-12"},
        stay("2024-01-30", "2024-02-02"),
    ]
    assert times("readmission", records) == [[20, OCCURRED], None, None, [0, CENSORED, day_number("2024-02-02")]]
    records[0]["death"] = "2024-02-12"
    assert times("readmission", records)[-1] == [10, DIED_FIRST]
    late = times("readmission", records, as_of=day_number("2024-01-20"))
    assert late[0] == [20, OCCURRED, day_number("2024-01-10")]


def test_a_transfer_is_no_discharge():
    records = [stay("2024-01-01T08:00", "2024-01-03T10:00"), stay("2024-01-03T10:15", "2024-01-09T12:00")]
    assert times("readmission", records) == [None, [0, CENSORED, day_number("2024-01-09")]]


def test_a_stated_time_is_kept_and_death_competes_with_it():
    outcomes = {
        "death": {"event": True, "days": 99.5},
        "dialysis": {"event": False, "days": 99.5},
        "stroke": {"event": False, "days": 40},
    }
    (found,) = follow_ups([{"start": "2024-01-01", "death": "2024-01-02", "outcomes": outcomes}], TERMS)
    assert found == {"stated": {"death": [100, OCCURRED], "dialysis": [100, DIED_FIRST], "stroke": [40, CENSORED]}}


def test_the_next_encounter_needs_no_dates_and_a_diagnosis_is_new_once():
    diagnoses = [["icd10cm:I50.9"], ["icd10cm:N18.3"], ["icd10cm:I50.23", "icd10cm:I50.1", "icd10cm:J18.9"]]
    found = follow_ups([{"diagnoses": codes} for codes in diagnoses], TERMS)
    assert found == [
        {"recurring": [], "new": ["icd10cm:N18.3"]},
        {"recurring": ["icd10cm:I50.1", "icd10cm:I50.23"], "new": ["icd10cm:J18.9"]},
        {},
    ]
    counts = count(found, TERMS)
    assert (counts["returned", "", ""], counts["next_diagnoses", "icd10cm:I50", "icd10cm"]) == (2, 1)


def test_a_visit_within_a_stay_is_not_its_next_encounter():
    visits = [{"start": day, "diagnoses": [code]} for day, code in (("2024-01-03", "x:a"), ("2024-02-01", "x:b"))]
    assert follow_ups([stay("2024-01-01", "2024-01-10"), *visits], TERMS)[0]["new"] == ["x:b"]


def test_a_key_gives_back_its_time_and_source():
    found = follow_ups([stay("2024-01-01", "2024-01-05")], TERMS, ["ward@north 2"])
    assert {name: parse_form(form) for _, name, form in count(found, TERMS)} == {
        ALIVE_AT_CONTACT: ((4, CENSORED), "ward@north 2"),
        ALIVE_AT_AS_OF: ((0, CENSORED, day_number("2024-01-01")), "ward@north 2"),
        "readmission": ((0, CENSORED, day_number("2024-01-05")), "ward@north 2"),
    }
