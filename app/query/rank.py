"""The one ranking, which HTTP, training's report, `evaluate` and the benchmarks all call."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.indexing.encoding import decode, encode
from app.query.candidates import FIXED_PLACES, Lengths, gather
from app.query.comparable import like_diagnoses
from ehr.encounter import Record
from ehr.history import histories_among
from index.rows import DISTANCES, GROUPS, IDS, TIES, Hits, Ints
from index.search import Index
from index.where import EVERYTHING, Where
from model.retrieval.emphasis import Diagnoses
from model.retrieval.retriever import Query, Retriever
from model.retrieval.score import SIMILARITY, Numbers, compiled, inlined


class Ranking(NamedTuple):
    """The best encounter of each of the nearest patients, best first, and the rows of the nearest comparable ones."""

    ids: list[int]
    distances: list[int]
    scores: Numbers  # the parts and then the similarity
    comparable: list[bool]
    cohort: list[int]
    anyone_comparable: bool


def index_of(retriever: Retriever, records: Sequence[Record]) -> Index:
    """An index in memory, in which a row's id is its position."""
    encodings = encode(retriever, records, histories_among(records))
    return Index.of(decode(list(enumerate(encodings)), retriever.bits // 8))


def rank(
    retriever: Retriever,
    index: Index,
    query: Query,
    k: int,
    cohort: int = 0,
    where: Where = EVERYTHING,
    lengths: Lengths | None = None,
) -> Ranking:
    """`k` is at most `FIXED_PLACES`. An index that cannot count its own rows needs to be given the `lengths`."""
    lengths = lengths or Lengths.of(retriever, len(index), reweighted=False)
    if "diagnoses" in retriever.features.fields or not (listed := query.encounter.get("diagnoses")):
        return _rank(retriever, index, query, k, cohort, where, lengths)
    # This model's labels are diagnoses, so they must not shape its list. They only say who is comparable.
    codes = [retriever.reader.code("diagnoses", code) for code in listed]
    same_disease = like_diagnoses(Diagnoses.of(codes, query.encounter.get("diagnoses_ranked", True)))
    blind = _rank(retriever, index, query, k, 0, where, lengths)
    like = _rank(retriever, index, query, FIXED_PLACES, cohort, where & same_disease, lengths)
    comparable = [is_peer and row in like.ids for row, is_peer in zip(blind.ids, blind.comparable, strict=True)]
    return blind._replace(comparable=comparable, cohort=like.cohort, anyone_comparable=like.anyone_comparable)


def _rank(
    retriever: Retriever, index: Index, query: Query, k: int, cohort: int, where: Where, lengths: Lengths
) -> Ranking:
    comparable, others, like_cases = gather(index.near(query.code, where), query, retriever, lengths)
    keys, scores = _scored(retriever, query, comparable + others)
    like = sum(map(len, comparable))
    places, members = best_of_each(keys, scores, like, k, cohort)
    cohort_ids = keys[IDS, members]
    if cohort > FIXED_PLACES and len(comparable[0]) >= lengths.comparable:
        more = like_cases.shortlist(lengths.comparable * cohort // FIXED_PLACES, cohort)
        more_keys, more_scores = _scored(retriever, query, [*comparable, more])
        cohort_ids = more_keys[IDS, best_of_each(more_keys, more_scores, len(more_scores), 0, cohort)[1]]
    ids, distances = keys[IDS, places].tolist(), keys[DISTANCES, places].tolist()
    return Ranking(ids, distances, scores[places], (places < like).tolist(), cohort_ids.tolist(), like > 0)


def _scored(retriever: Retriever, query: Query, lists: Sequence[Hits]) -> tuple[Ints, Numbers]:
    scores = [retriever.scores(query, hits.vectors, hits.starts, hits.distances) for hits in lists]
    return np.concatenate([hits.keys for hits in lists], axis=1), np.concatenate(scores)


@inlined
def _sort_key(keys: Ints, scores: Numbers, row: int) -> int:
    """One number that holds the dissimilarity in billionths, then the distance, then the top 24 bits of the tie."""
    billionths = round(1e9 * (1 - scores[row, SIMILARITY]))
    return int((billionths << 9 | keys[DISTANCES, row]) << 24 | (keys[TIES, row] >> 40) + (1 << 23))


@compiled
def best_of_each(keys: Ints, scores: Numbers, comparable: int, k: int, cohort: int) -> tuple[Ints, Ints]:
    """The places of the best row of each of the best `k` patients, and the same among the first `comparable` rows.

    Equal similarities are ordered by distance and then by tie. A row in several lists counts at its first place.
    """
    heap = [(_sort_key(keys, scores, row), row) for row in range(len(scores))]
    heapq.heapify(heap)  # few of the rows are taken, so most need never be sorted
    best, members, placed, joined = [0][:0], [0][:0], set([0][:0]), set([0][:0])  # empty, in a form that Numba can type
    while heap and (len(best) < k or len(members) < cohort):
        row = heapq.heappop(heap)[1]
        patient = keys[GROUPS, row]
        if len(best) < k and patient not in placed:
            placed.add(patient)
            best.append(row)
        if len(members) < cohort and row < comparable and patient not in joined:
            joined.add(patient)
            members.append(row)
    return np.array(best), np.array(members)
