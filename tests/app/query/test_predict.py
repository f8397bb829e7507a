from collections import Counter

import pytest

from tests.support.site import anonymous, train_on


@pytest.fixture
def history(records):
    patient_id = Counter(record["patient_id"] for record in records).most_common(1)[0][0]
    return [record for record in records if record["patient_id"] == patient_id]


def test_a_stored_patient_and_their_history_in_any_order_get_one_answer(site, history, model):
    answer = site.http.post("/predict", json={"patient_id": history[0]["patient_id"], "k": 3}).json()
    assert answer["model"] == model.id
    assert {level: len(nodes) for level, nodes in answer["levels"].items()} == {"chapter": 3, "block": 3, "category": 3}
    assert site.http.post("/predict", json={"history": list(map(anonymous, history))[::-1], "k": 3}).json() == answer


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
    untreated = [{**record, "medications": []} for record in records]
    for some, refused, code in [(single, "/predict", "no_predictor"), (untreated, "/retrieve", "no_model")]:
        empty.activate(train_on(some))
        empty.store(records[0])
        for path, body in queries.items():
            reply = empty.http.post(path, json=body)
            assert (reply.status_code, reply.json().get("code")) == ((409, code) if path == refused else (200, None))
