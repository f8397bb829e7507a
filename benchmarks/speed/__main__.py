"""Measures the service at several sizes, for docs/speed.md. Run it on an otherwise idle machine.

python -m benchmarks.speed WORK latency 10000 1000000 10000000

WORK keeps the data, the stores and `results.json` between runs: about 1.7 GB for each million encounters.
"""

import argparse
import json
from pathlib import Path

from benchmarks.speed import commands, queries, rich, shards, shortlist
from benchmarks.speed.bench import Bench

MEASURES = [queries.latency, queries.throughput, queries.under_load, rich.rich, shortlist.shortlist, shards.shards]
MEASURES += [commands.load, commands.reindex, commands.training, commands.restart, commands.chores]
by_name = {measure.__name__: measure for measure in MEASURES}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("work", type=Path)
parser.add_argument("measure", choices=by_name)
parser.add_argument("sizes", type=int, nargs="+")
parser.add_argument("--shared", type=Path, default=Path("../shared"))
arguments = parser.parse_args()

arguments.work.mkdir(parents=True, exist_ok=True)
bench, kept = Bench(arguments.shared, arguments.work.absolute()), arguments.work / "results.json"
for size in arguments.sizes:
    text = json.dumps(by_name[arguments.measure](bench, size))
    result = json.loads(text, parse_float=lambda number: float(f"{float(number):.3g}"))
    results = json.loads(kept.read_text()) if kept.exists() else {}
    results.setdefault(arguments.measure, {})[str(size)] = result
    kept.write_text(json.dumps(results, indent=1))
    print(arguments.measure, size, result, flush=True)
