"""Retrieval's figures on the test files, from the real commands and service, as the shared tools measure them.

python -m benchmarks.retrieval_quality [CASE...] [--shared DIR] [--seed N]

namcs, nhanes, diabetes130   full and brief queries. diabetes130 adds queries with a history, and prediction.
later                        trained on half of namcs's patients, and then with either half stored
support2                     the cohort's risk of death by 180 days
"""

import argparse
import importlib
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from app.evaluation.events import auc, reliability, truth_by
from benchmarks.blend import read
from benchmarks.speed.bench import VISIBLE, Bench, run
from model.calibration import calibration_error

CASES = ("namcs", "nhanes", "diabetes130", "later", "support2")
HORIZON = 180


def loaded(bench, name, records):
    settings, path = bench.empty(name), bench.work / f"{name}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    run(settings, "load", path)
    return settings


def show(title, figures):
    print(f"{title:32}", *(f"{name} {value:.3f}" for name, value in figures.items()), sep="  ", flush=True)


def compare(title, scores):
    show(title, scores["service"])
    show(
        "  TF-IDF" if "ndcg@10" in scores["service"] or "age@10" in scores["service"] else "  baseline",
        scores["baseline"],
    )


def retrieval(title, server, stored, others, with_history=False):
    score, likeness = map(importlib.import_module, ("score", "likeness"))

    def post(path, body):  # on a new connection, since the server closes one that is idle while TF-IDF is scored
        return score.client(server.url, server.key)(path, body)

    compare(f"{title}, full", likeness.score(stored, others, post, brief=False, history=False))
    compare(f"{title}, brief", likeness.score(stored, others, post, brief=True, history=False))
    compare(f"{title}, the papers' metrics", score.score_retrieve(stored, others, post))
    if with_history:
        compare(f"{title}, history", likeness.score(stored, others, post, brief=False, history=True))
        compare(f"{title}, prediction", score.score_predict(stored, others, post))


def survival(server, others):
    """A cohort that gives no risk leaves its reader with the overall one."""
    post = importlib.import_module("score").client(server.url, server.key)
    times = np.array([[record["outcomes"]["death"][name] for name in ("days", "event")] for record in others], int)
    truth = truth_by(HORIZON, *times.T)
    for options in ({}, {"weights": {"outcome": 10}, "cohort": 200}):
        risks = []
        for record in others:
            query = {"encounter": {name: record[name] for name in VISIBLE if name in record}, "horizons": [HORIZON]}
            (at,) = post("/retrieve", query | options)["cohort"]["follow_up"]["events"][0]["at"]
            risks.append(at["overall"] if at["risk"] is None else at["risk"])
        error = calibration_error(reliability(np.array(risks), truth))
        show(f"support2 {json.dumps(options)}", {"AUC": auc(np.array(risks), truth), "calibration error": error})


def measure(case, seed, bench):
    name = "namcs" if case == "later" else case
    stored, others = (read(bench.shared / f"data/{name}/{part}.jsonl.gz") for part in ("train", "test"))
    if case == "later":
        stored, later = (
            [r for r in stored if xxh3_64_intdigest(r["patient_id"].encode()) % 2 == half] for half in (0, 1)
        )
    settings = loaded(bench, "training", stored)
    training = run(settings, "train", "--seed", seed)
    show(f"{case}, training", {"seconds": training.seconds, "GB": training.gigabytes})
    with bench.serving(settings) as server:
        if case == "support2":
            survival(server, others)
        else:
            retrieval("trained on" if case == "later" else case, server, stored, others, case == "diabetes130")
    if case == "later":
        run(settings, "models", "export", training.output, bench.work / "model")
        run(settings := loaded(bench, "serving", later), "models", "import", bench.work / "model")
        with bench.serving(settings) as server:
            retrieval("added later", server, later, others)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CASE")
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sys.path.append(str(args.shared / "tools"))
    for case in args.cases:
        with tempfile.TemporaryDirectory(prefix="nearcase-") as folder:
            measure(case, args.seed, Bench(args.shared, Path(folder)))


if __name__ == "__main__":
    main()
