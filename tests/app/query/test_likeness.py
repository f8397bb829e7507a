"""Questions that a clinician asks, each of a store in which the right patients are few and newly added."""

import random

import numpy as np
import pytest

from app.query import candidates
from app.query.candidates import Lengths
from app.query.rank import index_of, rank
from ehr.terminology.trees import Terminology
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever
from tests.support.site import anonymous, copy_of

CREATININE = "loinc:2160-0"
pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def people(prefix, count, *diagnoses, ages=(50, 90), **fields):
    rng = random.Random(prefix)
    return [
        copy_of({"age": rng.randint(*ages), "sex": rng.choice(["female", "male"]), **fields}, f"{prefix}{n}")
        | {"diagnoses": [f"icd10cm:{code}" for code in diagnoses]}
        for n in range(count)
    ]


def kinds(answer):
    return [neighbor["patient_id"].rstrip("0123456789") for neighbor in answer["neighbors"]]


def warnings(answer):
    return {warning["code"] for warning in answer["warnings"]}


def test_the_code_itself_comes_before_others_of_its_category(site):
    site.store(
        *people("ketoacidosis", 700, "E11.10", ages=(80, 80)), *people("hypoglycaemia", 10, "E11.641", ages=(65, 90))
    )
    answer = site.retrieve({"age": 80, "sex": "female", "diagnoses": ["icd10cm:E11.641"]})
    assert kinds(answer) == ["hypoglycaemia"] * 10
    assert answer["cohort"]["makeup"]["diagnoses"][0] | {"title": ""} == {
        "code": "icd10cm:E11.641",
        "title": "",
        "count": 10,
        "category_count": 50,
    }


def test_cardiac_arrest_is_not_matched_to_any_arrhythmia(site):
    fibrillation = people("fibrillation", 700, "I48.91", ages=(70, 70), outcomes={"died": False})
    site.store(*fibrillation, *people("arrest", 15, "I46.9", outcomes={"died": True}))
    answer = site.retrieve({"age": 70, "sex": "male", "diagnoses": ["icd10cm:I46.9"]}, k=20)
    assert kinds(answer)[:15] == ["arrest"] * 15
    assert [neighbor["comparable"] for neighbor in answer["neighbors"]] == [True] * 15 + [False] * 5
    (died,) = answer["cohort"]["outcomes"]
    assert (answer["cohort"]["size"], died["mean"]) == (15, 1)


def test_an_extreme_result_is_matched(site):
    usual = people("usual", 900, "I10", ages=(70, 70), observations={CREATININE: 1.0})
    site.store(*usual, *people("renal", 12, "I10", observations={CREATININE: {"value": 380, "unit": "umol/L"}}))
    answer = site.retrieve(
        {"age": 70, "sex": "male", "diagnoses": ["icd10cm:I10"], "observations": {CREATININE: 4.5}}, cohort=10
    )
    assert all(CREATININE in [own["code"] for own in neighbor["shared"]] for neighbor in answer["neighbors"])
    (result,) = answer["cohort"]["makeup"]["observations"]
    assert (result["unit"], result["n"], result["median"]) == ("mg/dL", 10, pytest.approx(4.3, abs=0.01))


def test_a_child_is_never_counted_with_adults(site):
    site.store(*people("adult", 300, "F41.1", ages=(18, 60)), *people("child", 7, "F41.1", ages=(4, 12)))
    answer = site.retrieve({"age": 5, "sex": "female", "diagnoses": ["icd10cm:F41.1"]})
    assert kinds(answer)[:7] == ["child"] * 7
    assert [neighbor["comparable"] for neighbor in answer["neighbors"]] == [True] * 7 + [False] * 3
    assert answer["cohort"]["size"] == answer["cohort"]["makeup"]["age"]["n"] == 7
    assert "small_cohort" in warnings(answer)
    assert site.retrieve({"age": 30, "diagnoses": ["icd10cm:F41.1"]}, cohort=1000)["cohort"]["size"] == 300


def test_a_category_that_training_never_saw_is_found(site):
    query = {"age": 22, "sex": "female", "diagnoses": ["icd10cm:E83.01"]}
    assert {"no_close_match", "small_cohort"} <= warnings(site.retrieve(query))
    assert site.retrieve(query)["cohort"]["size"] == 0
    site.store(*people("mineral", 10, "E83.42", "I10", ages=(30, 80)), copy_of({"diagnoses": ["local:new"]}, "local"))
    assert kinds(site.retrieve(query)) == ["mineral"] * 10
    assert kinds(site.retrieve({"diagnoses": ["local:new"]}, k=1)) == ["local"]


def test_the_second_diagnosis_counts(site):
    site.store(*people("alone", 900, "I48.91", ages=(80, 80)), *people("both", 10, "I48.91", "N18.4", ages=(70, 90)))
    answer = site.retrieve({"age": 80, "sex": "male", "diagnoses": ["icd10cm:I48.91", "icd10cm:N18.4"]})
    assert all("icd10cm:N18.4" in neighbor["encounter"]["diagnoses"] for neighbor in answer["neighbors"])


def test_with_no_ranks_a_like_case_has_about_half_of_the_diagnoses_by_rarity(site):
    site.store(*people("common", 5, "I10"), *people("one", 5, "A20.0"), *people("two", 5, "B54", "A20.0"))
    diagnoses = [f"icd10cm:{code}" for code in ("I10", "A20.0", "B54", "A00.0")]
    answer = site.retrieve({"age": 70, "diagnoses": diagnoses, "diagnoses_ranked": False}, k=100)
    comparable = [kind for kind, own in zip(kinds(answer), answer["neighbors"], strict=True) if own["comparable"]]
    assert comparable == ["two"] * 5 and answer["cohort"]["size"] == 5


def test_the_two_revisions_of_icd_meet(site):
    site.store(*(person | {"diagnoses": ["icd9cm:427.5"]} for person in people("arrest", 10)))
    answer = site.retrieve({"age": 70, "diagnoses": ["icd10cm:I46.9"]})
    assert kinds(answer) == ["arrest"] * 10 and answer["neighbors"][0]["shared"]
    assert answer["cohort"]["makeup"]["diagnoses"][0]["category_count"] == 10
    old, new = (site.found({"age": 70, "diagnoses": [code]}) for code in ("icd9cm:428.23", "icd10cm:I50.23"))
    assert old == new == site.found({"age": 70, "diagnoses": ["icd9cm:428.23", "icd10cm:I50.23"]})


def test_the_similarity_is_the_weighted_sum_of_the_parts(site, records):
    answer = site.retrieve(anonymous(records[0]), weights={"results": 2, "sex": 0})
    weights = answer["weights"]
    assert list(weights) == ["diagnoses", "age", "sex", "results", "treatment", "outcome"]
    assert weights["sex"] == 0 and sum(weights.values()) == pytest.approx(1)
    for neighbor in answer["neighbors"]:
        assert neighbor["similarity"] == pytest.approx(
            sum(weights[part] * own for part, own in neighbor["parts"].items())
        )
    assert (answer["neighbors"][0]["encounter"], answer["neighbors"][0]["similarity"]) == (records[0], 1)


def test_the_makeup_is_what_the_cohort_s_records_say(site):
    observations = {CREATININE: {"value": 180, "unit": "umol/L"}, "history:copd": True}
    answer = site.retrieve(
        {"age": 70, "diagnoses": ["icd10cm:I10", "icd10cm:N18.4"], "observations": observations}, k=100, cohort=40
    )
    cohort, makeup = (
        [own["encounter"] for own in answer["neighbors"] if own["comparable"]][:40],
        answer["cohort"]["makeup"],
    )
    ages = [record["age"] for record in cohort]
    assert makeup["age"] == {"n": 40, "median": np.median(ages), "quartiles": np.quantile(ages, [0.25, 0.75]).tolist()}
    assert makeup["sex"]["female"] == sum(record["sex"] == "female" for record in cohort)
    counts = [
        sum(any(code.startswith(own) for code in r["diagnoses"]) for r in cohort)
        for own in ("icd10cm:N18.4", "icd10cm:N18")
    ]
    assert [makeup["diagnoses"][1]["count"], makeup["diagnoses"][1]["category_count"]] == counts
    values = [record["observations"][CREATININE]["value"] for record in cohort if CREATININE in record["observations"]]
    assert makeup["observations"][0]["median"] == pytest.approx(np.median(values) * 88.4, rel=1e-3)
    assert makeup["findings"] == [{"name": "history:copd", "value": True, "n": 0, "count": 0}]


def test_outcomes_under_a_filter_on_treatment_are_marked_confounded(site):
    query = {"age": 70, "diagnoses": ["icd10cm:I10"]}
    site.http.app.state.follower.serving().model.card["informative"]["died"] = True
    for wanted, confounded in (
        ({"medications": {"none": ["atc:C03"]}}, True),
        ({"history": {"medications": {"none": ["atc:C03"]}}}, False),
    ):
        answer = site.retrieve(query, filter=wanted)
        assert ("confounded" in warnings(answer)) == confounded
        assert any(outcome["informative"] for outcome in answer["cohort"]["outcomes"]) != confounded


def test_an_impossible_value_is_left_out_and_an_extreme_one_is_questioned(site):
    def answer(value):
        return site.retrieve({"age": 70, "observations": {CREATININE: value}})

    (warning,) = answer(168)["warnings"]
    assert warning["code"] == "impossible_values" and "umol/L" in warning["detail"]
    assert "results" not in answer(168)["weights"] | answer(-5)["weights"]
    assert "extreme_values" in warnings(answer(22)) - warnings(answer({"value": 22, "unit": "mg/dL"}))
    assert site.found({"observations": {"mimic:50912": 2.0}}) == site.found({"observations": {CREATININE: 2.0}})


def test_short_lists_of_candidates_keep_what_scoring_every_row_finds(settings, model, records):
    index, retriever = index_of(model.retriever, records), model.retriever
    kept = []
    for record in records[::10]:
        query = retriever.query(anonymous(record) | {"age": 60})
        few, every = (rank(retriever, index, query, 10, 10, lengths=Lengths(n, n, n)) for n in (20, len(records)))
        kept.append(len(set(few.ids) & set(every.ids)) / 10)
        comparable = dict(zip(every.ids, every.comparable, strict=True))
        assert all(comparable.get(row, own) == own for row, own in zip(few.ids, few.comparable, strict=True))
    assert np.mean(kept) > 0.95


def test_a_list_that_is_skipped_would_have_added_no_candidate(settings, model, records, monkeypatch):
    retriever = model.retriever
    index = index_of(
        retriever, [copy_of(record, f"{n}-{copy}") for copy in range(6) for n, record in enumerate(records)]
    )

    def lists(query):
        return candidates.gather(index.near(query.code), query, retriever, Lengths(100, 100, 60)).comparable

    queries = retriever.queries([anonymous(record) for record in records[::10]])
    skipping = list(map(lists, queries))
    monkeypatch.setattr(candidates, "count_holders", lambda keys, *_: np.zeros(len(keys), int))
    whole = list(map(lists, queries))
    assert sum(map(len, skipping)) < sum(map(len, whole))
    for few, every in zip(skipping, whole, strict=True):
        assert {row for hits in few for row in hits.ids} == {row for hits in every for row in hits.ids}


def test_diagnoses_that_are_the_labels_decide_who_is_comparable_and_not_the_order(settings, records):
    retriever = train_retriever(records[30:200], records[:30], Terminology(), RetrieverSettings(labels="diagnoses"))
    index, bare = index_of(retriever, records), anonymous(records[0]) | {"diagnoses": []}
    blind, told = (
        rank(retriever, index, retriever.query(bare | own), 50, 50) for own in ({}, {"diagnoses": ["icd10cm:I10"]})
    )
    assert told.ids == blind.ids and all(blind.comparable)
    assert told.comparable == ["icd10cm:I10" in records[row]["diagnoses"] for row in told.ids]
    assert len(told.cohort) == 50 and all("icd10cm:I10" in records[row]["diagnoses"] for row in told.cohort)


def test_a_frequent_returner_is_told_when_the_cohort_had_come_far_less_often(site):
    def stays(patient, count):
        return [
            patient | {"encounter_id": f"{patient['patient_id']}-{n}", "start": f"202{n}-01-01"} for n in range(count)
        ]

    def details(count):
        answer = site.retrieve(None, history=stays(people("new", 1, "A20.0", ages=(70, 70))[0], count))
        return " ".join(warning["detail"] for warning in answer["warnings"])

    site.store(*people("once", 12, "A20.0", ages=(70, 70)))
    assert "fewer earlier encounters" in details(6) and "fewer earlier encounters" not in details(2)
    often = [stays(patient, 6) for patient in people("often", 30, "A20.0", ages=(70, 70))]
    site.store(*(stay for own in often for stay in own))
    assert "fewer earlier encounters" not in details(6)
