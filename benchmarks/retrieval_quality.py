"""Retrieval's figures on the test files, from the real commands and service, as tools/score.py measures them.

python -m benchmarks.retrieval_quality [CASE...] [--shared DIR] [--seeds N...]

namcs, nhanes, diabetes130   the default. diabetes130 adds outcomes, prediction, and a full re-rank at seed 0.
half                         trained on half of namcs's practices, with only the other half stored
registry                     1,100 rows of nhanes, without diagnoses
"""

import argparse
import json
import random
import runpy
import tempfile
from pathlib import Path

import numpy as np

from app.query.rank import index_of
from benchmarks.blend import read
from benchmarks.retrieval_ablation import METRICS, changed, rankings
from benchmarks.speed.bench import VISIBLE, Bench, run
from model.file import from_bytes
from model.metrics import COHORT, OUTCOME_COHORT

CASES = {name: name for name in ("namcs", "nhanes", "diabetes130")} | {"half": "namcs", "registry": "nhanes"}


def records_of(case, shared, seed):
    """What is trained on, what is stored, and the queries."""
    train, test = (read(shared / "data" / CASES[case] / f"{part}.jsonl.gz") for part in ("train", "test"))
    if case == "half":
        practices = sorted({record["tags"]["practice"] for record in train})
        taught = set(random.Random(seed).sample(practices, len(practices) // 2))
        return *([r for r in train if (r["tags"]["practice"] in taught) == side] for side in (True, False)), test
    if case == "registry":
        parts = random.Random(seed).sample(train, 1_100), test
        train, test = ([{k: v for k, v in r.items() if not k.startswith("diagnoses")} for r in part] for part in parts)
    return train, train, test


def loaded(bench, name, records):
    settings, path = bench.empty(name), bench.work / f"{name}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    run(settings, "load", path)
    return settings


def outcomes(post, queries):
    """The skill of each outcome's cohort mean, as the service reports it, and its `informative` flag."""
    error, base_error, flags = {}, {}, {}
    for query in queries:
        body = {"encounter": {f: query[f] for f in VISIBLE if f in query}, "k": 1, "cohort": OUTCOME_COHORT}
        for outcome in post("/retrieve", body)["cohort"]["outcomes"]:
            name = outcome["name"]
            error[name] = error.get(name, 0) + (outcome["mean"] - query["outcomes"][name]) ** 2
            base_error[name] = base_error.get(name, 0) + (outcome["overall"] - query["outcomes"][name]) ** 2
            flags[f"{name} informative"] = float(outcome["informative"])
    return {f"{name} skill": 1 - error[name] / base_error[name] for name in error} | flags


def measure(case, seed, bench, tool):
    taught, stored, every_query = records_of(case, bench.shared, seed)
    settings, file = loaded(bench, "training", taught), bench.work / "model"
    training = run(settings, "train", "--seed", seed)
    run(settings, "models", "export", training.output, file)
    if stored is not taught:
        settings = loaded(bench, "serving", stored)
        run(settings, "models", "import", file)
    with bench.serving(settings) as server:
        scores = tool["score_retrieve"](stored, every_query, tool["client"](server.url, server.key))
        own, baseline, queries = scores["service"], scores["baseline"], tool["sample"](every_query)
        figures = {metric: own[metric] for metric in METRICS} | {f"TF-IDF {m}": baseline[m] for m in METRICS}
        figures |= {f"{metric} / TF-IDF": own[metric] / baseline[metric] for metric in METRICS if baseline[metric]}
        if case == "diabetes130":
            figures |= outcomes(tool["client"](server.url, server.key), queries)
            figures |= tool["score_predict"](stored, every_query, tool["client"](server.url, server.key))["service"]
    if case == "diabetes130" and seed == 0:
        retriever = changed(from_bytes(file.read_bytes()).retriever, "every-row")
        found = rankings(retriever, index_of(retriever, stored), queries, COHORT)
        figures["ndcg@10 / full re-rank"] = (
            own["ndcg@10"] / tool["retrieval_metrics"](stored, queries, found)["ndcg@10"]
        )
    return figures | {"training seconds": training.seconds, "training GB": training.gigabytes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    tool = runpy.run_path(str(args.shared / "tools/score.py"))
    for case in args.cases:
        runs = []
        for seed in args.seeds:
            with tempfile.TemporaryDirectory(prefix="nearcase-") as folder:
                runs.append(measure(case, seed, Bench(args.shared, Path(folder)), tool))
        print(f"{case}: the mean, then each seed")
        for name in runs[0]:
            values = [figures[name] for figures in runs if name in figures]
            print(f"  {name:34}{np.mean(values):9.4f}  ", *(f"{value:.4f}" for value in values), flush=True)


if __name__ == "__main__":
    main()
