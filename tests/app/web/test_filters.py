"""Narrowing the search, and weighing the parts of the score."""

from playwright.sync_api import expect

from tests.support.browser import accessible, asking, press, visit
from tests.support.site import copy_of


def test_filters_narrow_the_list_and_never_split_outcomes_by_treatment(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    press(page, "Filters")
    page.get_by_label("Only sex").select_option("male")
    page.get_by_label("Age from", exact=True).fill("60")
    page.get_by_label("Tag", exact=True).fill("site")
    page.get_by_label("Tag\N{RIGHT SINGLE QUOTATION MARK}s value").fill("north")
    page.get_by_role("combobox", name="Given any of these drugs", exact=True).fill("furosemide")
    page.get_by_role("option", name="C03CA01").click()
    page.get_by_role("combobox", name="Earlier had none").press_sequentially("J44\n")
    page.get_by_role("combobox", name="With these results").press_sequentially("creat\n0.5\n")
    expect(page.get_by_label("Creatinine from")).to_have_value("0.5")
    accessible(page)
    with asking(page) as call:
        press(page, "Apply")
    assert call["question"]["filter"] == {
        "sex": "male",
        "age": {"min": 60},
        "tags": {"site": "north"},
        "medications": {"any": ["atc:C03CA01"]},
        "history": {"diagnoses": {"none": ["icd10cm:J44"]}},
        "observations": {"loinc:2160-0": {"min": 0.5, "unit": "mg/dL"}},
    }
    expect(page.locator(".cohort .notice")).to_be_visible()
    expect(page.locator(".cohort table")).to_have_count(1)
    expect(page.locator(".event")).to_have_count(0)
    assert all("Male" in text for text in page.locator(".neighbor").all_inner_texts())

    press(page, "Filters")
    page.get_by_label("Age to").fill("50")
    press(page, "Apply")
    expect(page.get_by_label("Age to")).to_have_js_property("validationMessage", "“Age to” is below “Age from”.")
    page.get_by_label("Age from", exact=True).fill("140")
    page.get_by_label("Age to").fill("")
    press(page, "Apply")
    expect(page.get_by_text("No stored patient passes the filters")).to_be_visible()
    press(page, "Clear filters")
    expect(page.locator(".neighbor")).to_have_count(10)


def test_a_patient_passes_the_age_and_the_day_that_the_page_shows(page, hospital, example, store):
    store(copy_of(example, "evening", age=64.6, start="2015-03-14T23:30:00-05:00"))
    visit(page, hospital.key, encounter=example["encounter_id"])
    press(page, "Filters")
    for name, value in {"Age to": "64", "Seen from": "2015-03-14", "Seen until": "2015-03-14"}.items():
        page.get_by_label(name).fill(value)
    press(page, "Apply")
    expect(page.locator(".neighbor")).to_have_count(1)
    expect(page.locator(".neighbor")).to_contain_text(["64 years"])
    expect(page.locator(".neighbor")).to_contain_text(["14 Mar 2015"])


def test_one_click_requires_a_fact_and_the_weights_reorder_the_list(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    with asking(page) as call:
        page.locator(".makeup tbody").first.get_by_role("button").nth(1).click()
    [code] = call["question"]["filter"]["diagnoses"]["all"]
    assert code in example["diagnoses"]
    assert all(code in it["encounter"]["diagnoses"] for it in call["answer"]["neighbors"])
    expect(page.locator(".makeup .tag")).to_have_text("Required")
    with asking(page) as call:
        page.locator(".makeup tbody").last.get_by_role("button").first.click()
    [(name, wanted)] = call["question"]["filter"]["observations"].items()
    assert wanted.get("min", wanted.get("max")) == example["observations"][name]["value"]
    for _ in range(2):
        with asking(page) as call:
            page.get_by_role("button", name="Remove filter").first.click()
    assert call["question"]["filter"] == {}

    press(page, "Weights")
    with asking(page) as weighted:
        page.get_by_label("Weight of age").select_option("Much more")
    assert weighted["question"]["weights"] == {"age": 5}
    assert weighted["answer"]["weights"]["age"] > call["answer"]["weights"]["age"]
    expect(page.locator("#similar")).to_contain_text("Weights changed. Age: much more")
