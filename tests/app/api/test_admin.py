import threading

import pytest

from app.api import lanes
from app.indexing import background, catching_up, reindex, snapshots
from app.store import revisions
from app.training import catalog
from ehr.errors import NearcaseError
from tests.support.servers import wait_for
from tests.support.site import copy_of


def ended(site):
    wait_for(lambda: site.http.get("/admin/jobs/latest").json()["state"] != "running")
    with reindex.alone(site.service.database):
        return site.http.get("/admin/jobs").json()["items"]


def test_a_stale_page_cannot_roll_back_and_a_failed_switch_is_recorded(site, model, other_model, monkeypatch):
    def fail(*_, **__):
        raise NearcaseError("reindex_failed", "No room")

    monkeypatch.setattr(background, "_in_child", fail)
    catalog.add(site.service, other_model)
    stale = site.http.post("/admin/reindex", json={"model": other_model.id, "if_active": other_model.id})
    assert (stale.status_code, stale.json()["code"]) == (409, "model_changed")
    job = site.http.post("/admin/reindex", json={"model": other_model.id, "if_active": model.id}).json()["job"]
    failed, first = ended(site)
    assert (failed["id"], failed["state"], failed["error"], first["state"]) == (job, "failed", "No room", "done")
    assert failed["started"] > first["started"]
    entries = [own for own in site.http.get("/admin/audit").json()["items"] if own["action"] == "POST /admin/reindex"]
    assert sorted(entry["outcome"] for entry in entries) == ["model_changed", "reindex_failed", "started"]


def test_a_write_gives_up_on_a_stalled_writer_while_reads_go_on(site, records, monkeypatch):
    monkeypatch.setattr(lanes, "WAIT", 0.1)
    with site.service.database.writing() as connection:
        revisions.locked(connection)
        reply = site.http.post("/encounters", json=[copy_of(records[0], "new")])
        assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "busy", "1")
        assert site.found(records[0]) and site.http.get("/readyz").is_success
    site.store(copy_of(records[0], "new"))


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_read_only_database_is_not_ready(site, records, postgres):
    assert site.http.get("/readyz").is_success
    assert site.http.get("/admin/audit").json()["items"] == []
    name = site.settings.database_url.rpartition("/")[2]
    postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    site.http.app.state.service.store.close()
    replies = site.http.get("/readyz"), site.http.post("/retrieve", json={"encounter": records[0]})
    assert [reply.status_code for reply in replies] == [503, 503]


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_a_replica_that_builds_its_snapshot_is_not_ready(site, records, other_model, tmp_path, monkeypatch):
    monkeypatch.setattr(catching_up, "NOT_READY_AFTER", 0.05)
    monkeypatch.setattr(catching_up, "QUERIES_WAIT", 0.1)
    monkeypatch.setattr("app.indexing.maintenance.INTERVAL", 1_000)
    go_on, compact = threading.Event(), snapshots.compact
    with site.worker(home=tmp_path / "replica") as replica:
        assert replica.get("/readyz").is_success
        site.activate(other_model)
        monkeypatch.setattr(snapshots, "compact", lambda *given: (go_on.wait(60), compact(*given)))
        try:
            assert replica.get("/readyz").json()["code"] == "not_ready"
            assert "nearcase_catching_up 1.0" in replica.get("/metrics").text
            assert replica.post("/retrieve", json={"encounter": records[0]}).json()["code"] == "not_ready"
        finally:
            go_on.set()
        wait_for(lambda: replica.get("/readyz").is_success)
        assert site.retrieve(records[0], replica)["model"] == other_model.id
