from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from app.indexing.followed import Followed
from app.query.follow_up import summarize
from ehr.follow_up import AS_OF, count, day_number, follow_ups
from ehr.terminology.trees import Terminology

TERMS = Terminology()


def stay(start, end, **fields):
    return {"kind": "inpatient", "start": start, "end": end, **fields}


def values(patients, source="", as_of=None):
    day = as_of and day_number(as_of)
    return [each for own in patients for each in follow_ups(own, TERMS, [source] * len(own), day)]


def summary(cohort, stored, as_of=None, horizons=(30, 365)):
    amounts = count(stored, TERMS) + Counter({(AS_OF, "", ""): day_number(as_of) if as_of else 0})
    found = summarize(cohort, Followed().updated(amounts.items()), amounts, TERMS, {"death": True}, horizons)
    return {event["name"]: event for event in found["events"]} | {"next": found["next"]}


def test_an_event_that_the_source_never_records_is_not_shown():
    quiet = values([[stay("2024-01-01", "2024-01-05")], [stay("2023-01-01", "2023-01-05")]], "clinic")
    assert list(summary(quiet, quiet)) == ["next"]
    ward = values([[stay("2024-01-01", "2024-01-03", death="2024-01-03")], [stay("2024-01-01", "2024-01-09")]], "ward")
    death = summary(quiet + ward, quiet + ward, horizons=[5])["death"]
    assert (death["n"], death["at"][0]["risk"], death["at"][0]["overall"]) == (2, 0.5, 0.5)


def test_deaths_on_the_wards_alone_give_no_mortality_at_a_year():
    patients = [[stay("2020-01-01", f"2020-01-{10 + n}", outcomes={"died": n == 0})] for n in range(10)]
    stored = values(patients)
    death = summary(stored, stored, "2024-01-01")["death"]
    assert (death["curve"], death["until"], death["informative"]) == ([(0, 0), (9, pytest.approx(0.1))], 18, True)
    assert death["at"][1] == {"days": 365, "risk": None, "interval": None, "count": 1, "at_risk": 0, "overall": None}
    assert death["overall_curve"][-1] == (18, pytest.approx(0.1))


def day(number):
    return (date(2020, 1, 1) + timedelta(int(number))).isoformat()


def death_among(patients, as_of, horizons=(365,)):
    stored = values(patients, as_of=as_of)
    death = summary(stored, stored, as_of, horizons)["death"]
    assert [at["risk"] for at in death["at"]] == [at["overall"] for at in death["at"]]
    return death["censoring"], *(at["risk"] for at in death["at"])


@pytest.mark.parametrize("who_has_followed_until", ["the living", "everyone", "last seen alive"])
def test_the_risk_of_death_is_true_however_a_source_states_its_follow_up(who_has_followed_until):
    random, patients = np.random.default_rng(0), []
    lives = np.ceil(random.exponential(1_000, 2_000))
    for start, life in zip(random.integers(0, 1_000, len(lives)), lives, strict=True):
        record, died = stay(day(start), day(start + min(life, 5))), start + life <= 1_000
        if died:
            record["death"] = day(start + life)
        if who_has_followed_until == "everyone" or not died:
            record["followed_until"] = day(1_000)
        elif who_has_followed_until == "last seen alive":
            record["followed_until"] = day(start + life // 2)
        patients.append([record])
    assert death_among(patients, day(1_000)) == ("stated", pytest.approx((lives <= 365).mean(), abs=0.015))


def test_later_deaths_with_no_followed_until_give_no_risk_past_the_last_living_patient():
    patients = [[stay(day(0), day(5), **death)] for death in ({"death": day(3)}, {"death": day(100)}, {}, {})]
    assert death_among(patients, day(1_000), (5, 365)) == ("unknown", 0.25, None)


def test_with_no_followed_until_the_interval_covers_the_risk_that_holds_if_every_death_is_known():
    dead = [[stay(day(0), day(5), death=day(100))] for _ in range(100)]
    living = [[stay(day(0), day(400 if n < 100 else 5))] for n in range(900)]
    stored = values(dead + living, as_of=day(1_000))
    (at,) = summary(stored, stored, day(1_000), [365])["death"]["at"]
    assert at["risk"] == pytest.approx(100 / 200)
    assert 0.08 < at["interval"][0] < 100 / 1_000 and at["interval"][1] > at["risk"]


def test_a_stray_death_at_home_does_not_make_a_ward_know_of_them_all():
    patients = [[stay(day(0), day(2 if n < 5 else 9), outcomes={"died": n < 5})] for n in range(20)]
    patients[-1][0]["death"] = day(100)
    assert death_among(patients, day(1_000), (9, 100)) == ("last_contact", pytest.approx(0.25), None)


def test_a_death_after_the_stated_cutoff_is_not_counted():
    deaths = [{"death": day(50)}, {"death": day(200)}, {"death": day(300)}, {}]
    patients = [[stay(day(0), day(5), followed_until=day(90), **death)] for death in deaths]
    assert death_among(patients, day(1_000), (90, 365)) == ("stated", 0.25, None)


def test_readmission_is_followed_up_to_the_as_of_date_with_no_value_changing():
    patients = [
        [stay("2024-01-01", "2024-01-02"), {"kind": "inpatient", "start": "2024-01-12"}],
        [stay("2024-01-01", "2024-01-02"), {"kind": "inpatient", "start": "2024-01-27"}],
        [stay("2024-01-01", "2024-01-02", death="2024-01-07")],
        [stay("2024-01-01", "2024-01-02")],
    ]
    stored = values(patients, as_of="2024-01-22")
    early = summary(stored, stored, "2024-01-22", [20, 30])["readmission"]
    assert [(at["risk"], at["overall"], at["at_risk"]) for at in early["at"]] == [(0.25, 0.25, 2), (None, None, 0)]
    late = summary(stored, stored, "2024-03-01", [20, 30])["readmission"]
    assert [(at["risk"], at["overall"], at["at_risk"]) for at in late["at"]] == [(0.25, 0.25, 2), (0.5, 0.5, 1)]


def test_shifted_dates_count_as_followed_for_as_long_as_the_source_has_seen_anyone():
    returned = [stay("2150-01-01", "2150-01-02"), {"kind": "inpatient", "start": "2150-02-11"}]
    stored = values([returned, [stay("2190-01-01", "2190-01-02")]], as_of="9999-12-31")
    readmission = summary(stored, stored, "9999-12-31", [40])["readmission"]
    assert (readmission["until"], readmission["at"][0]["risk"]) == (40, 0.5)


def test_counts_that_arrive_and_leave_in_steps_give_the_same_curve():
    stored = values([[{"outcomes": {"dialysis": {"event": n % 3 > 0, "days": n % 7}}}] for n in range(30)])
    before, after = count(stored[:20], TERMS), count(stored[15:], TERMS)
    stepped = Followed().updated(before.items()).updated((key, after[key]) for key in before | after)
    assert stepped.overall("dialysis") == Followed().updated(after.items()).overall("dialysis")
    assert stepped.updated((key, 0) for key in after).overall("dialysis") is None


def test_next_diagnoses_are_shares_of_those_who_returned():
    failure, kidney = {"diagnoses": ["icd10cm:I50.9"]}, {"diagnoses": ["icd10cm:N18.4"]}
    stored = values([[failure, failure], [kidney, failure], [failure], [failure, kidney], [kidney, kidney]])
    found = summary([stored[0], stored[2], stored[4]], stored)["next"]
    assert found["n"] == 2
    assert found["diagnoses"][0].pop("interval") == pytest.approx((0.3424, 1), abs=1e-4)
    assert found["diagnoses"] == [
        {"code": "icd10cm:I50", "title": "Heart failure", "count": 2, "new": 1, "share": 1, "overall": 0.5}
    ]


def test_the_two_revisions_of_icd_are_one_diagnosis():
    old, new = {"diagnoses": ["icd9cm:428.0"]}, {"diagnoses": ["icd10cm:I50.9"]}
    stored = values([[old, new], [{}, new], [old, old]])
    (found,) = summary(stored, stored)["next"]["diagnoses"]
    assert (found["code"], found["count"], found["new"], found["overall"]) == ("icd10cm:I50", 3, 1, 1)


def test_the_service_follows_each_write(site):
    def record(patient, number, start, end, **fields):
        ids = {"patient_id": patient, "encounter_id": f"{patient}-{number}"}
        return ids | stay(start, end, **asked, tags={"visit": str(number)}, **fields)

    def risks():
        answer = site.retrieve(asked, filter={"tags": {"visit": "1"}}, horizons=[30])
        events = answer["cohort"]["follow_up"]["events"]
        return {event["name"]: event["at"][0]["risk"] for event in events}, answer["cohort"]["follow_up"]["next"]["n"]

    asked = {"age": 70, "diagnoses": ["icd10cm:I50.23"]}
    site.store(*(record(name, 1, "2020-01-01", "2020-01-05", followed_until="2020-12-31") for name in "abcd"))
    assert risks() == ({}, 0)
    site.store(
        record("a", 2, "2020-01-20", "2020-01-25", death="2020-01-25"), record("b", 2, "2020-03-01", "2020-03-02")
    )
    assert risks() == ({"death": 0.25, "readmission": 0.25}, 2)
    assert site.http.delete("/patients/c").is_success
    assert risks() == ({"death": pytest.approx(1 / 3), "readmission": pytest.approx(1 / 3)}, 2)
