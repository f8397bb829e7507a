"""How much of each likeness figure of scoring every record the candidates keep, in a large store."""

from dataclasses import replace

import numpy as np
import torch

from app.indexing.encoding import decode
from app.indexing.serving import Follower
from app.query.candidates import Lengths
from app.query.rank import rank
from app.service import Service
from app.store import encodings
from benchmarks import blend
from ehr.history import NO_HISTORY
from index.rows import concatenate
from index.search import Index
from model.likeness import Likeness
from model.metrics import COHORT
from model.retrieval.hashing import Hasher

QUERIES, CHUNK = 400, 10_000


def visits(bench):
    every = blend.read(bench.shared / "data/namcs/test.jsonl.gz")
    return every[:: len(every) // QUERIES]


def with_untrained_codes(service, serving, records):
    """Gives the model's hasher its starting weights, and indexes the stored rows by the codes that it then makes."""
    retriever = serving.model.retriever
    trained = retriever.network.hasher
    torch.manual_seed(0)
    hasher = Hasher(retriever.features, len(trained.mean) - trained.sketch_width, retriever.bits, trained.settings)
    hasher.mean, hasher.scale = trained.mean, trained.scale
    retriever.network.hasher = hasher.requires_grad_(False)
    with service.database.connected() as connection:
        pages = encodings.encoded(connection, serving.model.id, encodings.written_by(serving.state.revision))
        rows = concatenate([decode(page, retriever.bits // 8) for page in pages])
    chunks = (records[first : first + CHUNK] for first in range(0, len(records), CHUNK))
    codes = np.concatenate([retriever.encode(chunk, [NO_HISTORY] * len(chunk)).codes for chunk in chunks])
    return Index.of(replace(rows, codes=codes[rows.ids - 1]))


def shortlist(bench, size):
    service, asked, records = Service(bench.home(size)), visits(bench), list(bench.blended(size))
    serving = Follower(service).serving()
    retriever = serving.model.retriever

    def best(index, lengths):
        """The store numbers its rows from 1, in the order in which they were loaded."""
        rankings = (rank(retriever, index, query, COHORT, lengths=lengths) for query in retriever.queries(asked))
        return [[row - 1 for row in ranking.ids] for ranking in rankings]

    usual = Lengths.of(retriever, size, reweighted=False)
    found = {
        "every record": best(serving.index, Lengths(size, size, 0)),
        "candidates": best(serving.index, usual),
        "no lists of holders": best(serving.index, usual._replace(holders=0)),
        "untrained hash codes": best(with_untrained_codes(service, serving, records), usual),
    }
    scores = Likeness(records, retriever.features).scores(asked, found)
    return {method: {metric: own.mean() for metric, own in metrics.items()} for method, metrics in scores.items()}
