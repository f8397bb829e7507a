from urllib.parse import quote

import pytest

from app.ingest import load
from app.ingest.delete import delete
from app.store import concepts, revisions, writing
from app.store.tables import encodings, encounters
from ehr.errors import NearcaseError
from ehr.terminology.trees import Concept
from tests.support.site import anonymous, copy_of

NEW = {"age": 33.5, "sex": "male", "diagnoses": ["icd10cm:I10", "icd10cm:J45.909", "icd10cm:N18.4"]}


def rows_in(site, table):
    with site.service.database.connected() as connection:
        return len(connection.execute(table.select()).all())


def test_a_write_is_found_at_once_by_every_worker_and_after_a_restart(site):
    other = site.worker()
    assert "new-1" not in site.found(NEW, other)
    assert site.store(copy_of(NEW, "new")) == {"stored": 1, "warnings": []}
    for worker in (site.http, other, site.worker()):
        assert site.found(NEW, worker)[0] == "new-1"


def test_an_id_stored_twice_is_one_record_the_later(site):
    assert site.store(copy_of(NEW, "new", age=1), copy_of(NEW, "new", age=2))["stored"] == 1
    site.store(copy_of(NEW, "new", age=3))
    assert site.http.get("/patients/new").json() == [copy_of(NEW, "new", age=3)]
    assert site.found(NEW, filter={"age": {"max": 2}}) == []


def test_another_patient_s_id_is_refused_whole_until_it_is_deleted(empty):
    first, rival = copy_of(NEW, "north", "1"), copy_of(NEW, "south", "1")
    empty.store(first)
    for batch in ([copy_of(NEW, "fine"), rival], [copy_of(NEW, "a", "2"), copy_of(NEW, "b", "2")]):
        reply = empty.http.post("/encounters", json=batch)
        assert (reply.status_code, reply.json()["field"]) == (409, "[1].encounter_id")
    assert rows_in(empty, encounters) == 1
    assert empty.http.get("/encounters/1").json() == first
    assert empty.http.delete("/encounters/1").status_code == 204
    empty.store(rival)


def test_one_bad_record_stores_nothing(empty):
    reply = empty.http.post("/encounters", json=[copy_of(NEW, "a"), copy_of(NEW, "b", age=-1)])
    assert (reply.status_code, reply.json()["field"]) == (422, "[1].age")
    assert empty.http.get("/patients/a").status_code == 404
    assert empty.store() == {"stored": 0, "warnings": []}


def test_a_slip_in_an_icd_code_is_stored_with_a_warning(empty):
    warnings = empty.store(copy_of(NEW, "a", diagnoses=["icd10cm:I10.77", "local:x"]))["warnings"]
    assert [(warning["code"], warning["items"]) for warning in warnings] == [("unknown_codes", ["icd10cm:I10.77"])]


def test_any_id_can_be_stored_read_and_deleted(empty):
    wide = "".join(chr(0x20000 + n * 37) for n in range(1_000))
    ids = ["a", "a\n", "a/b", "/a", "a/", "a b", "100%", "007", "1234567890123456789", "'; --", "?#", wide]
    empty.store(*(copy_of(NEW, name, name, procedures=[f"x:{wide[:998]}"]) for name in ids))
    for name in ids[::-1]:
        path = quote(name, safe="")
        assert empty.http.get(f"/encounters/{path}").json()["encounter_id"] == name
        assert [record["patient_id"] for record in empty.http.get(f"/patients/{path}").json()] == [name]
        assert [empty.http.delete(f"/patients/{path}").status_code for _ in range(2)] == [204, 404]
    assert empty.http.get("/patients/a%00").status_code == 422


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize("value", [b"NaN", b"1e999", rb'"\ud800"', rb'"\u0000"', b'"\xff"', b"[" * 5_000, b"{"])
def test_hostile_json_gets_422(empty, value):
    body = b'[{"patient_id": "secret", "encounter_id": "e", "observations": {"a": %s}}]' % value
    reply = empty.http.post("/encounters", content=body)
    assert reply.status_code == 422
    assert "secret" not in reply.text


def test_a_patient_s_encounters_come_in_time_order(empty):
    starts = ["2024-03-14T12:00:00+09:00", "2024-03-14T04:00:00", "2024-05-01"]
    empty.store(*(copy_of(NEW, "p", f"e{n}", start=starts[n]) for n in (2, 1, 0)))
    assert [record["start"] for record in empty.http.get("/patients/p").json()] == starts


def test_a_delete_holds_through_restart_reindex_and_rollback(site, records, model, other_model):
    gone, query = records[0], anonymous(records[0])
    site.activate(other_model)
    assert gone["encounter_id"] in site.found(query)
    assert site.http.delete(f"/patients/{gone['patient_id']}").status_code == 204
    for step in (lambda: None, lambda: site.activate(other_model), lambda: site.activate(model)):
        step()
        for worker in (site.http, site.worker()):
            answer = site.retrieve(query, worker, k=100, cohort=1000)
            assert gone["patient_id"] not in {neighbor["patient_id"] for neighbor in answer["neighbors"]}
            assert site.retrieve({"age": 60}, worker, cohort=1000)["cohort"]["size"] == 249
    assert rows_in(site, encodings) == 2 * rows_in(site, encounters)


def test_a_query_outruns_a_delete_of_its_neighbor(site, records, monkeypatch):
    nearest = site.found(anonymous(records[0]))[0]
    follower = site.http.app.state.follower
    before = follower.serving()
    delete(site.service, "encounter_id", nearest)
    answers = iter([before])
    monkeypatch.setattr(follower, "if_current", lambda: next(answers, None))
    found = site.found(anonymous(records[0]))
    assert len(found) == 10
    assert nearest not in found


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(load, "BATCH", 4)


def test_a_load_is_unseen_until_it_ends_and_holds_up_no_query_or_write(site, small_batches):
    batch = [copy_of(NEW, f"load{n}", tags={"from": "load"}) for n in range(10)]
    site.store(copy_of(NEW, "load0", age=1), copy_of(NEW, "load1", age=1))

    def meanwhile(_):
        assert site.found(NEW, filter={"tags": {"from": ["load"]}}) == []
        assert site.http.get("/patients/load2").status_code == 404
        site.store(copy_of(NEW, "load3", age=2), copy_of(NEW, "side"))
        site.http.delete("/patients/load1")

    site.load([*batch, batch[5]], meanwhile)
    assert len(site.found(NEW, k=100, filter={"tags": {"from": ["load"]}})) == 8
    assert site.http.get("/patients/load1").status_code == 404
    assert site.http.get("/patients/load3").json() == [copy_of(NEW, "load3", age=2)]
    assert all(site.http.get(f"/patients/load{n}").json() == [batch[n]] for n in (0, 2, *range(4, 10)))
    assert site.http.app.state.follower.serving().population.encounters == rows_in(site, encounters)


def test_a_load_that_fails_stores_nothing(empty, small_batches):
    batch = [copy_of(NEW, f"load{n}") for n in range(10)]
    with pytest.raises(NearcaseError, match=r"row 11: .* another patient"):
        empty.load([*batch, copy_of(NEW, "rival", "load0-1")])
    assert rows_in(empty, encounters) == 0
    with pytest.raises(NearcaseError, match="another patient"):
        empty.load(batch[:8], lambda _: empty.store(copy_of(NEW, "rival", "load3-1")))
    assert rows_in(empty, encounters) == 1


def test_a_load_whose_rows_were_cleared_away_is_not_published_in_part(empty, small_batches):
    with pytest.raises(NearcaseError, match="stored nothing"):
        empty.load(
            [copy_of(NEW, f"load{n}") for n in range(6)], lambda _: writing.discard_drafts(empty.service.database)
        )
    assert revisions.current(empty.service.database).revision == 0


def test_added_terminology_regroups_the_cohort_and_widens_filters(site):
    site.store(*(copy_of(NEW, f"n{n}", medications=[f"ndc:{n}", "ndc:0"], tags={"t": "y"}) for n in range(13)))
    concepts.add(site.service.database, [Concept(f"ndc:{n}", maps_to="atc:V03AB01") for n in range(13)])
    concepts.add(site.service.database, [Concept("atc:V03AB", "Antidotes"), Concept("ndc:0", "A package")])
    [item] = site.retrieve(NEW, filter={"medications": {"any": ["atc:V03AB"]}})["cohort"]["medications"]
    assert (item["code"], item["title"], item["count"]) == ("atc:V03AB", "Antidotes", 13)
    assert item["overall"] == 13 / rows_in(site, encounters)
