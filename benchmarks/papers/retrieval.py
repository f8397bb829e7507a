"""GDHN's comparison, on namcs."""

from functools import lru_cache, partial

import numpy as np

from app.evaluation.split import HoldOut, flat, split
from app.query.candidates import Lengths
from app.query.rank import index_of, rank
from benchmarks.papers import deep_hashing as deep
from benchmarks.papers.runs import SEEDS, Method, grid
from benchmarks.papers.shallow_hashing import itq, ksh
from model.baselines import TfIdf
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever

LEADERS = ("Default", "GDHN")
RATES = (3e-4, 3e-3)
# What the trials chose. `--quick` runs these alone.
CHOSEN = {
    "KSH": {"anchors": 1_000, "width": 0.3},
    "ADSH": {"rate": 3e-4, "weight": 2_000},
    "ADSH, symmetric": {"rate": 3e-3, "weight": 2_000},
    "IDHN": {"rate": 3e-3, "weight": 1},
    "DPSH": {"rate": 3e-4, "weight": 5},
    "DSH": {"rate": 3e-3, "weight": 0.01},
    "DHN": {"rate": 3e-4, "weight": 0.01},
    "HashNet": {"rate": 3e-3, "weight": 10},
    "GDHN-L": {"rate": 1e-3},
    "GDHN-G": {"rate": 3e-3, "weight": 0.1},
    **{f"GDHN{bits}": {"rate": 3e-3, "weight": 1} for bits in ("", ", 48 bits", ", 32 bits", ", 16 bits")},
}


def methods(data):
    """Each tuned method gets six trials. The first of its weights is its authors' own, where they give one."""

    def network(name, kind, *weights):
        return Method(name, partial(deep.train, data, kind), grid(rate=RATES, weight=weights))

    @lru_cache(len(SEEDS))
    def trained(seed):
        """From the same visits as the rivals, of which it takes its own validation part."""
        parts = split(data.train, HoldOut(seed, None))
        settings = RetrieverSettings(seed=seed)
        return train_retriever(flat(parts.train + parts.held_out), flat(parts.validation), data.terminology, settings)

    def default(seed):
        retriever, found = trained(seed), {}
        for part, (stored, queries, depth) in data.parts.items():
            index = index_of(retriever, data.records[stored])
            lengths = Lengths.of(retriever, len(index), reweighted=False)
            longer = lengths._replace(everyone=max(lengths.everyone, 2 * depth))  # for the curves' far end
            asked = retriever.queries(data.records[queries])
            found[part] = np.int16([rank(retriever, index, query, depth, lengths=longer).ids for query in asked])
        return found

    def codes_alone(seed):
        queries = trained(seed).queries(data.records)
        return data.rankings(np.unpackbits(np.array([query.code for query in queries]), axis=1))

    def expected_overlap(seed):
        """Ranks by the expected Jaccard index of two visits' drugs, which is what NDCG rewards."""
        encoder, found = trained(seed).network.encoder, {}
        chances = encoder(encoder.presentation(trained(seed).features.bags(data.records)))[:, : encoder.slots].sigmoid()
        for part, (stored, queries, depth) in data.parts.items():
            both = chances[queries] @ chances[stored].T
            either = chances[queries].sum(1, keepdim=True) + chances[stored].sum(1) - both
            found[part] = (both / either.clamp(min=1)).topk(depth).indices.numpy().astype(np.int16)
        return found

    def tfidf(seed):
        return {
            part: np.int16(list(TfIdf(data.records[stored], data.terminology).neighbors(data.records[queries], depth)))
            for part, (stored, queries, depth) in data.parts.items()
        }

    full = network("GDHN", deep.GDHN, 10, 1, 0.1)
    return [
        Method("Default", default),
        Method("Default, hash codes alone", codes_alone),
        Method("Expected drug overlap", expected_overlap),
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
