import csv
import io
import json
import os
import re
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest

from app.api import trail as refusals
from app.store import audit, keys
from app.store.audit import Event
from ehr.errors import NearcaseError
from tests.support.servers import wait_for
from tests.support.site import copy_of

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def trail(site, **search):
    return site.http.get("/admin/audit", params=search).raise_for_status().json()["items"]


def test_the_trail_says_who_saw_whom_and_can_be_searched_by_patient(site, records, model):
    own, query = records[0]["patient_id"], {"encounter_id": records[0]["encounter_id"], "k": 2, "cohort": 0}
    reply = site.http.post("/retrieve", json=query, headers={"X-Acting-User": "Zoë".encode()})
    shown = [neighbor["patient_id"] for neighbor in reply.json()["neighbors"]]
    [entry] = trail(site, patient_id=shown[1])
    expected = {"actor": "admin", "acting_user": "Zoë", "action": "POST /retrieve", "outcome": "ok", "model": model.id}
    assert entry.items() >= {**expected, "patients": [own, *shown], "request_id": reply.headers["x-request-id"]}.items()
    assert (entry["subjects"], entry["shown"]) == ([own], shown)
    assert trail(site, actor="Zoë") == [entry]
    assert site.http.get("/admin/audit?patient=x").status_code == 422


def test_a_search_by_patient_is_exact(empty):
    ids = ["a", "A", "ab", 'x"a', "a%", "_", "b\na", 'a",']
    for name in ids:
        empty.store(copy_of({}, name))
    for name in ids:
        assert [entry["patients"] for entry in trail(empty, patient_id=name)] == [[name]]


def test_writes_reads_deletes_and_refusals_name_their_patient(empty):
    reader = bearer(keys.create(empty.service.database, "reader", ["query"]))
    empty.store(copy_of({}, "p"))
    empty.http.get("/encounters/p-1")
    empty.http.get("/patients/p", headers=bearer("wrong"))
    empty.http.delete("/encounters/p-1", headers=reader)
    empty.http.post("/retrieve", json={"encounter_id": "p-1"}, headers=bearer("wrong"))
    empty.http.get("/patients/a%00b", headers=bearer("wrong"))
    empty.http.delete("/encounters/p-1")
    empty.http.get("/patients/p")
    first = empty.http.get("/admin/audit?limit=3").json()
    entries = first["items"] + trail(empty, cursor=first["next"])
    assert [(entry["actor"], entry["action"], entry["outcome"], entry["patients"]) for entry in entries[::-1]] == [
        ("admin", "POST /encounters", "ok", ["p"]),
        ("admin", "GET /encounters/{id}", "ok", ["p"]),
        (None, "GET /patients/{id}", "unauthorized", ["p"]),
        ("reader", "DELETE /encounters/{id}", "forbidden", ["p"]),
        (None, "POST /retrieve", "unauthorized", ["p"]),
        (None, "GET /patients/{id}", "unauthorized", []),
        ("admin", "DELETE /encounters/{id}", "ok", ["p"]),
        ("admin", "GET /patients/{id}", "not_found", ["p"]),
    ]


@embedded
def test_a_name_is_kept_whole_however_the_client_encodes_it(empty):
    for sent in ("Dr Müller".encode("latin-1"), "Dr Müller".encode(), b"Dr%20M%C3%BCller", b"%E6%9D%8E"):
        empty.http.get("/admin/models", headers={"X-Acting-User": sent})
    assert [entry["acting_user"] for entry in trail(empty)] == ["李", "Dr Müller", "Dr Müller", "Dr Müller"]
    assert empty.http.get("/admin/models", headers={"X-Acting-User": "x" * 1_001}).status_code == 422


def test_refused_callers_add_a_bounded_number_of_entries_and_the_rest_are_counted(empty, monkeypatch):
    monkeypatch.setattr(refusals, "EACH_CALLER", 4)
    http = empty.worker(failed_sign_ins_per_minute=10)
    statuses = [http.get("/admin/models", headers={"Authorization": ""}).status_code for _ in range(30)]
    assert statuses == [401] * 10 + [429] * 20
    http.app.state.refusals.record_counts(empty.service.store.audit, at_once=True)
    assert [(entry["outcome"], entry["target"]) for entry in trail(empty)[::-1]] == [
        *[("unauthorized", None)] * 4,
        *[("rate_limited", None)] * 3,
        ("unauthorized", "6 requests"),
        ("rate_limited", "17 requests"),
    ]


def test_many_addresses_cannot_pass_the_bound_or_crowd_out_a_named_caller():
    tally = refusals.Refusals()
    listed = [tally.lists(Event("GET /", client=f"10.0.{n // 256}.{n % 256}")) for n in range(2_000)]
    assert sum(listed) == refusals.ALL_CALLERS
    assert tally.lists(Event("GET /", "ward", outcome="forbidden"))


def test_a_privacy_officer_gets_people_parts_dates_and_an_export(empty):
    for person, outcome, parts in [
        ("=Ann", "ok", {"patients": ["007"], "shown": ["q"]}),
        ("=Ann", "ok", {"patients": ["q"], "shown": ["007"], "small_cohort": ["007", "r"], "target": "q-1"}),
        ("Bö", "ok", {"small_cohort": ["007"]}),
        ("Cy", "forbidden", {"patients": ["007"]}),
        ("Di", "ok", {}),
    ]:
        audit.record(empty.service.store.audit, Event("POST /retrieve", "ward", person, outcome=outcome, **parts))
    people = empty.http.get("/admin/audit/people?patient_id=007").json()["items"]
    counts = [[one[name] for name in ("acting_user", "entries", "subject", "shown", "small_cohort")] for one in people]
    assert counts == [["Bö", 1, 0, 0, 1], ["=Ann", 2, 1, 1, 0]]
    [entry] = trail(empty, patient_id="r")
    assert (entry["subjects"], entry["shown"], entry["small_cohort"]) == (["q"], ["007"], ["r"])
    assert len(trail(empty, with_patients=True)) == 4

    at = datetime.fromisoformat(entry["at"])
    later = (at + timedelta(minutes=1)).astimezone(timezone(timedelta(hours=5))).isoformat()
    day, day_before = at.astimezone(UTC).date(), at.date() - timedelta(days=1)
    for period, found in [(f"since={day}&until={day}", 1), (f"until={day_before}", 0), (f"since={later}", 0)]:
        assert len(empty.http.get(f"/admin/audit?patient_id=r&{period}").json()["items"]) == found
    assert empty.http.get("/admin/audit?since=yesterday").status_code == 422

    exported = empty.http.get("/admin/audit/export?patient_id=007")
    rows = list(csv.DictReader(io.StringIO(exported.content.decode("utf-8-sig"))))
    assert [(row["acting_user"], row["target"], row["patient_id"], row["part"]) for row in rows] == [
        ("Cy", "", "007", "subject"),
        ("Bö", "", "007", "small_cohort"),
        ("'=Ann", "", "007", "shown"),
        ("'=Ann", "", "007", "subject"),
    ]
    assert trail(empty, limit=1)[0]["action"] == "GET /admin/audit/export"


def test_no_answer_leaves_without_its_record(empty, monkeypatch):
    empty.store(copy_of({"age": 77}, "p"))

    def full(*_):
        raise NearcaseError("disk_full", "The disk is full")

    monkeypatch.setattr(audit, "record", full)
    reply = empty.http.get("/patients/p")
    assert (reply.status_code, "77" in reply.text) == (503, False)


@embedded
def test_an_entry_is_flushed_before_its_answer_or_for_a_query_just_after(site, records, monkeypatch):
    flushed, fdatasync = [], os.fdatasync
    monkeypatch.setattr(os, "fdatasync", lambda file: (fdatasync(file), flushed.append(Path(file.name).name)))
    site.http.get(f"/patients/{records[0]['patient_id']}")
    assert flushed == ["audit.db-wal"]
    with site.worker() as running:
        site.retrieve(records[1], running)
        flushed.clear()
        wait_for(lambda: "audit.db-wal" in flushed)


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
