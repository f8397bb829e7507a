"""The things around the service fail: PostgreSQL, Redis, the disk and the snapshot. And the way back from a backup."""

import itertools
import json
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from unittest import mock

import psycopg

from app.indexing import snapshots
from app.settings import Settings
from app.store import audit_search, keys
from benchmarks.trials.rig import Rig, reindex, repeating
from tests.support.servers import Postgres, wait_for
from tests.support.site import copy_of


def postgres_stopped(rig, postgres):
    with rig.server() as server, server.client(rig.key) as http:
        before = rig.answers(http)
        postgres.stop()
        try:
            replies = [http.post("/retrieve", json={"encounter": rig.records[0]}), http.get("/readyz")]
            replies.append(http.post("/encounters", json=[copy_of(rig.records[0], "new")]))
            assert [(reply.status_code, reply.json()["code"]) for reply in replies] == [(503, "store_unavailable")] * 3
            assert http.get("/healthz").is_success
            assert "nearcase_store_up 0.0" in http.get("/metrics").text
        finally:
            postgres.start()
        began = time.monotonic()
        wait_for(lambda: http.get("/readyz").is_success)
        seconds = time.monotonic() - began
        assert rig.answers(http) == before
    return f"503 meanwhile, then the same answers {seconds:.2f} s after its return"


def redis_stopped(rig, redis):
    key = keys.create(rig.service.database, "limited", ["query"], "5/hour")
    with rig.server(redis_url=redis.url) as server, server.client(key) as http:
        answers = []
        for _ in ("with Redis", "without"):
            answers.append(rig.answers(http, 5))
            assert http.post("/retrieve", json={"encounter": rig.records[0]}).status_code == 429
            redis.stop()
        assert answers[0] == answers[1]
    return "The same answers, and the limit held in the process"


@contextmanager
def small_disk(folder, megabytes):
    """Needs root."""
    folder.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder], check=True, capture_output=True
    )
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _fill(disk):
    with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
        while ballast.write(bytes(1 << 12)):
            pass


def _check_recovered(rig, http, doomed, deleted, before):
    assert http.get("/readyz").is_success
    assert {name for name in doomed if http.get(f"/patients/{name}").status_code == 404} == deleted
    for name in deleted:
        entries = http.get("/admin/audit", params={"patient_id": name}).json()["items"]
        assert ("DELETE /patients/{id}", "ok") in [(entry["action"], entry["outcome"]) for entry in entries]
    http.post("/encounters", json=[copy_of({}, name) for name in sorted(deleted)]).raise_for_status()
    assert rig.answers(http) == before
    assert reindex(http)["state"] == "done"
    assert rig.answers(http) == before
    http.post("/encounters", json=[copy_of(rig.records[0], "new")]).raise_for_status()


def disk_full(records, models, scratch, disk):
    with (
        closing(Rig(Settings(home=disk / "home"), records, models, scratch)) as rig,
        rig.server() as server,
        server.client(rig.key) as http,
    ):
        http.post("/encounters", json=[copy_of({}, f"doomed{n}") for n in range(20)]).raise_for_status()
        before = rig.answers(http)
        batch = [copy_of(record, f"n{n}") for n, record in zip(range(10_000), itertools.cycle(records))]
        _fill(disk)
        reply = http.post("/encounters", json=batch)
        assert (reply.status_code, reply.json()["code"]) == (503, "disk_full"), reply.text
        # The files may still have a little room inside, so ask until that has gone too.
        assert any(http.get(f"/patients/{chr(0x20000) * 1_000}").status_code == 503 for _ in range(5_000))
        assert http.get("/readyz").json()["code"] == "disk_full"
        doomed = [f"doomed{n}" for n in range(20)]
        deleted = {name for name in doomed if http.delete(f"/patients/{name}").is_success}
        loader = rig.command("load", rig.file_of(batch))
        assert "disk is full" in loader.communicate()[1]
        http.post("/admin/reindex", json={})
        with rig.service.database.lock("reindex"):  # whether it began or not, it has ended
            pass
        (disk / "ballast").unlink()
        _check_recovered(rig, http, doomed, deleted, before)
    return f"503 `disk_full`, from `/readyz` too. {len(deleted)} of 20 deletes went through, each with its entry"


def disk_full_postgres(records, models, scratch, disk):
    """The whole server is on the small disk, with its write-ahead log. It stops if that log cannot grow."""
    disk.parent.chmod(0o711)  # PostgreSQL runs as another user
    with mock.patch("tempfile.tempdir", str(disk)):
        postgres = Postgres()
    with (
        postgres,
        closing(
            Rig(Settings(home=scratch / "home", database_url=postgres.new_database()), records, models, scratch)
        ) as rig,
        rig.server() as server,
        server.client(rig.key) as http,
    ):
        doomed = [f"doomed{n}" for n in range(20)]
        http.post("/encounters", json=[copy_of({}, name) for name in doomed]).raise_for_status()
        before = rig.answers(http)
        batch = [copy_of(record, f"n{n}") for n, record in zip(range(10_000), itertools.cycle(records))]
        _fill(disk)
        reply = http.post("/encounters", json=batch)
        assert (reply.status_code, reply.json()["code"]) == (503, "disk_full"), reply.text
        assert any(http.post("/retrieve", json={"encounter": records[0]}).status_code == 503 for _ in range(5_000))
        readiness = http.get("/readyz").json()
        assert readiness.get("code") == "disk_full", readiness
        deleted = {name for name in doomed if http.delete(f"/patients/{name}").is_success}
        assert "disk is full" in rig.command("load", rig.file_of(batch)).communicate()[1]
        with suppress(psycopg.OperationalError):
            for _ in range(50):  # each needs a new file of the log
                postgres.execute("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal()")
        postgres.process.wait(60)
        assert http.post("/retrieve", json={"encounter": records[0]}).json()["code"] == "store_unavailable"
        (disk / "ballast").unlink()
        postgres.start()
        wait_for(lambda: http.get("/readyz").is_success)
        _check_recovered(rig, http, doomed, deleted, before)
    return f"503 `disk_full`, from `/readyz` too. {len(deleted)} of 20 deletes went through, each with its entry"


def snapshot_lost(rig):
    root, before = snapshots.root(rig.service), rig.answers(rig.http)
    largest = max(root.glob("*/*"), key=lambda path: path.stat().st_size)
    damaged = largest.read_bytes()[::-1]
    largest.unlink()
    largest.write_bytes(damaged)
    with rig.server() as server, server.client(rig.key) as http:
        assert rig.answers(http) == before
        shutil.rmtree(root)
        assert rig.answers(http) == before
        wait_for(lambda: list(root.glob("m-*")))
        assert rig.answers(http) == before
    return "Rebuilt at the start and while serving, with the same answers"


def backup_under_writes(rig):
    """Each write adds one patient, so a consistent copy holds the first n of them, for some n."""
    numbers, home = itertools.count(), rig.scratch / "restored"

    def write():
        rig.store(*(copy_of(rig.records[0], f"w{n}", f"w{n}-{i}") for n in [next(numbers)] for i in range(3)))

    write()
    with repeating(write):
        rig.run("backup", rig.scratch / "backup")
    assert (rig.scratch / "backup").stat().st_mode & 0o777 == 0o600
    rig.run("restore", rig.scratch / "backup", home=home)
    copied = [json.loads(line)["patient_id"] for line in rig.run("export", home=home).splitlines()][len(rig.records) :]
    assert copied == [f"w{n}" for n in range(len(copied) // 3) for _ in range(3)]
    written = next(numbers)
    for later in range(len(copied) // 3, written):
        rig.http.delete(f"/patients/w{later}").raise_for_status()
    assert rig.answers(rig.worker(home=home)) == rig.answers(rig.http)
    return f"The copy held the first {len(copied) // 3} of {written} batches whole, and gave the same answers"


def killed_commands(rig):
    """Each command is killed once it has begun its work."""

    def kill(process, has_begun):
        wait_for(lambda: has_begun() or process.poll() is not None)
        process.kill()
        process.communicate()
        return process.returncode == -signal.SIGKILL

    def started(command):
        entries = audit_search.entries(rig.service.store.audit, audit_search.Wanted())
        return any((entry["action"], entry["outcome"]) == (f"nearcase {command}", "started") for entry in entries)

    killed = kill(rig.command("train"), lambda: started("train"))
    assert killed
    if rig.service.database.embedded:
        with rig.service.store.audit.writing() as connection:  # so that copying takes long enough to be cut short
            connection.exec_driver_sql("CREATE TABLE ballast AS SELECT zeroblob(100000000)")
        folder, home = rig.scratch / "backups", rig.scratch / "restored"
        folder.mkdir()
        for place, command in [(folder, ("backup", folder / "file")), (home, ("restore", folder / "file"))]:
            changes = {"home": home} if place == home else {}
            killed += kill(rig.command(*command, **changes), lambda place=place: list(place.glob(".*/*.db")))
            wait_for(lambda place=place: not list(place.glob(".*")))
            assert started("backup")
            rig.run(*command, **changes)
        assert rig.answers(rig.worker(home=home)) == rig.answers(rig.http)
    return f"{killed} killed. Each left its entry and no copy of the records, and its retry worked"


def dump_and_restore(rig, postgres):
    dump, url = rig.scratch / "dump", postgres.new_database()
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "-f", dump, rig.settings.database_url], check=True)
    subprocess.run([postgres.programs / "pg_restore", "--no-owner", "-d", url, dump], check=True)
    assert rig.answers(rig.worker(home=rig.scratch / "restored", database_url=url)) == rig.answers(rig.http)
    return "The same answers"
