"""Loads of facts into a store: nightly feeds, corrections, erasure, and requests that overtake a load."""

from collections import Counter

import orjson
import pytest
from sqlalchemy import func, select

from app.ingest import add, export, load
from app.ingest.load import LoadOptions
from app.store import patients, revisions, statistics
from app.store.tables import chart_names, charts, encounters
from ehr.errors import NearcaseError
from ehr.follow_up import AS_OF
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.readers.source import statements
from ehr.terminology.trees import Terminology
from ehr.timeline.facts import Fact, Person, Unit, Visit
from tests.support.site import Site

HF, CKD = "icd10cm:I50.9", "icd10cm:N18.4"
on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def unit(key, *items, patient="p"):
    return Unit(key, patient, items, key, movable=True)


def stay(key, start, end=None, patient="p"):
    return unit(f"Encounter/{key}", Visit(key, start, end, "inpatient", False), patient=patient)


def diagnosis(key, code, visit, patient="p"):
    return unit(f"Condition/{key}", Fact("diagnoses", code, visit), patient=patient)


def lab(key, visit, time, value, patient="p"):
    return unit(f"Observation/{key}", Fact("observations", f"loinc:{key}", visit, time, value), patient=patient)


FIRST = [
    unit("Patient/p", Person("female", "1950-04-02")),
    stay("a", "2024-03-01T08:00:00", "2024-03-05T08:00:00"),
    diagnosis("c", HF, "a"),
    lab("1", "a", "2024-03-01T09:00:00", 2.1),
    lab("2", None, "2024-03-03T09:00:00", 7),
]
BACK = stay("b", "2024-03-10", "2024-03-12")


def get(site, key):
    reply = site.http.get(f"/encounters/{key}")
    return reply.json() if reply.status_code == 200 else None


def post(site, *units):
    return add.feed(site.service, units, Reading(ReadOptions(), Summary(), Terminology()), None)


def size(site, table):
    with site.service.database.connected() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def contents(site):
    """Each patient's records in order, having checked that the statistics are those of the rows."""
    with site.service.database.reading() as connection:
        everyone = [rows for page in patients.everyone(site.service.database, connection) for rows in page]
        stored = Counter({key: n for key, n, _ in statistics.since(connection, -1) if key[0] != AS_OF})
    rows = [(row.record, row.standing) for rows in everyone for row in rows]
    assert +stored == +patients.count(rows, Terminology()) and not -stored
    assert len(rows) == size(site, encounters)
    return {rows[0].record["patient_id"]: [row.record for row in rows] for rows in everyone}


def test_a_later_night_adds_to_the_facts_and_says_what_changed(empty):
    assert empty.feed(FIRST) == (1, 0, 0, 0)
    assert empty.feed([diagnosis("d", CKD, "a", patient=None), BACK]) == (1, 1, 0, 0)
    assert (get(empty, "a")["diagnoses"], get(empty, "a")["observations"]) == ([HF, CKD], {"loinc:1": 2.1})
    assert empty.feed([unit("Condition/c", patient=None), unit("Encounter/b", patient=None)]) == (0, 1, 1, 0)
    assert [record["diagnoses"] for record in contents(empty)["p"]] == [[CKD]]


def test_the_same_export_again_writes_nothing(empty):
    record = {"patient_id": "q", "encounter_id": "q1", "start": "2024-01-01"}
    empty.feed(FIRST), empty.load([record])
    before = revisions.current(empty.service.database)
    assert empty.feed(FIRST) == empty.load([record]) == (0, 0, 0, 1)
    assert revisions.current(empty.service.database) == before


def test_outcomes_follow_the_as_of_day_which_only_advances(empty):
    empty.feed([*FIRST, BACK])
    assert "readmitted_30d" not in get(empty, "a")["outcomes"]
    assert empty.feed([stay("z", "2024-04-05", patient="other")]) == (1, 1, 0, 0)
    assert [get(empty, key)["outcomes"].get("readmitted_30d") for key in "ab"] == [True, None]
    empty.feed([], options=LoadOptions("fhir"), as_of="2024-05-01")
    empty.feed(FIRST, as_of="2024-03-06")
    assert [get(empty, key)["outcomes"]["readmitted_30d"] for key in "ab"] == [True, False]


def test_the_window_changes_without_the_export_and_is_kept(empty):
    empty.feed(FIRST)
    assert empty.feed([], options=LoadOptions("fhir", sets_window=True), window_hours=None) == (0, 1, 0, 0)
    empty.feed([BACK])
    assert get(empty, "a")["observations"] == {"loinc:1": 2.1, "loinc:2": 7}


def test_a_posted_record_stands_until_its_facts_change_and_its_outcomes_for_good(empty):
    empty.feed(FIRST)
    mine = {"patient_id": "p", "encounter_id": "a", "age": 5, "outcomes": {"died": True, "score": 3}}
    empty.store(mine)
    empty.feed([*FIRST, BACK])
    assert get(empty, "a") == mine
    for code in (CKD, "icd10cm:I10"):
        empty.feed([diagnosis("d", code, "a")])
        record = get(empty, "a")
        assert (record["age"], record["outcomes"]) == (73, {"died": True, "score": 3, "length_of_stay_days": 4})


@on_sqlite
def test_a_derived_outcome_that_is_corrected_becomes_the_users(empty):
    empty.feed(FIRST)
    record = get(empty, "a")
    empty.store(record | {"outcomes": record["outcomes"] | {"length_of_stay_days": 6}})
    empty.feed([BACK], as_of="2024-06-01")
    assert get(empty, "a")["outcomes"] == {"died": False, "length_of_stay_days": 6, "readmitted_30d": True}


def test_facts_supersede_the_records_of_a_released_store_with_their_outcomes(empty):
    owners = {"a": "old", "inner": "p", "void": "p", "other": "p"}
    empty.load({"patient_id": p, "encounter_id": key, "outcomes": {"died": True}} for key, p in owners.items())
    with empty.service.database.writing() as connection:
        connection.execute(encounters.update().values(origin=int(patients.Origin.RELEASED)))
    merged = unit("Patient/old", Person(merged_into="p"), patient="old")
    empty.feed([*FIRST, merged, stay("inner", "2024-03-02", "2024-03-03"), unit("Encounter/void", patient=None)])
    died = {it["encounter_id"]: it["outcomes"]["died"] for some in contents(empty).values() for it in some}
    assert died == {"other": True, "a": False}


def test_outcomes_that_were_marked_as_derived_are_not_frozen(empty):
    def record(key, start, end, **more):
        return {"patient_id": "p", "encounter_id": key, "start": start, "end": end, "kind": "inpatient", **more}

    outcomes = {"outcomes": {"readmitted_30d": False}}
    empty.load([record("a", "2024-03-01", "2024-03-05", derived=["readmitted_30d"], **outcomes)])
    empty.load([record("b", "2024-03-10", "2024-03-12", **outcomes), record("c", "2024-04-08", "2024-04-09")])
    assert [get(empty, key)["outcomes"]["readmitted_30d"] for key in "ab"] == [True, False]


def test_an_erased_patient_stays_out_until_it_is_asked_for(empty):
    everything = [*FIRST, diagnosis("d", CKD, "a", patient=None)]
    empty.feed(everything)
    assert empty.http.delete("/patients/p").status_code == 204
    assert empty.feed(everything) == empty.load([{"patient_id": "p", "encounter_id": "x"}]) == (0, 0, 0, 0)
    assert "erased" in next(iter(empty.summary.left_out))
    assert post(empty, *everything) == 0
    assert (contents(empty), size(empty, charts), size(empty, chart_names)) == ({}, 0, 0)
    assert empty.feed(everything, options=LoadOptions(restore_erased=True)) == (1, 0, 0, 0)
    assert empty.feed([BACK]) == (1, 0, 0, 0)


def test_a_deleted_encounter_takes_its_facts_and_is_no_readmission(empty):
    everything = [*FIRST, BACK, lab("3", None, "2024-03-11T09:00:00", 31337)]
    empty.feed(everything, as_of="2024-06-01")
    assert empty.http.delete("/encounters/b").status_code == 204
    assert empty.feed(everything) == (0, 0, 0, 1)
    assert [record["outcomes"]["readmitted_30d"] for record in contents(empty)["p"]] == [False]
    with empty.service.database.reading() as connection:
        (((_, items),),) = export._timelines(empty.service.database, connection)
    assert [item.value for item in items if isinstance(item, Fact)] == [None, 2.1, 7]
    empty.store({"patient_id": "p", "encounter_id": "b"})
    assert get(empty, "b")


def test_a_merge_moves_the_encounters_of_an_earlier_night(empty):
    empty.feed([stay("a", "2024-03-01", "2024-03-05", patient="old"), BACK], as_of="2024-06-01")
    empty.feed([unit("Patient/old", Person(merged_into="p"), patient="old")])
    assert list(contents(empty)) == ["p"]
    assert get(empty, "a")["outcomes"]["readmitted_30d"] is True


@on_sqlite
def test_a_bundle_continues_the_named_feed_and_states_its_as_of_day(empty):
    empty.feed(FIRST, options=LoadOptions("ehr"))
    resource = {"resourceType": "Patient", "id": "p", "gender": "male"}
    bundle = {"resourceType": "Bundle", "entry": [{"resource": resource}]}
    assert empty.http.post("/encounters?as_of=2024-06-01", json=bundle).json()["stored"] == 1
    assert (get(empty, "a")["sex"], get(empty, "a")["outcomes"]["readmitted_30d"]) == ("male", False)
    assert empty.http.post("/encounters?as_of=2999-01-01", json=bundle).status_code == 422


def test_another_source_cannot_take_an_encounter_id(empty):
    empty.feed(FIRST)
    with pytest.raises(NearcaseError, match=r"Encounter/a: .* another patient"):
        empty.feed([stay("a", "2024-01-01", patient="q")], "table")
    assert size(empty, charts) == 1


@pytest.mark.parametrize("page", [1, 2])
def test_requests_that_come_during_a_load_win(empty, monkeypatch, page):
    """They come before the load has staged their patients, or after."""
    monkeypatch.setattr("app.ingest.feed.PAGE", 5)
    people = ("gone", "cut", "fixed", "fed", "same")
    first = [it for p in people for it in (stay(p, "2024-03-01", "2024-03-02", p), diagnosis(p, HF, p, p))]
    empty.feed(first)
    second = [it for p in people for it in (stay(f"{p}2", "2024-03-09", patient=p), diagnosis(p, CKD, p, p))]
    calls = []

    def meanwhile(_):
        calls.append(None)
        if len(calls) == page:
            assert empty.http.delete("/patients/gone").status_code == 204
            assert empty.http.delete("/encounters/cut").status_code == 204
            empty.store({"patient_id": "fixed", "encounter_id": "fixed", "diagnoses": ["icd10cm:J45"]})
            post(empty, diagnosis("fed", "icd10cm:I10", "fed", "fed"), diagnosis("new", HF, "same2", None))

    others = [stay(str(n), "2024-03-01", patient=str(n)) for n in range(5)]
    empty.feed(others + first + second if page == 1 else first + second + others, staged=meanwhile)
    found = {key: [it.get("diagnoses") for it in some] for key, some in contents(empty).items() if key in people}
    assert found == {
        "cut": [None],
        "fixed": [["icd10cm:J45"], None],
        "fed": [["icd10cm:I10"], None],
        "same": [[CKD], [HF]],
    }
    assert size(empty, charts) == 10


def exported(site, path):
    with site.service.database.reading() as connection:
        lines = [line for page in export.lines(site.service.database, connection) for line in page]
    path.write_bytes(b"\n".join(map(orjson.dumps, lines)))
    return path


def load_file(site, path):
    reading = Reading(ReadOptions(), Summary(), Terminology())
    return load.load(site.service, statements([path], reading), reading)


def test_an_export_carries_the_timeline_and_the_erasures(empty, settings, tmp_path):
    erased, waiting = stay("g", "2024-01-01", patient="gone"), diagnosis("w", CKD, "b", patient=None)
    empty.feed([*FIRST, erased, waiting])
    empty.store({"patient_id": "q", "encounter_id": "q2"}, {"patient_id": "q", "encounter_id": "q1"})
    empty.http.delete("/patients/gone")
    other = Site(settings.model_copy(update={"home": tmp_path / "other", "database_url": None}))
    other.feed([erased])
    path = exported(empty, tmp_path / "all.jsonl")
    assert load_file(other, path).added == 3
    assert contents(other) == contents(empty)
    assert load_file(other, path) == load_file(empty, path) == (0, 0, 0, 3)
    for site in (empty, other):
        site.feed([BACK, erased], options=LoadOptions(sets_window=True), window_hours=None, as_of="2024-06-01")
    assert contents(other) == contents(empty)
    assert (get(other, "b")["diagnoses"], len(get(other, "a")["observations"])) == ([CKD], 2)
    other.close()


@on_sqlite
def test_a_replaced_value_does_not_outlive_a_reindex(site, model):
    for text in ("zebra-stripes", "plain"):
        site.store({"patient_id": "p", "encounter_id": "a", "tags": {"note": text}, "observations": {"x:y": text}})
    site.activate(model)
    assert not [path for path in site.settings.home.rglob("*") if path.is_file() and b"zebra" in path.read_bytes()]


@on_sqlite
def test_a_row_is_encoded_again_when_its_history_changes(site):
    def row(key):
        with site.service.database.connected() as connection:
            return connection.scalar(select(encounters.c.row_id).where(encounters.c.encounter_id == key))

    site.feed([*FIRST, BACK])
    first, second = row("a"), row("b")
    site.feed([stay("c", "2024-03-20")])
    assert (row("a"), row("b")) == (first, second)
    assert site.feed([diagnosis("d", CKD, "a")]) == (0, 1, 0, 0)
    assert row("b") > second
