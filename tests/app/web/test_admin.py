"""Models, jobs and the audit trail."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import press, served, tab, visit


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
