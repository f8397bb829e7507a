"""MIMIC, an OMOP database and MEDS, through the commands."""

import json

import psycopg
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from tests.ehr.readers.test_omop_database import fill

ADMISSIONS = """subject_id,hadm_id,admittime,dischtime,hospital_expire_flag
1,10,2150-03-01 14:00:00,2150-03-05 10:00:00,0
1,11,2150-03-20 14:00:00,2150-03-22 10:00:00,0"""
DIAGNOSES = "subject_id,hadm_id,seq_num,icd_code,icd_version\n1,10,1,{},10"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, home="home"):
        environment = {"NEARCASE_HOME": str(tmp_path / home)}
        result = CliRunner().invoke(cli, list(map(str, arguments)), env=environment, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    return run


def stored(run, **options):
    lines = map(json.loads, run("export", **options).stdout.splitlines())
    return {
        it["encounter_id"]: {k: v for k, v in it.items() if k != "timeline"} for it in lines if "encounter_id" in it
    }


def folder(path, **tables):
    path.mkdir()
    for name, text in tables.items():
        (path / f"{name}.csv").write_text(text)
    return path


def test_an_admission_sent_again_keeps_its_other_tables_and_survives_meds(run, tmp_path):
    tables = {
        "patients": "subject_id,gender,anchor_age,anchor_year,dod\n1,F,70,2150,2150-09-01",
        "labevents": "subject_id,hadm_id,itemid,charttime,valuenum\n1,10,50912,2150-03-01 15:00:00,1.4",
    }
    run("load", folder(tmp_path / "one", admissions=ADMISSIONS, diagnoses_icd=DIAGNOSES.format("I10"), **tables))
    before, again = stored(run), ADMISSIONS.rpartition("\n")[0]
    run("load", folder(tmp_path / "two", admissions=again, diagnoses_icd=DIAGNOSES.format("I5023")))
    after = stored(run)
    assert after == before | {"10": before["10"] | {"diagnoses": ["icd10cm:I50.23"]}}
    assert (after["10"]["observations"], after["10"]["outcomes"]["readmitted_30d"]) == ({"mimic:50912": 1.4}, True)
    run("export", "--to", "meds", tmp_path / "meds")
    run("load", tmp_path / "meds", "--from", "meds", home="other")
    assert stored(run, home="other") == after


def test_a_row_deleted_from_a_database_goes_and_its_password_is_kept_nowhere(run, postgres, tmp_path):
    url = postgres.new_database()
    load = ("load", url.replace("@", ":hunter2@"), "--from", "omop", "--schema", "public")
    with psycopg.connect(url, autocommit=True) as connection:
        fill(connection)
        assert "hunter2" not in run(*load).output
        assert {"death", "observations"} <= set(stored(run)["10"])
        connection.execute("DELETE FROM measurement; DELETE FROM death")
        run(*load)
        assert {"death", "observations"}.isdisjoint(stored(run)["10"])
    postgres.drop_database(url)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
