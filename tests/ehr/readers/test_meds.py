import json
from datetime import datetime

import meds
import polars as pl
import pyarrow.parquet as pq
import pytest

from ehr.errors import NearcaseError
from ehr.readers.meds import writer
from ehr.timeline.facts import Fact, Person, Visit

ADMITTED, DISCHARGED = "2150-03-01 14:00", "2150-03-05 10:00"


@pytest.fixture
def dataset(tmp_path):
    def dataset(*events, name="meds", extra=("hadm_id",), codes=()):
        schema = {"subject_id": pl.Int64, "time": pl.Datetime("us"), "code": pl.String, "numeric_value": pl.Float32}
        schema |= {"text_value": pl.String} | dict.fromkeys(extra)
        rows = [(1, time and datetime.fromisoformat(time), *rest) for time, *rest in events]
        frame = pl.DataFrame([(*row, *[None] * (len(schema) - len(row))) for row in rows], schema, orient="row")
        frame.write_parquet(tmp_path / name / "data" / "train" / "0.parquet", mkdir=True)
        if codes:
            described = pl.DataFrame(list(codes), ["code", "description", "parent_codes"], orient="row")
            described.write_parquet(tmp_path / name / "metadata" / "codes.parquet", mkdir=True)
        return tmp_path / name

    return dataset


def test_the_usual_codes_of_mimic(convert, dataset):
    folder = dataset(
        (None, "GENDER//F"),
        ("2080-01-01", "MEDS_BIRTH"),
        ("2150-03-01 09:00", "ED_REGISTRATION"),
        ("2150-03-01 09:30", "LAB//50813//mmol/L", 6.8, "6.8"),
        ("2150-03-01 09:30", "LAB//SPECIMEN_COLLECTED//51003"),
        ("2150-03-01 10:30", "LAB//RESULT//51003//UNK", None, "<0.01"),
        (ADMITTED, "HOSPITAL_ADMISSION//EW EMER.//EMERGENCY ROOM", None, None, 10),
        (ADMITTED, "TRANSFER_TO//admit//Medicine", None, None, 10),
        ("2150-03-01 15:30", "ED_OUT"),
        ("2150-03-01 16:00", "MEDICATION//Furosemide//Administered", None, None, 10),
        ("2150-03-01 16:00", "MEDICATION//Digoxin//Not Given", None, None, 10),
        ("2150-03-01 16:00", "MEDICATION//START//Heparin"),
        ("2150-03-01 17:00", "MEDICATION//STOP//Warfarin"),
        (DISCHARGED, "DIAGNOSIS//ICD//10//I5023", None, None, 10),
        (DISCHARGED, "PROCEDURE//ICD//9//3893", None, None, 10),
        (DISCHARGED, "HOSPITAL_DISCHARGE//DIED", None, None, 10),
        ("2150-03-05 10:00", "MEDS_DEATH"),
        codes=[("LAB//50813//mmol/L", "Lactate", ["LOINC/32693-4"])],
    )
    (record,), summary = convert(folder)
    assert {name: record[name] for name in record if name not in ("derived", "medications")} == {
        "patient_id": "1",
        "encounter_id": "10",
        "start": "2150-03-01T09:00:00",
        "end": "2150-03-05T10:00:00",
        "kind": "inpatient",
        "death": "2150-03-05T10:00:00",
        "age": 70,
        "sex": "female",
        "diagnoses": ["icd10cm:I50.23"],
        "diagnoses_ranked": False,
        "procedures": ["icd9proc:3893"],
        "observations": {"mimic:50813": {"value": 6.8, "unit": "mmol/L"}, "mimic:51003": "<0.01"},
        "outcomes": {"died": True, "length_of_stay_days": 4.04},
    }
    assert record["medications"] == ["drug:furosemide", "drug:heparin"]
    assert summary.left_out.total() == 4


def test_the_codes_of_omop(convert, dataset):
    start = "2024-02-01 08:00"
    folder = dataset(
        (None, "Gender/M"),
        (start, "Visit/IP", None, None, 7, datetime(2024, 2, 3, 8), None),
        (start, "ICD10CM/I50.9", None, None, 7),
        (start, "SNOMED/42343007", None, None, 7),
        (start, "LOINC/2160-0", 1.4, None, None, None, "mg/dL"),
        (start, "RxNorm/313988", None, None, 7),
        (start, "CPT4/93000", None, None, 7),
        extra=("visit_id", "end", "unit"),
        codes=[("RxNorm/313988", "furosemide 40 MG Oral Tablet", None)],
    )
    (record,), _ = convert(folder, format="meds")
    assert (record["encounter_id"], record["sex"], record["outcomes"]) == ("7", "male", {"length_of_stay_days": 2})
    assert (record["diagnoses"], record["procedures"]) == (["icd10cm:I50.9", "snomed:42343007"], ["cpt:93000"])
    assert record["observations"] == {"loinc:2160-0": {"value": 1.4, "unit": "mg/dL"}}
    assert record["medications"] == ["drug:furosemide"]


def test_admissions_with_no_ids_are_paired_by_time(convert, dataset):
    folder = dataset(
        (None, "EYE_COLOR//BROWN"),
        ("2020-01-01 08:00", "DISCHARGE"),
        ("2020-02-01 08:00", "ADMISSION//CARDIAC"),
        ("2020-02-01 09:00", "HR", 102.5),
        ("2020-02-02 08:00", "DISCHARGE"),
        ("2020-03-01 08:00", "ADMISSION//CARDIAC"),
        extra=(),
    )
    (first, second), summary = convert(folder)
    assert (first["encounter_id"], first["end"]) == ("1/2020-02-01T08:00:00", "2020-02-02T08:00:00")
    assert first["observations"] == {"meds:EYE_COLOR": "BROWN", "meds:HR": 102.5}
    assert "end" not in second
    assert any("no admission" in cause for cause in summary.left_out)


def test_with_no_visits_each_day_with_a_diagnosis_is_an_encounter(convert, dataset):
    events = [("2020-02-01 08:00", "ICD10CM/I10"), ("2020-02-01 09:00", "HR", 80), ("2020-05-01", "ICD10CM/J45.909")]
    first, second = convert(dataset(*events)).records
    assert (first["start"], first["observations"], second["diagnoses"]) == (
        "2020-02-01",
        {"meds:HR": 80},
        ["icd10cm:J45.909"],
    )


def test_a_later_dataset_replaces_a_subject_whole(convert, dataset):
    stay = (ADMITTED, "HOSPITAL_ADMISSION", None, None, 10)
    earlier = dataset(stay, (ADMITTED, "ICD10CM/I10"), ("2151-01-01", "HOSPITAL_ADMISSION", None, None, 11), name="one")
    (record,), _ = convert(earlier, dataset(stay, name="two"))
    assert "diagnoses" not in record


PATIENTS = {
    "7": [
        Person("female", "1950-06-01", "2024-09-01", "2025-01-01"),
        Visit("a", "2024-02-01T08:00:00", "2024-02-09T10:00:00", "inpatient", False),
        Fact("diagnoses", "icd10cm:I50.23", "a", rank=1),
        Fact("diagnoses", "icd10cm:E11.9", "a", rank=2),
        Fact("diagnoses", "icd10cm:I10", None, "2019-01-01", role="problem"),
        Fact("medications", "drug:furosemide", "a", "2024-02-01T09:00:00"),
        Fact("observations", "loinc:2160-0", "a", "2024-02-01T09:00:00", {"value": 1.4, "unit": "mg/dL"}),
        Fact("observations", "loinc:2160-0", "a", "2024-02-01T09:00:00", {"value": 0.9, "unit": "mg/dL"}),
    ],
    "007": [
        Visit("b", fields={"age": 61, "sex": "male", "outcomes": {"relapse": {"event": True, "days": 9}}}),
        Fact("observations", "Smoker//now", "b", value=False),
        Fact("observations", "load", "b", value=123456789.25),
        Fact("observations", "grade", "b", value="III"),
    ],
}


def test_an_export_is_valid_and_reads_back(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_ROWS", 1)
    folder = tmp_path / "out"
    assert writer.write_meds(PATIENTS.items(), folder, {"icd10cm:I10": "Hypertension"}.get) == 2
    shards = [pq.read_table(path) for path in sorted((folder / "data").iterdir())]
    codes = pq.read_table(folder / meds.code_metadata_filepath)
    for shard in shards:
        meds.DataSchema.validate(shard)
    meds.CodeMetadataSchema.validate(codes)
    meds.DatasetMetadataSchema.validate(json.loads((folder / meds.dataset_metadata_filepath).read_text()))
    first, second = map(pl.from_arrow, shards)
    assert first["time"].is_sorted()
    assert (set(first["subject_id"]), second["subject_id"].n_unique()) == ({7}, 1)
    assert {*first["code"], *second["code"]} == set(codes["code"].to_pylist()) >= {meds.birth_code, meds.death_code}
    assert first.filter(code="DIAGNOSIS//icd10cm:E11.9")["time"].item() == datetime(2024, 2, 9, 10)
    assert {"code": "DIAGNOSIS//icd10cm:I10", "description": "Hypertension", "parent_codes": ["ICD10CM/I10"]} in (
        codes.to_pylist()
    )

    stay, undated = convert(folder).records
    assert (stay["age"], stay["death"], stay["followed_until"]) == (73, "2024-09-01", "2025-01-01")
    assert stay["diagnoses"] == ["icd10cm:I50.23", "icd10cm:E11.9", "icd10cm:I10"]
    assert stay["observations"] == {"loinc:2160-0": {"value": 1.4, "unit": "mg/dL"}}
    assert undated == {"patient_id": "007", "encounter_id": "b", **PATIENTS["007"][0].fields} | {
        "observations": {"Smoker//now": False, "load": 123456789.25, "grade": "III"}
    }


def test_an_export_never_mixes_with_an_earlier_one_or_stays_half_written(tmp_path):
    def failing():
        yield from PATIENTS.items()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        writer.write_meds(failing(), tmp_path, str)
    assert not list(tmp_path.iterdir())
    writer.write_meds(PATIENTS.items(), tmp_path, str)
    with pytest.raises(NearcaseError, match="Name a new or empty folder"):
        writer.write_meds(PATIENTS.items(), tmp_path, str)
