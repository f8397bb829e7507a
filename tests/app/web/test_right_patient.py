"""Nothing on the page may pass for the present patient's that is not."""

import json
import re

from playwright.sync_api import expect

from tests.support.browser import ASK, asking, delayed, open_patient, paste, press, visit
from tests.support.site import copy_of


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


def test_another_patient_starts_with_nothing_of_the_last(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    for leave in (
        lambda: open_patient(page, example["patient_id"]),
        lambda: (press(page, "New patient"), press(page, ASK)),
    ):
        press(page, "Filters")
        page.get_by_label("Only sex").select_option("male")
        press(page, "Apply")
        press(page, "Weights")
        with asking(page):
            page.get_by_label("Weight of age").select_option("More")
        paste(page, '{"age": 83')
        press(page, "Cancel")
        with asking(page) as call:
            leave()
        assert (call["question"]["filter"], call["question"].get("weights")) == ({}, None)
        expect(page.locator("#paste textarea")).to_have_value("")
    expect(page.locator("#similar")).to_contain_text("There is nothing to go on yet")


def test_edits_are_not_lost_unasked_and_a_death_shows_on_every_encounter(page, hospital, example, store):
    first = copy_of(example, "late", start="2020-01-01", outcomes={})
    store(first, copy_of(first, "late", "late-2", start="2020-06-01", death="2020-07-04"))
    visit(page, hospital.key, encounter="late-1")
    expect(page.locator("#asked")).to_contain_text("Died 4 Jul 2020")
    encounter = page.get_by_label("Encounter", exact=True)
    page.get_by_label("Age", exact=True).fill("30")
    page.once("dialog", lambda dialog: dialog.dismiss())
    encounter.select_option(index=1)
    expect(encounter).to_have_js_property("selectedIndex", 0)
    expect(page.get_by_label("Age", exact=True)).to_have_value("30")
    page.once("dialog", lambda dialog: dialog.accept())
    encounter.select_option(index=1)
    expect(page.locator("#asked")).to_contain_text("encounter 2 of 2")
    page.get_by_role("tab", name="Next diagnoses").click()
    expect(page.locator("#next .notice.grave")).to_contain_text("died")
    expect(page.locator(".node")).to_have_count(0)


def test_unranked_diagnoses_have_no_title_and_young_ages_read_as_recorded(page, hospital):
    visit(page, hospital.key)
    unranked = {"diagnoses": ["icd10cm:I10", "icd10cm:I50.23"], "diagnoses_ranked": False}
    for age, words in [(0, "Under 1 year"), (1, "1 year"), (0.5, "6 months")]:
        paste(page, json.dumps({"age": age, **unranked}))
        expect(page.locator("#asked h2")).to_have_text(f"{words} · 2 diagnoses, none marked as principal")
