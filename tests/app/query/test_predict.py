import pytest

from ehr.follow_up import has_died
from model.prediction.history import by_patient
from tests.support.site import anonymous, train_on


@pytest.fixture
def history(records):
    return max((patient for patient in by_patient(records) if not has_died(patient)), key=len)


def test_a_stored_patient_and_their_history_in_any_order_get_one_answer(site, history, model):
    answer = site.http.post("/predict", json={"patient_id": history[0]["patient_id"], "k": 3}).json()
    assert answer["model"] == model.id
    assert {level: len(nodes) for level, nodes in answer["levels"].items()} == {"chapter": 3, "block": 3, "category": 3}
    assert site.http.post("/predict", json={"history": list(map(anonymous, history))[::-1], "k": 3}).json() == answer


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_patient_who_has_died_has_no_next_encounter(site):
    alive = {"age": 80, "diagnoses": ["icd10cm:I50.9"], "outcomes": {"died": False}}
    deaths = [
        {"death": "2024-01-01"},
        {"outcomes": {"died": True}},
        {"outcomes": {"death": {"event": True, "days": 9}}},
    ]
    for death in deaths:
        answer = site.http.post("/predict", json={"history": [alive | death, alive]}).json()
        assert answer["levels"] == {"chapter": [], "block": [], "category": []}
        assert [warning["code"] for warning in answer["warnings"]] == ["deceased"]
    assert site.http.post("/predict", json={"history": [alive]}).json()["levels"]["category"]


def test_bad_queries(site, records):
    for body, status, field in [
        ({}, 422, "history"),
        ({"history": []}, 422, "history"),
        ({"history": [{"age": 3}] * 2_001}, 422, "history"),
        ({"history": [records[0], records[-1]]}, 422, "history"),
        ({"history": [records[0]], "system": "nonesuch"}, 422, "system"),
        ({"patient_id": "nobody"}, 404, "patient_id"),
    ]:
        reply = site.http.post("/predict", json=body)
        assert (reply.status_code, reply.json()["field"]) == (status, field)


def test_no_model_is_a_conflict_and_not_ready(empty):
    for path, body in [
        ("/predict", {"history": [{"age": 3}]}),
        ("/retrieve", {"encounter": {}}),
        ("/admin/reindex", {}),
    ]:
        reply = empty.http.post(path, json=body)
        assert (reply.status_code, reply.json()["code"]) == (409, "no_model")
    assert [empty.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 200]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_half_a_model_answers_its_own_question_and_says_why_not_the_other(empty, records):
    empty.load(records)
    queries = {"/retrieve": {"encounter": records[0]}, "/predict": {"history": records[:1]}}
    single = list({record["patient_id"]: record for record in records}.values())
    untreated = [{**record, "procedures": []} for record in records]
    for some, refused, code in [(single, "/predict", "no_predictor"), (untreated, "/retrieve", "no_model")]:
        empty.activate(train_on(some, labels="procedures" if some is untreated else "medications"))
        empty.store(records[0])
        for path, body in queries.items():
            reply = empty.http.post(path, json=body)
            assert (reply.status_code, reply.json().get("code")) == ((409, code) if path == refused else (200, None))
