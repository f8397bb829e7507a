from collections import Counter
from statistics import mean

import numpy as np
import pytest
from scipy import stats

from model.survival import wilson
from tests.support.site import anonymous, copy_of


def test_neighbors_are_distinct_patients_best_first_and_never_the_query_s_own(site, records):
    own = records[0]
    answer = site.http.post("/retrieve", json={"encounter_id": own["encounter_id"], "k": 100}).json()
    patients = [neighbor["patient_id"] for neighbor in answer["neighbors"]]
    similarities = [neighbor["similarity"] for neighbor in answer["neighbors"]]
    assert len(set(patients)) == 100
    assert own["patient_id"] not in patients
    assert similarities == sorted(similarities, reverse=True)
    assert 0 <= similarities[-1] < similarities[0] <= 1
    assert answer == site.http.post("/retrieve", json={"history": [own], "k": 100}).json()
    assert all(neighbor["encounter"] in records for neighbor in answer["neighbors"])


def test_shared_names_what_the_two_have_in_common(site):
    shared = site.retrieve({"age": 70, "diagnoses": ["ICD10CM:i10"]})["neighbors"][0]["shared"]
    assert {"code": "icd10cm:I10", "title": "Essential (primary) hypertension"} in shared


def test_the_first_places_do_not_depend_on_k_or_cohort(site, records):
    query = anonymous(records[5])
    full = site.found(query, k=100, cohort=0)
    assert site.found(query, k=3, cohort=0) == full[:3]
    assert site.found(query, k=100, cohort=1000) == full
    assert site.retrieve(query, cohort=0)["cohort"] is None
    assert site.retrieve({"age": 60}, cohort=200)["cohort"]["size"] == 200
    assert site.retrieve({"age": 60}, cohort=1000)["cohort"]["size"] == 250


def test_the_cohort_is_what_its_records_say(site, records):
    answer = site.retrieve({"age": 70, "diagnoses": ["icd10cm:I10"]}, k=40, cohort=40)
    nearest = [neighbor["encounter"] for neighbor in answer["neighbors"]]

    def classes(some):
        return Counter(code for record in some for code in {drug[:9] for drug in record.get("medications", [])})

    listed = answer["cohort"]["medications"]
    assert {item["code"]: item["count"] for item in listed} == classes(nearest)
    assert [item["count"] for item in listed] == sorted(classes(nearest).values(), reverse=True)
    for item in listed:
        assert item["share"] == item["count"] / 40
        assert item["overall"] == classes(records)[item["code"]] / len(records)
        ingredients = Counter(
            code for record in nearest for code in record.get("medications", []) if code[:9] == item["code"]
        )
        assert {own["code"]: own["count"] for own in item["ingredients"]} == ingredients
    assert {item["kind"] for item in answer["cohort"]["outcomes"]} == {"rate", "mean"}
    for item in answer["cohort"]["outcomes"]:
        near, every = (
            [float(r["outcomes"][item["name"]]) for r in some if item["name"] in r.get("outcomes", {})]
            for some in (nearest, records)
        )
        assert (item["n"], item["mean"], item["overall"]) == pytest.approx((len(near), mean(near), mean(every)))
        if item["kind"] == "mean":
            margin = stats.ttest_1samp(near, 0).confidence_interval().high / mean(near) - 1
            assert np.log(item["interval"]) == pytest.approx(np.log(mean(near)) + np.array([-margin, margin]))


def test_an_interval_stays_in_the_possible_range_and_a_number_is_no_rate(site):
    outcomes = [{"days": 3, "nights": 0, "change": -1}, {"days": 4, "nights": 1, "change": 3}]
    site.store(*(copy_of({"diagnoses": ["icd10cm:A20.0"]}, f"p{n}", outcomes=own) for n, own in enumerate(outcomes)))
    change, days, nights = site.retrieve({"diagnoses": ["icd10cm:A20.0"]})["cohort"]["outcomes"]
    assert 0 < days["interval"][0] < 3.5 < days["interval"][1] and change["interval"][0] < -1
    assert nights["kind"] == "mean" and 0 < nights["interval"][0] < nights["interval"][1] < 1


@pytest.mark.parametrize(("count", "n"), [(0, 1), (0, 50), (41, 50), (50, 50)])
def test_wilson_interval(count, n):
    assert wilson(count, n) == pytest.approx(stats.binomtest(count, n).proportion_ci(method="wilson"))


def test_overall_figures_forget_a_deleted_outlier_exactly(site, records):
    query = anonymous(records[0])
    before = site.retrieve(query)
    name = next(item["name"] for item in before["cohort"]["outcomes"] if item["kind"] == "mean")
    site.store(copy_of(records[1], "odd", outcomes={name: 1e15 - 0.125}))
    site.http.delete("/patients/odd")
    assert site.retrieve(query) == before


PEOPLE = {
    "a": {"age": 60, "sex": "female", "start": "2020-01-01", "diagnoses": ["icd10cm:E11.9", "icd10cm:N18.4"]},
    "b": {"age": 80, "sex": "male", "start": "2020-01-31T23:59:59", "diagnoses": ["icd10cm:E11.22"]},
    "c": {"age": 80.5, "sex": "other", "start": "2020-01-31T23:00:00-05:00", "medications": ["atc:C03CA01"]},
    "d": {"procedures": ["cpt:93306"], "diagnoses": ["icd10cm:E11.9999"]},
}


def test_filters(site):
    site.store(*(copy_of(person, name, name, tags={"trial": "yes", "arm": name}) for name, person in PEOPLE.items()))
    for wanted, expected in [
        ({}, "abcd"),
        ({"sex": "female"}, "a"),
        ({"sex": ["male", "other"]}, "bc"),
        ({"age": {"min": 60, "max": 80}}, "ab"),
        ({"age": {"min": 0, "max": None}}, "abc"),
        ({"start": {"max": "2020-01-31"}}, "abc"),
        ({"start": {"min": "2020-02-01"}}, ""),
        ({"start": {"min": "2020-02-01T00:00"}}, "c"),
        ({"start": {"min": "2020-01-01", "max": "2020-01-01"}}, "a"),
        ({"tags": {"arm": ["a", "d", "z"]}}, "ad"),
        ({"tags": {"arm": "A"}}, ""),
        ({"diagnoses": {"all": ["icd10cm:e11"]}}, "abd"),
        ({"diagnoses": {"all": ["icd10cm:E08-E13", "icd10cm:N18"]}}, "a"),
        ({"diagnoses": {"all": ["icd10cm:E11"], "none": ["icd10cm:N18"]}}, "bd"),
        ({"diagnoses": {"any": ["icd10cm:E11.2", "icd10cm:N00-N99"]}}, "ab"),
        ({"diagnoses": {"any": ["icd10cm:A00"]}}, ""),
        ({"medications": {"any": ["atc:C03"]}}, "c"),
        ({"medications": {"none": ["atc:C"]}}, "abd"),
        ({"procedures": {"all": ["cpt:93306"]}}, "d"),
    ]:
        within = {**wanted, "tags": {"trial": ["yes"], **wanted.get("tags", {})}}
        answer = site.retrieve({"age": 60}, filter=within)
        assert "".join(sorted(n["patient_id"] for n in answer["neighbors"])) == expected, wanted
        assert answer["cohort"]["size"] == len(expected)


def test_a_filter_applies_before_the_shortlist_and_one_patient_takes_one_place(site, records):
    query = anonymous(records[0])
    crowd = [copy_of(records[0], "frequent", f"frequent-{n}") for n in range(2_000)]
    few = [copy_of(records[-n], f"rare{n}", tags={"rare": "yes"}) for n in range(1, 13)]
    site.store(*crowd, *few)
    patients = [neighbor["patient_id"] for neighbor in site.retrieve(query, k=100)["neighbors"]]
    assert len(set(patients)) == 100
    assert "frequent" in patients
    rare = site.found(query, filter={"tags": {"rare": ["yes"]}})
    assert len(rare) == 10
    assert set(rare) < {record["encounter_id"] for record in few}


def test_ties_keep_one_order_across_restarts_and_reindexes(site, records, model):
    site.store(*(copy_of(records[0], f"twin{n}") for n in range(300)))
    before = site.retrieve(anonymous(records[0]), k=100, cohort=200)
    assert site.retrieve(anonymous(records[0]), site.worker(), k=100, cohort=200) == before
    site.activate(model)
    assert site.retrieve(anonymous(records[0]), site.worker(), k=100, cohort=200) == before


def test_medications_and_outcomes_change_no_ranking(site, records):
    before = [site.found(anonymous(record), k=50) for record in records[:10]]
    site.load([{**record, "medications": ["atc:V03AB"], "outcomes": {"x": 1}} for record in records])
    assert [site.found(anonymous(record), k=50) for record in records[:10]] == before


def test_what_could_not_be_used_is_named(site):
    wanted = {"diagnoses": {"none": ["local:typo"]}}
    answer = site.retrieve({"diagnoses": ["icd10cm:I10", "local:xyz"]}, filter=wanted)
    warnings = {warning["code"]: warning["items"] for warning in answer["warnings"]}
    assert warnings["unknown_codes"] == ["local:xyz"]
    assert warnings["unknown_filter_codes"] == ["local:typo"]


def test_bad_queries(site):
    fine = {"encounter": {"age": 60}}
    for body, status, code, field in [
        ({}, 422, "invalid_input", "encounter"),
        ({**fine, "encounter_id": "x"}, 422, "invalid_input", "encounter_id"),
        ({"encounter_id": "secret"}, 404, "not_found", "encounter_id"),
        ({"encounter": {}}, 422, "nothing_usable", "encounter"),
        ({"encounter": {"diagnoses": ["local:secret"]}}, 422, "nothing_usable", "encounter"),
        ({"encounter": {"diagnoses": ["V10"]}}, 422, "invalid_input", "encounter.diagnoses[0]"),
        ({"encounter": {"name": "secret"}}, 422, "invalid_input", "encounter.name"),
        ({**fine, "k": 0}, 422, "invalid_input", "k"),
        ({**fine, "k": 101}, 422, "invalid_input", "k"),
        ({**fine, "cohort": 1001}, 422, "invalid_input", "cohort"),
        ({**fine, "filter": {"age": {"min": 9, "max": 1}}}, 422, "invalid_input", "filter.age"),
        ({**fine, "filter": {"gender": "secret"}}, 422, "invalid_input", "filter.gender"),
        ([], 422, "invalid_input", None),
    ]:
        reply = site.http.post("/retrieve", json=body)
        assert (reply.status_code, reply.json()["code"], reply.json().get("field")) == (status, code, field), body
        assert reply.headers["content-type"] == "application/problem+json"
        assert "secret" not in reply.text


def test_an_emptied_store_answers_with_nobody(empty, model):
    empty.activate(model)
    answer = empty.retrieve({"age": 60})
    assert answer["neighbors"] == answer["cohort"]["medications"] == answer["cohort"]["outcomes"] == []
    assert answer["cohort"]["makeup"]["age"] == {"n": 0, "median": None, "quartiles": None}
