"""The one ranking, which HTTP, training's report, `evaluate` and the benchmarks all call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app import facets
from app.encoding import encode, shape_of
from ehr.encounter import Record
from index.mask import Where
from index.search import Index
from index.shortlist import shortlist
from model.retriever import Query, Retriever

LEADING_PLACES = 10  # these are read one by one, and the rest mostly as a cohort, so they are chosen differently
FIXED_PLACES = 100  # these come from one shortlist, however many patients are asked for
EVERYONE = Where()


class Ranking(NamedTuple):
    """The best encounter of each patient, best first."""

    ids: NDArray[np.int64]
    distances: NDArray[np.integer]
    similarities: NDArray[np.float32]
    groups: NDArray[np.int64]


def index_of(retriever: Retriever, records: Sequence[Record]) -> Index:
    """An index in memory, in which a row's id is its position."""
    encoded = zip(range(len(records)), map(facets.pack, records), encode(retriever, records), strict=True)
    return Index.of(facets.unpack(list(encoded), shape_of(retriever)))


def rank(
    retriever: Retriever, index: Index, query: Query, patients: int, where: Where = EVERYONE, stored: int | None = None
) -> Ranking:
    """`stored` is the number of encounters, for an index that cannot count its own."""

    def best(length: int, holding: int, count: int) -> Ranking:
        hits = shortlist(index, query.code, length, holding, where)
        lead, likeness = retriever.similarity(query, hits.vectors, hits.distances)
        leaders = _best_of_each(lead, hits.groups, min(count, LEADING_PLACES))
        rest = _best_of_each(likeness, hits.groups, count) if count > len(leaders) else leaders
        taken = set(hits.groups[leaders].tolist())
        rest = rest[[group not in taken for group in hits.groups[rest].tolist()]][: count - len(leaders)]
        above, below = lead[leaders], likeness[rest]
        if len(rest) and below[0] > above[-1]:  # scaled down, so that one falling score orders the whole list
            below = np.minimum(below * (above[-1] / below[0]), above[-1])
        places = np.concatenate([leaders, rest])
        return Ranking(hits.ids[places], hits.distances[places], np.concatenate([above, below]), hits.groups[places])

    length = retriever.shortlist(len(index) if stored is None else stored)
    first = best(length, FIXED_PLACES, min(patients, FIXED_PLACES))
    if patients <= FIXED_PLACES or len(first.ids) < FIXED_PLACES:
        return first
    wider = best(max(length, 4 * patients), patients, patients)
    rest = np.flatnonzero(~np.isin(wider.groups, first.groups))[: patients - FIXED_PLACES]
    return Ranking._make(np.concatenate([a, np.take(b, rest)]) for a, b in zip(first, wider, strict=True))


def _best_of_each(similarities: NDArray[np.float32], groups: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """The places of the best row of each of the best `count` groups. Equal rows keep the shortlist's order."""
    # Floats that are not negative sort as their bits do, and one plain sort of integers beats a stable argsort.
    keys = np.arange(len(groups)) - (similarities.view(np.int32).astype(np.int64) << 32)
    keys.sort()
    order = keys & 0xFFFFFFFF
    looked = 2 * count
    while True:
        places = order[:looked][::-1]
        best = dict(zip(groups[places].tolist(), range(len(places) - 1, -1, -1), strict=True))  # the last entry wins
        if len(best) >= count or looked >= len(order):
            return order[sorted(best.values())[:count]]
        looked *= 4
