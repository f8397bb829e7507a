"""The things around the service fail: PostgreSQL, Redis, the disk and the snapshot. And the way back from a backup."""

import itertools
import json
import shutil
import subprocess
import time
from contextlib import closing, contextmanager, suppress

from app.indexing import snapshots
from app.settings import Settings
from app.store import keys
from benchmarks.trials.rig import Rig, reindex, repeating
from tests.support.servers import wait_for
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
def small_disk(folder):
    """Needs root."""
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=True, capture_output=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def disk_full(records, models, scratch, disk):
    with (
        closing(Rig(Settings(home=disk / "home"), records, models, scratch)) as rig,
        rig.server() as server,
        server.client(rig.key) as http,
    ):
        before = rig.answers(http)
        batch = [copy_of(record, f"n{n}") for n, record in zip(range(10_000), itertools.cycle(records))]
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while ballast.write(bytes(1 << 16)):
                pass
        reply = http.post("/encounters", json=batch)
        assert (reply.status_code, reply.json()["code"]) == (503, "disk_full"), reply.text
        loader = rig.command("load", rig.file_of(batch))
        assert "disk is full" in loader.communicate()[1]
        http.post("/admin/reindex", json={})
        with rig.service.database.lock("reindex"):  # whether it began or not, it has ended
            pass
        (disk / "ballast").unlink()
        assert rig.answers(http) == before
        assert reindex(http)["state"] == "done"
        assert rig.answers(http) == before
        http.post("/encounters", json=batch[:10]).raise_for_status()
    return "503 `disk_full` from HTTP and the same message from `load`. With space again, the same answers, unaided"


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


def dump_and_restore(rig, postgres):
    dump, url = rig.scratch / "dump", postgres.new_database()
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "-f", dump, rig.settings.database_url], check=True)
    subprocess.run([postgres.programs / "pg_restore", "--no-owner", "-d", url, dump], check=True)
    assert rig.answers(rig.worker(home=rig.scratch / "restored", database_url=url)) == rig.answers(rig.http)
    return "The same answers"
