"""What real OMOP sites hold, one small export for each kind."""

import pytest

from ehr.errors import NearcaseError

VISITS = "visit_occurrence_id,person_id,visit_concept_id,visit_start_date,visit_end_date"
STAY = "10,1,9201,2024-02-01,2024-02-09"
CONCEPTS = """concept_id,concept_name,vocabulary_id,concept_code,concept_class_id
1,Asthma,SNOMED,195967001,Disorder
2,Tobacco user,SNOMED,110483000,Clinical Finding
3,Do you smoke?,Local,smoke,
4,No known allergy,SNOMED,716186003,Context-dependent
5,Next of kin phone,Local,kin,
6,Patient refused,SNOMED,105480006,
7,Expired in a medical facility,UB04 Pt dis status,41,
8,Herzinsuffizienz,ICD10GM,I50.9,
9,Coronary bypass,ICD10PCS,0210093,
11,"{21 (prednisone 5 MG Oral Tablet) } Pack [Short Course]",RxNorm,111,
12,"{21 (prednisone 5 MG Oral Tablet) / 7 (ferrous fumarate 75 MG Or...",RxNorm,112,
13,"{4 (2 ML furosemide 10 MG/ML Injection) / 3 (inert ingredients 1 MG Oral Tablet) } Pack [Q...",RxNorm,113,"""


@pytest.fixture
def cdm(convert, write, tmp_path):
    def cdm(options=None, **tables):
        usual = {
            "person": "person_id,gender_concept_id,year_of_birth\n1,8532,1950",
            "visit_occurrence": f"{VISITS}\n{STAY}",
        }
        for name, text in (usual | tables).items():
            write(f"cdm/{name}.csv", text)
        converted = convert(tmp_path / "cdm", **options or {})
        for cause in [cause for cause in converted.summary.left_out if "readmitted_30d" in cause]:
            del converted.summary.left_out[cause]
        return converted

    return cdm


def test_the_concept_alone_makes_a_stay(cdm):
    visits = f"""{VISITS},discharged_to_concept_id
{STAY},0
11,1,9203,2024-02-12,2024-02-12,8863
12,1,8863,2024-02-12,2024-03-20,581476
13,1,8971,2024-06-01,2024-06-09,0
14,1,2000000007,2024-09-01,2024-09-01,8863"""
    records, summary = cdm(visit_occurrence=visits)
    assert [record.get("kind") for record in records] == ["inpatient", "emergency", "other", "inpatient", None]
    assert [record.get("outcomes", {}).get("readmitted_30d") for record in records] == [False, None, None, False, None]
    assert list(summary.examples.values()) == [["2000000007"]]


def test_a_sites_own_visit_concept_takes_its_ancestors_kind_or_the_users(cdm, write):
    visits = f"{VISITS}\n10,1,2000000007,2024-02-01,2024-02-09\n11,1,8870,2024-03-01,2024-03-09"
    ancestors = "ancestor_concept_id,descendant_concept_id\n9203,2000000007\n9201,2000000007"
    records, summary = cdm(visit_occurrence=visits, concept_ancestor=ancestors)
    assert [record["kind"] for record in records] == ["inpatient", "emergency"]
    assert '8870 = "inpatient"' in summary.warnings[0]
    options = {"format": "omop", "mapping": write("map.toml", '[classes]\n8870 = "inpatient"')}
    assert [record["kind"] for record in cdm(options, visit_occurrence=visits).records] == ["inpatient"] * 2


@pytest.mark.parametrize(
    ("cells", "died"),
    [
        ("32817,0,", False),
        ("32817,4216643,", True),
        ("32817,7,", True),
        ("32817,0,Expired", True),
        ("32817,0,20", False),
        ("32817,8863,Expired authorization", False),
        ("32220,0,", None),
        ("32817,32220,", None),
        ("32817,0,30 - Still a patient", None),
    ],
)
def test_how_a_stay_ends(cdm, cells, died):
    visits = f"{VISITS},visit_type_concept_id,discharge_to_concept_id,discharge_to_source_value\n{STAY},{cells}"
    (record,), _ = cdm(visit_occurrence=visits, concept=CONCEPTS)
    assert record.get("outcomes", {}).get("died") is died
    assert ("end" in record, "outcomes" in record) == (died is not None,) * 2


@pytest.mark.parametrize("end", ["9999-12-31", "2099-12-31", "1900-01-01", "0000-00-00", "2023-02-09"])
def test_an_impossible_end_gives_no_outcomes(cdm, end):
    (record,), summary = cdm(visit_occurrence=f"{VISITS}\n10,1,9201,2024-02-01,{end}")
    assert ("end" in record, "outcomes" in record, summary.left_out.total()) == (False, False, 1)


def test_visits_inside_a_stay_are_that_stay(cdm):
    conditions = "person_id,condition_concept_id,condition_start_date,visit_occurrence_id\n1,1,2024-02-05,11"
    visits = f"{VISITS}\n{STAY}\n11,1,9201,2024-02-05,2024-02-05"
    (record,), _ = cdm(visit_occurrence=visits, condition_occurrence=conditions)
    assert (record["encounter_id"], record["diagnoses"]) == ("10", ["omop:1"])


@pytest.mark.parametrize(
    ("rows", "death", "died"),
    [
        ("", None, False),
        ("1,2024-05-01", "2024-05-01", False),
        ("1,2025-01-01\n1,2024-02-09", "2024-02-09", True),
        ("1,2024-02-09\n1,2025-01-01", "2024-02-09", True),
        ("1,1970-01-01", None, None),
        ("1,", None, None),
    ],
)
def test_deaths(cdm, rows, death, died):
    (record,), summary = cdm(death=f"person_id,death_date\n{rows}")
    assert (record.get("death"), record["outcomes"].get("died")) == (death, died)
    assert summary.left_out.total() == (died is not False)


def test_an_export_that_records_no_deaths_claims_no_survival(cdm):
    (record,), _ = cdm(observation_period="person_id,observation_period_end_date\n1,2024-12-31")
    assert "died" not in record["outcomes"]
    assert "followed_until" not in record


@pytest.mark.parametrize(("end", "until"), [("2024-12-31", "2024-12-31"), ("2099-12-31", "2025-03-01")])
def test_follow_up_lasts_to_the_end_of_the_last_observation_period(cdm, end, until):
    periods = f"observation_period_id,person_id,observation_period_end_date\n1,1,{end}\n2,1,2020-01-01"
    visits = f"{VISITS}\n{STAY}\n11,2,9202,2025-03-01,2025-03-01"
    records = cdm(visit_occurrence=visits, observation_period=periods, death="person_id,death_date").by_id
    assert records["10"]["followed_until"] == until


def test_a_death_just_after_the_last_observation_period_is_within_follow_up(cdm):
    periods = "person_id,observation_period_end_date\n1,2024-02-09"
    (record,), _ = cdm(observation_period=periods, death="person_id,death_date\n1,2024-02-20")
    assert record["death"] == record["followed_until"] == "2024-02-20"


def test_rows_of_one_person_that_disagree(cdm):
    (record,), summary = cdm(person="person_id,gender_concept_id,year_of_birth\n1,8532,1950\n1,8507,1950")
    assert (record.get("sex"), record["age"], summary.left_out.total()) == (None, 74, 1)


@pytest.mark.parametrize(
    ("cells", "age"),
    [
        ("1950,6,1,", 73),
        ("1950,,,1950-06-01 00:00:00", 73),
        ("1950,,,1900-01-01", 74),
        ("1950,0,0,", 74),
        ("0,,,", None),
    ],
)
def test_births(cdm, cells, age):
    person = f"person_id,gender_concept_id,year_of_birth,month_of_birth,day_of_birth,birth_datetime\n1,8532,{cells}"
    assert cdm(person=person).records[0].get("age") == age


@pytest.mark.parametrize(
    ("cells", "kept"),
    [
        ("2024-02-02,2024-02-02 23:30:00", True),  # the hour of arrival is unknown
        ("2024-02-03,2024-02-03 00:30:00", False),
        ("2024-02-01,1900-01-01 14:00:00", True),
        ("2024-02-08,1900-01-01 06:00:00", False),
        ("2024-02-08,2024-02-01 06:00:00", False),
        (",2024-02-01 06:00:00.000-05", True),
        ("1900-01-01,", False),
        ("1970-01-01,", False),
    ],
)
def test_which_results_are_from_the_first_day(cdm, cells, kept):
    header = (
        "person_id,visit_occurrence_id,measurement_concept_id,value_as_number,measurement_date,measurement_datetime"
    )
    visits = f"{VISITS},visit_start_datetime\n{STAY},2024-02-01 00:00:00"
    (record,), summary = cdm(visit_occurrence=visits, measurement=f"{header}\n1,10,3016723,2.1,{cells}")
    assert ("observations" in record) == kept
    assert kept or summary.left_out


def test_a_date_that_does_not_exist_is_refused_with_its_line(cdm):
    visits = f"{VISITS}\n{STAY}\n11,1,9201,2024-02-30,2024-03-02"
    with pytest.raises(NearcaseError, match=r"visit_occurrence\.csv, line 3: visit_start_date: '2024-02-30'"):
        cdm(visit_occurrence=visits)
    records, summary = cdm({"skip_invalid": True}, visit_occurrence=visits)
    assert (len(records), summary.left_out.total()) == (1, 1)


@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ("1,0,K86", "snomed:195967001"),
        ("1,0,I50.9", "snomed:195967001"),
        ("1,45548022,I50.9", "icd10cm:I50.9"),
        ("1,0,ICD10CM:J45.909", "icd10cm:J45.909"),
        ("1,8,I50.9", "icd10:I50.9"),
        ("320128,0,K86", "omop:320128"),
        ("320128,0,1629", "omop:320128"),
        ("320128,0,G20..", "omop:320128"),
        ("320128,2000000001,4019", "omop:320128"),
        ("320128,0,I10", "icd10cm:I10"),
        ("0,0,428.0", "icd9cm:428.0"),
        ("0,0,unmapped", None),
        ("4,0,", None),
        ("0,0,No known problems", None),
    ],
)
def test_which_code_a_condition_takes(cdm, cells, code):
    header = "person_id,condition_start_date,condition_concept_id,condition_source_concept_id,condition_source_value"
    (record,), summary = cdm(concept=CONCEPTS, condition_occurrence=f"{header}\n1,2024-02-01,{cells}")
    assert (record.get("diagnoses"), summary.left_out.total()) == (code and [code], code is None)


def test_the_problem_list_holds_until_it_ends(cdm):
    conditions = """person_id,visit_occurrence_id,condition_concept_id,condition_start_date,condition_end_date,\
condition_type_concept_id,condition_status_concept_id,condition_status_source_value
1,,21,2019-01-01,,32840,0,
1,,22,2019-01-01,2024-03-01,32840,0,
1,,23,2019-01-01,,32840,32906,
1,10,24,2024-02-01,,32817,32902,
1,10,25,2024-02-01,,32817,0,Ruled out
1,99,26,2024-02-01,,32817,0,"""
    visits = f"{VISITS}\n{STAY}\n11,1,9202,2024-06-01,2024-06-01"
    (stay, later), summary = cdm(visit_occurrence=visits, condition_occurrence=conditions)
    assert (stay["diagnoses"], later["diagnoses"]) == (["omop:24", "omop:21", "omop:22"], ["omop:21"])
    assert summary.left_out.total() == 3


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ("2,,,0,No,", "No"),
        ("2,,,4188540,,", "No"),
        ("2,,,0,,", True),
        ("3,,Daily,0,,", "Daily"),
        ("3,0,,0,,", 0),
        ("3,,,123,,", "omop:123"),
        ("3,,,0,,", None),
        ("77,,,0,,32862", None),
        ("2,,,0,Unknown,", None),
        ("3,,,6,,", None),
        ("3,,,903096,PMI_Skip,", None),
        ("2,,Says that she stopped after her brother Tom fell ill,0,,", None),
        ("5,,Ann,0,,", None),
        ("5,5551234567,,0,,", None),
        ("4,,,0,,", None),
    ],
)
def test_answers(cdm, cells, value):
    header = "person_id,observation_date,observation_concept_id,value_as_number,value_as_string,value_as_concept_id,"
    header += "value_source_value,observation_type_concept_id"
    (record,), summary = cdm(concept=CONCEPTS, observation=f"{header}\n1,2024-02-01,{cells}")
    assert list(record.get("observations", {}).values()) == [value] * (value is not None)
    assert summary.left_out.total() == (value is None)


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        ("1.4,4172703,1.4", 1.4),
        ("5,4172704,", ">5"),
        ("0.01,,<0.01", "<0.01"),
        ("NULL,,1.4", 1.4),
        ("9999999,,<0.5", "<0.5"),
        ('"1,4",,', 1.4),
    ],
)
def test_measurements(cdm, cells, value):
    header = "person_id,measurement_date,measurement_concept_id,unit_concept_id,value_as_number,operator_concept_id,"
    (record,), _ = cdm(measurement=f"{header}value_source_value\n1,2024-02-01,3016723,8840,{cells}")
    assert record["observations"] == {"omop:3016723": {"value": value, "unit": "mg/dL"}}


@pytest.mark.parametrize(("concept", "code"), [(11, "drug:prednisone"), (12, "rxnorm:112"), (13, "drug:furosemide")])
def test_a_pack_is_its_ingredients_or_else_its_code(cdm, concept, code):
    drugs = f"person_id,drug_exposure_start_date,drug_concept_id\n1,2024-02-01,{concept}"
    assert cdm(concept=CONCEPTS, drug_exposure=drugs).records[0]["medications"] == [code]


def test_a_drug_that_the_patient_reports_is_no_treatment(cdm):
    drugs = "person_id,drug_exposure_start_date,drug_concept_id,drug_type_concept_id\n1,2024-02-01,31,32865"
    (record,), _ = cdm(drug_exposure=f"{drugs}\n1,2024-02-01,32,32818")
    assert (record["home_medications"], record["medications"]) == (["omop:31"], ["omop:32"])


def test_a_later_export_replaces_rows_by_their_ids(convert, write, tmp_path):
    header = "condition_occurrence_id,person_id,visit_occurrence_id,condition_start_date,condition_concept_id"
    for night, rows in (("one", "1,21 2,22 3,23"), ("two", "2,0 3,24 4,25")):
        write(f"{night}/person.csv", "person_id,gender_concept_id,year_of_birth\n1,8532,1950")
        lines = (row.replace(",", ",1,10,2024-02-01,") for row in rows.split())
        write(f"{night}/condition_occurrence.csv", "\n".join([header, *lines]))
    write("one/visit_occurrence.csv", f"{VISITS}\n{STAY}")
    assert convert(tmp_path / "one", tmp_path / "two").records[0]["diagnoses"] == ["omop:21", "omop:24", "omop:25"]
