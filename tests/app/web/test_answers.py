"""The page shows what the API answers, on the screen, in a file and on paper."""

import json
import math
import re

from playwright.sync_api import expect

from tests.support.browser import (
    PHONE,
    TABLET,
    accessible,
    asking,
    broken_words,
    downloaded,
    open_patient,
    paste,
    press,
    visit,
)
from tests.support.site import copy_of

MARKUP = "<img src=x onerror=alert(1)>"


def percent(share):
    rounded = math.floor(share * 100 + 0.5)
    return "<1%" if share and not rounded else ">99%" if share < 1 and rounded == 100 else f"{rounded}%"


def test_the_demo_link_shows_the_neighbours_and_the_cohort(page, hospital, example):
    with asking(page) as call:
        visit(page, hospital.key, encounter=example["encounter_id"])
    assert page.url == f"{hospital.url}/"
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    answer = hospital.http.post("/retrieve", json={"encounter_id": example["encounter_id"]}).json()
    assert call["answer"]["neighbors"] == answer["neighbors"]
    listed = sorted(answer["neighbors"], key=lambda it: not it["comparable"])
    expect(page.locator(".neighbor")).to_contain_text(
        [re.compile(f"{it['patient_id']}.*{it['similarity']:.2f}") for it in listed]
    )
    cohort = answer["cohort"]
    size, drug = cohort["size"], cohort["medications"][0]
    expect(page.locator(".makeup h3")).to_have_text(f"The cohort: {size} comparable patients")
    counts = [f"{it['count']} of {size}" for it in cohort["makeup"]["diagnoses"][:5]]
    expect(page.locator(".makeup td.patients")).to_have_text(counts)
    figures = [f"{drug['count']} of {size}", percent(drug["share"]), percent(drug["overall"])]
    expect(page.locator(".cohort tbody tr").first.locator("td")).to_contain_text(figures)
    expect(page.locator(".cohort .tag")).to_have_count(sum(not it["informative"] for it in cohort["outcomes"]))
    assert not re.search(r"icd10cm:|atc:|loinc:|ATC |_30d|undefined|null|NaN", page.text_content("#answers"))
    expect(page.get_by_text("Not a certified medical device")).to_be_visible()
    accessible(page)

    page.locator(".neighbor").first.click()
    both = set(example["diagnoses"]) & set(listed[0]["encounter"]["diagnoses"])
    same = page.locator(".sides tbody", has_text="Diagnoses").locator("tr.same .code")
    assert set(same.all_inner_texts()) == {code.partition(":")[2] for code in both}
    expect(page.locator(".score-parts tbody td:nth-child(3)")).to_have_text(
        [f"{it:.2f}" for it in listed[0]["parts"].values()]
    )
    theirs = hospital.http.get(f"/patients/{listed[0]['patient_id']}").json()
    place = [it["encounter_id"] for it in theirs].index(listed[0]["encounter_id"])
    near = theirs[max(0, place - 4) : place + 5]
    expect(page.locator(".timeline td:last-child .entry:not(.died)")).to_contain_text([it["start"][:4] for it in near])
    accessible(page)
    page.set_viewport_size(PHONE)
    assert broken_words(page, "#compare") == []
    press(page, "Close")
    assert broken_words(page, "#answers") == []


def test_what_happened_next_and_what_may_come(page, hospital, example):
    with asking(page) as call:
        visit(page, hospital.key, encounter=example["encounter_id"])
    page.get_by_role("tab", name="What happened next").click()
    follow_up = call["answer"]["cohort"]["follow_up"]
    expect(page.locator(".event .curve")).to_have_count(len(follow_up["events"]))
    at = follow_up["events"][0]["at"][0]
    figures = [f"{at['at_risk']} at risk", percent(at["risk"]), percent(at["overall"])]
    expect(page.get_by_role("row", name="Within 30 days").first.locator("td")).to_contain_text(figures)
    first = follow_up["next"]["diagnoses"][0]
    expect(page.locator(".returns tbody tr").first).to_contain_text(f"{first['count']} of {follow_up['next']['n']}")

    page.get_by_role("tab", name="Next diagnoses").click()
    history = hospital.http.get(f"/patients/{example['patient_id']}").json()[:2]
    levels = hospital.http.post("/predict", json={"history": history, "k": 100}).json()["levels"]
    expect(page.locator(".node.depth-2")).to_have_count(10)
    for it in levels["category"][:3]:
        kind = "Recurring" if it["in_history"] else "New"
        name = f"Category {it['title']}: {kind}, chance {percent(it['probability'])}, degree {it['degree']:.2f}"
        expect(page.get_by_role("button", name=name)).to_be_visible()
    chapters = page.get_by_label("Chapter", exact=True)
    expect(chapters.locator("option")).to_have_count(len(levels["chapter"]) + 1)
    page.locator(".node.depth-0").first.hover()
    chapters.select_option(index=len(levels["chapter"]))
    expect(page.locator(".detail")).to_contain_text(chapters.input_value().rpartition(" (")[0])
    page.set_viewport_size(TABLET)
    page.emulate_media(color_scheme="dark")
    assert broken_words(page, "#answers") == []
    accessible(page)

    page.emulate_media(media="print")
    for part in (".makeup", ".neighbors", ".event", ".next", "#asked"):
        expect(page.locator(part).first).to_be_visible()
    expect(page.locator(".source").first).to_have_text(re.compile(rf"Model {call['answer']['model']} · \d+ \w+ 20\d\d"))
    expect(page.locator(".download:visible, #entry:visible")).to_have_count(0)


def test_a_neighbour_shows_what_differs_and_the_unlike_stand_apart(page, hospital, store):
    rare = {"age": 60, "sex": "male", "diagnoses": ["icd10cm:G40.3", "icd10cm:E03.9", "icd10cm:E11.9"]}
    glucose = [{"loinc:2345-7": value} for value in ({"value": 18.4, "unit": "mmol/L"}, 419)]
    store(
        copy_of(rare, "asked", observations=glucose[0]),
        copy_of(
            rare,
            "twin",
            observations=glucose[1],
            diagnoses=["icd10cm:G40", "icd9cm:250"],
            outcomes={"charges": 1_234_567.8},
        ),
    )
    visit(page, hospital.key, encounter="asked-1")
    twin = page.locator(".neighbors > ol .neighbor")
    expect(twin).to_contain_text("Glucose 419 mg/dL (this patient: 18.4 mmol/L)")
    expect(twin.locator(".shares").first).to_contain_text("Shares this category")
    expect(twin.locator(".lacks")).to_have_text("Lacks Hypothyroidism")
    expect(page.locator(".apart .neighbor")).to_have_count(9)
    expect(page.get_by_role("row", name="Charges")).to_contain_text("1.23M")

    diagnoses = ["icd10cm:I10", "icd10cm:Z33.1"]
    paste(page, json.dumps({"age": 29, "diagnoses": diagnoses, "observations": {"loinc:2160-0": 14}}))
    expect(page.locator("#similar .notice.grave", has_text="pregnancy")).to_be_visible()
    expect(page.locator(".makeup").get_by_role("row", name="Creatinine")).to_contain_text("Far above the cohort")


def test_text_stays_text_on_the_page_and_in_a_spreadsheet(page, hospital, records, model, store):
    marked = {
        "diagnoses": ["local:marked", *records[0]["diagnoses"]],
        "medications": [f"drug:{MARKUP}"],
        "observations": {MARKUP: MARKUP},
        "outcomes": {MARKUP: 1},
        "tags": {MARKUP: MARKUP},
    }
    names = [f"{MARKUP}/?#%", '=1+1,"é"', "007"]
    store(*(copy_of(records[0], name, **marked) for name in names), titles={"local:marked": MARKUP})
    visit(page, hospital.key)
    open_patient(page, names[0])
    for place in ("#asked", "#origin", "#diagnoses", "#observations", ".neighbor", ".makeup", ".cohort"):
        expect(page.locator(place).first).to_contain_text(MARKUP, ignore_case=True)
    rows = downloaded(page, "Download CSV of the nearest patients")
    assert {row["patient_id"] for row in rows[:2]} == {f"'{name}" for name in names[1:]}
    assert len(rows) == 10
    assert {(row["model"], row["time"][:2]) for row in rows} == {(model.id, "20")}
    drug = downloaded(page, "Download CSV of the cohort")[0]
    assert (drug["kind"], drug["count"], drug["of"], drug["value"]) == ("treatment", "2", "2", "1")

    page.locator(".neighbor").first.click()
    expect(page.locator(".sides tbody", has_text="Tags").locator("tr.same")).to_have_text(f"{MARKUP * 2}=Same{MARKUP}")
    expect(page.locator(".timeline")).to_contain_text(MARKUP)
    press(page, "Close")
    page.get_by_role("combobox", name="Diagnoses", exact=True).fill("onerror")
    expect(page.locator("#diagnoses").get_by_role("option")).to_contain_text(MARKUP)
    press(page, "Admin")
    expect(page.locator(".trail")).to_contain_text(names[0])
    expect(page.locator("main img")).to_have_count(0)


def test_slow_and_lost_replies_have_a_way_on(page, hospital):
    page.clock.install()
    visit(page, hospital.key)
    held = []
    page.route("**/retrieve", lambda route: held.append(route), times=1)
    page.get_by_label("Age", exact=True).fill("67")
    press(page, "Find similar patients and next diagnoses")
    expect(page.locator("#similar")).to_have_attribute("aria-busy", "true")
    page.clock.fast_forward(5_000)
    expect(page.locator("#similar")).to_contain_text("taking longer than usual")
    press(page, "Stop waiting")
    held[0].abort()
    page.route("**/retrieve", lambda route: route.abort(), times=1)
    press(page, "Try again")
    expect(page.locator("#similar")).to_contain_text("Nearcase cannot be reached")
    press(page, "Try again")
    expect(page.locator(".neighbor")).to_have_count(10)
