import numpy as np
import pytest

from app.evaluation.comparison import Task, compare, verdict
from ehr.follow_up import has_died
from model.metrics import average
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


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_an_answer_says_when_the_model_is_untested_or_never_saw_such_an_age(site, model, monkeypatch):
    def predicted(age):
        return site.http.post("/predict", json={"history": [{"age": age, "diagnoses": ["icd10cm:I50.9"]}]}).json()

    served = site.http.app.state.follower.serving().model
    monkeypatch.setitem(served.predictor.basis, "ages", [18, 90])
    unusual = {age: "unusual_age" in [it["code"] for it in predicted(age)["warnings"]] for age in (0.01, 16, 95, 130)}
    assert unusual == {0.01: True, 16: False, 95: False, 130: True}
    base, patients = np.linspace(0, 1, 30), list(map(str, range(30)))
    for lead, tested, informative in ((1, 30, True), (0, 30, False), (1, 19, False)):
        leads = {"model": 1, "history": 0, "frequency": 1 - lead}
        scores = {method: {"recall@10": average(base[:tested] + own)} for method, own in leads.items()}
        monkeypatch.setitem(served.card, "verdict", verdict(Task("Prediction", compare(scores, patients[:tested]))))
        assert predicted(70)["informative"] == informative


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
