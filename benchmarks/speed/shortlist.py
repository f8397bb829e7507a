"""How much of the quality of re-ranking every record the shortlist keeps, in a large store."""

import copy

import numpy as np

from app.live import Follower
from app.rank import rank
from app.service import Service
from app.store import reading
from benchmarks import blend

QUERIES, TOP = 400, 10
DISCOUNT = 1 / np.log2(np.arange(2, TOP + 2))


def shortlist(bench, size):
    """Both rankings' NDCG have the same ideal for each query: ten patients with the query's own drugs."""
    service = Service(bench.home(size))
    live = Follower(service).live()
    usual, exhaustive = live.model.retriever, copy.copy(live.model.retriever)
    exhaustive.shortlist = lambda stored: stored
    visits = [visit for visit in blend.read(bench.shared / "data/namcs/test.jsonl.gz") if visit.get("medications")]

    def ndcg(retriever, visit):
        ranking, drugs = rank(retriever, live.index, retriever.query(visit), TOP), set(visit["medications"])
        theirs = [set(r.get("medications", ())) for r in reading.by_rows(service.database, ranking.ids.tolist())]
        return np.array([2 ** (len(drugs & t) / len(drugs | t)) - 1 for t in theirs]) @ DISCOUNT / DISCOUNT.sum()

    chosen = visits[:: len(visits) // QUERIES]
    short, full = (np.mean([ndcg(retriever, visit) for visit in chosen]) for retriever in (usual, exhaustive))
    return {"queries": len(chosen), "shortlist": short, "every record": full, "kept": short / full}
