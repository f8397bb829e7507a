"""How much of the quality of re-ranking every record the shortlist keeps, in a large store."""

import copy

import numpy as np

from app.indexing.serving import Follower
from app.query.rank import rank
from app.service import Service
from app.store import reading
from benchmarks import blend

QUERIES, TOP = 300, 10
DISCOUNT = 1 / np.log2(np.arange(2, TOP + 2))


def treated_visits(bench):
    visits = [visit for visit in blend.read(bench.shared / "data/namcs/test.jsonl.gz") if visit.get("medications")]
    return visits[:: len(visits) // QUERIES]


def ndcg(database, retriever, index, visits):
    """Every ranking has the same ideal: ten patients with the query's own drugs."""

    def one(visit):
        ranking, drugs = rank(retriever, index, retriever.query(visit), TOP), set(visit["medications"])
        theirs = [set(record.get("medications", ())) for record in reading.by_rows(database, ranking.ids.tolist())]
        return np.array([2 ** (len(drugs & t) / len(drugs | t)) - 1 for t in theirs]) @ DISCOUNT / DISCOUNT.sum()

    return np.mean(list(map(one, visits)))


def shortlist(bench, size):
    service, visits = Service(bench.home(size)), treated_visits(bench)
    serving = Follower(service).serving()
    usual, exhaustive = serving.model.retriever, copy.copy(serving.model.retriever)
    exhaustive.shortlist = lambda stored: stored
    short, full = (ndcg(service.database, retriever, serving.index, visits) for retriever in (usual, exhaustive))
    return {"queries": len(visits), "shortlist": short, "every record": full, "kept": short / full}
