"""Queries on records as rich as an intensive care unit's, and on patients with long histories."""

import itertools
from datetime import date, timedelta

import orjson

from benchmarks import blend
from benchmarks.speed.bench import VISIBLE, Caller, run, spread

QUERIES, LONG_HISTORY = 500, 200
KEPT = (*VISIBLE, "medications", "outcomes", "kind")


def stays(bench):
    """The MIMIC-IV demo's admissions, without the dates that a blend replaces."""
    settings = bench.empty("mimic")
    run(settings, "load", bench.shared / "formats/mimic4")
    records = map(orjson.loads, run(settings, "export", "--records-only").output.splitlines())
    return [{name: record[name] for name in KEPT if name in record} for record in records]


def long_history(records, patient_id):
    """The next `LONG_HISTORY` records as one patient's, a fortnight apart."""
    starts = (date(2015, 1, 1) + timedelta(14 * visit) for visit in range(LONG_HISTORY))
    return [
        {**record, "patient_id": patient_id, "encounter_id": f"{patient_id}-{n}", "start": str(start), "sequence": n}
        for n, (start, record) in enumerate(zip(starts, records, strict=False))
    ]


def home(bench, size):
    settings, done = bench.empty(f"rich-{size}"), bench.work / f"rich-{size}.done"
    if not done.exists():
        path, source = bench.work / "rich.jsonl", stays(bench)
        others = blend.blend(source, 20 * LONG_HISTORY, seed=1)
        long = (long_history(others, f"long-{number}") for number in range(20))
        with path.open("wb") as out:
            records = itertools.chain(blend.blend(source, size, seed=0), *long)
            out.writelines(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
        run(settings, "load", path)
        run(settings, "train", "--activate")
        done.touch()
    return settings


def requests(bench):
    """For each kind of request, its path and its bodies. The encounters in them are not stored."""
    new = list(blend.blend(stays(bench), QUERIES + LONG_HISTORY, seed=2))
    encounters = [{name: record[name] for name in VISIBLE if name in record} for record in new[:QUERIES]]
    histories = [{"history": long_history(new[first:], "new")} for first in range(0, QUERIES, 10)]
    stored = [{"patient_id": f"long-{number % 20}"} for number in range(60)]
    return {
        "retrieve": ("/retrieve", [{"encounter": encounter} for encounter in encounters]),
        "retrieve, 200 sent": ("/retrieve", histories),
        "retrieve, 200 stored": ("/retrieve", stored),
        "predict": ("/predict", [{"history": [encounter]} for encounter in encounters]),
        "predict, 200 sent": ("/predict", histories),
        "predict, 200 stored": ("/predict", stored),
    }


def rich(bench, size):
    kinds = requests(bench)
    with bench.serving(home(bench, size)) as server:
        caller = Caller(server.port, server.key)
        return {kind: spread(caller.post(path, bodies)[10:]) for kind, (path, bodies) in kinds.items()}
