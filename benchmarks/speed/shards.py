"""Two shards with HNSW, beside the exact index in this process and an exact scan on the same shards."""

import time
from contextlib import ExitStack

import numpy as np
import psycopg

from app.indexing import snapshots
from app.indexing.serving import Follower
from app.query import filters
from app.query.candidates import Lengths
from app.query.rank import rank
from app.query.schemas import Filter
from app.service import Service
from benchmarks.speed.bench import Caller, run, spread
from benchmarks.speed.queries import FILTER
from benchmarks.speed.shortlist import visits
from model.retrieval.score import SIMILARITY
from tests.support.servers import Postgres

FILTERS: dict[str, Filter] = {
    "no filter": {},
    "wide": {**FILTER, "sex": ["female"]},
    "narrow": {"diagnoses": {"all": ["icd10cm:I50"]}},
}
TUNING = ("-c", "shared_buffers=1GB", "-c", "maintenance_work_mem=1GB", "-c", "max_wal_size=8GB")


def _timed(index, codes, n, where):
    began = time.perf_counter()
    return [index.search(code, n, where) for code in codes], (time.perf_counter() - began) * 1000 / len(codes)


def _megabytes(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0] / 1e6


def _compare(shards, scan, local, codes, n, where):
    """A hit counts as found if it is no farther than the exact list's last."""
    _timed(shards, codes[100:150], n, where)
    (found, fast), (right, own) = (_timed(index, codes[:100], n, where) for index in (shards, local))
    scanned, slow = _timed(scan, codes[:20], n, where)
    assert all(np.array_equal(a.ids, b.ids) for a, b in zip(scanned, right, strict=False))
    recall = np.mean([np.sum(a.distances <= b.distances[-1]) / len(b) for a, b in zip(found, right, strict=True)])
    passing = len(local.search(codes[0], len(local), where)) / len(local)
    return {"passing": passing, "recall": recall, "shards ms": fast, "scan ms": slow, "in process ms": own}


def search(bench, settings, local):
    """`settings` are of a store that has shards, and `local` is the serving state that it had before them."""
    services = [Service(settings.model_copy(update={"exact_shards": exact})) for exact in (False, True)]
    sharded, scan = (Follower(service).serving().index for service in services)
    retriever, result = local.model.retriever, {}
    queries, lengths = retriever.queries(visits(bench)), Lengths.of(retriever, len(local.index), reweighted=False)
    for name, wanted in FILTERS.items():
        where = filters.interpret(wanted, None, local, retriever.features)[0]
        result[name] = _compare(sharded, scan, local.index, [own.code for own in queries], lengths.comparable, where)
    on_shards, in_process = (
        np.mean([rank(retriever, index, query, 10, lengths=lengths).scores[:, SIMILARITY] for query in queries[:100]])
        for index in (sharded, local.index)
    )
    result["similarity kept"] = on_shards / in_process
    with bench.serving(settings) as server:
        result["/retrieve ms"] = spread(Caller(server.port, server.key).post("/retrieve", bench.queries[::9]))
    for service in services:
        service.store.close()
    return result


def shards(bench, size):
    with ExitStack() as stack:
        main, *urls = (stack.enter_context(Postgres(*TUNING)).new_database() for _ in range(3))
        settings = bench.empty("sharded", main)
        result = {"load s": bench.fill(settings, size).seconds}
        service = Service(settings)
        local = Follower(service).serving()
        files = (path for path in snapshots.root(service).rglob("*") if path.is_file())
        result["snapshot MB"] = sum(path.stat().st_size for path in files) / 1e6
        service.store.close()
        result["cluster init s"] = run(settings, "cluster", "init", *(f"--shard={url}" for url in urls)).seconds
        result["main MB"], result["shards MB"] = _megabytes(main), sum(map(_megabytes, urls))
        return result | search(bench, settings, local)
