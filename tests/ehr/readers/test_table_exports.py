"""Registries, claims, REDCap and intensive-care exports, each with its right reading."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ehr.errors import NearcaseError

IDS = "patient_id,encounter_id"


def column(header, *cells):
    text = io.StringIO()
    csv.writer(text).writerows([[*IDS.split(","), header], *([n, n, cell] for n, cell in enumerate(cells))])
    return text.getvalue()


@pytest.fixture
def drafted(convert, write):
    def drafted(*paths):
        with pytest.raises(NearcaseError, match="needs a mapping") as caught:
            convert(*paths)
        return convert(*paths, mapping=write("draft.toml", caught.value.draft))

    return drafted


def test_ages(convert, write):
    ages = {"85 or older": 85, "> 89": 89, "Over 90 years": 90, "<1": 0.5, "20 to 24 yrs": 22, "18 months": 1.5}
    ages |= {"045Y": 45, "Newborn": 0, "Refused": None}
    assert [it.get("age") for it in convert(write("a.csv", column("age", *ages))).records] == list(ages.values())


def test_a_birth_takes_its_century_from_the_visit(convert, write):
    text = f"{IDS},start,dob\n1,1,3/14/19,6/20/25\n2,2,3/14/19,6/20/15\n3,3,3/14/19,1/1/1900\n4,4,3/14/19,1970\n"
    assert [record.get("age") for record in convert(write("a.csv", text)).records] == [93, 3, None, 49]


def test_zones_and_impossible_dates(convert, write):
    cells = [
        "2022-11-23 09:15 PST",
        "Wed Nov 23 09:15:00 CET 2022",
        "2022-11-23 09:15 UTC+5:30",
        "0000-00-00",
        "99999999",
    ]
    converted = convert(write("a.csv", column("start", *cells)))
    assert [it.get("start", "")[19:] for it in converted.records] == ["-08:00", "+01:00", "+05:30", "", ""]
    assert converted.summary.left_out.total() == 2
    central = write("b.csv", column("start", "11/23/2022 09:15 CST"))
    with pytest.raises(NearcaseError, match=r"line 2.*'CST' is a time zone"):
        convert(central)
    assert convert(central, mapping=write("m.toml", 'zones = { CST = "-06:00" }')).records[0]["start"][19:] == "-06:00"
    with pytest.raises(NearcaseError, match=r"'02/30/2022' is not a date$"):
        convert(write("c.csv", column("start", "02/30/2022")))


def test_diagnoses_as_coders_write_them(convert, write):
    cells = {
        "icd10:A17.0† G01*": ["icd10:A17.0", "icd10:G01"],
        "R69.X;J45.-": ["icd10cm:R69", "icd10cm:J45"],
        "W19.XXXA": ["icd10cm:W19.XXXA"],
        "B24": ["icd10:B24"],
        "I10 G, I21.9 A": ["icd10cm:I10"],
        "No known diagnoses": None,
        "Unknown": None,
    }
    converted = convert(write("a.csv", column("diagnoses", *cells)))
    assert [record.get("diagnoses") for record in converted.records] == list(cells.values())
    assert converted.summary.left_out.total() == 3
    with pytest.raises(NearcaseError, match="'Checked' is an answer"):
        convert(write("b.csv", column("medications", "Checked")))


@pytest.mark.parametrize(
    ("header", "cells", "kept"),
    [
        ("gp", ["Ann Lee", "Bo Chan"], False),
        ("reach", ["555-010-0101", "555-010-0102", "555-010-0101"], False),
        ("kin", ["Ann", "Ann", "Bo"], False),
        ("card", ["80051231", "80051237", "80059912"], False),
        ("seen", ["2020-01-01", "2020-01-01"], False),
        ("history", ["fell on the stairs at her sister's house last winter", "none"], False),
        ("village", ["Aby", "Bex", "Cul", "Dun", "Eye", "Fyn"], False),
        ("smoking", ["Never Smoker", "Current Smoker"], True),
        ("physician_global", ["3", "4"], True),
        ("contact_with_tb", ["yes", "no"], True),
        ("pressure", ["120/80", "130/85", "110/70", "140/90", "150/95", "100/60"], True),
        ("red_cells", ["4500000", "4710000", "5120000"], True),
    ],
)
def test_what_could_identify_someone_is_stored_only_if_asked_for(convert, write, header, cells, kept):
    path = write("a.csv", column(header, *cells))
    converted = convert(path)
    assert ("observations" in converted.records[0]) == kept
    assert any(header in cause for cause in converted.summary.left_out) != kept
    mapping = f'[columns]\npatient_id = "patient_id"\n{header} = "observation"'
    assert all("observations" in record for record in convert(path, mapping=write("m.toml", mapping)).records[:1])


def test_an_unanswered_question_is_missing_and_counted(convert, write):
    converted = convert(write("a.csv", column("smoker", "Y", "N", "Unknown", "ASKU", "Prefer not to say")))
    assert [it.get("observations", {}).get("local:smoker") for it in converted.records] == [True, False] + [None] * 3
    assert converted.summary.left_out.total() == 3


REDCAP = """\
record_id,redcap_event_name,redcap_repeat_instrument,redcap_repeat_instance,sex,pain___1,drug
7,screening_arm_1,,,F,Checked,
7,screening_arm_1,medicines,1,,,Digoxin
7,screening_arm_1,medicines,2,,,Warfarin
7,month_6_arm_1,,,,Unchecked,
8,screening_arm_1,,,M,Unchecked,
"""


def test_redcap(convert, drafted, write):
    path = write("a.csv", REDCAP)
    first, second, _ = drafted(path).records
    assert first["medications"] == ["drug:digoxin", "drug:warfarin"]
    assert [(it["sequence"], it["sex"], it["observations"]["local:pain___1"]) for it in (first, second)] == [
        (0, "female", True),
        (1, "female", False),
    ]
    mapping = write("m.toml", '[columns]\nrecord_id = "patient_id"\nredcap_event_name = "encounter_id"')
    assert len(convert(path, mapping=mapping).records) == 3


def test_a_repeating_form_with_dates_is_a_series_of_visits(drafted, write):
    header = "record_id,redcap_repeat_instrument,redcap_repeat_instance,visit_date,weight,clinic_complete"
    records = drafted(write("a.csv", f"{header}\n7,clinic,1,2020-01-01,80,2\n7,clinic,2,2020-06-01,75,2\n")).records
    assert [record["observations"] for record in records] == [{"local:weight": 80}, {"local:weight": 75}]


def test_markers_and_totals_beside_ids(convert, write):
    converted = convert(write("a.csv", f"resection,{IDS}\nTotal,p,1\nPartial,q,2\nTotal,,\n"))
    assert (len(converted.records), converted.summary.left_out) == (2, {"rows of totals": 1})
    with pytest.raises(NearcaseError, match="line 2: patient_id: The cell is empty"):
        convert(write("b.csv", f"{IDS}\nNULL,1\nNULL,2\n"))


HEADERS = ["id", "Patient", "visit_no", "date", "time", "end", "age", "sex", "dob", "dx", "meds", "death", "value"]
HEADERS += ["code", "kind", "Na (mmol/L)", "Na (mg/dL)", 'a "b"', "redcap_event_name", "rank", "observation", "proc"]
CELLS = ["", "1", "2", "300", "1,234", "yes", "F", "03/04/2020", "2020-05-06", "I10", "8", "Ann Lee", "Unknown", "?"]


@given(st.data())
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_every_draft_loads_as_it_is_printed(drafted, write, data):
    header = data.draw(st.lists(st.sampled_from(HEADERS), min_size=2, max_size=6, unique=True))
    cells = st.lists(st.sampled_from(CELLS), min_size=len(header), max_size=len(header))
    rows = data.draw(st.lists(cells, min_size=1, max_size=4))
    text = io.StringIO()
    csv.writer(text).writerows([["weight", *header], *([70, *row] for row in rows)])
    assert drafted(write("a.csv", text.getvalue())).records


def test_a_folder_gets_one_draft(drafted, write, tmp_path):
    write("x/patients.csv", "Id,BIRTHDATE,DEATHDATE,SSN,FIRST,GENDER\nq,1941-07-01,2021-01-05,999-10-1000,Ann,F\n")
    write("x/encounters.csv", "Id,START,PATIENT\nv,2020-03-01,q\n")
    write("x/conditions.csv", "START,PATIENT,ENCOUNTER,CODE\n2020-03-01,q,v,I10\n2020-03-01,q,gone,I50.9\n")
    results = "DATE,PATIENT,ENCOUNTER,CODE,VALUE,UNITS\n2020-03-01,q,,8867-4,71,/min\n2020-03-01,q,v,56799-0,1 Elm,\n"
    write("x/observations.csv", results)
    write("x/payers.csv", "Id,NAME\n1,Acme\n")
    converted = drafted(tmp_path / "x")
    (record,) = converted.records
    assert (record["age"], record["sex"], record["death"]) == (78, "female", "2021-01-05")
    assert record["diagnoses"] == ["icd10cm:I10"]
    assert record["observations"] == {"loinc:8867-4": {"value": 71, "unit": "/min"}}
    assert "the file 'payers.csv', whose columns fit no layout" in converted.summary.left_out


def test_a_conventional_table_of_patients(convert, write, tmp_path):
    write("people.csv", "patient_id,dob,sex,death,blood_group\np,1950-01-01,F,2020-01-04,AB\n")
    write("stays.csv", f"{IDS},start,end,kind\np,1,2020-01-01,2020-01-04,Inpatient\n")
    write("dictionary.csv", "field,label\nsex,Sex\n")
    (record,) = convert(tmp_path).records
    assert (record["age"], record["observations"]) == (70, {"local:blood_group": "AB"})
    assert record["outcomes"] == {"died": True, "length_of_stay_days": 3}


CLAIMS = """
[patients.columns]
BENE = "patient_id"
BORN = "birth_date"
DIED = "death"
SEX = { role = "sex", values = { 1 = "male", 2 = "female" } }
CHF = { role = "has_diagnosis", code = "icd9cm:428", values = { 1 = true, 2 = false } }

[[encounters]]
kind = "inpatient"
columns = { BENE = "patient_id", CLAIM = "encounter_id", IN = "start", OUT = "end", DX = { role = "diagnoses", system = "icd9cm" } }

[[encounters]]
kind = "outpatient"
columns = { BENE = "patient_id", CLAIM = "encounter_id", FROM = "start" }

[[long]]
columns = { BENE = "patient_id", FILLED = "time", DRUG = "medications" }
"""  # noqa: E501


def test_claims(convert, write, tmp_path):
    write("x/beneficiaries_2015.csv", "BENE,BORN,DIED,SEX,CHF\nb,19400301,,2,1\n")
    write("x/beneficiaries_2016.csv", "BENE,BORN,DIED,SEX,CHF\nb,19400301,20160901,2,1\n")
    write("x/in.csv", "BENE,CLAIM,IN,OUT,DX\nb,1,20150920,20150925,486\nb,2,20151010,20151012,J189\n")
    write("x/out.csv", "BENE,CLAIM,FROM\nb,3,20160301\n")
    write("x/fills.csv", "BENE,FILLED,DRUG\nb,20160301,Digoxin\n")
    first, second, third = convert(tmp_path / "x", mapping=write("m.toml", CLAIMS)).records
    assert first["outcomes"] == {"died": False, "length_of_stay_days": 5, "readmitted_30d": True}
    assert second["diagnoses"] == ["icd10cm:J18.9", "icd9cm:428"]
    assert (third["kind"], third["age"], third["death"]) == ("outpatient", 76, "2016-09-01")
    assert third["medications"] == ["drug:digoxin"]


def test_the_lines_of_a_claim_are_one_encounter(convert, write):
    lines = ["p,c,2020-01-03,2020-01-04,I10", "p,c,2020-01-01,2020-01-02,E11.9"]
    (record,) = convert(write("a.csv", "\n".join([f"{IDS},start,end,diagnosis", *lines]))).records
    assert (record["start"], record["end"], len(record["diagnoses"])) == ("2020-01-01", "2020-01-04", 2)


def test_eicu(convert, write, tmp_path, pytestconfig):
    stay = "patientunitstayid"
    header = f"{stay},uniquepid,gender,age,hospitalid,unittype,admissionweight,hospitaldischargeoffset"
    write("patient.csv", f"{header},hospitaldischargestatus\n1,002-1,Female,> 89,5,MICU,61,4320,Expired\n")
    write("diagnosis.csv", f'{stay},icd9code,diagnosispriority\n1,"038.9, A41.9",Major\n1,"518.81, J96.00",Primary\n')
    labs = ["1,600,lactate,2.1,mmol/L", "1,-45,lactate,6.8,mmol/L", "1,2000,albumin,3,g/dL"]
    write("lab.csv", "\n".join([f"{stay},labresultoffset,labname,labresult,labmeasurenamesystem", *labs]))
    drugs = ['1,30,No,"HEPARIN 5,000 UNIT/ML"', "1,30,Yes,DIGOXIN", "1,1500,No,WARFARIN"]
    write("medication.csv", "\n".join([f"{stay},drugstartoffset,drugordercancelled,drugname", *drugs]))
    (record,) = convert(tmp_path, mapping=pytestconfig.rootpath / "examples" / "eicu.toml").records
    assert (record["age"], record["diagnoses"]) == (89, ["icd9cm:518.81", "icd9cm:038.9"])
    assert (record["medications"], record["observations"]["local:lactate"]["value"]) == (["drug:heparin"], 6.8)
    assert "local:albumin" not in record["observations"]
    assert record["outcomes"] == {"died": True, "length_of_stay_days": 3}


@pytest.mark.parametrize(
    ("roles", "rows", "expected"),
    [
        ('a = "event"\nb = { role = "time_to_event", unit = "weeks" }', ["1,2", "0,4", ",4"], [(1, 14), (0, 28), None]),
        (
            'a = "event"\nb = "time_to_event"',
            ["yes,2020-01-11", "no,2020-02-01", "yes,2019-01-01"],
            [(1, 10), (0, 31), None],
        ),
        (
            'a = "time_to_event"\nb = "followed_until"',
            ["2020-01-11,", ",2020-02-01", "UNK,2020-02-01"],
            [(1, 10), (0, 31), None],
        ),
    ],
)
def test_a_time_to_an_event(convert, write, roles, rows, expected):
    path = write("a.csv", "id,seen,a,b\n" + "".join(f"{n},2020-01-01,{row}\n" for n, row in enumerate(rows)))
    converted = convert(path, mapping=write("m.toml", f'[columns]\nid = "patient_id"\nseen = "start"\n{roles}'))
    found = [record.get("outcomes", {}).get("a") for record in converted.records]
    assert found == [it and {"event": bool(it[0]), "days": it[1]} for it in expected]
    assert converted.summary.left_out.total() == 1


def test_a_death_in_days_from_the_start(convert, write):
    roles = 'died = { role = "death", unit = "days" }\nlast = { role = "followed_until", unit = "days" }'
    mapping = write("m.toml", f"number_rows = true\n[columns]\n{roles}")
    records = convert(write("trial.csv", "died,last\n12,12\n,200\n"), mapping=mapping).records
    assert [(it["patient_id"], *it["outcomes"]["death"].values()) for it in records] == [
        ("trial-1", True, 12),
        ("trial-2", False, 200),
    ]


def test_what_a_later_export_replaces(convert, write, tmp_path):
    results = "encounter_id,observation,value\n"
    write("1/stays.csv", f"{IDS},age,diagnoses,medications\np,a,60,I10,Digoxin\n")
    write("1/labs.csv", f"{results}a,sodium,130\na,urea,9\n")
    write("1/vitals.csv", f"{results}a,pulse,80\n")
    write("2/recoded.csv", f"{IDS},diagnoses\np,a,I50.9\n")
    write("2/labs_2024-05-01_part1.csv", f"{results}a,sodium,140\n")
    write("2/labs_2024-05-01_part2.csv", f"{results}a,calcium,2\n")
    (record,) = convert(tmp_path).records
    assert (record["age"], record["diagnoses"], record["medications"]) == (60, ["icd10cm:I50.9"], ["drug:digoxin"])
    assert record["observations"] == {"local:calcium": 2, "local:pulse": 80, "local:sodium": 140}


def test_a_table_that_nearly_fits_is_not_passed_over(convert, write, tmp_path):
    write("x/a.csv", "pid,stay\n1,1\n")
    write("x/b.csv", "stay,icd_renamed\n1,I10\n")
    mapping = (
        '[columns]\npid = "patient_id"\nstay = "encounter_id"\n[long.columns]\nstay = "encounter_id"\nicd = "diagnoses"'
    )
    with pytest.raises(NearcaseError, match=r"b\.csv, line 1: No column named"):
        convert(tmp_path / "x", mapping=write("m.toml", mapping))


def test_a_mapping_gives_the_same_record_however_a_spreadsheet_has_saved_the_table(convert, write):
    columns = """id = ["patient_id", "encounter_id"]
dx = { role = "diagnoses", system = "icd10cm" }
pain_score = { role = "observation", system = "site" }"""
    table = write("stays.csv", 'ID,Dx,Pain Score\n"8,222,157",I10 told to Zofia,4\n')
    converted = convert(table, mapping=write("mapping.toml", f"[columns]\n{columns}"))
    ids = dict.fromkeys(("patient_id", "encounter_id"), "8222157")
    assert converted.records == [ids | {"diagnoses": ["icd10cm:I10"], "observations": {"site:pain_score": 4}}]
    assert converted.summary.left_out["words among ICD codes"] == 3
