import json
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.store import audit_search, backup, keys, models
from app.store.atomic import replacing
from ehr.errors import NearcaseError
from tests.support.servers import wait_for
from tests.support.site import Site, copy_of

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@pytest.fixture
def nearcase(settings):
    def run(*arguments, **changes):
        environment = settings.model_copy(update=changes).environment()
        return CliRunner().invoke(cli, list(map(str, arguments)), env=environment, catch_exceptions=False)

    return run


@pytest.fixture
def filled(empty):
    empty.store(*(copy_of({"tags": {"note": f"about-{name}"}}, name) for name in ("kept", "erased", "cut")))
    empty.ward_key = keys.create(empty.service.database, "ward", ["query"])
    return empty


def erase_and_revoke(site, nearcase):
    site.http.delete("/patients/erased").raise_for_status()
    site.http.delete("/encounters/cut-1").raise_for_status()
    site.http.delete("/patients/kept", headers={"Authorization": f"Bearer {site.ward_key}"})  # refused
    nearcase("keys", "revoke", "ward")


def stored(nearcase, **changes):
    lines = map(json.loads, nearcase("export", **changes).stdout.splitlines())
    return {line["patient_id"] for line in lines if "encounter_id" in line}


def check_applied(site, nearcase, **changes):
    (export := site.settings.home.with_name("old.jsonl")).write_text(json.dumps(copy_of({}, "erased")))
    nearcase("load", export, **changes)
    assert stored(nearcase, **changes) == {"kept"}
    with closing(Site(site.settings.model_copy(update=changes), "tester")) as new:
        assert new.http.get("/codes", headers={"Authorization": f"Bearer {site.ward_key}"}).status_code == 401
        entries = audit_search.entries(new.service.store.audit, audit_search.Wanted("erased"))
        assert [entry["action"] for entry in entries].count("DELETE /patients/{id}") == 1


@pytest.mark.parametrize("command", [("export",), ("keys", "list"), ("models", "list"), ("train",), ("backup", "x")])
def test_a_command_that_only_reads_creates_no_store(nearcase, command, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        with pytest.raises(NearcaseError, match="There is no store"):
            nearcase(*command)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


@embedded
def test_a_backup_replaces_only_a_backup_of_the_same_store(filled, nearcase, tmp_path):
    nightly, workbook = tmp_path / "nightly", tmp_path / "book.xlsx"
    with zipfile.ZipFile(workbook, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(NearcaseError, match="is not a backup"):
        nearcase("backup", workbook)
    nearcase("backup", nightly)
    nearcase("backup", nightly)
    before = nightly.read_bytes()
    nearcase("keys", "create", "x", "--scope", "query", home=tmp_path / "typo")
    with pytest.raises(NearcaseError, match="another store"):
        nearcase("backup", nightly, home=tmp_path / "typo")
    assert nightly.read_bytes() == before


@embedded
@pytest.mark.parametrize("source", ["the home that was backed up", "moved home", "later backup", "trail alone"])
def test_restore_applies_what_was_erased_and_revoked_since(filled, nearcase, tmp_path, source):
    file, new, moved = tmp_path / "backup", tmp_path / "new", tmp_path / "moved"
    nearcase("backup", file)
    erase_and_revoke(filled, nearcase)
    if source == "later backup":
        nearcase("backup", moved)
    filled.close()
    if source in ("moved home", "trail alone"):
        filled.settings.home.rename(moved)
    if source == "trail alone":
        (moved / "nearcase.db").write_text("damaged")
    told = nearcase("restore", file, *(["--erasures-from", moved] if moved.exists() else []), home=new).stderr
    assert "erased patients: 1, deleted encounters: 1, revoked keys: 1" in told
    assert not any(b"about-erased" in path.read_bytes() for path in new.iterdir())
    check_applied(filled, nearcase, home=new)


@embedded
def test_restore_deletes_the_models_that_were_deleted_since(filled, nearcase, tmp_path, model, other_model):
    for own in (other_model, model):
        filled.activate(own)
    nearcase("backup", file := tmp_path / "backup")
    nearcase("models", "export", other_model.id, tmp_path / "model")
    nearcase("models", "delete", other_model.id)
    nearcase("models", "import", tmp_path / "model")
    filled.activate(other_model)
    nearcase("models", "delete", model.id)
    told = nearcase("restore", file, home=tmp_path / "new").stderr
    assert "deleted models: 1" in told and "no model is active" in told
    restored = filled.worker(home=tmp_path / "new")
    assert models.ids(restored.app.state.service.database) == {other_model.id}
    assert restored.get("/readyz").json()["code"] == "no_model"
    nearcase("models", "activate", other_model.id, home=tmp_path / "new")
    assert restored.get("/readyz").is_success


@embedded
def test_restore_says_when_it_had_nothing_to_apply(filled, nearcase, tmp_path):
    nearcase("backup", file := tmp_path / "backup")
    assert "nothing to apply" in nearcase("restore", file, home=tmp_path / "one").stderr
    shutil.rmtree(filled.settings.home)
    nearcase("keys", "create", "x", "--scope", "query")  # another store now stands where that one stood
    assert "no erasures or revocations were applied" in nearcase("restore", file, home=tmp_path / "two").stderr
    for place, cause in [(filled.settings.home, "another store"), (tmp_path, "cannot be read")]:
        with pytest.raises(NearcaseError, match=cause):
            nearcase("restore", file, "--erasures-from", place, home=tmp_path / "three")
    assert list((tmp_path / "three").iterdir()) == []


@embedded
def test_an_erasure_made_while_the_backup_ran_holds(filled, nearcase, tmp_path, monkeypatch):
    write = zipfile.ZipFile.write

    def erase_between_the_copies(archive, path, member):
        write(archive, path, member)
        if member == backup.MEMBERS[0]:
            filled.http.delete("/patients/erased").raise_for_status()

    monkeypatch.setattr(zipfile.ZipFile, "write", erase_between_the_copies)
    nearcase("backup", tmp_path / "backup")
    shutil.rmtree(filled.settings.home)
    nearcase("restore", tmp_path / "backup", home=tmp_path / "new")
    assert stored(nearcase, home=tmp_path / "new") == {"kept", "cut"}


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_restored_dump_catches_up_with_the_old_database(filled, nearcase, postgres, tmp_path):
    old, url = filled.settings.database_url, postgres.new_database()
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "-f", tmp_path / "dump", old], check=True)
    erase_and_revoke(filled, nearcase)
    subprocess.run([postgres.programs / "pg_restore", "--no-owner", "-d", url, tmp_path / "dump"], check=True)
    assert "erased patients: 1" in nearcase("restore", "--erasures-from", old, database_url=url).stderr
    assert "nothing to apply" in nearcase("restore", "--erasures-from", old, database_url=url).stderr
    check_applied(filled, nearcase, database_url=url)


def test_a_killed_writer_leaves_nothing_and_a_power_cut_s_remains_are_cleared(tmp_path):
    script = "with replacing(Path('out')) as out: out.write(b'x'); out.flush(); os.kill(os.getpid(), 9)"
    imports = "import os; from pathlib import Path; from app.store.atomic import replacing\n"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", imports + script], cwd=tmp_path, env=environment).returncode == -9
    wait_for(lambda: not list(tmp_path.iterdir()), 20)
    (left := tmp_path / ".nearcase-partial-1").mkdir()
    (left / "in-use.lock").touch()
    with replacing(tmp_path / "one"), replacing(tmp_path / "two"):
        pass
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]
