import itertools
import os
import shutil

import numpy as np
import pytest

from app.settings import Settings
from app.store import attaching, cluster
from app.store.opening import open_store
from index.postgres import shard_writing
from index.postgres.shards import ShardSnapshot
from index.rows import Rows, offsets

if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"


def _make_rows(count, code_bytes=16, seed=0, first_id=0, width=12, noise=0.1):
    """Codes around a few centres; terms 0 to 1 and 10 to 14 are common, and those from 100 are rare."""
    rng = np.random.default_rng(seed)
    centres = np.random.default_rng(code_bytes).random((12, 8 * code_bytes)) < 0.5
    bits = centres[rng.integers(12, size=count)] ^ (rng.random((count, 8 * code_bytes)) < noise)
    values = np.stack([rng.integers(0, 90, count), rng.uniform(1e9, 2e9, count)], axis=1)
    values[rng.random(values.shape) < 0.1] = np.nan
    terms = rng.integers([0, 10, 100, 100], [2, 15, 150, 3000], (count, 4))
    present = rng.random(terms.shape) < 0.8
    sizes = rng.integers(0, width + 1, count)
    return Rows(
        ids=first_id + rng.permutation(count),
        ties=rng.integers(-(2**63), 2**63, count),
        groups=rng.integers(0, count // 3 + 1, count),
        codes=np.packbits(bits, axis=1),
        vectors=rng.integers(0, 256, sizes.sum(), np.uint8),
        vector_sizes=sizes,
        values=values,
        terms=terms[present],
        term_counts=present.sum(axis=1),
    )


def _passing(rows, where):
    owners = np.repeat(np.arange(len(rows)), rows.term_counts)

    def has(terms):
        found = np.isin(rows.terms, np.array([term for term in terms if isinstance(term, int)], np.int64))
        for low, high in (term for term in terms if isinstance(term, tuple)):
            found |= (low <= rows.terms) & (rows.terms <= high)
        return np.bincount(owners[found], minlength=len(rows)) > 0

    passing = ~has(where.none_of)
    for terms in where.any_of:
        passing &= has(terms)
    for weights, needed in where.quorums:
        passing &= sum(weight * has([term]) for term, weight in weights.items()) >= needed
    for column, low, high in where.ranges:
        passing &= (low <= rows.values[:, column]) & (rows.values[:, column] <= high)
    if where.not_group is not None:
        passing &= rows.groups != where.not_group
    return np.flatnonzero(passing)


def _check(index, rows, bits, n, where):
    """The reference that judges every back end: filter, measure and sort all the rows."""
    distances = np.bitwise_count(rows.codes ^ bits).sum(axis=1)
    passing = _passing(rows, where)
    first = passing[np.lexsort((rows.ties[passing], distances[passing]))][:n]
    hits = index.search(bits, n, where)
    np.testing.assert_array_equal(hits.distances, distances[first])
    np.testing.assert_array_equal(hits.ids, rows.ids[first])
    np.testing.assert_array_equal(hits.groups, rows.groups[first])
    np.testing.assert_array_equal(hits.sizes, rows.vector_sizes[first])
    assert not hits.vectors.flags.writeable
    found, stored = hits.vectors.tobytes(), rows.vectors.tobytes()
    for start, own, size in zip(hits.starts, offsets(rows.vector_sizes)[first], hits.sizes, strict=True):
        assert found[start : start + size] == stored[own : own + size]
    return hits


@pytest.fixture(scope="session")
def make_rows():
    return _make_rows


@pytest.fixture(scope="session")
def check():
    return _check


@pytest.fixture(scope="session")
def on_shards(postgres, shards, tmp_path_factory):
    """Puts rows on two shards, and gives their snapshot. Only an approximate one gets indexes, which take time."""
    database = open_store(Settings(home=tmp_path_factory.mktemp("home"), database_url=postgres.new_database())).records
    attaching.attach(database, [shard.new_database() for shard in shards])
    numbers = itertools.count(1)
    with database.connected() as main, shard_writing.connected(list(cluster.urls(main).values())) as each:

        def build(rows, exact):
            number, highest = next(numbers), int(rows.ids.max(initial=0))
            compaction = cluster.Compaction(number, f"rows_{number}", " ".join(cluster.urls(main)), "m", 0, 0, highest)
            shard_writing.create(each, compaction.generation, rows.widths, number, [rows])
            if not exact:
                shard_writing.index(each, compaction.generation)
            cluster.link(main, compaction, shard_writing.columns(rows.widths))
            cluster.record(main, compaction)
            return ShardSnapshot(
                lambda sql: main.exec_driver_sql(sql).all(), compaction.tables, number, rows.widths, highest, exact
            )

        yield build
    database.close()
