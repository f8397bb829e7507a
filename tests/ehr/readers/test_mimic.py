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
    (export / "PATIENTS.csv.gz").unlink()
    with pytest.raises(NearcaseError, match="table patients is missing"):
        convert(export)


def counts(records):
    systems = Counter(code.partition(":")[0] for record in records for code in record["diagnoses"])
    deaths = sum(record.get("outcomes", {}).get("died", 0) for record in records)
    return len({record["patient_id"] for record in records}), len(records), systems, deaths


def test_the_mimic3_demo(convert, shared):
    assert counts(convert(shared / "formats" / "mimic3").records) == (100, 129, {"icd9cm": 1761}, 40)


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
        assert (record["diagnoses_ranked"], "diagnoses_ranked" in stay) == (False, False)
    furosemides = {code for stay in tables.records for code in stay.get("medications", ()) if "furosemide" in code}
    assert furosemides == {"drug:furosemide"}
