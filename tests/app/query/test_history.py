"""Matching on what came before an encounter, and filters on results and on history."""

import pytest

from tests.support.site import copy_of

CREATININE = "loinc:2160-0"
NOW = {"start": "2024-06-01", "age": 70, "sex": "male", "diagnoses": ["icd10cm:I48.91"], "tags": {"trial": "yes"}}
DIABETES = {"start": "2024-01-01", "age": 70, "diagnoses": ["icd10cm:E11.9"], "medications": ["atc:A10BA02"]}
LUNGS = {"start": "2020-01-01", "age": 66, "diagnoses": ["icd10cm:J44.1"], "medications": ["atc:R03BA02"]}
TRIAL = {"tags": {"trial": "yes"}}


def store(site, **patients):
    site.store(*(copy_of(own, name, f"{name}{n}") for name, stays in patients.items() for n, own in enumerate(stays)))


def ask(site, **request):
    reply = site.http.post("/retrieve", json={"filter": TRIAL, **request})
    assert reply.status_code == 200, reply.text
    return reply.json()


def scores(site, **request):
    return {own["patient_id"]: own["parts"] for own in ask(site, **request)["neighbors"]}


def test_a_history_finds_those_with_a_like_one_and_a_lone_encounter_has_an_unknown_one(site):
    store(site, first=[NOW], lungs=[LUNGS, NOW], diabetes=[DIABETES, NOW], asked=[DIABETES, NOW])
    by_id = ask(site, patient_id="asked")
    assert by_id["neighbors"][0]["patient_id"] == "diabetes" and by_id["neighbors"][0]["similarity"] == 1
    history = [copy_of(NOW, "asked", "b"), copy_of(DIABETES, "asked", "a")]
    assert by_id == ask(site, encounter_id="asked1") == ask(site, history=history)
    assert next(iter(scores(site, history=[NOW]))) == "first"
    lone = ask(site, encounter=NOW)
    assert "history" not in lone["weights"] and [own["similarity"] for own in lone["neighbors"]] == [1] * 4
    assert ask(site, encounter_id="asked0") == ask(site, history=history[1:])


def test_an_encounter_s_own_drugs_and_outcomes_and_later_encounters_never_reach_its_rank(site):
    store(site, a=[DIABETES, NOW])
    before = scores(site, history=[LUNGS, NOW])
    changed = NOW | {"medications": ["atc:B01AF02"], "outcomes": {"died": True}, "end": "2024-07-01"}
    store(site, a=[DIABETES | {"outcomes": {"readmitted_30d": True}}, changed, LUNGS | {"start": "2025-01-01"}])
    assert scores(site, history=[LUNGS, changed]) == before


def test_adding_correcting_or_erasing_an_earlier_encounter_updates_the_later_one(site):
    def history_part():
        return scores(site, history=[DIABETES, NOW])["a"]["history"]

    site.store(copy_of(NOW, "a", "now"))
    alone = history_part()
    site.store(copy_of(LUNGS, "a", "earlier"))
    assert alone < history_part() < 1
    site.load([copy_of(DIABETES, "a", "earlier")])
    assert history_part() == pytest.approx(1)
    site.http.delete("/encounters/earlier")
    assert history_part() == alone


def test_a_stay_is_no_history_of_a_visit_during_it(site):
    store(site, during=[DIABETES | {"end": "2024-06-09"}, NOW], after=[DIABETES | {"end": "2024-01-09"}, NOW])
    wanted = TRIAL | {"history": {"diagnoses": {"any": ["icd10cm:E11"]}}}
    assert list(scores(site, encounter=NOW, filter=wanted)) == ["after"]


def test_filters_on_results_and_history(site):
    def now(observations):
        return NOW | {"observations": observations}

    store(
        site,
        a=[DIABETES, now({CREATININE: {"value": 2.1, "unit": "mg/dL"}, "history:copd": True, "local:nyha": "III"})],
        b=[NOW | {"start": "2021-01-01", "tags": {}}, now({"loinc:14682-9": 400, "history:copd": False})],
        c=[now({"mimic:50912": {"value": 2, "unit": "mg/dL"}, "local:nyha": " iv", "local:excess": -2.5})],
        d=[
            LUNGS | {"diagnoses": ["icd9cm:427.31"]},
            now({CREATININE: 0.9, "local:excess": 0, "local:troponin": "<0.01"}),
        ],
    )
    for wanted, expected in [
        ({"observations": {CREATININE: {"min": 2}}}, "abc"),
        ({"observations": {CREATININE: {"min": 2.01, "max": 2.1}}}, "a"),
        ({"observations": {CREATININE: {"min": 177, "unit": "umol/L"}}}, "ab"),
        ({"observations": {CREATININE: {}}}, "abcd"),
        ({"observations": {"local:excess": {"max": 0}}}, "cd"),
        ({"observations": {"local:excess": {"min": -3, "max": -1e-9}}}, "c"),
        ({"observations": {"local:troponin": {"max": 0.05}}}, "d"),
        ({"observations": {"history:copd": True}}, "a"),
        ({"observations": {"history:copd": False}}, "b"),
        ({"observations": {"local:nyha": ["III", "IV"]}}, "ac"),
        ({"observations": {"local:nyha": "IV", CREATININE: {"max": 1}}}, ""),
        ({"observations": {"local:absent": {"min": 1}}}, ""),
        ({"history": {"medications": {"all": ["atc:A10"]}}}, "a"),
        ({"history": {"diagnoses": {"none": ["icd10cm:I48"]}}}, "ac"),
        ({"history": {"diagnoses": {"none": ["icd10cm:I48"]}}, "observations": {CREATININE: {"min": 2.05}}}, "a"),
    ]:
        assert "".join(sorted(scores(site, encounter=NOW, filter=TRIAL | wanted))) == expected, wanted
    for test, field in (({"min": 1, "unit": "mmHg"}, ".unit"), ({"min": 2, "max": 1}, "")):
        reply = site.http.post("/retrieve", json={"encounter": NOW, "filter": {"observations": {CREATININE: test}}})
        assert (reply.status_code, reply.json()["field"]) == (422, f"filter.observations.{CREATININE}{field}")


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_filter_that_is_finer_than_the_records_says_so_and_none_leaves_them_out(site):
    store(site, coarse=[NOW | {"diagnoses": ["icd10cm:G40"]}], old=[NOW | {"diagnoses": ["icd9cm:428.0"]}], other=[NOW])
    for test, code, expected, warning in [
        ("any", "G40.909", [], "coarser_codes"),
        ("none", "G40.909", ["old", "other"], "coarser_codes_excluded"),
        ("any", "A20.0", [], "unmatched_filter_codes"),
        ("none", "I50", ["coarse", "other"], None),
        ("all", "I50", ["old"], None),
    ]:
        answer = ask(site, encounter={"age": 70}, cohort=0, filter=TRIAL | {"diagnoses": {test: [f"icd10cm:{code}"]}})
        assert sorted(own["patient_id"] for own in answer["neighbors"]) == expected
        assert {own["code"] for own in answer["warnings"]} - {"no_close_match"} == {warning} - {None}
