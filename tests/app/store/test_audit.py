import random

import pytest
from sqlalchemy import func, select

from app.store import audit, audit_index, audit_search
from app.store.audit import Event
from app.store.audit_search import Wanted
from app.store.audit_tables import pending_entries


def outcomes(store):
    return [(item["action"], item["outcome"]) for item in audit_search.entries(store.audit, Wanted())][::-1]


def test_an_entry_commits_with_its_change_and_reaches_the_trail_once(empty):
    store = empty.service.store
    done, undone, killed = (Event(name, request_id=name) for name in ("done", "undone", "killed"))
    for event in (done, killed):
        with store.records.writing() as connection:
            audit.commit_with(connection, event)
    audit.conclude(store, done)
    with pytest.raises(KeyError), store.records.writing() as connection:
        audit.commit_with(connection, undone)
        raise KeyError
    undone.outcome = "failed"
    audit.conclude(store, undone)
    audit.settle(store)
    assert outcomes(store) == [("done", "ok"), ("undone", "failed"), ("killed", "ok")]
    with store.records.connected() as connection:
        assert connection.scalar(select(func.count()).select_from(pending_entries)) == 0


def test_an_indexed_search_finds_what_reading_everything_finds(empty, monkeypatch):
    database, draw = empty.service.store.audit, random.Random(0)
    monkeypatch.setattr(audit_index, "SEGMENT", 16)
    monkeypatch.setattr(audit_index, "SEGMENT_TEXT", 3_000)
    monkeypatch.setattr(audit_search, "_ROWS", 7)
    monkeypatch.setattr(audit_search, "_SEGMENTS", 3)
    ids = ["a", "A", "ab", 'x"a', "b\na", "007", "7", "é" * 900, "é" * 900 + "x"]
    with monkeypatch.context() as patched:
        for number in range(300):
            at = 1_000 + number + draw.randrange(20)
            patched.setattr(audit.time, "time", lambda at=at: at)
            event = Event("read", draw.choice("xy"), patients=draw.sample(ids, draw.randrange(3)))
            audit.record(database, event, flush=False)
    everything = list(audit_search.entries(database, Wanted()))
    while audit_index.index_segment(database):
        pass
    with database.connected() as connection:
        assert 284 < audit_index.indexed_until(connection) <= 300
    for patient in (None, *ids):
        for actor, since, until in ((None, None, None), ("x", 1_100, 1_200)):
            wanted, found, cursor = Wanted(patient, actor, since, until), [], ""
            while cursor is not None:
                page = audit_search.search(database, wanted, 25, cursor)
                found, cursor = found + [item["id"] for item in page["items"]], page["next"]
            period = since and (audit_search.iso_time(since), audit_search.iso_time(until))
            assert found == [
                item["id"]
                for item in everything
                if patient in (None, *item["patients"])
                and actor in (None, item["actor"])
                and (not period or period[0] <= item["at"] < period[1])
            ]


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_an_entry_that_commits_late_is_not_missed_by_the_index(empty, monkeypatch):
    database = empty.service.store.audit
    monkeypatch.setattr(audit_index, "SEGMENT", 2)
    with database.writing() as slow:
        slow.execute(audit.audit.insert().values(at=0, action="late", outcome="ok", patients=audit.listed(["p"])))
        for _ in range(3):
            audit.record(database, Event("early"))
        assert not audit_index.index_segment(database)
    assert audit_index.index_segment(database)
    assert [item["action"] for item in audit_search.entries(database, Wanted("p"))] == ["late"]
