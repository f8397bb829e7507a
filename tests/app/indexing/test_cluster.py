"""A main database and two shards, each a PostgreSQL process of its own."""

import subprocess
from contextlib import closing

import numpy as np
import psycopg
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.indexing import sharding, snapshots
from app.service import Service
from benchmarks.trials import machine
from benchmarks.trials.rig import Rig
from ehr.errors import NearcaseError
from index.postgres import shard_writing
from index.query import prepare
from index.where import Quorum, Where
from tests.support.site import Site, copy_of

pytestmark = pytest.mark.parametrize("settings", ["postgres"], indirect=True)
FILTER = {"sex": "female", "age": {"min": 50}, "diagnoses": {"none": ["icd10cm:N18"]}}
FILTER |= {"observations": {"loinc:2160-0": {"min": 0.9}}, "history": {"diagnoses": {"none": ["icd10cm:I48"]}}}


@pytest.fixture
def urls(shards):
    made = [shard.new_database() for shard in shards]
    yield made
    for shard, url in zip(shards, made, strict=True):
        shard.drop_database(url)


@pytest.fixture
def rig(settings, records, model, other_model, tmp_path):
    exact = settings.model_copy(update={"exact_shards": True})
    with closing(Rig(exact, records, [model, other_model], tmp_path)) as rig:
        yield rig


def attach(rig, urls):
    arguments = ["cluster", "init", *(word for url in urls for word in ("--shard", url))]
    result = CliRunner().invoke(cli, arguments, env=rig.settings.environment(), catch_exceptions=False)
    assert result.stdout == f"Attached {len(urls)} shards.\n"


def rows_on(url):
    """The number of rows in each of a shard's tables."""
    with psycopg.connect(url) as shard:
        tables = shard.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return [shard.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for (table,) in tables]


def answers(rig, http=None):
    queries = [*rig.records[:2], rig.records[2] | {"diagnoses_ranked": False}]
    return [rig.retrieve(record, http, k=50, **more) for record in queries for more in ({}, {"filter": FILTER})]


def test_shards_give_the_same_answers_and_can_be_added_and_removed(rig, urls, records):
    before = answers(rig)
    for used in (urls[:1], urls, urls[1:]):
        attach(rig, used)
        assert answers(rig, rig.worker()) == before
        counts = [rows_on(url) for url in urls]
        assert [len(tables) for tables in counts] == [url in used for url in urls]
        assert sum(map(sum, counts)) == len(records)
    assert not list(snapshots.root(rig.service).iterdir())
    for approximate, exact in zip(answers(rig, rig.worker(exact_shards=False)), before, strict=True):
        assert (approximate["neighbors"][:3], approximate["cohort"]) == (exact["neighbors"][:3], exact["cohort"])


def test_each_shard_finds_its_own_top_rows_in_parallel(rig, urls):
    attach(rig, urls)
    snapshot = sharding.open_snapshot(rig.service, rig.worker().app.state.follower.serving().snapshot.place)
    where = Where(((1, 2), ((5, 9),)), (3,), ((0, 1, np.inf),), -4, (Quorum({7: 2, 8: 3}, 3),))
    query = prepare(np.zeros(snapshot.widths[0], np.uint8), snapshot.widths[0]).narrowed(where, snapshot.widths[1])
    for exact in (True, False):
        plan = [line for (line,) in snapshot.run(f"EXPLAIN VERBOSE {snapshot.statement(query, {0: 9, 1: 9}, exact)}")]
        assert sum("Async Foreign Scan" in line for line in plan) == 2, plan
        assert sum("Remote SQL" in line and "&&" in line and "LIMIT" in line for line in plan) == 2


def test_random_operations(rig, urls):
    attach(rig, urls)
    assert machine.random_operations(rig, 2, counted=False)


def test_a_compaction_can_be_repeated_after_a_crash_and_erasure_reaches_the_shards(rig, urls, records, monkeypatch):
    attach(rig, urls)
    rig.http = rig.worker()
    rig.store(*(copy_of(record, f"new{n}") for n, record in enumerate(records[:9])))
    rig.http.delete(f"/encounters/{records[3]['encounter_id']}")
    before, apply_changes = answers(rig), shard_writing.apply_changes

    def crash(*arguments):
        apply_changes(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shard_writing, "apply_changes", crash)
        snapshots.compact(rig.service)
    assert answers(rig) == answers(rig, rig.worker()) == before
    snapshots.compact(rig.service)
    assert answers(rig) == answers(rig, rig.worker()) == before
    assert sum(rows_on(url)[0] for url in urls) == len(records) + 9 - 1


def test_a_large_load_goes_to_the_shards_unseen_and_not_into_workers(rig, urls, records):
    attach(rig, urls)
    worker = rig.worker(fold_after=5)
    rig.retrieve(records[0], worker)
    rig.service = Service(rig.settings.model_copy(update={"fold_after": 5}))
    rig.load([copy_of(record, f"new{n}", tags={"new": "yes"}) for n, record in enumerate(records[:20])])
    assert len(rig.found(records[0], worker, k=100, filter={"tags": {"new": ["yes"]}})) == 20
    assert worker.app.state.follower.serving().index.changes == 0
    snapshots.compact(rig.service)
    assert sum(rows_on(url)[0] for url in urls) == len(records) + 20


def test_a_shard_that_is_down_or_lost_gives_503_until_it_is_back(rig, shards, urls, records, model):
    attach(rig, urls)
    rig.http = rig.worker()
    before = answers(rig)

    def statuses():
        query = {"encounter": records[0]}
        return [reply.status_code for reply in (rig.http.post("/retrieve", json=query), rig.http.get("/readyz"))]

    shards[1].stop()
    try:
        assert statuses() == [503, 503]
        assert rig.http.post("/predict", json={"history": records[:1]}).is_success
    finally:
        shards[1].start()
    assert answers(rig) == before
    with psycopg.connect(urls[0], autocommit=True) as lost:
        lost.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    assert statuses() == [503, 503]
    rig.activate(model)
    assert answers(rig) == before


def test_a_restored_copy_leaves_the_original_s_shards_alone_until_it_is_given_them(
    rig, urls, postgres, records, model, tmp_path
):
    attach(rig, urls[:1])
    restored = postgres.new_database()
    subprocess.run([postgres.programs / "pg_dump", "-Fc", "-f", tmp_path / "d", rig.settings.database_url], check=True)
    subprocess.run([postgres.programs / "pg_restore", "-d", restored, tmp_path / "d"], check=True)
    rig.activate(model)
    before = answers(rig)
    with closing(Site(rig.settings.model_copy(update={"database_url": restored, "home": tmp_path}), "copy")) as copy:
        assert copy.http.post("/retrieve", json={"encounter": records[0]}).status_code == 503
        copy.http.delete(f"/patients/{before[0]['neighbors'][0]['patient_id']}")
        for change in (lambda: snapshots.compact(copy.service), lambda: copy.activate(model)):
            with pytest.raises(NearcaseError, match="cluster init"):
                change()
        attach(copy, urls[1:])
        assert copy.found(records[0])
        assert answers(rig, rig.worker()) == before
        attach(copy, urls[:1])
        assert copy.found(records[0])


def test_shards_that_are_ahead_of_the_main_database_are_not_served(rig, urls, records, model):
    attach(rig, urls)
    before, compaction = answers(rig), rig.worker().app.state.follower.serving().snapshot.place
    with psycopg.connect(urls[0]) as shard:
        shard.execute(f"COMMENT ON TABLE {compaction.generation} IS '1'")  # a write that the main database never had
    worker = rig.worker()
    assert worker.post("/retrieve", json={"encounter": records[0]}).status_code == 503
    rig.activate(model)
    assert answers(rig, worker) == before


def test_bad_shards_are_refused(rig, urls):
    for given, cause in [
        (["secret"], "Expected"),
        ([urls[0], f"{urls[0]}?sslmode=disable"], "same"),
        ([urls[0] + "x"], "exist"),
    ]:
        with pytest.raises(NearcaseError, match=cause):
            attach(rig, given)
    assert rig.found(rig.records[0])
