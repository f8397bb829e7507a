"""Presses "Try it out" and "Execute" on each route of /docs, from the top of the page to the bottom."""

from urllib.parse import urlsplit

import pytest

from app.indexing import background
from tests.support import cds
from tests.support.browser import chromium, served

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def test_every_example_runs_as_shown_in_the_page_s_order(site, needs, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_in_child", lambda *_: None)  # other tests cover the build itself
    site.http = site.worker(cds_config=cds.write_config(tmp_path))
    paths = site.http.get("/openapi.json").json()["paths"]

    def authorize(route):
        """Stands for the Authorize button, where an EHR's token has to be pasted anew for each call."""
        path = urlsplit(route.request.url).path
        token = cds.token(path) if path.startswith("/cds-services/") else site.key
        route.continue_(headers={**route.request.headers, "authorization": f"Bearer {token}"})

    statuses = {}
    with served(site), chromium(needs) as browser:
        page = browser.new_page()
        page.goto(f"{site.url}/docs")
        page.locator(".opblock").first.wait_for()
        page.route("**", authorize)
        for block in page.locator(".opblock").all():
            name = " ".join(block.locator(".opblock-summary-control").inner_text().split()[:2])
            block.locator(".opblock-summary-control").dispatch_event("click")
            block.locator(".try-out__btn").dispatch_event("click")
            with page.expect_response(lambda reply: reply.request.resource_type == "fetch") as reply:
                block.locator(".execute").dispatch_event("click")
            statuses[name] = reply.value.status
            block.locator(".opblock-summary-control").dispatch_event("click")
    assert len(statuses) == sum(map(len, paths.values()))
    assert {name: status for name, status in statuses.items() if status >= 300} == {}
