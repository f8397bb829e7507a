import csv
import json
import runpy
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.query.batch import answering
from ehr import synthetic
from ehr.errors import NearcaseError
from model.prediction.history import by_patient
from tests.support.site import copy_of

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def nearcase(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(answering, "CHUNK", 4)

    def run(*arguments):
        return CliRunner().invoke(cli, arguments, env=site.settings.environment(), catch_exceptions=False)

    return run


@pytest.fixture
def ward(nearcase):
    records = [copy_of(r, f"w{r['patient_id']}", f"w{r['encounter_id']}") for r in synthetic.generate(8, seed=5)]
    save("ward.jsonl", records)
    return records


def save(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))


def lines(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_a_json_line_is_the_http_answer_with_the_querys_id(site, nearcase, ward):
    options = {"k": 3, "cohort": 20, "filter": {"age": {"min": 50}}}
    nearcase("retrieve", "ward.jsonl", "-o", "a.jsonl", "--k", "3", "--cohort", "20", "--filter", '{"age":{"min":50}}')
    assert lines("a.jsonl") == [{"encounter_id": r["encounter_id"], **site.retrieve(r, **options)} for r in ward]

    options = {"weights": {"age": 3}, "horizons": [7, 90]}
    nearcase("retrieve", "ward.jsonl", "-o", "a.jsonl", "--history", "--weights", '{"age":3}', "--horizons", "7,90")
    assert lines("a.jsonl") == [
        {"encounter_id": r["encounter_id"], **site.http.post("/retrieve", json={"history": own[:n], **options}).json()}
        for own in by_patient(ward)
        for n, r in enumerate(own, 1)
    ]

    save("shuffled.jsonl", sorted(ward, key=lambda record: record["encounter_id"][::-1], reverse=True))
    nearcase("predict", "shuffled.jsonl", "-o", "a.jsonl", "--k", "2")
    expected = {
        own[0]["patient_id"]: site.http.post("/predict", json={"history": own, "k": 2}).json()
        for own in by_patient(ward)
    }
    assert {line.pop("patient_id"): line for line in lines("a.jsonl")} == expected


@embedded
def test_workers_give_the_same_file(nearcase, ward):
    nearcase("retrieve", "ward.jsonl", "-o", "one.csv")
    nearcase("retrieve", "ward.jsonl", "-o", "two.csv", "--workers", "2")
    assert Path("one.csv").read_bytes() == Path("two.csv").read_bytes()


@embedded
def test_stored_ids_come_as_a_list_or_as_a_column_and_everyone_shown_is_audited(site, nearcase, records):
    ids = [record["encounter_id"] for record in records[:6]]
    Path("list.txt").write_text("\ufeff" + " \r\n\r\n".join(ids))
    Path("table.csv").write_text("Bed;Encounter ID\n" + "".join(f"{n};{own}\n" for n, own in enumerate(ids)))
    Path("column.csv").write_text("sep=,\n" + "".join(f'"{own}",\n' for own in ids))
    for name in ("list.txt", "table.csv", "column.csv"):
        nearcase("retrieve", "--stored", name, "-o", "a.jsonl")
        assert [line["encounter_id"] for line in lines("a.jsonl")] == ids
    last = lines("a.jsonl")[-1]
    for patient_id in (records[5]["patient_id"], last["neighbors"][-1]["patient_id"]):
        trail = site.http.get("/admin/audit", params={"patient_id": patient_id}).json()["items"]
        assert "nearcase retrieve" in [entry["action"] for entry in trail]
    assert last["neighbors"] == site.http.post("/retrieve", json={"encounter_id": ids[-1]}).json()["neighbors"]


@embedded
def test_a_table_has_a_row_for_each_neighbor_and_text_stays_text(site, nearcase, ward):
    timed = {"death": {"event": True, "days": 12.5}, "died": False}
    site.store(copy_of(ward[0], "007", "=1+1", outcomes=timed))
    save("one.jsonl", [copy_of(ward[0], "p", "-12")])
    for name in ("a.parquet", "a.csv"):
        nearcase("retrieve", "one.jsonl", "-o", name, "--k", "4")
    table = pl.read_parquet("a.parquet")
    assert table["encounter_id"].to_list() == site.found(copy_of(ward[0], "p"), k=4)
    (twin,) = table.filter(patient_id="007").to_dicts()
    assert (twin["outcome_death_event"], twin["outcome_death_days"], twin["outcome_died"]) == (True, 12.5, 0)
    assert twin["diagnoses"] == "; ".join(ward[0]["diagnoses"])
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert list(rows[0]) == table.columns
    assert [(r["query_encounter_id"], r["encounter_id"]) for r in rows if r["patient_id"] == "007"] == [
        ("-12", "'=1+1")
    ]


@embedded
def test_a_bad_row_stops_it_and_leaves_no_file_unless_it_is_skipped(nearcase, ward, tmp_path):
    for bad, cause in [(copy_of({"age": "old"}, "x"), "age"), (copy_of({}, "x"), "model knows")]:
        save("bad.jsonl", [*ward[:5], bad])
        for task in ("retrieve", "predict"):
            with pytest.raises(NearcaseError, match=rf"bad.jsonl, line 6.*{cause}"):
                nearcase(task, "bad.jsonl", "-o", "a.parquet")
            assert not list(tmp_path.glob("*a.parquet*"))
        result = nearcase("retrieve", "bad.jsonl", "-o", "a.jsonl", "--skip-invalid")
        assert len(lines("a.jsonl")) == 5
        assert cause in result.stderr


@embedded
def test_a_bad_option_is_never_skipped(nearcase, ward):
    save("living.jsonl", [copy_of({"age": 70}, "p")])
    Path("ids.txt").write_text("nobody")
    for arguments, cause in [
        (("predict", "living.jsonl", "-o", "a.csv", "--system", "icd11"), "predicts in"),
        (("retrieve", "ward.jsonl", "-o", "a.csv", "--k", "0"), "k: "),
        (("retrieve", "ward.jsonl", "-o", "a.xlsx"), "must end in"),
        (("predict", "--stored", "ids.txt", "-o", "a.csv"), "ids.txt, line 1"),
    ]:
        with pytest.raises(NearcaseError, match=cause):
            nearcase(*arguments, "--skip-invalid")
    assert "overwrite" in nearcase("retrieve", "ward.jsonl", "-o", "ward.jsonl").stderr
    assert lines("ward.jsonl") == ward


@embedded
def test_the_example_runs(nearcase, ward, monkeypatch):
    """Its commands run in this process, which spares each the start-up."""
    monkeypatch.setattr(subprocess, "run", lambda command, check: nearcase(*command[1:]))
    found = runpy.run_path(str(Path(__file__).parents[3] / "examples/ward.py"))
    assert found["outcomes"]["neighbors"].to_list() == [20] * len(ward)
    assert found["outcomes"]["outcome_length_of_stay_days"].min() > 0
    assert found["likeliest"]["patient_id"].is_unique().all() and len(found["likeliest"]) > 3


@embedded
def test_the_patients_may_come_from_an_omop_database(nearcase):
    with closing(sqlite3.connect("cdm.db")) as database:
        database.executescript(
            """CREATE TABLE person AS SELECT 7 person_id, 8532 gender_concept_id, 1950 year_of_birth;
            CREATE TABLE visit_occurrence AS SELECT 70 visit_occurrence_id, 7 person_id,
                '2024-03-14' visit_start_date"""
        )
    nearcase("retrieve", "sqlite:///cdm.db", "-o", "a.jsonl")
    assert [(line["encounter_id"], len(line["neighbors"])) for line in lines("a.jsonl")] == [("70", 10)]
