"""Reruns the comparisons of the GDHN and HLDL papers on open data, and prints the tables of docs/papers.md.

python -m benchmarks.papers WORK retrieval|prediction [METHOD...] [--shared DIR] [--part PART] [--quick]

Each run is kept in WORK, and is not made again. It uses one thread, so give other METHODs to a command for each core.
"""

import argparse
from pathlib import Path

import faiss
import torch

from benchmarks.papers import curves, prediction, retrieval, tables
from benchmarks.papers.runs import Method, Runs, described
from benchmarks.papers.stays import Stays
from benchmarks.papers.visits import Visits

TASKS = {"retrieval": (Visits, retrieval), "prediction": (Stays, prediction)}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("work", type=Path)
parser.add_argument("task", choices=TASKS)
parser.add_argument("methods", nargs="*", metavar="METHOD", help="as the table names it; all unless given")
parser.add_argument("--shared", type=Path, default=Path("../shared"))
parser.add_argument("--part", choices=["test", "validation", "later"], default="test")
parser.add_argument("--quick", action="store_true", help="for retrieval: one seed, with the settings that were chosen")
args = parser.parse_args()
torch.set_num_threads(1)
faiss.omp_set_num_threads(1)

dataset, task = TASKS[args.task]
data = dataset(args.shared)
methods = {method.name: method for method in task.methods(data)}
if args.quick:
    methods = {name: Method(name, own.run, [retrieval.CHOSEN.get(name, {})], [0]) for name, own in methods.items()}
if unknown := set(args.methods) - methods.keys():
    parser.error(f"no method is called {' or '.join(sorted(unknown))}. Choose from: {'; '.join(methods)}")
runs = Runs(args.work / args.task, data.merit)
runs.folder.mkdir(parents=True, exist_ok=True)
settings, finals = {}, {}
for name in args.methods or methods:
    setting, finals[name] = runs.finals(methods[name])
    settings[name] = described(setting)
scores = {name: [data.scores(run[args.part], args.part) for run in own] for name, own in finals.items()}
print(tables.means(scores, settings))
for leader in filter(scores.__contains__, task.LEADERS):
    print(tables.leads(scores, leader, data.patients(args.part)))
if args.task == "retrieval":
    print(curves.use_of_bits(data, finals, args.part))
    curves.draw(data, finals, args.part, args.work / "precision-recall.svg")
