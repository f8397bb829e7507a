"""The time that follow-up adds to a request with a cohort of 50, on dated, repeated encounters.

python -m benchmarks.follow_up [--shared DIR]

It covers reading the cohort's stored values, the summary, and its JSON.
"""

import argparse
import random
import time
from pathlib import Path
from statistics import median

import orjson

from app.evaluation.events import followed_among
from app.query.follow_up import summarize
from ehr.follow_up import count
from ehr.readers.source import ReadOptions, Summary, read
from ehr.synthetic import generate
from ehr.terminology.trees import Terminology


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    terminology, rng = Terminology(), random.Random(0)
    mimic = read([parser.parse_args().shared / "formats/mimic4"], ReadOptions(), Summary(), terminology)
    for name, records in (("synthetic", generate(10_000)), ("MIMIC-IV demo", [record for record, _ in mimic])):
        by_id, followed = followed_among(records, terminology)
        amounts, stored = count(by_id.values(), terminology), list(map(orjson.dumps, by_id.values()))
        times = []
        for _ in range(1_000):
            cohort, start = rng.sample(stored, 50), time.perf_counter()
            summary = summarize(list(map(orjson.loads, cohort)), followed, amounts, terminology, {})
            orjson.dumps(summary)
            times.append(1e3 * (time.perf_counter() - start))
        events = ", ".join(event["name"] for event in summary["events"])
        print(f"{name}, {len(records):,} encounters, with {events}: median {median(times):.2f} ms")


if __name__ == "__main__":
    main()
