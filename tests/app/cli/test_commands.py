import json
import os
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from ehr.errors import NearcaseError
from model.file import to_bytes
from tests.support.servers import NEARCASE, Server
from tests.support.site import copy_of

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def nearcase(settings):
    def run(*arguments, **changes):
        environment = settings.model_copy(update=changes).environment()
        return CliRunner().invoke(cli, list(map(str, arguments)), env=environment, catch_exceptions=False)

    return run


@pytest.fixture
def file_of(tmp_path):
    def write(records):
        path = tmp_path / "records.jsonl"
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
        return path

    return write


def exported(nearcase, **changes):
    return [json.loads(line) for line in nearcase("export", **changes).stdout.splitlines()]


def test_load_counts_and_export_gives_back_what_went_in(nearcase, file_of, records):
    assert "Added 30 and replaced 0" in nearcase("load", file_of(records[:30])).stdout
    assert "Removed 0, and left 10 unchanged" in nearcase("load", file_of(records[20:40])).stdout
    assert exported(nearcase) == records[:40]
    assert [json.loads(line) for line in nearcase("convert", file_of(records[:3])).stdout.splitlines()] == records[:3]


def test_a_bad_row_stops_a_load_unless_skipped(nearcase, file_of):
    nearcase("load", file_of([copy_of({}, "north", "1")]))
    for bad, cause in [(copy_of({"age": "old"}, "b"), "age"), (copy_of({}, "south", "1"), "another patient")]:
        before, path = exported(nearcase), file_of([copy_of({}, cause), bad])
        with pytest.raises(NearcaseError, match=rf"records.jsonl, line 2.*{cause}"):
            nearcase("load", path)
        assert exported(nearcase) == before
        result = nearcase("load", path, "--skip-invalid")
        assert "Added 1 and" in result.stdout
        assert cause in result.stderr
    assert "Added 2 and" in nearcase("load", path, "--id-prefix", "south-").stdout


@embedded
def test_train_evaluate_and_move_a_model(nearcase, file_of, records, other_model, empty, tmp_path):
    nearcase("load", file_of(records))
    empty.activate(other_model)
    model_id = nearcase("train").stdout.strip()
    assert empty.retrieve(records[0])["model"] == other_model.id
    report = tmp_path / "report.html"
    assert json.loads(nearcase("evaluate", "--model", model_id, "--json", "--report", report).stdout)
    assert model_id in report.read_text()
    nearcase("models", "activate", model_id)
    assert nearcase("models", "list").stdout.splitlines()[1].split()[:2] == [model_id, "active"]

    file, elsewhere = tmp_path / "model", tmp_path / "elsewhere"
    nearcase("models", "export", model_id, file)
    nearcase("load", file_of(records), home=elsewhere)
    assert nearcase("models", "import", file, home=elsewhere).stdout.strip() == model_id
    key = nearcase("keys", "create", "k", "--scope", "query", home=elsewhere).stdout.strip()
    there = empty.worker(home=elsewhere)
    there.headers["Authorization"] = f"Bearer {key}"
    assert empty.found(records[0], there) == empty.found(records[0])
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(NearcaseError) as refusal:
        nearcase("models", "import", file)
    assert refusal.value.code == "bad_model"


def test_only_a_model_that_is_not_active_can_be_deleted(nearcase, site, records, model, other_model, monkeypatch):
    monkeypatch.setattr("app.store.models.PAGE", 100)
    before = site.found(records[0])
    for refused, cause in ((model.id, "active"), ("m-none", "No model")):
        with pytest.raises(NearcaseError, match=cause):
            nearcase("models", "delete", refused)
    site.activate(other_model)
    nearcase("models", "delete", model.id)
    assert model.id not in nearcase("models", "list").stdout
    with site.service.database.connected() as connection:
        kept = connection.exec_driver_sql("SELECT model_id, count(*) FROM encodings GROUP BY model_id").all()
    assert kept == [(other_model.id, len(records))]
    site.activate(model)
    assert site.found(records[0]) == before


@embedded
def test_a_change_to_the_models_commits_with_its_audit_entry(
    nearcase, empty, model, other_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("app.store.audit.conclude", lambda *_, **__: None)  # as if each were killed after its commit
    for own in (model, other_model):
        (tmp_path / "model").write_bytes(to_bytes(own))
        nearcase("models", "import", tmp_path / "model")
    nearcase("models", "delete", other_model.id)
    entries = reversed(empty.http.get("/admin/audit").json()["items"])
    assert [
        (it["action"].removeprefix("nearcase models "), it["model"]) for it in entries if it["outcome"] == "ok"
    ] == [
        ("import", model.id),
        ("activate", model.id),
        ("import", other_model.id),
        ("delete", other_model.id),
    ]


@embedded
def test_a_worker_starts_no_thread_for_each_core(site, records, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    with Server(site.settings, tmp_path / "log") as server, server.client(site.key) as http:
        assert site.found(records[0], http)
        names = [path.read_text() for path in Path(f"/proc/{server.process.pid}/task").glob("*/comm")]
    assert sum("libuv" not in name for name in names) == len(["event loop", "maintenance", "trail"])


def test_commands_are_in_the_audit_trail(nearcase, file_of, empty):
    nearcase("load", file_of([copy_of({}, "p")]))
    nearcase("export")
    key = nearcase("keys", "create", "ehr", "--scope", "query", "--scope", "write", "--rate", "9/second").stdout
    listing = nearcase("keys", "list").stdout
    assert "query write  9/second" in listing
    assert key.strip() not in listing
    nearcase("keys", "revoke", "ehr")
    with pytest.raises(NearcaseError, match="No key in use"):
        nearcase("keys", "revoke", "ehr")

    def trail(**search):
        items = empty.http.get("/admin/audit", params=search).json()["items"]
        return [(item["action"].removeprefix("nearcase "), item["outcome"]) for item in items[::-1]]

    assert trail()[-4:] == [
        ("keys create", "ok"),
        ("keys list", "ok"),
        ("keys revoke", "ok"),
        ("keys revoke", "not_found"),
    ]
    assert trail(patient_id="p") == [("load", "batch"), ("export", "batch")]


@embedded
def test_backup_and_restore_never_overwrite(nearcase, file_of, records, settings, tmp_path):
    data, backup, new = file_of(records[:5]), tmp_path / "backup", tmp_path / "new"
    nearcase("load", data)
    with pytest.raises(NearcaseError, match="is not a backup"):
        nearcase("backup", data)
    nearcase("backup", backup)
    with pytest.raises(NearcaseError, match="not empty"):
        nearcase("restore", backup)
    whole = backup.read_bytes()
    for harmed in (whole[:-100], whole[:5_000] + b"x" + whole[5_001:]):
        backup.write_bytes(harmed)
        with pytest.raises(NearcaseError, match="damaged"):
            nearcase("restore", backup, home=new)
    backup.write_bytes(whole)
    assert "erased" in nearcase("restore", backup, home=new).stderr
    assert exported(nearcase, home=new) == records[:5]


@embedded
@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["load", "nowhere.jsonl"], {}, "nowhere.jsonl: No such file"),
        (["backup", "no/such/file"], {}, "No such folder"),
        (["backup", "."], {}, "not a regular file"),
        (["keys", "list"], {"NEARCASE_DEVICE": "tpu"}, "NEARCASE_DEVICE"),
        (["keys", "list"], {"NEARCASE_DEVICE": "cuda", "CUDA_VISIBLE_DEVICES": ""}, "No CUDA GPU"),
        (["keys", "list"], {"NEARCASE_DATABASE_URL": "mysql://user:secret@db/x"}, "NEARCASE_DATABASE_URL"),
    ],
)
def test_a_failure_gives_its_cause_and_no_traceback(settings, tmp_path, arguments, variables, cause):
    environment = os.environ | settings.environment() | variables
    result = subprocess.run([NEARCASE, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
    assert "secret" not in result.stderr
    assert not any(path.stat().st_mode & 0o077 for path in [*tmp_path.glob("home"), *tmp_path.glob("home/*")])
