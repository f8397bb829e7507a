"""The rows that are worth scoring: those nearest by hash code, and the holders of whatever is rare in the query.

A short hash code cannot hold every rare fact, so each such fact gets a list of its own. Every list is cut by distance
and then by the hash of the id, so none depends on `k`, on `cohort` or on how the index is laid out.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from app.indexing import attributes
from app.query.comparable import like_diagnoses, peers, quorum
from ehr.encounter import CodeField
from index.rows import Hits
from index.search import Search
from index.where import Where
from model.retrieval.default import BITS
from model.retrieval.facts import HASH_BITS, MEDIAN, RESULTS, STEPS_PER_DEVIATION, term
from model.retrieval.retriever import Query, Retriever
from model.retrieval.score import count_holders

FIXED_PLACES = 100  # the lists hold this many patients, however few are asked for
_HISTORY_SHARES: dict[CodeField, float] = {"medications": 0.8, "diagnoses": 0.4}
_HISTORY_CODES = 8
_CLOSE_RESULT = STEPS_PER_DEVIATION // 2


class Lengths(NamedTuple):
    """How many rows to take of all patients, of the comparable ones, and of the holders of each fact."""

    everyone: int
    comparable: int
    holders: int

    @classmethod
    def of(cls, retriever: Retriever, stored: int, reweighted: bool) -> "Lengths":
        """A shorter hash code needs longer lists. So do weights other than those for which the codes were trained."""
        if retriever.settings.method == "gdhn":
            return cls(FIXED_PLACES, FIXED_PLACES, 0)
        stretch = max(1, BITS / retriever.bits) * (4 if reweighted else 1)
        comparable = min(max(300, stored**0.5), 600)
        return cls(int(stretch * 150), int(stretch * comparable), int(stretch * comparable / 4))


class Candidates(NamedTuple):
    """A comparable row that is in one of the `others` is in one of the `comparable` lists too."""

    comparable: list[Hits]
    others: list[Hits]
    like_cases: Search


def gather(search: Search, query: Query, retriever: Retriever, lengths: Lengths) -> Candidates:
    same_age, same_disease = peers(query), like_diagnoses(query.diagnoses)
    like_cases = search.narrowed(same_age & same_disease)
    nearest = search.shortlist(lengths.everyone, FIXED_PLACES)
    length = max(lengths.comparable, len(nearest))
    found = Candidates([like_cases.shortlist(length, FIXED_PLACES)], [nearest], like_cases)
    if not lengths.holders:
        return found
    (codes, ranked), has_them_all = query.diagnoses, len(found.comparable[0]) < length
    if not has_them_all:
        wanted = [*_rare_diagnoses(query, found.comparable[0], lengths.holders), *_other_rare_facts(query, retriever)]
        found.comparable.extend(like_cases.narrowed(where).first(lengths.holders) for where in wanted)
    elif len(found.comparable[0]) < FIXED_PLACES:  # other patients will fill the list, so look for the best of them
        found.others.append(search.narrowed(same_age).first(lengths.everyone))
        if second := query.diagnoses.second:
            found.others.append(search.narrowed(same_age & _having(second.keys[-1])).first(lengths.holders))
    if codes and not ranked:  # the holders of the rarest diagnosis need not be comparable
        found.others.append(search.narrowed(same_age & _having(codes[0].keys[0])).first(lengths.holders))
    return found


def _having(key: int) -> Where:
    return Where(any_of=((term(key),),))


def _rare_diagnoses(query: Query, nearest: Hits, length: int) -> list[Where]:
    """The diagnoses that the best of the comparable patients would also have.

    One that `length` of the `nearest` have needs no list of its own, since that list would only repeat them.
    """
    codes, ranked = query.diagnoses
    if not codes:
        return []
    keys = [*codes[0].keys[:-1], codes[0].as_principal] if ranked else [*(codes[0].keys[:-1] or codes[0].keys)]
    if second := query.diagnoses.second:
        keys.append(second.keys[-1])
    holders = count_holders(np.array(keys, np.uint32), nearest.vectors, nearest.starts).tolist()
    return [_having(key) for key, count in zip(keys, holders, strict=True) if count < length]


def _other_rare_facts(query: Query, retriever: Retriever) -> Iterator[Where]:
    reader = retriever.reader
    if procedures := reader.codes(query.encounter, "procedures"):
        yield _having(max(procedures, key=lambda code: code.rarity).keys[0])
    yield from _unusual_results(query, round(reader.settings.unusual * STEPS_PER_DEVIATION))
    if query.history and query.history.encounters:
        yield Where(any_of=((attributes.RETURNING,),))
        for field, share in _HISTORY_SHARES.items():
            latest = [
                code for code, listed in query.history.codes[field].items() if listed.last == query.history.encounters
            ]
            rarities = sorted((reader.earlier_rarity(field, code), code) for code in latest)[-_HISTORY_CODES:]
            if weights := {attributes.term("history", field, code): rarity for rarity, code in rarities if rarity}:
                yield Where(quorums=(quorum(weights, share),))


def _unusual_results(query: Query, unusual: int) -> Iterator[Where]:
    """The holders of the most unusual result on the same side, and of those, the ones who are about as extreme."""
    results = ((abs(value - MEDIAN), key, value) for key, value in query.facts.items() if key >> HASH_BITS == RESULTS)
    extremity, key, value = max(results, default=(0, 0, 0))
    for least in (unusual, extremity - _CLOSE_RESULT):
        if extremity >= least + _CLOSE_RESULT >= unusual + _CLOSE_RESULT:
            low, high = (MEDIAN + least, 255) if value > MEDIAN else (0, MEDIAN - least)
            yield Where(any_of=(((term(key, low), term(key, high)),),))
