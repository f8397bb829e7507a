import json
import os
import re
from pathlib import Path

import pytest
from fastapi.routing import APIRoute

from app.api.guard import Guarded
from app.store import audit, keys
from ehr.errors import NearcaseError
from tests.support.servers import wait_for
from tests.support.site import copy_of

PUBLIC = {"/", "/healthz", "/readyz", "/metrics", "/docs", "/docs/oauth2-redirect", "/cds-services"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def trail(site, **search):
    return site.http.get("/admin/audit", params=search).json()["items"]


def test_every_route_refuses_no_key_a_revoked_key_and_each_wrong_scope(empty):
    database = empty.service.database
    scoped = {scope: keys.create(database, scope, [scope]) for scope in ("query", "write")}
    revoked = keys.create(database, "revoked", ["admin"])
    http = empty.worker(failed_sign_ins_per_minute=1_000)
    assert http.get("/admin/models", headers=bearer(revoked)).status_code == 200
    keys.revoke(database, "revoked")
    routes = [route for route in http.app.routes if isinstance(route, APIRoute)]
    assert {route.path for route in routes if not isinstance(route, Guarded)} <= PUBLIC
    for route in (route for route in routes if isinstance(route, Guarded)):
        [method], path = route.methods, route.path_format.replace("{id}", "x")
        for header in ("", "Bearer", "Basic abc", "Bearer wrong", f"Bearer {revoked}"):
            reply = http.request(method, path, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer"), path
        writes = method == "DELETE" or (method, path) == ("POST", "/encounters")
        needed = None if re.match("/(admin|cds-services)/", path) else "write" if writes else "query"
        for scope, key in scoped.items():
            refused = http.request(method, path, headers=bearer(key)).status_code in (401, 403)
            assert refused == (scope != needed), (path, scope)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_keys_are_stored_hashed(empty):
    assert not any(empty.key.encode() in path.read_bytes() for path in empty.settings.home.iterdir())
    with pytest.raises(NearcaseError, match="There is a key named admin"):
        keys.create(empty.service.database, "admin", ["query"])


def test_the_trail_says_who_saw_whom_and_can_be_searched_by_patient(site, records, model):
    own = records[0]["patient_id"]
    reply = site.http.post(
        "/retrieve",
        json={"encounter_id": records[0]["encounter_id"], "k": 2},
        headers={"X-Acting-User": "Zoë".encode()},
    )
    shown = [neighbor["patient_id"] for neighbor in reply.json()["neighbors"]]
    [entry] = trail(site, patient_id=shown[1])
    expected = {"actor": "admin", "acting_user": "Zoë", "action": "POST /retrieve", "outcome": "ok", "model": model.id}
    assert entry.items() >= {**expected, "patients": [own, *shown], "request_id": reply.headers["x-request-id"]}.items()
    assert trail(site, actor="Zoë") == [entry]
    assert site.http.get("/admin/audit?patient=x").status_code == 422


def test_a_search_by_patient_is_exact(empty):
    ids = ["a", "A", "ab", 'x"a', "a%", "_", "b\na", 'a",']
    for name in ids:
        empty.store(copy_of({}, name))
    assert [[entry["patients"] for entry in trail(empty, patient_id=name)] for name in ids] == [
        [[name]] for name in ids
    ]


def test_writes_reads_deletes_and_refusals_are_in_the_trail(empty):
    empty.store(copy_of({}, "p"))
    empty.http.get("/encounters/p-1")
    empty.http.get("/patients/p", headers=bearer("wrong"))
    empty.http.delete("/encounters/p-1")
    empty.http.get("/patients/p")
    first = empty.http.get("/admin/audit?limit=3").json()
    entries = first["items"] + trail(empty, cursor=first["next"])
    assert [(entry["actor"], entry["action"], entry["outcome"], entry["patients"]) for entry in entries[::-1]] == [
        ("admin", "POST /encounters", "ok", ["p"]),
        ("admin", "GET /encounters/{id}", "ok", ["p"]),
        (None, "GET /patients/{id}", "unauthorized", []),
        ("admin", "DELETE /encounters/{id}", "ok", ["p"]),
        ("admin", "GET /patients/{id}", "not_found", ["p"]),
    ]


def test_no_answer_leaves_without_its_record(empty, monkeypatch):
    empty.store(copy_of({"age": 77}, "p"))

    def full(*_):
        raise NearcaseError("disk_full", "The disk is full")

    monkeypatch.setattr(audit, "record", full)
    reply = empty.http.get("/patients/p")
    assert (reply.status_code, "77" in reply.text) == (503, False)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_an_entry_is_flushed_before_its_answer_or_for_a_query_just_after(site, records, monkeypatch):
    flushed, fdatasync = [], os.fdatasync
    monkeypatch.setattr(os, "fdatasync", lambda file: (fdatasync(file), flushed.append(Path(file.name).name)))
    site.http.delete(f"/patients/{records[0]['patient_id']}")
    assert flushed == ["audit.db-wal"]
    with site.worker() as running:
        site.retrieve(records[1], running)
        flushed.clear()
        wait_for(lambda: "audit.db-wal" in flushed)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_rate_limits_are_shared_through_redis_and_fall_back_without_it(empty, redis):
    limited = bearer(keys.create(empty.service.database, "limited", ["admin"], "3/hour"))
    workers = [empty.worker(redis_url=redis.url, failed_sign_ins_per_minute=3) for _ in range(2)]

    def statuses(headers, order):
        return [workers[n].get("/admin/models", headers=headers).status_code for n in order]

    assert statuses(limited, [0, 1, 0, 1]) == [200, 200, 200, 429]
    assert 3_000 < int(workers[0].get("/admin/models", headers=limited).headers["retry-after"]) <= 3_600
    assert statuses(bearer("wrong"), [0, 1, 0, 1]) == [401, 401, 401, 429]
    assert statuses({}, [0, 1]) == [200, 200]
    redis.stop()
    assert statuses(limited, [0, 0, 0, 0, 1]) == [200, 200, 200, 429, 200]


def test_logs_and_metrics_hold_no_patient_data(site, records, capsys):
    site.store(copy_of(records[0], "secret", diagnoses=["local:secret"]))
    for path in ("/patients/secret", "/secret", "/admin/audit?patient_id=secret"):
        site.http.get(path)
    site.http.request("SECRET", "/retrieve")
    metrics, log = site.http.get("/metrics").text, capsys.readouterr().err
    assert "secret" not in (metrics + log).lower()
    assert 'nearcase_requests_total{method="GET",route="/patients/{id}",status="200"} 1.0' in metrics
    assert 0 < float(re.search(r"^nearcase_unknown_code_share (.*)", metrics, re.MULTILINE)[1]) < 0.1
    assert all(json.loads(line)["request_id"] for line in log.splitlines())
