"""Models, jobs and the audit trail."""

import re

import pytest
from playwright.sync_api import expect

from app.store import keys
from tests.support.browser import PHONE, accessible, broken_words, downloaded, press, served, tab, visit


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_stale_page_rolls_nothing_back_and_every_administrator_sees_a_job(browser, site, model, other_model):
    with served(site), tab(browser, site.url) as page:
        visit(page, site.key)
        press(page, "Admin")
        metric, score = next(iter(model.card["scores"]["retrieval"].items()))
        row = page.get_by_role("row", name=metric).first
        expect(row).to_contain_text(re.compile(f"{score['model']:.3f}.*{score['baseline']:.3f}"))
        expect(page.locator(".model")).to_contain_text("Method: default · labels: treatments")
        page.route("**/admin/jobs?*", lambda route: route.abort())  # so that this page does not hear of the switch
        site.activate(other_model)
        press(page, f"Re-index {model.id}")
        expect(page.locator("#job-error")).to_contain_text("somebody has switched the model")
        expect(page.locator(".model h3", has_text="Active")).to_contain_text(other_model.id)

        assert site.http.post("/admin/reindex", json={"model": model.id}).status_code == 202
        page.reload()
        page.unroute("**/admin/jobs?*")
        press(page, "Admin")
        page.locator(".trail").scroll_into_view_if_needed()
        expect(page.locator("#job")).to_be_in_viewport()
        expect(page.locator("#job")).to_have_text(re.compile(f"with model {model.id}, started .* is done"))
        expect(page.locator(".model h3", has_text="Active")).to_contain_text(model.id)


def test_a_privacy_officer_finds_who_saw_a_patient(browser, hospital, example, store):
    store(example | {"patient_id": "watched", "encounter_id": "watched-1"})
    for name, asked in [("nurse", "watched-1"), ("nurse", "watched-1"), ("doctor", example["encounter_id"])]:
        hospital.http.post("/retrieve", json={"encounter_id": asked}, headers={"X-Acting-User": name})
    for _ in range(60):
        hospital.http.get("/codes")
    with tab(browser, hospital.url, timezone_id="Asia/Tokyo") as page:
        visit(page, keys.create(hospital.service.database, "officer", ["admin"]))
        press(page, "Admin")
        expect(page.locator(".entries tbody tr").first).to_contain_text(re.compile(r"GMT\+9.*doctor"))
        page.get_by_label("Patient id").fill("watched ")
        press(page, "Search")
        expect(page.locator(".people tbody tr")).to_contain_text(
            [re.compile("doctor.*1 time"), re.compile("nurse.*2 times")]
        )
        expect(page.locator(".entries tbody td:nth-child(4)")).to_contain_text(
            ["Shown as a similar patient", "The subject"]
        )
        rows = downloaded(page, "Export CSV")
        assert {"nurse", "doctor"} <= {row["acting_user"] for row in rows}
        accessible(page)
        page.set_viewport_size(PHONE)
        assert broken_words(page, "#admin-view") == []
