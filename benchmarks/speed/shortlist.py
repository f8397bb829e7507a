"""How much of each likeness figure of scoring every record the candidates keep, in a large store."""

from app.indexing.serving import Follower
from app.query.candidates import Lengths
from app.query.rank import rank
from app.service import Service
from benchmarks import blend
from model.likeness import Likeness
from model.metrics import COHORT

QUERIES = 400


def visits(bench):
    every = blend.read(bench.shared / "data/namcs/test.jsonl.gz")
    return every[:: len(every) // QUERIES]


def shortlist(bench, size):
    serving, asked = Follower(Service(bench.home(size))).serving(), visits(bench)
    retriever, index = serving.model.retriever, serving.index
    queries = retriever.queries(asked)
    found = {
        # The store numbers its rows from 1, in the order in which they were loaded.
        method: [[row - 1 for row in rank(retriever, index, query, COHORT, lengths=lengths).ids] for query in queries]
        for method, lengths in (("candidates", None), ("every record", Lengths(size, size, 0)))
    }
    scores = Likeness(list(bench.blended(size)), retriever.features).scores(asked, found)
    means = {metric: [own[metric].mean() for own in scores.values()] for metric in scores["candidates"]}
    return {metric: {"candidates": few, "kept": few / every} for metric, (few, every) in means.items() if every}
