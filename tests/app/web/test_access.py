"""The page's policy, and the ways in: a key, and the summary scope."""

import json
import re

import pytest
from playwright.sync_api import expect

from app.store import keys
from tests.support.browser import ASK, accessible, paste, press, visit


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_the_page_is_served_under_a_strict_policy(empty):
    reply = empty.http.get("/", headers={"Authorization": ""})
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert not re.search(r"unsafe|\*|:", policy)
    assert {
        empty.http.get(f"/{path}").status_code for path in re.findall(r'(?:src|href)="(assets.+?)"', reply.text)
    } == {200}
    assert {empty.http.get(f"/assets/{path}").status_code for path in ("%2e%2e/index.html", "%00", "none")} == {404}


def test_a_wrong_key_and_a_revoked_key_each_say_so(page, hospital):
    page.goto("/#key=wr%C3%B8ng")
    expect(page.get_by_role("alert")).to_contain_text("This key is wrong")
    accessible(page)
    page.get_by_label("Access key").fill(keys.create(hospital.service.database, "ward", ["query"]))
    press(page, "Sign in")
    page.get_by_label("Age", exact=True).fill("67")
    expect(page.get_by_role("button", name="Admin")).to_be_hidden()
    keys.revoke(hospital.service.database, "ward")
    press(page, ASK)
    expect(page.get_by_text("no longer accepted")).to_be_visible()
    assert page.evaluate("[sessionStorage.length, document.forms.editor.age.value]") == [0, ""]

    page.get_by_label("Access key").fill(hospital.key)
    press(page, "Sign in")
    press(page, "Sign out")
    expect(page.get_by_label("Access key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_the_summary_scope_gets_figures_and_no_list(page, hospital, example, store):
    store(*(example | {"patient_id": f"like{n}", "encounter_id": f"like{n}-1"} for n in range(50)))
    visit(page, keys.create(hospital.service.database, "researcher", ["summary"]))
    paste(page, json.dumps(example))
    expect(page.locator(".makeup h3")).to_have_text("The cohort: 50 comparable patients")
    expect(page.locator(".cohort")).to_contain_text("or more")
    expect(page.locator(".cohort")).to_contain_text("Fewer than 11")
    for absent in (".neighbors", ".curve", "#open", "#filters-toggle", ".require button"):
        expect(page.locator(f"{absent}:visible")).to_have_count(0)
    expect(page.locator("#next")).to_contain_text("Likely diagnoses")
    assert not re.search("undefined|null|NaN", page.text_content("#answers"))

    paste(page, json.dumps({"age": 30, "diagnoses": ["icd10cm:G35"]}))
    expect(page.locator(".similar")).to_contain_text("There is no cohort")
