"""The one ranking, which HTTP, training's report, `evaluate` and the benchmarks all call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.indexing import attributes
from app.indexing.encoding import encode, shape_of
from ehr.encounter import Record
from index.kernels.mask import Where
from index.rows import Ints
from index.search import Index
from index.shortlist import shortlist
from model.retrieval.retriever import Query, Retriever
from model.retrieval.vector import Floats, compiled

LEADING_PLACES = 10  # these are read one by one, and the rest mostly as a cohort, so they are chosen differently
FIXED_PLACES = 100  # these come from one shortlist, however many patients are asked for
EVERYONE = Where()


class Ranking(NamedTuple):
    """The best encounter of each patient, best first."""

    ids: Ints
    distances: Ints
    similarities: Floats
    closest: float  # the best likeness. A lead score is no sign of a match, since gain can lift a stranger's.


def index_of(retriever: Retriever, records: Sequence[Record]) -> Index:
    """An index in memory, in which a row's id is its position."""
    encoded = zip(range(len(records)), map(attributes.pack, records), encode(retriever, records), strict=True)
    return Index.of(attributes.unpack(list(encoded), shape_of(retriever)))


def rank(
    retriever: Retriever, index: Index, query: Query, patients: int, where: Where = EVERYONE, stored: int | None = None
) -> Ranking:
    """`stored` is the number of encounters, for an index that cannot count its own."""
    length = retriever.shortlist(len(index) if stored is None else stored)
    hits = shortlist(index, query.code, length, FIXED_PLACES, where)
    lead, likeness = retriever.similarity(query, hits.vectors, hits.distances)
    places, similarities = _places(lead, likeness, hits.groups, min(patients, FIXED_PLACES))
    first = Ranking(hits.ids[places], hits.distances[places], similarities, float(likeness.max(initial=0)))
    if patients <= FIXED_PLACES or len(places) < FIXED_PLACES:
        return first
    more = shortlist(index, query.code, max(length, 4 * patients), patients, where)
    likeness = retriever.similarity(query, more.vectors, more.distances)[1]
    rest = _best_of_each(likeness, more.groups, patients - FIXED_PLACES, hits.groups[places])
    return first._replace(
        ids=np.append(first.ids, more.ids[rest]),
        distances=np.append(first.distances, more.distances[rest]),
        similarities=np.append(similarities, _below(likeness[rest], similarities[-1])),
    )


@compiled
def _places(lead: Floats, likeness: Floats, groups: Ints, count: int) -> tuple[Ints, Floats]:
    """The leading places by one score and the others by the second, with their similarities."""
    leaders = _best_of_each(lead, groups, min(count, LEADING_PLACES), groups[:0])
    if not len(leaders):
        return leaders, lead[leaders]
    rest = _best_of_each(likeness, groups, count - len(leaders), groups[leaders])
    return np.concatenate((leaders, rest)), np.concatenate((lead[leaders], _below(likeness[rest], lead[leaders[-1]])))


@compiled
def _below(similarities: Floats, most: np.float32) -> Floats:
    """Scaled down where need be, so that one falling score orders the whole list."""
    if not len(similarities) or similarities[0] <= most:
        return similarities
    return np.minimum(similarities * (most / similarities[0]), most)  # type: ignore[no-any-return]


@compiled
def _best_of_each(scores: Floats, groups: Ints, count: int, taken: Ints) -> Ints:
    """The best row of each of the best `count` groups that are not `taken`. Equal rows keep the shortlist's order."""
    best, held = np.empty(count + 1, np.int64), 0
    for row in range(len(scores) if count else 0):
        if held == count and scores[row] <= scores[best[held - 1]]:
            continue
        place = 0
        while place < held and groups[best[place]] != groups[row]:
            place += 1
        if scores[row] <= scores[best[place]] if place < held else groups[row] in taken:
            continue
        held = min(count, held + (place == held))
        while place and scores[best[place - 1]] < scores[row]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = row
    return best[:held]
