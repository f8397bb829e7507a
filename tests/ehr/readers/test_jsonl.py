import gzip
import json
import subprocess
import sys

import pytest

from ehr.errors import NearcaseError
from ehr.readers import documents, files

RECORDS = [
    {"patient_id": "7", "encounter_id": "71", "start": "2024-03-14", "age": 54, "tags": {"site": "São Paulo"}},
    {"patient_id": "8", "encounter_id": "81", "start": "2024-03-04", "diagnoses": ["icd10cm:I10", "local:x"]},
]
TEXT = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": TEXT.encode("cp1252"),
    "late windows-1252": (" \n" * 100_000 + TEXT).encode("cp1252"),
    "empty lines": "\n" + TEXT.replace("\n", "\n\n"),
    "letter case": TEXT.replace('"age"', '"Age"').replace("icd10cm:I10", "ICD10CM:i10"),
    "numeric ids": TEXT.replace('"7"', "7").replace('"81"', "81.0"),
    "day first": TEXT.replace("2024-03-14", "14/03/2024").replace("2024-03-04", "04/03/2024"),
    "month first": TEXT.replace("2024-03-14", "3/14/24").replace("2024-03-04", "3/4/24"),
    "serial date": TEXT.replace('"2024-03-14"', "45365"),
    "list": json.dumps(RECORDS, indent=2),
    "indented": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("variant", SAVED)
def test_files_as_people_save_them(convert, write, variant):
    assert convert(write("a.jsonl", SAVED[variant])).records == RECORDS


@pytest.mark.parametrize("shift", range(-1, 3))
def test_the_encoding_is_right_wherever_its_sample_ends(convert, write, monkeypatch, shift):
    twice = TEXT.replace("São", "Sãã").encode()
    monkeypatch.setattr(files, "_SAMPLE", twice.index("ã".encode()) + 2 + shift)
    assert convert(write("a.jsonl", twice)).records[0]["tags"] == {"site": "Sãã Paulo"}


def test_a_byte_past_the_sample_that_does_not_fit_is_an_error(convert, write, monkeypatch):
    monkeypatch.setattr(files, "_SAMPLE", 20)
    with pytest.raises(NearcaseError, match="Save it as UTF-8"):
        convert(write("a.jsonl", SAVED["windows-1252"]))


def test_a_list_too_long_to_hold_is_streamed(convert, write, monkeypatch):
    monkeypatch.setattr(documents, "WHOLE", 50)
    assert convert(write("a.json", SAVED["list"])).records == RECORDS


def test_gzip_prefix_and_summary(convert, write):
    records, summary = convert(write("a.jsonl.gz", gzip.compress(TEXT.encode())), id_prefix="n-")
    assert (records[1]["patient_id"], records[1]["encounter_id"]) == ("n-8", "n-81")
    assert summary.lines()[:2] == ["Read 2 encounters of 2 patients.", "Codes: 2, 50.0% recognised"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"patient_id": "9"', "Not valid JSON"),
        ("[1]", "Expected an encounter"),
        ('{"patient_id": "9", "encounter_id": "9", "colour": 1}', "colour"),
        ('{"patient_id": "9", "encounter_id": "9", "diagnoses": ["V10"]}', "system:code"),
        ('{"patient_id": "9", "encounter_id": "9", "medications": ["multum:"]}', "system:code"),
        ('{"patient_id": "9", "encounter_id": "9", "timeline": {"charts": [1]}}', "timeline"),
        ('{"patient_id": 1.2345678901234567e18, "encounter_id": "9"}', "patient_id"),
        ('{"patient_id": "9", "encounter_id": "9", "start": "03/04/2024"}', "ambiguous"),
    ],
)
def test_a_bad_line_is_named_or_counted(convert, write, line, cause):
    path = write("a.jsonl", f"{TEXT}{line}\n")
    with pytest.raises(NearcaseError, match=f"a.jsonl, line 3: .*{cause}"):
        convert(path)
    records, summary = convert(path, skip_invalid=True)
    assert records == RECORDS
    assert [(cause in text, count) for text, count in summary.left_out.items()] == [(True, 1)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", b"\n", "No encounters"),
        ("a.jsonl.gz", gzip.compress(TEXT.encode())[:-20], "ended before"),
        ("a.jsonl.gz", b"plain", "Not a gzipped file"),
        ("a.zip", b"PK", "Unpack"),
        ("DEMO_J.XPT", b"HEADER RECORD*******LIBRARY", "SAS transport"),
        ("a.xlsx", b"PK", "Not a workbook"),
        ("a.parquet", b"PAR1", "Parquet"),
    ],
)
def test_files_that_cannot_be_read(convert, write, name, content, cause):
    with pytest.raises(NearcaseError, match=f"{name}.*{cause}"):
        convert(write(name, content))


def test_a_numeral_among_the_results_is_a_number(convert, write):
    given = {"a": "1.4", "b": {"value": " 88 ", "unit": "g"}, "c": "1,4", "d": "007", "e": "<5", "f": "1,400"}
    (record,) = convert(write("a.jsonl", json.dumps(RECORDS[0] | {"observations": given}))).records
    assert record["observations"] == given | {"a": 1.4, "b": {"value": 88, "unit": "g"}, "c": 1.4}


def test_polars_is_not_imported():
    code = "import sys, ehr.readers.source, ehr.readers.fhir.bundle; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
