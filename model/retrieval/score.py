"""The score: a weighted mean of parts, each from 0 to 1. docs/retrieval.md explains them.

It is worked out for one pair at a time, so a pair's score never depends on the other candidates.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, fields
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np
from numpy.typing import NDArray

from model.retrieval.facts import (
    ADULT,
    AGE,
    CHILD,
    DIAGNOSES,
    FINDINGS,
    HASH_BITS,
    HISTORY,
    MEDIAN,
    OUTCOME,
    PARTS,
    PROCEDURES,
    RESULTS,
    SEX,
    STEPS_PER_DEVIATION,
    TREATMENT,
)
from model.retrieval.vector import AGE_AT, ENCOUNTERS, GAP, HISTORY_FACTS, KEYS_AT, NO_GAP, OWN_FACTS

SIMILARITY = len(PARTS)  # the column after the parts

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.float64]
Fields = NDArray[np.void]  # one item, with named fields
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class ScoreSettings:
    """One set for all data, which `python -m benchmarks.weights` fits on validation patients."""

    # The weight of each part, before the query's own facts scale it.
    diagnoses: float = 5.0
    procedures: float = 1.0
    age: float = 2.5
    sex: float = 0.08
    results: float = 1.65
    findings: float = 0.77
    history: float = 0.31
    treatment: float = 3.7
    outcome: float = 0.4
    child: float = 2.0  # a child's age weighs this many times as much
    with_history: float = 0.64  # times the treatment's, since forecasts from a history lie further apart
    untreated: float = 6.0  # times the outcome's, where the model has no treatment to forecast
    diagnoses_growth: float = 0.25  # the diagnoses' weight grows as this power of their total rarity
    forecast_growth: float = 0.5  # the forecasts' as this power of the number of facts, up to the usual number
    results_growth: float = 0.48  # the results' weight grows as this power of how unusual they are together
    usual_diagnoses: float = 250.0  # the total of about two diagnoses
    most_diagnoses: float = 1_500.0
    most_results: float = 12.0  # so that an intensive-care panel does not outweigh the diagnoses
    usual_facts: float = 8.0
    # How the diagnoses' part is shared out. Each is set against 1 for having all the query's diagnoses.
    leading_code: float = 0.28
    leading_rarity: float = 0.05  # added to it for each unit of that code's rarity
    rarest_code: float = 0.85  # in place of those two, where there are no ranks
    leading_category: float = 0.26
    same_reason: float = 0.15
    both_categories: float = 0.3  # for having those of the first two diagnoses together
    both_unranked: float = 0.1  # the same for the rarest two, where there are no ranks
    extra_codes: float = 0.05  # for having no other diagnoses, or no other procedures
    extra_unranked: float = 0.12  # the same where there are no ranks, so that the whole list is the picture
    extra_findings: float = 0.8
    extra_history: float = 0.8
    how_often: float = 0.4
    how_lately: float = 0.2
    # A result weighs `usual_result` + (its normal score / 2) ** 4, and at most `most_result`.
    usual_result: float = 0.13
    most_result: float = 5.1
    unmeasured: float = 0.22  # a candidate without the result gets this share of what a median value would
    # A part falls to 0 at these distances.
    age_reach: float = 1.0  # in log(age + age_offset)
    age_power: float = 1.2  # above 1, so that the first few years cost little
    age_offset: float = 15.0
    result_reach: float = 2.0  # in normal scores
    forecast_reach: float = 2.0  # in distances between typical patients


class Forecasts(NamedTuple):
    """The bytes in each half of a forecast, and the distance there between two typical patients."""

    labels: int = 0
    outcomes: int = 0
    label_spread: float = 1.0
    outcome_spread: float = 1.0


# What `compare` needs of a query besides its vector. `pair` has the places among its facts of its first two categories.
ASKED = np.dtype(
    [("weights", float, len(PARTS)), ("knows_history", bool), ("pair", int, 2), ("pair_share", float), ("ranked", bool)]
)


def as_record(settings: ScoreSettings, forecasts: Forecasts) -> Fields:
    """Both as one NumPy record, whose fields compiled code can read by name."""
    names = [*(field.name for field in fields(settings)), *forecasts._fields]
    return np.array([(*astuple(settings), *forecasts)], [(name, float) for name in names])


def compiled(function: F) -> F:
    """It keeps the interpreter's lock, since these functions take less time than getting it back would."""
    return numba.njit(cache=True, error_model="numpy")(function)  # type: ignore[no-any-return]


def inlined(function: F) -> F:
    """A part of a compiled function."""
    return numba.njit(forceinline=True, error_model="numpy")(function)  # type: ignore[no-any-return]


@inlined
def nearness(distance: float, reach: float) -> float:
    return max(0.0, 1 - distance / reach)


@inlined
def age_part(mine: float, theirs: float, settings: Any) -> float:
    """Ten years matter more between two children than between two old people."""
    if np.isnan(mine) or np.isnan(theirs) or (min(mine, theirs) < CHILD and max(mine, theirs) >= ADULT):
        return 0.0
    gap = abs(np.log((mine + settings.age_offset) / (theirs + settings.age_offset)))
    return nearness((gap / settings.age_reach) ** settings.age_power, 1.0)


@inlined
def result_match(mine: float, theirs: float, settings: Any) -> float:
    return nearness(abs(mine - theirs) / STEPS_PER_DEVIATION, settings.result_reach)


@inlined
def set_part(had: float, shared: float, total: float, extra: float) -> float:
    """The share of the query's facts that the candidate has, and the share of the candidate's that the query has."""
    return (had + extra * shared / max(total, 1.0)) / (1 + extra)


@inlined
def ratio(mine: float, theirs: float) -> float:
    return (1 + min(mine, theirs)) / (1 + max(mine, theirs))


@inlined
def distance(query: Bytes, mine: int, vectors: Bytes, theirs: int, size: int) -> float:
    total = np.int32(0)
    for place in range(size):  # unsigned places and 32-bit sums let the compiler take many bytes at once
        gap = np.int32(np.int32(query[np.uintp(mine + place)]) - np.int32(vectors[np.uintp(theirs + place)]))
        total = np.int32(total + np.int32(gap * gap))
    return float(np.sqrt(total))


@inlined
def slot_of(key: int, table: NDArray[np.int32], keys: NDArray[np.uint32]) -> int:
    """The slot of the hash table that has this key's place among `keys`, or else the empty slot where it would be."""
    slot = np.int64(key) & (len(table) - 1)
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@inlined
def hash_table(keys: NDArray[np.uint32]) -> NDArray[np.int32]:
    table = np.full(2 ** int(np.log2(32 * len(keys) + 256)), -1, np.int32)
    for place, key in enumerate(keys):
        table[slot_of(key, table, keys)] = place
    return table


@compiled
def compare(
    query: Bytes, shares: Numbers, asked: Fields, record: Fields, vectors: Bytes, starts: NDArray[np.int64]
) -> Numbers:
    """For each of the vectors at `starts`, the parts and then the similarity.

    `shares` says how much of its part each of the query's facts makes up. `record` is what `as_record` gives.
    """
    settings, weights, knows_history = record[0], asked[0].weights, asked[0].knows_history
    leading, second = asked[0].pair[0], asked[0].pair[1]
    extra_diagnoses = settings.extra_codes if asked[0].ranked else settings.extra_unranked
    labels, outcomes = int(settings.labels), int(settings.outcomes)
    header, age = query.view(np.uint16), query.view(np.float32)[AGE_AT // 4]
    keys, values = query.view(np.uint32)[KEYS_AT // 4 :], query[KEYS_AT + 4 * len(shares) :]
    forecast = KEYS_AT + 5 * len(shares) + (labels + outcomes) * (header[ENCOUNTERS] > 0)

    # Each result starts as unmeasured, and is corrected where a candidate has it.
    table, unmeasured = hash_table(keys[: len(shares)]), np.zeros(len(shares))
    for fact in range(len(shares)):
        if keys[fact] >> HASH_BITS == RESULTS:
            unmeasured[fact] = settings.unmeasured * result_match(float(values[fact]), MEDIAN, settings)
    all_unmeasured = (shares * unmeasured).sum()

    scores = np.zeros((len(starts), SIMILARITY + 1))
    had, shared, total = np.empty(len(PARTS)), np.empty(len(PARTS)), np.empty(len(PARTS), np.int64)
    headers, words, ages = vectors.view(np.uint16), vectors.view(np.uint32), vectors.view(np.float32)
    for row, start in enumerate(starts):
        own, earlier = np.int64(headers[start // 2 + OWN_FACTS]), np.int64(headers[start // 2 + HISTORY_FACTS])
        encounters, gap = headers[start // 2 + ENCOUNTERS], headers[start // 2 + GAP]
        their_keys, their_values = (start + KEYS_AT) // 4, start + KEYS_AT + 4 * (own + earlier)
        for part in range(len(PARTS)):
            had[part] = shared[part] = total[part] = 0
        of_the_pair = 0
        for place in range(own + earlier * knows_history):
            key, theirs = words[np.uintp(their_keys + place)], vectors[np.uintp(their_values + place)]
            part, fact = key >> HASH_BITS, table[slot_of(key, table, keys)]
            total[part] += theirs
            if fact >= 0 and part == RESULTS:
                had[part] += shares[fact] * (
                    result_match(float(values[fact]), float(theirs), settings) - unmeasured[fact]
                )
            elif fact >= 0:  # the two values differ only in a history, where they also say how lately
                had[part] += shares[fact] * (theirs / values[fact] if theirs < values[fact] else 1.0)
                shared[part] += min(theirs, values[fact])
                of_the_pair += fact in (leading, second)
        had[DIAGNOSES] += asked[0].pair_share * (of_the_pair == 2)

        scores[row, DIAGNOSES] = set_part(had[DIAGNOSES], shared[DIAGNOSES], total[DIAGNOSES], extra_diagnoses)
        scores[row, PROCEDURES] = set_part(had[PROCEDURES], shared[PROCEDURES], total[PROCEDURES], settings.extra_codes)
        scores[row, FINDINGS] = set_part(had[FINDINGS], shared[FINDINGS], total[FINDINGS], settings.extra_findings)
        scores[row, AGE] = age_part(age, ages[(start + AGE_AT) // 4], settings)
        scores[row, SEX], scores[row, RESULTS] = had[SEX], all_unmeasured + had[RESULTS]
        if knows_history:
            codes = set_part(had[HISTORY], shared[HISTORY], total[HISTORY], settings.extra_history)
            codes = codes if header[HISTORY_FACTS] else 1.0 * (earlier == 0)
            often = settings.how_often * ratio(header[ENCOUNTERS], encounters)
            lately = settings.how_lately * (header[GAP] != NO_GAP)
            both_lately = lately * np.sqrt(ratio(header[GAP], gap)) * (gap != NO_GAP)
            scores[row, HISTORY] = (codes + often + both_lately) / (1 + settings.how_often + lately)
        # A query whose history is unknown is compared with what was forecast without one.
        their_forecast = their_values + own + earlier + (labels + outcomes) * (knows_history and encounters > 0)
        apart = distance(query, forecast, vectors, their_forecast, labels)
        scores[row, TREATMENT] = nearness(apart / settings.label_spread, settings.forecast_reach)
        apart = distance(query, forecast + labels, vectors, their_forecast + labels, outcomes)
        scores[row, OUTCOME] = nearness(apart / settings.outcome_spread, settings.forecast_reach)

        similarity = 0.0
        for part in range(len(PARTS)):
            scores[row, part] = min(max(scores[row, part], 0.0), 1.0)
            similarity += weights[part] * scores[row, part]
        scores[row, SIMILARITY] = round(similarity * 1e9) / 1e9  # so that the order of a sum breaks no tie
    return scores


@compiled
def count_holders(keys: NDArray[np.uint32], vectors: Bytes, starts: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each key, how many of the vectors at `starts` have it among their own facts."""
    counts, table = np.zeros(len(keys) + 1, np.int64), hash_table(keys)
    headers, words = vectors.view(np.uint16), vectors.view(np.uint32)
    for start in starts:
        first = (start + KEYS_AT) // 4
        for place in range(first, first + headers[start // 2 + OWN_FACTS]):
            counts[table[slot_of(words[place], table, keys)]] += 1  # other keys are counted in the last place
    return counts[:-1]
