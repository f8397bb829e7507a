"""GDHN's comparison, on namcs."""

from functools import lru_cache, partial

import numpy as np

from app.evaluation.split import HoldOut, flat, split
from app.query.rank import index_of, rank
from benchmarks.papers import deep_hashing as deep
from benchmarks.papers.runs import SEEDS, Method, grid
from benchmarks.papers.shallow_hashing import itq, ksh
from benchmarks.retrieval_ablation import changed
from model.baselines import TfIdf
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever

LEADERS = ("Default", "GDHN")
RATES = (3e-4, 3e-3)


def methods(data):
    """Each tuned method gets six trials. The first of its weights is its authors' own, where they give one."""

    def network(name, kind, *weights):
        return Method(name, partial(deep.train, data, kind), grid(rate=RATES, weight=weights))

    @lru_cache(2 * len(SEEDS))
    def trained(seed, bits):
        """From the same visits as the rivals, of which it takes its own validation part."""
        parts = split(data.train, HoldOut(seed, None))
        settings = RetrieverSettings(bits=bits, seed=seed)
        return train_retriever(flat(parts.train + parts.held_out), flat(parts.validation), data.terminology, settings)

    def default(bits, seed, variant="default"):
        retriever, found = changed(trained(seed, bits), variant), {}
        for part, (stored, queries, depth) in data.parts.items():
            index = index_of(retriever, data.records[stored])
            ranked = (rank(retriever, index, retriever.query(query), depth) for query in data.records[queries])
            found[part] = np.array([ranking.ids for ranking in ranked], np.int16)
        return found

    def codes_alone(seed):
        return data.rankings(np.unpackbits(trained(seed, 64).encode(data.records)[0], axis=1))

    def tfidf(seed):
        return {
            part: np.int16(list(TfIdf(data.records[stored], data.terminology).neighbors(data.records[queries], depth)))
            for part, (stored, queries, depth) in data.parts.items()
        }

    full = network("GDHN", deep.GDHN, 10, 1, 0.1)
    return [
        Method("Default", partial(default, None)),
        Method("Default, 64 bits", partial(default, 64)),
        Method("Default, 64 bits, codes alone", codes_alone),
        Method("Default, gain alone", partial(default, None, variant="gain-alone")),
        Method("TF-IDF", tfidf, seeds=[0]),
        Method("ITQ", partial(itq, data)),
        Method("KSH", partial(ksh, data), grid(anchors=(300, 1_000), width=(1, 0.3, 3))),
        network("ADSH", deep.ADSH, 200, 2_000, 20_000),
        network("ADSH, symmetric", deep.SymmetricADSH, 200, 2_000, 20_000),
        network("IDHN", deep.IDHN, 0.1, 0.01, 1),
        network("DPSH", deep.DPSH, 50, 5, 0.5),
        network("DSH", deep.DSH, 0.01, 0.001, 0.1),
        network("DHN", deep.DHN, 0.1, 0.01, 1),
        network("HashNet", deep.HashNet, 10, 3, 30),
        Method("GDHN-L", partial(deep.train, data, deep.GDHNL), grid(rate=(3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2))),
        network("GDHN-G", deep.GDHNG, 10, 1, 0.1),
        full,
        *(Method(f"GDHN, {bits} bits", partial(full.run, bits=bits), tuned_as=full) for bits in (48, 32, 16)),
        Method("GDHN as published", partial(deep.published, data), seeds=[0]),
        Method("Random", lambda seed: data.rankings(np.random.default_rng(seed).normal(size=(len(data.records), 64)))),
    ]
