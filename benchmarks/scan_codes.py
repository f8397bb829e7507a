"""The codes that the scan benchmark searches: those of the speed benchmark's store, or the first half of each."""

import numpy as np

from app.indexing.serving import Follower
from app.service import Service
from benchmarks.speed.bench import Bench
from index.snapshot import Snapshot

QUERIES = 256


def encoded(bench: Bench, bits: int, size: int) -> dict[str, np.ndarray]:
    """`size` codes in a random order, and the codes of queries that are not stored."""
    serving = Follower(Service(bench.home(size))).serving()
    snapshot = Snapshot.open(serving.snapshot.place)
    codes = snapshot.blocks.codes[np.random.default_rng(0).permutation(len(snapshot)), : bits // 8]
    queries = serving.model.retriever.queries([query["encounter"] for query in bench.queries[::10][:QUERIES]])
    return {"codes": codes, "queries": np.array([query.code[: bits // 8] for query in queries])}
