"""Entering a patient: by keyboard, on a slow network, on a tablet, and by pasting."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import cds
from tests.support.browser import ASK, TABLET, accessible, asking, delayed, open_patient, paste, press, visit
from tests.support.site import copy_of


def tab_to(page, target):
    for _ in range(80):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard cannot reach it")


def type_fields(page, text):
    """A tab character is the Tab key."""
    for piece in re.split("(\t)", text):
        page.keyboard.press("Tab") if piece == "\t" else page.keyboard.type(piece)


def test_a_patient_can_be_entered_and_explored_by_keyboard_alone(page, hospital):
    keyboard = page.keyboard
    page.goto("/")
    expect(page.get_by_label("Access key")).to_be_focused()
    type_fields(page, f"{hospital.key}\tZoë\n")
    expect(page.get_by_label("Age", exact=True)).to_be_focused()
    type_fields(page, "67\nf\te119\n")
    expect(page.locator("#diagnoses .picked li")).to_have_count(1)
    keyboard.type("chf")
    expect(page.get_by_role("option", name="Heart failure").first).to_be_visible()
    accessible(page)
    for key in ("ArrowDown", "ArrowUp", "Enter"):
        keyboard.press(key)
    tab_to(page, page.get_by_role("button", name="Make Heart failure the principal"))
    keyboard.press("Enter")
    tab_to(page, page.get_by_role("combobox", name="Results", exact=True))
    keyboard.type("creat\n")
    expect(page.get_by_role("textbox", name="Creatinine", exact=True)).to_be_focused()
    keyboard.type("1,4\n")  # refused, where guessing would make it 1 or 14
    keyboard.press("Control+a")
    keyboard.type("168 µmol/L\n")
    expect(page.get_by_label("Unit of Creatinine").locator(":checked")).to_have_text("µmol/L")
    with asking(page) as call:
        keyboard.press("Control+Enter")
    assert call["question"]["encounter"] == {
        "age": 67,
        "sex": "female",
        "diagnoses": ["icd10cm:I50", "icd10cm:E11.9"],
        "diagnoses_ranked": True,
        "procedures": [],
        "medications": [],
        "observations": {"loinc:2160-0": {"value": 168, "unit": "umol/L"}},
    }

    first = page.locator(".neighbor").first
    tab_to(page, page.get_by_role("tab", name="Similar patients"))
    tab_to(page, first)
    keyboard.press("Enter")
    keyboard.press("ArrowRight")
    expect(page.locator("#compare-title")).to_contain_text("2 of 10")
    keyboard.press("Escape")
    expect(first).to_be_focused()
    page.get_by_role("tab", name="Similar patients").press("End")
    tab_to(page, page.locator(".node.depth-0").first)
    keyboard.press("Enter")
    expect(page.locator(".node.depth-0")).to_be_focused()
    expect(page.locator(".detail")).to_contain_text("If there is another encounter")
    for key in ("Shift+Tab", "ArrowRight"):
        keyboard.press(key)
    expect(page.get_by_role("radio", name="New")).to_be_checked()
    assert set(page.locator(".node .tag").all_inner_texts()) == {"New"}
    assert hospital.http.get("/admin/audit", params={"actor": "Zoë"}).json()["items"]


def test_a_quick_typist_loses_nothing_to_a_slow_network(page, hospital):
    visit(page, hospital.key)
    with asking(page) as call, delayed(page, "**/codes?*"):
        page.get_by_role("combobox", name="Diagnoses", exact=True).press_sequentially("CHF\nT2DM\nzzqq\nCKD\n")
        page.get_by_role("combobox", name="Results", exact=True).press_sequentially("creat\n1.4\npotass\n5.1\n")
        press(page, ASK)
    asked = call["question"]["encounter"]
    assert [code[:11] for code in asked["diagnoses"]] == ["icd10cm:I50", "icd10cm:E11", "icd10cm:N18"]
    assert sorted(result["value"] for result in asked["observations"].values()) == [1.4, 5.1]
    expect(page.locator("#diagnoses")).to_contain_text("“zzqq” was not added")


def test_results_offer_what_the_records_have_and_enter_leaves_a_tablets_form_open(page, hospital, example, store):
    stored = [{"local:nyha": grade, "local:k": 4.0} for grade in ("II", "III") * 5]
    twins = (copy_of(example, f"graded{n}", observations=results) for n, results in enumerate(stored))
    store(*twins, titles={"local:k": "Potassium"})
    page.set_viewport_size(TABLET)
    visit(page, hospital.key)
    paste(page, json.dumps({"age": 70, "observations": {"local:k": 4, "loinc:2823-3": 4, "local:novel": 2}}))
    expect(page.locator("#asked h2")).to_be_focused()
    press(page, "Edit patient")
    names = ["Potassium (local)", "Potassium (2823-3)", "No stored record has this result"]
    expect(page.locator("#observations .results li")).to_contain_text(names)
    page.get_by_role("textbox", name="Novel").press("Enter")
    expect(page.get_by_role("combobox", name="Results", exact=True)).to_be_focused()
    page.keyboard.type("nyha\n")
    expect(page.get_by_role("combobox", name="nyha").locator("option")).to_have_text(["Choose", "II", "III"])


def test_json_and_fhir_can_be_pasted(page, hospital):
    visit(page, hospital.key)
    faults = {
        "{": "not valid JSON",
        '{"diagnosis": []}': "Unknown field 'diagnosis'",
        '[{}, {"age": 200}]': "Encounter 2, age: ",
    }
    for text, cause in faults.items():
        paste(page, text)
        expect(page.locator("#paste-error")).to_contain_text(cause)
    later, earlier = {"start": "2024-02-01", "age": 50, "sex": None}, {"start": "2023-01-01", "age": 49}
    paste(page, json.dumps([later | {"diagnoses": ["ICD10CM:j189", "local:odd-one"]}, earlier]))
    expect(page.locator("#asked")).to_contain_text(re.compile("50 years · Pneumonia.*encounter 2 of 2"))
    expect(page.locator("#similar .notice", has_text="Odd one")).to_be_visible()

    resources = cds.chart()
    resources[-1]["code"] = {
        "coding": [{"system": "http://snomed.info/sct", "code": "84757009", "display": "Epilepsy"}]
    }
    paste(page, json.dumps({"resourceType": "Bundle", "entry": [{"resource": it} for it in resources]}))
    expect(page.locator("#asked")).to_contain_text("Female, 74 years")
    expect(page.locator("#diagnoses .picked")).to_contain_text(re.compile("heart failure.*Epilepsy"))
    expect(page.locator(".neighbor")).to_have_count(10)


def test_what_a_bundle_left_out_is_named_beside_its_present_encounter_alone(page, hospital, shared):
    visit(page, hospital.key)
    press(page, "Paste JSON or FHIR")
    page.get_by_label("Or choose a file").set_input_files(min((shared / "formats/fhir-bundles").glob("*.json")))
    notice = page.locator("#similar .notice", has_text="Parts of the Bundle were not used")
    expect(notice).to_contain_text(re.compile(r"resolved: \d+ \([A-Z][a-z]+"))
    with asking(page):
        page.get_by_label("Encounter", exact=True).select_option(index=0)
    expect(notice).to_have_count(0)


def test_an_id_is_found_with_the_spaces_that_copying_brings(page, hospital, example, store):
    store(copy_of(example, "spaced "))
    visit(page, hospital.key)
    open_patient(page, "nobody")
    expect(page.locator("#open-error")).to_be_visible()
    for typed in (f" {example['patient_id']} ", "spaced "):
        open_patient(page, typed)
        expect(page.locator("#asked")).to_contain_text(f"Stored patient {typed.strip()}")
