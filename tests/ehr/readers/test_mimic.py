import gzip
import json
from collections import Counter

import pytest

from ehr.errors import NearcaseError
from ehr.terminology.trees import Concept

TABLES = {
    "PATIENTS": "SUBJECT_ID,GENDER,DOB\n1,F,1850-01-01 00:00:00\n2,M,2100-06-01 00:00:00",
    "ADMISSIONS": """SUBJECT_ID,HADM_ID,ADMITTIME,DISCHTIME,HOSPITAL_EXPIRE_FLAG
1,11,2150-02-03 00:00:01,2150-02-05 00:00:01,1
2,21,2150-01-01 08:00:00,2150-01-02 08:00:00,0
1,12,2150-01-01 08:00:00,2150-01-07 20:00:00,0
2,22,2150-02-02 08:00:00,2150-02-03 08:00:00,0""",
    "DIAGNOSES_ICD": "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,12,10,0042\n1,12,2,042\n1,12,,\n1,99,1,4019",
    "PRESCRIPTIONS": """SUBJECT_ID,HADM_ID,STARTDATE,DRUG_TYPE,DRUG,NDC
1,12,2150-01-01 00:00:00,MAIN,Furosemide,00054429725
1,12,2150-01-02 00:00:00,MAIN,FUROSEMIDE 40mg,0
1,12,2150-01-01 00:00:00,BASE,Sterile Water,0
1,12,2150-01-05 00:00:00,MAIN,Digoxin,00173024256""",
    "LABEVENTS": """SUBJECT_ID,HADM_ID,ITEMID,CHARTTIME,VALUE,VALUENUM,VALUEUOM
1,12,50912,2150-01-01 20:00:00,2.0,2.0,mg/dL
1,12.0,50912,2150-01-01 09:00:00,1.4,1.4,mg/dL
1,,51003,2150-01-01 09:00:00,<0.01,,ng/mL
1,12,50931,2150-01-04 09:00:00,99,99,mg/dL""",
    "D_LABITEMS": "ITEMID,LABEL,FLUID\n50912,Creatinine,Blood",
}


@pytest.fixture
def export(write, tmp_path):
    for name, text in TABLES.items():
        write(f"{name}.csv.gz", gzip.compress(text.encode()))
    return tmp_path


def test_a_stay(convert, export):
    converted = convert(export)
    assert list(converted.by_id) == ["12", "11", "21", "22"]
    assert converted.by_id["12"] == {
        "patient_id": "1",
        "encounter_id": "12",
        "start": "2150-01-01T08:00:00",
        "end": "2150-01-07T20:00:00",
        "kind": "inpatient",
        "death": "2150-02-05T00:00:01",
        "derived": ["died", "length_of_stay_days", "readmitted_30d"],
        "age": 90,
        "sex": "female",
        "diagnoses": ["icd9cm:042", "icd9cm:004.2"],
        "medications": ["drug:furosemide"],
        "observations": {
            "mimic:50912": {"value": 1.4, "unit": "mg/dL"},
            "mimic:51003": {"value": "<0.01", "unit": "ng/mL"},
        },
        "outcomes": {"died": False, "length_of_stay_days": 6.5, "readmitted_30d": True},
    }
    assert converted.by_id["11"]["outcomes"] == {"died": True, "length_of_stay_days": 2}
    assert (converted.by_id["21"]["age"], converted.by_id["21"]["outcomes"]["readmitted_30d"]) == (49, False)
    assert converted.summary.titles["mimic:50912"] == "Creatinine (blood)"
    assert converted.summary.left_out == {
        "diagnoses with no code": 1,
        "diagnoses of an encounter that was not read": 1,
        "solvents and containers (drug_type BASE)": 1,
        "drugs after the first 24 hours": 1,
        "results after the first 24 hours": 1,
        "repeated results": 1,
    }


def test_the_window_and_a_terminology(convert, export):
    concepts = [Concept("ndc:00173024256", maps_to="atc:C01AA05")]
    record = convert(*export.iterdir(), window_hours=None, concepts=concepts).by_id["12"]
    assert record["medications"] == ["atc:C01AA05", "drug:furosemide"]


def test_errors_name_the_file_and_line(convert, export, write):
    write("PROCEDURES_ICD.csv", "SUBJECT_ID,HADM_ID,SEQ_NUM,ICD9_CODE\n1,12,first,3893")
    with pytest.raises(NearcaseError, match=r"PROCEDURES_ICD\.csv, line 2: seq_num"):
        convert(export)
    assert len(convert(export, skip_invalid=True).records) == 4
    write("PROCEDURES_ICD.csv", "")
    with pytest.raises(NearcaseError, match="empty"):
        convert(export)


@pytest.fixture
def stay(convert, write, tmp_path):
    """Reads a MIMIC-IV admission of 14:00 on 1 March 2150 with these further cells and tables."""

    def stay(edregtime="", flag="0", deathtime="", dod="", labs="", **tables):
        header = "subject_id,hadm_id,admittime,dischtime,edregtime,hospital_expire_flag,deathtime"
        first = f"1,10,2150-03-01 14:00:00,2150-03-05 10:00:00,{edregtime},{flag},{deathtime}"
        files = {
            "admissions": f"{header}\n{first}\n{tables.pop('later', '')}",
            "patients": f"subject_id,gender,anchor_age,anchor_year,dod\n1,F,70,2148,{dod}",
            "labevents": f"subject_id,hadm_id,itemid,charttime,value,valuenum,valueuom,comments\n{labs}",
        }
        for name, text in (files | tables).items():
            write(f"iv/{name}.csv", text)
        return convert(tmp_path / "iv")

    return stay


def test_a_stay_starts_in_the_emergency_department(stay):
    labs = "1,,50813,2150-03-01 09:30:00,6.8,6.8,mmol/L,\n1,10,50813,2150-03-02 05:00:00,1.4,1.4,mmol/L,"
    (record,), _ = stay("2150-03-01 09:00:00", labs=labs)
    assert (record["start"], record["age"]) == ("2150-03-01T09:00:00", 72)
    assert record["observations"] == {"mimic:50813": {"value": 6.8, "unit": "mmol/L"}}


@pytest.mark.parametrize(("edregtime", "counted"), [("2150-03-01 15:00:00", 0), ("2149-03-01 09:00:00", 1)])
def test_an_impossible_registration_does_not_start_the_stay(stay, edregtime, counted):
    (record,), summary = stay(edregtime)
    assert (record["start"], summary.left_out.total()) == ("2150-03-01T14:00:00", counted)


def test_admissions_that_share_a_registration_stay_apart(stay):
    later = "1,11,2150-03-05 10:01:00,2150-03-09 10:00:00,2150-03-01 09:00:00,0,"
    assert set(stay("2150-03-01 09:00:00", later=later).by_id) == {"10", "11"}


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (",,,<0.01.  cTropnT > 0.10 ng/mL suggests Acute MI.", "<0.01"),
        ("___,,,>1.050*.", ">1.050"),
        (",,,NEG.", "NEG"),
        (",,,2+*.", "2+"),
        (",,,GREATER THAN 20 NG/ML.", ">20"),
        (",,,7.2.", 7.2),
        ("<5,5,,", "<5"),
        ("___,3,,VERIFIED.", 3),
        ("ART.,,,___", "ART"),
        (',,,"Using this age, the estimate is 45."', None),
        (",,,Phoned to Ann Lee.", None),
        ("HOLD.  DISCARD GREATER THAN 4 HOURS OLD.,,,", None),
        ("NOT DONE,,,", None),
        (",NaN,,", None),
    ],
)
def test_a_result_with_no_number(stay, cells, value):
    (record,), summary = stay(labs=f"1,10,51003,2150-03-01 16:00:00,{cells}")
    assert record.get("observations", {}).get("mimic:51003") == value
    assert summary.left_out.total() == (value is None)


def test_deaths_are_known_for_a_year_after_the_last_discharge(stay):
    later = "1,11,2163-01-01 10:00:00,2163-01-04 10:00:00,,0,"
    (first, last), _ = stay(dod="2163-06-01", later=later)
    assert {(it["death"], it["followed_until"], it["outcomes"]["died"]) for it in (first, last)} == {
        ("2163-06-01", "2164-01-04", False)
    }
    (alive,), _ = stay()
    assert ("death" in alive, alive["followed_until"]) == (False, "2151-03-05")
    (unknown,), _ = stay(patients="subject_id,gender,anchor_age,anchor_year\n1,F,70,2148")
    assert "followed_until" not in unknown


def test_a_time_of_death_outweighs_the_flag(stay):
    assert stay(deathtime="2150-03-05 10:00:00").records[0]["outcomes"]["died"]


def counts(records):
    systems = Counter(code.partition(":")[0] for record in records for code in record["diagnoses"])
    deaths = sum(record.get("outcomes", {}).get("died", 0) for record in records)
    return len({record["patient_id"] for record in records}), len(records), systems, deaths


def test_the_mimic3_demo(convert, shared):
    records = convert(shared / "formats" / "mimic3").records
    assert counts(records) == (100, 129, {"icd9cm": 1761}, 40)
    assert all("death" in record for record in records)  # the demo holds only patients who have died


def test_the_mimic4_demo_is_the_same_as_tables_and_as_fhir(convert, shared):
    tables, fhir = (convert(shared / "formats" / name) for name in ("mimic4", "fhir-ndjson"))
    assert counts(tables.records) == counts(fhir.records) == (100, 275, {"icd9cm": 2193, "icd10cm": 2313}, 15)
    with gzip.open(shared / "formats" / "fhir-ndjson" / "MimicEncounter.ndjson.gz") as lines:
        admissions = {it["id"]: it["identifier"][0]["value"] for it in map(json.loads, lines)}
    stays = tables.by_id
    for record in fhir.records:
        stay = stays[admissions[record["encounter_id"]]]
        assert set(record["diagnoses"]) == set(stay["diagnoses"])
        assert record.get("procedures", []) == sorted(stay.get("procedures", []))
        assert record["outcomes"].get("readmitted_30d") == stay["outcomes"].get("readmitted_30d")
        assert (record["diagnoses_ranked"], "diagnoses_ranked" in stay) == (False, False)
    furosemides = {code for stay in tables.records for code in stay.get("medications", ()) if "furosemide" in code}
    assert furosemides == {"drug:furosemide"}


def test_a_fluid_is_a_treatment_only_when_it_carries_no_drug(stay):
    rows = ["1,BASE,5% Dextrose", "2,BASE,Lactated Ringers", "3,MAIN,Sodium Chloride 0.9%  Flush", "1,MAIN,Heparin"]
    lines = (f"1,10,2150-03-01 15:00:00,{row}" for row in rows)
    (record,), summary = stay(
        prescriptions="\n".join(["subject_id,hadm_id,starttime,pharmacy_id,drug_type,drug", *lines])
    )
    (alone,), _ = stay(prescriptions="subject_id,hadm_id,starttime,drug\n1,10,2150-03-01,Lactated Ringers")
    assert set(record["medications"]) == {"drug:heparin", *alone["medications"]}
    assert summary.left_out == {"solvents and containers (drug_type BASE)": 1, "flushes and diluents": 1}
