import shutil

import pytest

from app.indexing import maintenance, reindex, snapshots
from app.query.rank import rank
from app.query.readiness import warm_up
from app.service import Service
from app.store import jobs
from app.training import catalog
from tests.support.servers import wait_for
from tests.support.site import anonymous, copy_of

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def folders(site):
    return sorted(snapshots.root(site.service).iterdir())


def test_the_route_switches_models_in_the_background_one_at_a_time(site, records, model, other_model):
    catalog.add(site.service, other_model)
    assert site.http.post("/admin/reindex", json={"model": "m-none"}).status_code == 404
    started = site.http.post("/admin/reindex", json={"model": other_model.id})
    assert started.status_code == 202
    assert site.worker().post("/admin/reindex", json={}).json()["code"] == "reindex_running"
    assert site.retrieve(records[0])["model"] == model.id

    def ended():
        job = site.http.get(f"/admin/jobs/{started.json()['job']}").json()
        return job if job["state"] != "running" else None

    assert wait_for(ended).items() >= {"state": "done", "progress": 1, "error": None}.items()
    assert site.retrieve(records[0])["model"] == other_model.id
    first = site.http.get("/admin/models?limit=1").json()
    second = site.http.get(f"/admin/models?limit=1&cursor={first['next']}").json()
    listed = [(item["id"], item["active"]) for item in first["items"] + second["items"]]
    assert (listed, second["next"]) == ([(other_model.id, True), (model.id, False)], None)


def test_writes_and_deletes_during_a_reindex_reach_the_new_index(site, records, other_model):
    catalog.add(site.service, other_model)
    added, removed = [], []

    def meanwhile(_):
        added.append(copy_of(records[0], f"during{len(added)}", tags={"when": "during"}))
        site.store(added[-1])
        removed.append(records[len(added)]["encounter_id"])
        site.http.delete(f"/encounters/{removed[-1]}")

    reindex.activate(site.service, other_model.id, meanwhile)
    assert len(added) >= 2
    for worker in (site.http, site.worker()):
        found = site.found(anonymous(records[0]), worker, filter={"tags": {"when": ["during"]}})
        assert sorted(found) == [record["encounter_id"] for record in added]
        assert len(worker.app.state.follower.serving().index) == len(records) + len(added) - len(removed)


def test_a_job_whose_process_died_is_reported_failed(site, model):
    job = jobs.create(site.service.database, model.id)
    assert "interrupted" in site.http.get(f"/admin/jobs/{job}").json()["error"]


@embedded
@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "all"])
def test_a_harmed_snapshot_is_rebuilt_with_the_same_answers(site, records, harm):
    before = site.retrieve(records[0], k=100)
    [folder] = folders(site)
    for name in [path.name for path in folder.iterdir()]:
        [folder] = folders(site)
        data = (folder / name).read_bytes()
        (folder / name).unlink()
        if harm == "all":
            shutil.rmtree(folder.parent)
        elif harm != "delete":
            middle = len(data) // 2
            (folder / name).write_bytes(
                data[:middle] + (bytes([data[middle] ^ 1]) + data[middle + 1 :]) * (harm == "flip")
            )
        assert site.retrieve(records[0], site.worker(), k=100) == before


@embedded
def test_a_snapshot_from_another_model_or_database_is_never_served(site, records, model, other_model, tmp_path):
    before = site.retrieve(records[0], k=100)
    [own] = folders(site)
    stranger = type(site)(site.settings.model_copy(update={"home": tmp_path / "other"}))
    stranger.load(records[::-2])
    for foreign in (model, other_model):
        stranger.activate(foreign)
        [folder] = folders(stranger)
        for name in (folder.name, own.name):
            shutil.rmtree(own.parent)
            shutil.copytree(folder, own.with_name(name))
            assert site.retrieve(records[0], site.worker(), k=100) == before
    stranger.close()


def test_changes_are_folded_into_the_snapshot(site, records):
    worker = site.worker(fold_after=5)
    follower = worker.app.state.follower
    follower.serving()
    for n in range(6):
        site.store(copy_of(records[n], f"new{n}"))
    before = site.retrieve(records[0], worker)
    assert follower.serving().index.changes == 6
    maintenance.maintain_once(follower)
    maintenance.maintain_once(follower)
    assert follower.serving().index.changes == 0
    assert len(folders(site)) == 1
    assert site.retrieve(records[0], worker) == before


def test_a_large_load_arrives_already_indexed(site, records):
    site.service = Service(site.settings.model_copy(update={"fold_after": 5}))
    worker = site.worker(fold_after=5)
    site.retrieve(records[0], worker)
    site.load([copy_of(record, f"new{n}") for n, record in enumerate(records[:20])])
    assert site.retrieve(records[0], worker) == site.retrieve(records[0])
    index = worker.app.state.follower.serving().index
    assert (len(index), index.changes) == (len(records) + 20, 0)


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_replica_with_a_home_of_its_own_follows(site, records, other_model, tmp_path):
    replica = site.worker(home=tmp_path / "replica")
    for step in (lambda: None, lambda: site.store(copy_of(records[0], "new")), lambda: site.activate(other_model)):
        step()
        assert site.retrieve(records[0], replica) == site.retrieve(records[0])


@embedded
def test_a_worker_warms_up_with_no_encounter_stored(empty, model, monkeypatch):
    empty.activate(model)
    ranked = []
    monkeypatch.setattr("app.query.retrieve.rank", lambda *arguments: ranked.append(rank(*arguments)) or ranked[-1])
    assert warm_up(empty.http.app.state.follower) == model.id
    assert len(ranked) == 1


@embedded
def test_after_a_reindex_an_erased_patient_is_in_no_file(site, records, model):
    def marked(n):
        facts = {"diagnoses": [f"local:zq{n}x"], "observations": {f"zq{n}x": f"zq{n}x" * (1 + n % 7 * 20)}}
        return copy_of(records[n], f"erased{n}", **facts, outcomes={f"zq{n}x": 1}, tags={"t": f"zq{n}x"})

    for start in range(0, 200, 20):  # between other rows, so that pages split and merge
        site.store(*map(marked, range(start, start + 20)), *records[start : start + 20])
    site.activate(model)
    site.retrieve(records[0])

    def files_with(text):
        files = (path for path in site.settings.home.rglob("*") if path.is_file())
        return {path.name for path in files if text in path.read_bytes()}

    assert files_with(b"zq199x")
    for n in range(200):
        assert site.http.delete(f"/patients/erased{n}").status_code == 204
    site.activate(model)
    assert not any(files_with(f"zq{n}x".encode()) for n in range(0, 200, 3))
    assert all(name.startswith("audit.db") for name in files_with(b"erased1"))
