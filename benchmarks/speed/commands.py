"""Loading, training, restarting, memory, and the other things that an operator waits for."""

import json
import re
import shutil
import time
from pathlib import Path

from benchmarks.speed.bench import Caller, run, spread
from tests.support.servers import Postgres


def load(bench, size):
    path, settings = bench.file(size), bench.empty(f"home-{size}")
    shutil.rmtree(settings.home, ignore_errors=True)
    (bench.work / f"home-{size}.json").unlink(missing_ok=True)
    began = time.perf_counter()
    with path.open() as lines:
        for line in lines:
            json.loads(line)
    parsing = time.perf_counter() - began
    bench.home(size)
    loading = json.loads((bench.work / f"home-{size}.json").read_text())
    return {"json.loads s": parsing, "load s": loading["seconds"], "peak GB": loading["gigabytes"]}


def reindex(bench, size):
    settings = bench.home(size)
    model_id = run(settings, "models", "import", bench.model).output
    seconds, gigabytes, _ = run(settings, "models", "activate", model_id)
    return {"s": seconds, "peak GB": gigabytes}


def training(bench, size):
    """Of a model that is not then activated."""
    seconds, gigabytes, _ = run(bench.home(size), "train")
    return {"s": seconds, "peak GB": gigabytes}


def restart(bench, size):
    """Memory is that of two workers together, with shared pages counted once, after each has answered queries."""
    server, seconds = bench.serving(bench.home(size)), []
    for _ in range(3):
        began = time.perf_counter()
        with server:
            Caller(server.port).call("GET", "/readyz")
            seconds.append(time.perf_counter() - began)
    with bench.serving(bench.home(size), "--workers", "2") as server:
        time.sleep(2 * max(seconds))
        for start in range(0, 2_000, 50):
            Caller(server.port, server.key).post("/retrieve", bench.queries[start : start + 50])
        pid = server.process.pid
        family = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        rollups = (Path(f"/proc/{member}/smaps_rollup").read_text() for member in family)
        memory = sum(int(re.search(r"^Pss: +(\d+)", rollup, re.MULTILINE)[1]) for rollup in rollups) * 1024
    return {"ready s": sorted(seconds)[1], "two workers MB": memory / 1e6}


def _chores(bench, size, settings):
    result = {"load s": bench.fill(settings, size).seconds}
    new = list(bench.blended(6_200, seed=3))
    with bench.serving(settings) as server:
        caller = Caller(server.port, server.key)
        result["POST 1 ms"] = spread(caller.post("/encounters", [[record] for record in new[:200]]))["median"]
        thousands = [new[start : start + 1_000] for start in range(200, len(new), 1_000)]
        result["POST 1,000 ms"] = spread(caller.post("/encounters", thousands))["median"]
        deletes = [caller.call("DELETE", f"/encounters/{record['encounter_id']}") for record in new[:200]]
        result["DELETE ms"] = spread(deletes)["median"]
        result["retrieve ms"] = spread(caller.post("/retrieve", bench.queries))["median"]
    result["export s"] = run(settings, "export", keep=False).seconds
    if not settings.database_url:
        result["backup s"] = run(settings, "backup", settings.home / "backup").seconds
    result["evaluate s"] = run(settings, "evaluate", bench.shared / "data/namcs/test.jsonl.gz").seconds
    result["--help s"] = run(settings, "--help").seconds
    shutil.rmtree(settings.home)
    return result


def chores(bench, size):
    with Postgres() as postgres:
        return {
            "SQLite": _chores(bench, size, bench.empty("chores")),
            "PostgreSQL": _chores(bench, size, bench.empty("chores", postgres.new_database())),
        }
