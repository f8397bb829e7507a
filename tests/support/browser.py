"""Real Chromium on a real server, and the steps that a person takes on the page."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support import servers

PATIENCE = 60_000  # ms; nothing waits this long unless it is about to fail
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ASK = "Find similar patients and next diagnoses"
DESKTOP, TABLET, PHONE = ({"width": w, "height": h} for w, h in [(1366, 768), (820, 1180), (390, 844)])


@contextmanager
def chromium(needs):
    program = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    expect.set_options(timeout=PATIENCE)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program, args=QUIET)) as it,
    ):
        yield it


@contextmanager
def served(site):
    """Serves the site's application on loopback, at `site.url`."""
    port = servers.free_port()
    site.url = f"http://127.0.0.1:{port}"
    server = uvicorn.Server(uvicorn.Config(site.http.app, port=port, log_config=None, ws="none"))
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(server.run)
        try:
            servers.wait_for(lambda: server.started or running.done())
            yield site
        finally:
            server.should_exit = True


@contextmanager
def tab(browser, url, **options):
    """A page that also shows that no script failed, the policy blocked nothing, and no other host was asked."""
    faults = []
    with closing(browser.new_context(base_url=url, viewport=DESKTOP, **options)) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on("request", lambda sent: urlsplit(sent.url).hostname in ("127.0.0.1", None) or faults.append(sent.url))
        yield page
    assert not faults, faults


def visit(page, key, **fragment):
    page.goto(f"/#{urlencode({'key': key, **fragment})}")
    expect(page.locator(".neighbor" if fragment else "#welcome").first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def open_patient(page, patient_id):
    page.get_by_label("Stored id").fill(patient_id)
    press(page, "Open")


def paste(page, text):
    if not page.locator("#paste").is_visible():
        press(page, "Paste JSON or FHIR")
    page.locator("#paste textarea").fill(text)
    press(page, "Use this patient")


@contextmanager
def asking(page):
    """Gives a dict, which afterwards has the `question` and `answer` of the block's call to /retrieve."""
    call = {}
    with page.expect_response("**/retrieve") as reply:
        yield call
    call.update(question=reply.value.request.post_data_json, answer=reply.value.json())
    expect(page.locator("#similar")).not_to_have_attribute("aria-busy", "true")


@contextmanager
def delayed(page, pattern):
    """Holds back the requests that match until the block ends."""
    held = []
    holding = True
    page.route(pattern, lambda route: held.append(route) if holding else route.continue_())
    yield
    holding = False
    for route in held:
        route.continue_()


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def accessible(page):
    found = Axe().run(page).response["violations"]
    assert [(it["id"], it["nodes"][0]["html"]) for it in found if it["impact"] in ("serious", "critical")] == []


def broken_words(page, selector):
    """The ordinary words under `selector` that run over two lines. The page must not scroll sideways either."""
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    return page.locator(selector).evaluate(
        """root => {
          const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range(), broken = [];
          for (let node; (node = walker.nextNode()); )
            for (const word of node.data.matchAll(/\\b[A-Za-z]{3,12}\\b/g)) {
              range.setStart(node, word.index);
              range.setEnd(node, word.index + word[0].length);
              if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
            }
          return broken;
        }"""
    )
