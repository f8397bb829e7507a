import json
import re
from collections import Counter
from contextlib import closing
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.query import disclosure
from app.query.noise import Noise, sample_size
from app.settings import Settings
from app.store import keys
from tests.support import cds
from tests.support.site import Site, copy_of

# How many stored patients have each principal diagnosis.
SIZES = {"icd10cm:I50.23": 230, "icd10cm:E11.9": 120, "icd10cm:J18.9": 50, "icd10cm:N18.4": 49}
PATIENT = {"age": 70, "sex": "female", "diagnoses": ["icd10cm:J18.9"], "observations": {"pulse": 80, "smoker": True}}
NOISE = Noise(secret=1, encounters=500)


def stored_patient(code, n):
    """Of the first 50, 48 have one drug, 23 another, and 10 a third. Three bleed, and 16 come back."""
    drugs = [f"drug:{name}" for name, limit in (("usual", 48), ("some", 23), ("rare", 10)) if n < limit]
    facts = {
        "start": "2020-01-01",
        "age": 50 + n % 37,
        "sex": "male" if n < 4 else "female",
        "diagnoses": [code],
        "medications": drugs,
        "observations": {"pulse": 60.123 + n, "smoker": n < 3},
        "outcomes": {"bled": n < 3, "fell": int(n < 2), "days": 2 + n % 7, "relapse": {"event": n < 31, "days": n * 9}},
    }
    first = copy_of(facts, f"secret-{code}-{n}")
    back = {"start": "2020-06-01", "diagnoses": ["icd10cm:I10", *["icd10cm:B20"] * (n < 2)]}
    return [first, *[copy_of(back, first["patient_id"], f"secret-{code}-{n}-2")] * (n < 16)]


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, model):
    with closing(Site(Settings(home=tmp_path_factory.mktemp("summary")))) as site:
        site.load([it for code, size in SIZES.items() for n in range(size) for it in stored_patient(code, n)])
        site.activate(model)
        site.summary = site.worker()
        site.summary.headers["Authorization"] = f"Bearer {keys.create(site.service.database, 'study', ['summary'])}"
        yield site


@pytest.fixture(autouse=True)
def known_secret(monkeypatch, request):
    """The same patients are left out in every run, unless a test is about the secret."""
    if "secret" not in request.node.name:
        monkeypatch.setattr(Noise, "of", lambda serving: Noise(NOISE.secret, serving.population.encounters))


@pytest.fixture(scope="module")
def exact(hospital):
    return hospital.retrieve(PATIENT)["cohort"]


def test_the_cohort_is_the_largest_fixed_size_that_is_filled_whatever_is_asked(hospital):
    answers = [hospital.retrieve({"diagnoses": [code]}, hospital.summary) for code in SIZES]
    assert [it["cohort"] and it["cohort"]["size"] for it in answers] == [200, 100, 50, None]
    assert "small_cohort" in [it["code"] for it in answers[-1]["warnings"]]
    one, two = (hospital.retrieve(PATIENT, hospital.summary, k=n, cohort=n) for n in (1, 2))
    assert one == two


def test_small_counts_are_hidden_and_the_rest_are_rounded(hospital):
    answer = hospital.retrieve(PATIENT, hospital.summary)
    shown = answer["cohort"]
    assert answer["neighbors"] == []
    assert not any(word in json.dumps(answer) for word in ("secret", "rare", "B20", "curve", "band", "until", '"male'))
    drugs = [(it["code"], it["count"], it["share"], it.get("at_least")) for it in shown["medications"]]
    assert drugs == [("drug:usual", 39, 0.78, True), ("drug:some", 20, 0.4, None)]
    outcomes = {it["name"]: (it["mean"], it["interval"]) for it in shown["outcomes"]}
    assert outcomes == {"bled": (None, None), "fell": (None, None), "days": (5, [4, 5.5])}
    assert (shown["makeup"]["sex"], shown["makeup"]["findings"][0]["count"]) == ({"female": 39}, None)
    assert shown["makeup"]["observations"][0].items() >= {"median": 85, "quartiles": [70, 95]}.items()
    entry = hospital.http.get("/admin/audit?actor=study&limit=1").json()["items"][0]
    assert (entry["outcome"], entry["patients"]) == ("ok", [])


def test_follow_up_is_hidden_and_rounded_too(hospital):
    shown = hospital.retrieve(PATIENT, hospital.summary)["cohort"]
    assert {it["censoring"] for it in shown["follow_up"]["events"] if it["name"] == "relapse"} == {"stated"}
    [relapse] = [it["at"] for it in shown["follow_up"]["events"] if it["name"] == "relapse"]
    assert [(it["risk"], it["at_risk"]) for it in relapse] == [(None, None), (0.4, 30), (0.6, None)]
    assert [(it["code"], it["count"]) for it in shown["follow_up"]["next"]["diagnoses"]] == [("icd10cm:I10", 11)]


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/retrieve", {"encounter_id": "absent"}, "encounter_id"),
        ("/retrieve", {"patient_id": "secret-icd10cm:J18.9-1"}, "patient_id"),
        ("/retrieve", {"encounter": PATIENT | {"patient_id": "p"}}, "encounter.patient_id"),
        ("/retrieve", {"encounter": PATIENT, "filter": {"sex": "male"}}, "filter"),
        ("/retrieve", {"encounter": PATIENT, "weights": {"age": 2}}, "weights"),
        ("/retrieve", {"encounter": PATIENT, "horizons": [7]}, "horizons"),
        ("/predict", {"patient_id": "absent"}, "patient_id"),
        ("/predict", {"history": [PATIENT, PATIENT | {"encounter_id": "e"}]}, "history[1].encounter_id"),
    ],
)
def test_ids_filters_weights_and_horizons_are_refused(hospital, path, body, field):
    reply = hospital.summary.post(path, json=body)
    assert (reply.status_code, reply.json()["field"]) == (403, field)


def test_a_patient_in_the_request_gets_both_answers_and_a_bundles_id_changes_nothing(hospital):
    assert hospital.summary.post("/predict", json={"history": [PATIENT]}).json()["levels"]["category"]
    bundles = [
        {"resourceType": "Bundle", "entry": [{"resource": it} for it in cds.chart(name, ["J18.9"])]}
        for name in ("stranger", "p")
    ]
    hospital.store(copy_of({"diagnoses": ["icd10cm:J18.9"], "medications": ["drug:rare"]}, "p"))
    one, other = (hospital.summary.post("/retrieve", json={"bundle": bundle}).json() for bundle in bundles)
    hospital.http.delete("/patients/p")
    assert (one, one["cohort"]["size"]) == (other, 50)


def test_a_card_follows_the_same_rule(hospital, tmp_path):
    http = hospital.worker(cds_config=cds.write_config(tmp_path))
    [card] = cds.call(http, cds.SIMILAR, cds.hook(http, cds.chart(codes=["J18.9"]))).json()["cards"]
    assert card["summary"].startswith("Of 50 similar patients, at least 78%")
    assert "**Follow-up:** Relapse by 365 days: 60% (" in card["detail"]
    assert re.search(r"\| Bled.*\| fewer than 11 patients \|", card["detail"])
    assert "Rare" not in card["detail"]


def test_a_new_field_is_hidden_until_it_is_allowed(exact):
    def with_secret(value):
        if isinstance(value, dict) and "female" not in value:
            return {name: with_secret(inner) for name, inner in value.items()} | {"secret": 1}
        return list(map(with_secret, value)) if isinstance(value, list) else value

    assert disclosure.without_small_counts(with_secret(exact), 50, NOISE) == disclosure.without_small_counts(
        exact, 50, NOISE
    )


def shown_for(exact, size, treated, secret):
    """What is shown of a drug that the first `treated` patients of a cohort had."""
    sample = Noise(secret, 500).sample(list(range(size)))
    row = {"code": "drug:a", "title": None, "count": sum(it < treated for it in sample), "overall": 0.5}
    given = exact | {"size": len(sample), "medications": [row | {"ingredients": []}]}
    return next(iter(disclosure.without_small_counts(given, size, NOISE)["medications"]), {})


@given(st.sampled_from([50, 100, 200]), st.integers(), st.data())
def test_a_shown_count_is_near_the_exact_one_and_never_small(exact, size, secret, data):
    treated, left_out = data.draw(st.integers(0, size)), size - sample_size(size)
    if row := shown_for(exact, size, treated, secret):
        assert treated >= disclosure.MIN_COUNT <= row["count"] <= size - disclosure.MIN_COUNT
        assert row["count"] - treated <= left_out + 2 and (
            row.get("at_least") or treated - row["count"] <= left_out + 2
        )
    else:
        assert treated < disclosure.MIN_COUNT + left_out


@pytest.mark.parametrize("size", [50, 200])
def test_no_step_between_two_answers_shows_that_one_more_patient_had_a_drug(exact, size):
    """Whatever is shown before and after a patient with the drug joins could be shown had they not had it."""
    seen = [Counter(shown_for(exact, size, n, secret).get("count") for secret in range(50)) for n in range(9, 25)]
    for before, after in pairwise(seen):
        assert (before & after).total() >= 20


def test_the_secret_holds_on_every_worker_until_the_next_write(hospital):
    other = hospital.worker()
    other.headers = hospital.summary.headers
    answers = set()
    for _ in range(50):
        shown = hospital.retrieve(PATIENT, hospital.summary)["cohort"]
        assert shown == hospital.retrieve(PATIENT, other)["cohort"]
        answers.add(json.dumps(shown["makeup"]) + str([it["count"] for it in shown["medications"]]))
        if len(answers) > 1:
            break
        hospital.store(copy_of({}, "unrelated"))
        hospital.http.delete("/patients/unrelated")
    assert len(answers) > 1


def test_a_rare_code_looks_like_one_that_nobody_has(hospital):
    def found(http):
        return {it["code"]: it["count"] for it in http.get("/codes?field=medications").json()["items"]}

    assert found(hospital.http)["drug:some"] == 92 and found(hospital.summary)["drug:some"] in (90, 95)
    asked = {"codes": ["icd10cm:B20", "icd10cm:A00"]}  # eight patients have the first
    assert [it["count"] for it in hospital.summary.post("/codes/describe", json=asked).json()["items"]] == [None, None]
    assert "icd10cm:B20" not in [it["code"] for it in hospital.summary.get("/codes?limit=100").json()["items"]]
