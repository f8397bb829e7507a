from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from index.blocks import distances, whole_words
from index.postgres.shards import ShardSnapshot
from index.rows import concatenate
from index.search import Index
from index.snapshot import Snapshot, write_snapshot
from index.where import Quorum, Where

NO_IDS = np.empty(0, np.int64)

term = st.sampled_from([0, 1, 10, 11, 12, -5, 2**63 - 1]) | st.integers(100, 160)
terms = st.lists(term | st.tuples(st.integers(-3, 200), st.integers(-3, 3500)), max_size=6).map(tuple)
quorums = st.builds(Quorum, st.dictionaries(term, st.integers(1, 70), max_size=8), st.integers(1, 64))
ages = st.integers(-5, 95).map(float) | st.sampled_from([-np.inf, np.inf, np.nan])
starts = st.floats(0.9e9, 2.1e9)
filters = st.just(Where()) | st.builds(
    Where,
    any_of=st.lists(terms, max_size=2).map(tuple),
    none_of=terms,
    ranges=st.lists(st.tuples(st.just(0), ages, ages) | st.tuples(st.just(1), starts, starts), max_size=2).map(tuple),
    not_group=st.none() | st.integers(0, 3),
    quorums=st.lists(quorums, max_size=1).map(tuple),
)


@pytest.fixture(scope="module", params=["memory", "snapshot", "gpu", "shards"])
def index_of(request, tmp_path_factory):
    """Builds an index of some rows, on each back end in turn."""
    if request.param == "gpu":
        request.getfixturevalue("needs")(find_spec("triton"), "Triton")
    on_shards = request.param == "shards" and request.getfixturevalue("on_shards")

    def build(rows):
        if on_shards:
            return Index(on_shards(rows, exact=True))
        if request.param == "memory":
            return Index.of(rows)
        folder = tmp_path_factory.mktemp("snapshots") / "one"
        write_snapshot(folder, [rows])
        return Index(Snapshot.open(folder), "cuda" if request.param == "gpu" else "cpu")

    return build


@pytest.fixture(scope="module")
def stored(index_of, make_rows):
    @cache
    def build(count, code_bytes):
        rows = make_rows(count, code_bytes)
        return index_of(rows), rows

    return build


@pytest.mark.parametrize("bits", [16, 32, 48, 64, 128, 200, 256])
@settings(max_examples=15)
@given(data=st.data(), count=st.sampled_from([7000, 0, 1, 511, 512, 513]), where=filters)
def test_search_agrees_with_the_reference(stored, make_rows, check, bits, data, count, where):
    index, rows = stored(count, bits // 8)
    near = make_rows(1, bits // 8, data.draw(st.integers(1, 1000))).codes[0]
    query = data.draw(st.sampled_from([near, ~near, near & 0]))
    check(index, rows, query, data.draw(st.sampled_from([200, 0, 1, 3, 1000, 10**9])), where)


def test_the_nearest_rows_may_all_have_even_ids_and_so_lie_on_one_shard(index_of, make_rows, check):
    rows = make_rows(1000)
    is_near = distances(whole_words(rows.codes), whole_words(rows.codes[:1])).argsort().argsort() < 300
    rows = replace(rows, ids=2 * np.arange(1000) + ~is_near)
    check(index_of(rows), rows, rows.codes[0], 200, Where())


@pytest.mark.parametrize(
    "where",
    [
        Where(any_of=((0,), (10, 11, 120)), ranges=((0, 20, 60),), not_group=1),
        Where(any_of=(tuple(range(150, 2500)),), none_of=(1, 101)),
        Where(ranges=((0, 40, 40),)),
        Where(any_of=(((12, 130),),), none_of=((1000, 2000), 0)),
        Where(quorums=(Quorum({0: 10, 10: 15, 11: 15, 120: 25, 121: 64}, 25), Quorum({0: 64, 122: 64}, 64))),
        Where(ranges=((0, -np.inf, np.inf), (1, 1.5e9, np.inf))),
    ],
)
@pytest.mark.parametrize("n", [1, 5, 300])
def test_usual_filters(stored, check, where, n):
    index, rows = stored(7000, 16)
    assert len(check(index, rows, rows.codes[n], n, where))


def test_every_bit_can_differ(index_of, make_rows, check):
    rows = make_rows(1500, 32, noise=0.004)
    rows = replace(rows, codes=np.where(np.arange(1500)[:, None] % 50, rows.codes[0], ~rows.codes))
    index = index_of(rows)
    for query in (rows.codes[0], ~rows.codes[0], rows.codes[1], ~rows.codes[1]):
        for n in (10, 1500):
            check(index, rows, query, n, Where())


def test_fewer_rows_pass_than_were_asked_for(index_of, make_rows, check):
    rows = make_rows(40_000, 8)
    rows.values[:, 0] = np.where(np.arange(40_000) % 3400, 50, 7)
    index = index_of(rows)
    assert len(check(index, rows, rows.codes[5], 10, Where(ranges=((0, 7, 7),)))) == 10
    assert len(check(index, rows, rows.codes[5], 100, Where(ranges=((0, 7, 7),)))) == 12
    assert len(index.search(rows.codes[5], 10, Where(any_of=((),)))) == 0


def test_many_copies_of_one_code_come_in_order_of_tie(index_of, make_rows, check):
    rows = make_rows(100_000, 2)
    rows.codes[100:] = rows.codes[100]
    index = index_of(rows)
    check(index, rows, rows.codes[100], 200, Where())
    check(index, rows, rows.codes[100] ^ np.uint8(1), 10, Where(not_group=3))


def test_ties_need_not_be_evenly_spread(index_of, make_rows, check):
    rows = make_rows(3000, 2, noise=0.01)
    ties = np.random.default_rng(0).permutation(3000) + 2**62
    ties[:2] = -(2**63), 2**63 - 1
    rows = replace(rows, ties=ties)
    check(index_of(rows), rows, rows.codes[0], 3000, Where())


def test_own_group_is_left_out_even_when_it_fills_the_nearest_blocks(index_of, make_rows, check):
    rows = make_rows(9000)
    rows.codes[:4000], rows.groups[:4000] = rows.codes[0], 0
    assert len(check(index_of(rows), rows, rows.codes[0], 2, Where(not_group=0))) == 2


def test_rows_need_no_vectors_values_or_terms(index_of, make_rows, check):
    rows = make_rows(600, width=0)
    rows = replace(rows, values=rows.values[:, :0], terms=NO_IDS, term_counts=np.zeros(600, np.int64))
    assert len(check(index_of(rows), rows, rows.codes[0], 50, Where(none_of=(1,)))) == 50


@settings(max_examples=12)
@given(
    count=st.sampled_from([513, 0]),
    steps=st.lists(st.tuples(st.sampled_from([1, 0, 40, 200, 2500]), st.sampled_from([0, 0.01, 0.5, 1])), max_size=6),
    where=filters,
)
def test_changes_take_effect_and_leave_older_indexes_alone(stored, make_rows, check, count, steps, where):
    history = [stored(count, 8)]
    for turn, (adds, share) in enumerate(steps, 1):
        index, rows = history[-1]
        added = make_rows(adds, 8, seed=turn, first_id=(turn * 3 % 7) * 10_000)
        rows = concatenate([rows, added])
        gone = np.random.default_rng(turn).random(len(rows)) < share
        history.append((index.apply(added, np.concatenate([rows.ids[gone], [-1], rows.ids[gone]])), rows.keep(~gone)))
    for index, rows in history:
        assert len(index) == len(rows) or isinstance(index._snapshot, ShardSnapshot)
        check(index, rows, make_rows(1, 8, seed=99).codes[0], 150, where)


def test_changes_are_counted_once(make_rows):
    index = Index.of(make_rows(100))
    changed = index.apply(make_rows(5, first_id=100), np.array([3, 4, 4, 999]))
    again = changed.apply(make_rows(0), np.array([3, 100]))
    assert [(each.changes, len(each)) for each in (index, changed, again)] == [(0, 100), (7, 103), (8, 102)]


def test_an_id_added_again_is_one_row_the_later(make_rows, check):
    later = make_rows(50, seed=2)
    index = Index.of(make_rows(50)).apply(make_rows(50, seed=1), NO_IDS).apply(later, NO_IDS)
    check(index, later, later.codes[0], 200, Where())


def test_one_row_at_a_time_keeps_few_segments_and_shares_the_large_ones(make_rows, check):
    parts = [make_rows(10), make_rows(20_000, seed=1, first_id=10)]
    index = Index.of(parts[0]).apply(parts[1], NO_IDS)
    large = index._added[0]
    for turn in range(300):
        parts.append(make_rows(1, seed=turn + 2, first_id=30_000 + turn))
        index = index.apply(parts[-1], NO_IDS)
    assert index._added[0][1] is large[1]
    assert len(index._added) <= 4
    check(index, concatenate(parts), parts[-1].codes[0], 500, Where())


def test_searches_run_beside_writes(make_rows, check):
    rows = make_rows(5000)
    first = latest = Index.of(rows)
    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(check, first, rows, code, 100, Where(any_of=((0,),))) for code in rows.codes[:60]]
        for turn in range(60):
            latest = latest.apply(make_rows(1, seed=turn + 1, first_id=5000 + turn), rows.ids[turn : turn + 1])
    assert all(len(search.result()) == 100 for search in searches)
    assert latest.changes == 120


def test_shortlist_widens_past_a_group_with_many_near_rows(make_rows):
    rows = make_rows(5000)
    rows.codes[:2000], rows.groups[:2000] = rows.codes[0], -1
    index = Index.of(rows)
    hits = index.near(rows.codes[0], Where()).shortlist(300, 10)
    assert len(hits) == 2400
    assert len(set(hits.groups)) >= 10
    assert len(index.near(rows.codes[0], Where()).shortlist(300, 1)) == 300
    assert len(index.near(rows.codes[0], Where()).shortlist(300, 5000)) == 5000
    assert len(index.near(rows.codes[0], Where(any_of=((),))).shortlist(300, 10)) == 0


@given(first=filters, more=filters.map(lambda where: where._replace(not_group=None)))
def test_a_narrowed_search_is_the_search_with_both_filters(make_rows, first, more):
    rows = make_rows(1500)
    index = Index.of(rows).apply(make_rows(200, seed=1, first_id=1500), rows.ids[:50])
    narrowed = index.near(rows.codes[0], first).narrowed(more).first(100)
    assert narrowed.ids.tolist() == index.search(rows.codes[0], 100, first & more).ids.tolist()


def test_arguments_of_the_wrong_shape_are_refused(make_rows):
    rows = make_rows(10)
    index = Index.of(rows)
    with pytest.raises(ValueError, match="16 bytes"):
        index.search(rows.codes[0, :8], 5)
    with pytest.raises(ValueError, match="2 columns"):
        index.search(rows.codes[0], 5, Where(ranges=((2, 0, 1),)))
    with pytest.raises(ValueError, match="widths"):
        index.apply(make_rows(1, 8), NO_IDS)
    with pytest.raises(ValueError, match="one entry for each row"):
        replace(rows, ties=rows.ties[1:])
    with pytest.raises(ValueError, match="lengths"):
        replace(rows, terms=rows.terms[1:])


def test_hnsw_on_shards_finds_nearly_all_and_scans_when_it_finds_too_few(on_shards, make_rows, check):
    rows = make_rows(6000)
    snapshot, reference = on_shards(rows, exact=False), Index.of(rows)
    index = Index(snapshot)
    for where in (Where(), Where(any_of=((0,),), not_group=1)):
        found, right = (each.search(rows.codes[7], 200, where) for each in (index, reference))
        assert len(found) == 200
        assert np.mean(found.distances <= right.distances[-1]) >= 0.95

    def giving_up_early(statement):
        return snapshot.run(statement)[:: 1 if "+ 0" in statement else 3]

    check(Index(replace(snapshot, run=giving_up_early)), rows, rows.codes[7], 200, Where(ranges=((0, 3, 9),)))
