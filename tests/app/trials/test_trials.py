"""Short forms of `benchmarks.trials`. Each trial makes its own assertions."""

import subprocess
from contextlib import ExitStack, closing

import pytest

from benchmarks.trials import callers, inputs, kills, machine, outages, replicas, switches
from benchmarks.trials.rig import Rig

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("settings", ["postgres"], indirect=True)


@pytest.fixture
def rig(settings, records, model, other_model, tmp_path, monkeypatch):
    monkeypatch.setattr("benchmarks.trials.rig.PAUSE", 0.15)  # a heavier load starves the low-priority builds
    with closing(Rig(settings, records, [model, other_model], tmp_path)) as rig:
        yield rig


@embedded
def test_kills(rig):
    assert kills.kills(rig, 2)


@on_postgres
def test_switches_on_two_workers(rig):
    assert switches.switches(rig, 1)


@on_postgres
def test_a_replica_stays_ready(rig, monkeypatch):
    monkeypatch.setattr("app.indexing.replicas.MIN_ROWS", 0)
    assert replicas.stay_ready(rig, 0, servers=1)


@on_postgres
def test_postgres_stopped(rig, postgres):
    assert outages.postgres_stopped(rig, postgres)


@embedded
def test_redis_stopped(rig, redis):
    assert outages.redis_stopped(rig, redis)


def test_disk_full(records, model, tmp_path):
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(outages.small_disk(tmp_path / "disk", 64))
        except subprocess.CalledProcessError:
            pytest.skip("needs the right to mount a small tmpfs")
        assert outages.disk_full(records, [model], tmp_path, disk)


@embedded
def test_snapshot_lost(rig):
    assert outages.snapshot_lost(rig)


@embedded
def test_backup_under_writes(rig):
    assert outages.backup_under_writes(rig)


def test_killed_commands(rig):
    assert outages.killed_commands(rig)


def test_bad_callers(rig):
    assert callers.bad_callers(rig, 10)


@on_postgres
def test_pg_dump(rig, postgres):
    assert outages.dump_and_restore(rig, postgres)


def test_random_operations(rig):
    assert machine.random_operations(rig, 2)


@embedded
def test_generated_requests(rig):
    assert inputs.fuzz(rig, 5)


@embedded
def test_limits(rig):
    assert inputs.limits(rig)
