"""Nothing on the page may pass for the present patient's that is not."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import ASK, delayed, open_patient, paste, press, visit


def test_answers_from_before_an_edit_say_so_and_cannot_be_opened(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    page.locator(".neighbor").last.scroll_into_view_if_needed()
    page.get_by_label("Age", exact=True).fill("30")
    expect(page.get_by_text("these answers are from before")).to_be_in_viewport()
    expect(page.locator("#panels")).to_have_js_property("inert", True)
    page.get_by_label("Age", exact=True).fill(str(example["age"]))
    expect(page.locator("#panels")).to_have_js_property("inert", False)
    page.get_by_label("Age", exact=True).fill("30")
    press(page, "Update them")
    expect(page.locator("#asked")).to_contain_text(re.compile("30 years.*edited"))


def test_the_latest_action_wins_over_a_slow_open(page, hospital, example, records):
    visit(page, hospital.key, encounter=example["encounter_id"])
    other = records[0]["patient_id"]
    with delayed(page, f"**/patients/{other}"):
        open_patient(page, other)
        page.locator(".neighbor").first.click()
    expect(page.locator("#asked")).to_contain_text(other)
    expect(page.locator("#compare")).to_be_hidden()

    with page.expect_event("requestfailed"), delayed(page, f"**/patients/{example['patient_id']}"):
        open_patient(page, example["patient_id"])
        page.get_by_label("Age", exact=True).fill("25")
    press(page, ASK)
    expect(page.locator("#asked")).to_contain_text(re.compile(f"25 years.*{other}"))


def test_unranked_diagnoses_have_no_title_and_young_ages_read_as_recorded(page, hospital):
    visit(page, hospital.key)
    unranked = {"diagnoses": ["icd10cm:I10", "icd10cm:I50.23"], "diagnoses_ranked": False}
    for age, words in [(0, "Under 1 year"), (1, "1 year"), (0.5, "6 months")]:
        paste(page, json.dumps({"age": age, **unranked}))
        expect(page.locator("#asked h2")).to_have_text(f"{words} · 2 diagnoses, none marked as principal")
