import errno
import gc
import os
import shutil
import stat
from dataclasses import replace
from pathlib import Path

import faiss
import numpy as np
import pytest

from index import clustering
from index.kernels.scan_cpu import make_plan
from index.query import prepare
from index.rows import concatenate
from index.search import Index
from index.snapshot import DamagedSnapshot, Snapshot, write_snapshot
from index.where import Where

FILES = ["manifest", "arrays", "codes.faiss"]


@pytest.fixture
def rows(make_rows):
    return make_rows(1200)


@pytest.fixture
def folder(tmp_path, rows):
    write_snapshot(tmp_path / "m-1-r7", [rows])
    return tmp_path / "m-1-r7"


def test_chunks_in_any_order_give_the_same_answers(tmp_path, make_rows, check):
    chunks = [make_rows(count, seed=count, first_id=10 * count) for count in (3000, 0, 1, 700)]
    for name, order in (("forwards", chunks), ("backwards", chunks[::-1])):
        write_snapshot(tmp_path / name, iter(order))
        index = Index(Snapshot.open(tmp_path / name))
        check(index, concatenate(chunks), chunks[2].codes[0], 400, Where(any_of=((0, 120),), ranges=((0, 10, 70),)))


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", ["missing", "empty", "cut", "longer", 0, 0.5, 1])
def test_damage_is_noticed(folder, name, damage):
    path = folder / name
    content = bytearray(path.read_bytes())
    if damage == "missing":
        path.unlink()
    elif isinstance(damage, str):
        path.write_bytes({"empty": b"", "cut": content[:-1], "longer": content + b"\0"}[damage])
    else:
        content[int(damage * (len(content) - 1))] ^= 1
        path.write_bytes(content)
    with pytest.raises(DamagedSnapshot):
        Snapshot.open(folder)


def test_a_snapshot_under_another_name_or_absent_is_refused(folder):
    other = folder.rename(folder.with_name("m-2-r7"))
    for path in (other, folder):
        with pytest.raises(DamagedSnapshot):
            Snapshot.open(path)


def test_writing_again_replaces_a_damaged_snapshot(folder, rows):
    (folder / "arrays").unlink()
    write_snapshot(folder, [rows])
    assert len(Snapshot.open(folder)) == len(rows)
    assert list(folder.parent.iterdir()) == [folder]


def test_an_open_snapshot_outlives_its_folder(folder, rows, make_rows, check):
    index = Index(Snapshot.open(folder)).apply(make_rows(0), rows.ids[:1])
    shutil.rmtree(folder)
    gc.collect()
    check(index, rows.keep(np.arange(len(rows)) > 0), rows.codes[0], 100, Where())


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_every_array_lies_in_a_mapped_file(folder):
    snapshot = Snapshot.open(folder)
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line]
    spans = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    for array in (*snapshot.blocks, *snapshot.postings, *snapshot.directory):
        assert not array.size or any(array.ctypes.data in span for span in spans)


def test_only_the_owner_can_read_it(folder):
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == dict.fromkeys(FILES, 0o600)


def test_a_full_disk_leaves_the_old_snapshot_and_nothing_else(folder, rows, make_rows, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_snapshot(folder, [make_rows(5)])
    assert list(folder.parent.iterdir()) == [folder]
    assert len(Snapshot.open(folder)) == len(rows)


def test_missing_or_mixed_chunks_leave_nothing(tmp_path, make_rows):
    for chunks in ([], [make_rows(5, 8), make_rows(5, 16)]):
        with pytest.raises(ValueError, match="chunk"):
            write_snapshot(tmp_path / "one", chunks)
    assert not list(tmp_path.iterdir())


def test_a_row_takes_at_most_400_bytes(tmp_path, make_rows):
    count = 30_000
    terms = np.random.default_rng(0).integers(0, [2, 10, 50, 50, 200, 200, 1000, 1000, 5000, count], (count, 10))
    terms += np.arange(10) << 32
    rows = replace(make_rows(count, width=480), terms=terms.ravel(), term_counts=np.full(count, 10))
    write_snapshot(tmp_path / "one", [rows])
    assert sum(path.stat().st_size for path in (tmp_path / "one").iterdir()) <= 400 * count


@pytest.mark.parametrize("branches", [512, 4])
def test_clustering_lets_most_blocks_be_skipped(tmp_path, make_rows, check, monkeypatch, branches):
    monkeypatch.setattr(clustering, "_BRANCHES", branches)
    rows = make_rows(60_000, noise=0.03)
    write_snapshot(tmp_path / "one", [rows])
    snapshot = Snapshot.open(tmp_path / "one")
    reach = check(Index(snapshot), rows, rows.codes[0], 200, Where()).distances[-1]
    floors = make_plan(snapshot.blocks, prepare(rows.codes[0], rows.widths[0]).words)[1, : len(rows) // 512]
    assert (floors <= reach).mean() < 0.5


@pytest.mark.parametrize("code_bytes", [5, 8, 16, 32])
def test_blocks_that_are_ruled_out_by_a_few_planes_lose_no_row(make_rows, check, tmp_path, code_bytes):
    """Some bits are much noisier than others, and the queries lie between the clusters."""
    rows = make_rows(30_000, code_bytes, noise=np.linspace(0, 0.45, 8 * code_bytes))
    write_snapshot(tmp_path / "one", [rows])
    index = Index(Snapshot.open(tmp_path / "one"))
    for seed, noise in enumerate(np.linspace(0, 0.5, 30)):
        check(index, rows, make_rows(1, code_bytes, seed, noise=noise).codes[0], [1, 30, 900][seed % 3], Where())


def test_clustering_ends_when_all_codes_are_the_same(monkeypatch):
    monkeypatch.setattr(clustering, "_BRANCHES", 2)
    order, centres = clustering.arrange(np.full((20_000, 2), 7, np.uint8), "cpu")
    assert sorted(order) == list(range(20_000))
    assert (centres[:-1] == 7).all()


def test_clustering_is_quiet_and_leaves_the_thread_count_alone(capfd, make_rows):
    threads = faiss.omp_get_max_threads()
    clustering.arrange(make_rows(5000).codes, "cuda")
    assert faiss.omp_get_max_threads() == threads
    assert capfd.readouterr() == ("", "")


def test_more_rows_than_are_laid_out_at_once(tmp_path, make_rows, check):
    rows = make_rows(140_000, 6)
    write_snapshot(tmp_path / "one", [rows])
    index = Index(Snapshot.open(tmp_path / "one"))
    where = Where(any_of=((0,), (12, *range(100, 900))), none_of=(13,), ranges=((0, 20, 70), (1, 1.1e9, 1.9e9)))
    for n in (50, 140_000):
        check(index, rows, rows.codes[0], n, where)
