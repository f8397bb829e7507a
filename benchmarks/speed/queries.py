"""Queries over HTTP, with keys, audit and the cohort summary on."""

import itertools
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.speed.bench import NEARCASE, Caller, PlainStack, read_into_cache, spread

FILTER = {"sex": "female", "age": {"min": 40, "max": 80}, "diagnoses": {"none": ["icd10cm:N18"]}}
CLIENTS, BLOCK = 16, 100
READ_EVERY = 5 * BLOCK  # some virtual machines drop cached pages that have been idle for a minute


def latency(bench, size):
    """Every kind of request takes turns in blocks, so that a change in the machine's speed meets all alike."""
    queries, settings = bench.queries, bench.home(size)
    ids = [record["encounter_id"] for record in bench.blended(len(queries))]
    with bench.serving(settings) as server, PlainStack(bench.shared, size) as plain:
        ours, theirs = Caller(server.port, server.key), Caller(plain.port)
        kinds = {
            "plain stack": (theirs, "/retrieve", queries),
            "retrieve": (ours, "/retrieve", queries),
            "filtered": (ours, "/retrieve", [{**query, "filter": FILTER} for query in queries]),
            "by id": (ours, "/retrieve", [{"encounter_id": name} for name in ids]),
            "predict": (
                ours,
                "/predict",
                [{"history": [q["encounter"]]} for q in queries if "diagnoses" in q["encounter"]],
            ),
        }
        times = {kind: [] for kind in kinds}
        for start in range(0, len(queries), BLOCK):
            if start % READ_EVERY == 0:
                read_into_cache(settings)
                for caller in (ours, theirs):  # a large store takes so long to read that a server hangs up
                    caller.connection.close()
            for kind, (caller, path, bodies) in kinds.items():
                times[kind] += caller.post(path, bodies[start : start + BLOCK])
    return {kind: spread(taken[BLOCK:]) for kind, taken in times.items()}


def throughput(bench, size):
    def rate(port, key=""):
        with ThreadPoolExecutor(CLIENTS) as pool:
            began = time.perf_counter()
            list(pool.map(lambda n: Caller(port, key).post("/retrieve", bench.queries[n::CLIENTS]), range(CLIENTS)))
        return len(bench.queries) / (time.perf_counter() - began)

    with bench.serving(bench.home(size)) as server, PlainStack(bench.shared, size) as plain:
        rounds = [(rate(server.port, server.key), rate(plain.port)) for _ in range(3)]
    ours, theirs = (sorted(rates)[1] for rates in zip(*rounds, strict=True))
    return {"requests a second": ours, "plain stack": theirs}


def under_load(bench, size):
    """The load adds a tenth to a copy of the store."""
    settings, extra = bench.empty(f"copy-{size}"), bench.file(size // 10, seed=2)
    subprocess.run(["cp", "-aT", bench.home(size).home, settings.home], check=True)
    os.sync()
    with bench.serving(settings) as server:
        caller, blocks = Caller(server.port, server.key), itertools.cycle(range(0, len(bench.queries), BLOCK))

        def while_(running):
            times = []
            while running():
                times += caller.post("/retrieve", bench.queries[next(blocks) :][:BLOCK])
            return spread(times) | {"worst": max(times)}

        def job_runs():
            caller.call("GET", f"/admin/jobs/{job}")
            return json.loads(caller.text)["state"] == "running"

        rounds = iter(range(30, -1, -1))
        result = {"idle": while_(lambda: next(rounds))}
        caller.post("/admin/reindex", [{}])
        job = json.loads(caller.text)["job"]
        result["re-index"] = while_(job_runs)
        loader = subprocess.Popen([NEARCASE, "load", extra], env=server.environment, stdout=subprocess.DEVNULL)
        result["load"] = while_(lambda: loader.poll() is None)
        assert loader.returncode == 0
    subprocess.run(["rm", "-r", settings.home], check=True)
    return result
