import csv
import gzip
import io
import tomllib
import unicodedata
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from ehr.errors import NearcaseError

TEXT = """\
patient_id,encounter_id,start,age,sex,diagnoses,medications,creatinine (mg/dL),proteinuria,smoker,outcome:died,tag:site
007,1234567890123456789,2023-03-04,54,female,icd10cm:N18.4|icd10cm:I10,atc:C09AA,1.125,2+,false,false,Münster
012,42,2023-01-30,37,male,icd9cm:0042,,0.9,trace,true,true,Besançon
"""
EXPECTED = [
    {
        "patient_id": "007",
        "encounter_id": "1234567890123456789",
        "start": "2023-03-04",
        "age": 54,
        "sex": "female",
        "diagnoses": ["icd10cm:N18.4", "icd10cm:I10"],
        "medications": ["atc:C09AA"],
        "observations": {
            "local:creatinine": {"value": 1.125, "unit": "mg/dL"},
            "local:proteinuria": "2+",
            "local:smoker": False,
        },
        "outcomes": {"died": False},
        "tags": {"site": "Münster"},
    },
    {
        "patient_id": "012",
        "encounter_id": "42",
        "start": "2023-01-30",
        "age": 37,
        "sex": "male",
        "diagnoses": ["icd9cm:004.2"],
        "observations": {
            "local:creatinine": {"value": 0.9, "unit": "mg/dL"},
            "local:proteinuria": "trace",
            "local:smoker": True,
        },
        "outcomes": {"died": True},
        "tags": {"site": "Besançon"},
    },
]
HEADER, BODY = TEXT.split("\n", 1)
SEMICOLONS = TEXT.replace(",", ";").replace("1.125", "1,125").replace("0.9", "0,9")


def dated(first, second):
    return TEXT.replace("2023-03-04", first).replace("2023-01-30", second)


SAVED = {
    "plain": TEXT,
    "decimal commas": SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "tabs in utf-16": TEXT.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "bom": TEXT.encode("utf-8-sig"),
    "windows-1252": TEXT.encode("cp1252"),
    "letter case": f"{HEADER.upper().replace('_', ' ')}\n{BODY.replace('trace', 'TRACE').replace('male', 'MALE')}",
    "title and empty rows": f"Kidney clinic, 2023\n\n{HEADER}\n,,,\n{BODY}\n\n",
    "two files joined": f"{TEXT}{HEADER}\n",
    "totals": TEXT + "Total,,,91,,,,2.025,,,,\n",
    "row of units": f"{HEADER.replace(' (mg/dL)', '')}\n,,,years,,,,mg/dl,,,,\n{BODY}",
    "row of one unit": f"{HEADER}\n,,,years,,,,,,,,\n{BODY}",
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "day first": dated("04/03/2023", "30/01/2023"),
    "month first": dated("3/4/23 0:00", "1/30/23 0:00"),
    "serial dates": dated("44989", "44956"),
    "ids kept as text": TEXT.replace("007", '"=""007"""').replace("012,", "'012,"),
    "codes with commas": TEXT.replace("icd10cm:N18.4|icd10cm:I10", '"N18.4, i10"'),
}


@pytest.mark.parametrize("variant", SAVED)
def test_files_as_people_save_them(convert, write, variant):
    assert convert(write("a.csv", SAVED[variant])).records == EXPECTED


def test_gzip_parquet_and_workbook(convert, write, tmp_path):
    types = {"patient_id": pl.String, "encounter_id": pl.Int64, "start": pl.Date}
    frame = pl.read_csv(io.StringIO(TEXT), schema_overrides=types)
    frame.with_columns(pl.col("diagnoses").str.split("|")).write_parquet(tmp_path / "a.parquet")
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"default_date_format": "mm/dd/yy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "See the next sheet")
        sheet = book.add_worksheet("Stays")
        sheet.write(0, 0, "Kidney clinic")
        for line, row in enumerate([frame.columns, *frame.rows()], 2):
            sheet.write_row(line, 1, [str(cell) if type(cell) is int and cell > 1e15 else cell for cell in row])
    for path in (tmp_path / "a.parquet", tmp_path / "a.xlsx", write("a.csv.gz", gzip.compress(TEXT.encode()))):
        assert convert(path).records == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (dated("03/04/2023", "01/02/2023"), "line 2: column 'start': '03/04/2023' is ambiguous"),
        (dated("13/04/2023", "01/30/2023") + "1,1,03/04/2023,,,,,,,,,\n", "line 4.*ambiguous"),
        (SEMICOLONS.replace("0,9", "1"), "line 2.*'1,125' is ambiguous"),
        (TEXT.replace("1234567890123456789", "1.23457E+18"), "line 2.*rounded"),
        (TEXT.replace("icd9cm:0042", "icd9cm:42"), "line 3.*leading zeros"),
        (TEXT.replace("0.9", "0,9"), "line 3: The row has 13 cells"),
        (TEXT.replace(",trace", ""), "line 3: The row has 11 cells"),
        (TEXT.replace("Münster", '"Münster'), "line 2: A quote is not closed"),
        (TEXT.replace(",37,", ",370,"), "line 3: age"),
        (TEXT.replace(",42,", ",1234567890123456789,"), "line 3.*another patient"),
        (TEXT.replace("smoker", "Proteinuria"), "line 1: Two columns"),
    ],
)
def test_nothing_is_guessed(convert, write, text, message):
    with pytest.raises(NearcaseError, match=f"a.csv, {message}"):
        convert(write("a.csv", text))


def test_a_workbook_that_rounded_its_ids_is_refused(convert, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["patient_id", "encounter_id"])
        sheet.write_row(1, 0, [1, 1234567890123456789])
    with pytest.raises(NearcaseError, match=r"row 2.*rounded"):
        convert(tmp_path / "a.xlsx")


def test_a_workbook_with_numbers_as_text_in_doubt_is_refused(convert, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for line, row in enumerate([["patient_id", "encounter_id", "ck"], [1, 1, "12.500,5"], [2, 2, "8.000"]]):
            sheet.write_row(line, 0, row)
    with pytest.raises(NearcaseError, match=r"row 3.*ambiguous"):
        convert(tmp_path / "a.xlsx")


def test_missing_is_not_zero(convert, write):
    cells = ["", "NA", "-", "0", "<0.01", "1e9", "88 µmol/l"]
    text = "patient_id,encounter_id,crp (mg/L)\n" + "".join(f"p,{n},{cell}\n" for n, cell in enumerate(cells))
    values = [record.get("observations", {}).get("local:crp") for record in convert(write("a.csv", text)).records]
    assert values[:6] == [None] * 3 + [{"value": value, "unit": "mg/L"} for value in (0, "<0.01", 1e9)]
    assert values[6] == {"value": 88, "unit": "umol/L"}


def test_a_code_of_both_revisions_follows_its_visit(convert, write):
    text = "patient_id,encounter_id,diagnoses\np,1,V10|4280\np,2,E850|I10\np,3,V10\n"
    records, summary = convert(write("a.csv", text))
    assert [record.get("diagnoses") for record in records] == [
        ["icd9cm:V10", "icd9cm:428.0"],
        ["icd10cm:E85.0", "icd10cm:I10"],
        None,
    ]
    assert summary.left_out == {"diagnoses that could be ICD-9 or ICD-10": 1}


def test_identifying_columns_are_left_out_and_a_later_row_replaces(convert, write):
    text = (
        "patient_id,encounter_id,start,Name,DOB,bmi\np,1,2020-05-05,Ann,1950-05-06,20\np,1,2020-05-05,Ann,1950-05-06,\n"
    )
    records, summary = convert(write("a.csv", text))
    assert records == [{"patient_id": "p", "encounter_id": "1", "start": "2020-05-05", "age": 69}]
    assert summary.left_out == {"columns (Name)": 1, "earlier rows of an encounter that came again": 1}


def test_long_tables_join_unaided(convert, write, tmp_path):
    write("stays.csv", "patient_id,encounter_id,start\np,1,2020-01-01 10:00\np,2,2021-01-01\n")
    write("dx.csv", "encounter_id,diagnosis,rank\n1,I10,2\n1,N18.4,1\n2,N18.4,\n2,I10,\n9,I10,1\n")
    write("drugs.csv", "encounter_id,drug,time\n1,Furosemide 40 mg,2020-01-02 09:00\n1,Digoxin,2020-01-05 09:00\n")
    results = ["1,loinc:2160-0,2.0,mg/dl,2020-01-01 18:00", "1,loinc:2160-0,1.5,mg/dl,2020-01-01 11:00"]
    write("labs.csv", "\n".join(["encounter_id,observation,value,unit,time", *results]))
    converted = convert(tmp_path)
    first, second = converted.by_id["1"], converted.by_id["2"]
    assert first["diagnoses"] == ["icd10cm:N18.4", "icd10cm:I10"]
    assert "diagnoses_ranked" not in first
    assert second["diagnoses_ranked"] is False
    assert first["medications"] == ["drug:furosemide"]
    assert first["observations"] == {"loinc:2160-0": {"value": 1.5, "unit": "mg/dL"}}
    assert converted.summary.left_out.total() == 3
    assert convert(tmp_path, window_hours=None).by_id["1"]["medications"] == ["drug:digoxin", "drug:furosemide"]


MAPPING = """
missing = ["999"]
date_order = "dmy"
diagnoses = ["icd10cm:N02.8"]
tags = { source = "registry" }

[columns]
Nr = { role = "patient_id", pad = 4 }
Visit = "encounter_id"
Seen = "start"
Sex = { role = "sex", values = { 1 = "male", 2 = "female" } }
Age = "age"
HTN = { role = "has_diagnosis", code = "icd10cm:I10" }
ACEi = { role = "has_medication", code = "atc:C09A" }
Crea = { role = "observation", name = "loinc:2160-0", unit = "umol/L" }
Fibrosis = { role = "observation", order = ["none", "mild", "severe"] }
Centre = "category"
Status = { role = "outcome", name = "kidney_failure", values = { ESRD = true, lost = "" }, otherwise = false }

[[long]]
file = "dx*"
columns = { v = "encounter_id", code = { role = "diagnoses", system = "icd9cm", pad = 3 } }

[[long]]
file = "ops*"
columns = { v = "encounter_id", code = { role = "procedures", system = "cpt" } }
"""


def test_a_mapping(convert, write):
    rows = "Nr,Visit,Seen,Sex,Age,HTN,ACEi,Crea,Fibrosis,Centre,Status\n7,a,03/04/2020,2,[50-60),yes,1,88,None,3,esrd\n"
    rows += "8,b,03/04/2020,1,90+,no,0,999,severe,,lost\n"
    paths = write("r.csv", rows), write("dx.csv", "v,code\na,8\n"), write("ops.csv", "v,code\nb,50200\n")
    first, second = convert(*paths, mapping=write("m.toml", MAPPING)).records
    assert first == {
        "patient_id": "0007",
        "encounter_id": "a",
        "start": "2020-04-03",
        "age": 55,
        "sex": "female",
        "diagnoses": ["icd10cm:N02.8", "icd10cm:I10", "icd9cm:008"],
        "medications": ["atc:C09A"],
        "observations": {
            "loinc:2160-0": {"value": 88, "unit": "umol/L"},
            "local:fibrosis": 0,
            "local:centre": "code 3",
        },
        "outcomes": {"kidney_failure": True},
        "tags": {"source": "registry"},
    }
    assert (second["age"], second["observations"], second["procedures"]) == (90, {"local:fibrosis": 2}, ["cpt:50200"])
    assert not {"medications", "outcomes"} & set(second)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("[columns", "m.toml: Not valid TOML"),
        ('[columns]\nid = "patient"', "m.toml: columns.id.*role"),
        ('[columns]\nid = "age"', "m.toml: No column has the role patient_id"),
        ('colour = 1\n[columns]\nid = "patient_id"', "m.toml: colour"),
        ('[columns]\nnr = "patient_id"', "a.csv, line 1: No column named 'nr'"),
        ('[columns]\nid = "patient_id"', "a.csv, line 3: The patient has an earlier row"),
        ('[columns]\nid = "patient_id"\nx = "has_medication"', "line 2: column 'x': 'stopped'"),
    ],
)
def test_a_mapping_that_does_not_fit(convert, write, mapping, message):
    with pytest.raises(NearcaseError, match=message):
        convert(write("a.csv", "id,x\n1,stopped\n1,no\n"), mapping=write("m.toml", mapping))


def test_the_draft_works_and_guesses_no_outcome(convert, write):
    path = write("a.csv", "Registry\nSubject No;Biopsy date;Dx 1;Died;Name\n1;14.03.2024;N02.8;yes;Ann Lee\n")
    with pytest.raises(NearcaseError, match="needs a mapping") as caught:
        convert(path)
    draft = caught.value.draft
    assert "Ann" not in draft
    assert tomllib.loads(draft)["columns"]["Died"] == "ignore"
    (record,) = convert(path, mapping=write("m.toml", draft)).records
    assert (record["encounter_id"], record["diagnoses"]) == ("1-2024-03-14", ["icd10cm:N02.8"])
    assert date.fromisoformat(record["start"])


def test_the_samples(convert, shared):
    folder = shared / "formats" / "tables"
    assert convert(folder / "clinic.csv").summary.lines()[0] == "Read 4 encounters of 3 patients."
    mapping = Path(__file__).parents[3] / "examples" / "diabetes130.toml"
    records = convert(folder / "diabetes130.csv", mapping=mapping).by_id
    with (folder / "diabetes130.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(records) == len(rows) == 2000
    for row in rows:
        record = records[row["encounter_id"]]
        assert ("drug:insulin" in record.get("medications", ())) == (row["insulin"] != "No")
        assert record["outcomes"]["readmitted_30d"] == (row["readmitted"] == "<30")
    assert {records[row["encounter_id"]]["diagnoses"][0] for row in rows if row["diag_1"] == "8"} == {"icd9cm:008"}
