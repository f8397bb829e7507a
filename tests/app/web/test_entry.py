"""Entering a patient: by keyboard, on a slow network, on a tablet, and by pasting."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support import cds
from tests.support.browser import ASK, asking, delayed, open_patient, paste, press, visit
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


def test_an_id_is_found_with_the_spaces_that_copying_brings(page, hospital, example, store):
    store(copy_of(example, "spaced "))
    visit(page, hospital.key)
    open_patient(page, "nobody")
    expect(page.locator("#open-error")).to_be_visible()
    for typed in (f" {example['patient_id']} ", "spaced "):
        open_patient(page, typed)
        expect(page.locator("#asked")).to_contain_text(f"Stored patient {typed.strip()}")
