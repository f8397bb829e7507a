"""The page in real Chromium, against a real server."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import pytest
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from app.ingest import ingest
from app.settings import Settings
from app.store import keys
from ehr import synthetic
from tests.support import cds, servers
from tests.support.site import Site, copy_of

MARKUP = "<img src=x onerror=alert(1)>"
MARKED = f"{MARKUP}/?#%"
PATIENCE = 60_000  # ms; nothing here waits for it unless it is about to fail


@pytest.fixture(scope="module")
def browser(needs):
    program = needs(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program)) as chromium:
        yield chromium


@pytest.fixture(scope="module")
def hospital(browser, tmp_path_factory, records, model):
    folder = tmp_path_factory.mktemp("page")
    marked = {
        "diagnoses": ["local:marked", *records[0]["diagnoses"]],
        "medications": [f"drug:{MARKUP}"],
        "observations": {MARKUP: MARKUP},
        "outcomes": {MARKUP: 1},
        "tags": {MARKUP: MARKUP},
    }
    twins = [copy_of(records[0], name, **marked) for name in (MARKED, f"{MARKUP}2")]
    with closing(Site(Settings(home=folder / "home"))) as site:
        ingest.store(site.service, [*records, *twins], synthetic.TITLES | {"local:marked": MARKUP})
        site.activate(model)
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


@pytest.fixture
def page(browser, hospital):
    """Every test also shows that no script failed, the policy blocked nothing, and no other host was asked."""
    faults = []
    with closing(browser.new_context(base_url=hospital.url, viewport={"width": 1366, "height": 768})) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith((hospital.url, "data:")) or faults.append(request.url)
        )
        yield page
    assert faults == []


@pytest.fixture
def example(records):
    return next(record for record in records if record["encounter_id"].endswith("-2") and len(record["diagnoses"]) > 2)


def visit(page, key, **fragment):
    page.goto(f"/#{urlencode({'key': key, **fragment})}")
    expect(page.locator(".neighbor" if fragment else "#welcome").first).to_be_visible()


def accessible(page):
    found = Axe().run(page).response["violations"]
    assert [(it["id"], it["nodes"][0]["html"]) for it in found if it["impact"] in ("serious", "critical")] == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def tab_to(page, target):
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    pytest.fail("the keyboard cannot reach it")


def type_fields(page, text):
    """A tab character is the Tab key."""
    for piece in re.split("(\t)", text):
        page.keyboard.press("Tab") if piece == "\t" else page.keyboard.type(piece)


def paste(page, text):
    if not page.locator("#paste").is_visible():
        press(page, "Paste JSON or FHIR")
    page.locator("#paste textarea").fill(text)
    press(page, "Use this patient")


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_the_page_is_served_under_a_strict_policy(empty):
    reply = empty.http.get("/", headers={"Authorization": ""})
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert not re.search(r"unsafe|\*|:", policy)
    assert {empty.http.get(f"/{path}").status_code for path in re.findall(r'(?:src|href)="(.+?)"', reply.text)} == {200}
    assert {empty.http.get(f"/assets/{path}").status_code for path in ("%2e%2e/index.html", "%00", "none")} == {404}


def test_the_demo_link_shows_what_the_api_answers(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    assert page.url == f"{hospital.url}/"
    assert page.evaluate("[localStorage.length, document.cookie]") == [0, ""]
    answer = hospital.http.post("/retrieve", json={"encounter_id": example["encounter_id"]}).json()
    listed = [re.compile(f"{it['patient_id']}.*{it['similarity']:.2f}") for it in answer["neighbors"]]
    expect(page.locator(".neighbor")).to_contain_text(listed)
    first, outcomes = answer["cohort"]["medications"][0], answer["cohort"]["outcomes"]
    expect(page.locator(".cohort tbody tr").first).to_contain_text(
        re.compile(f"{first['share']:.0%} .*{first['overall']:.0%}")
    )
    expect(page.locator(".cohort .tag")).to_have_text(
        ["Not informative"] * sum(not it["informative"] for it in outcomes)
    )
    assert not re.search(r"icd10cm:|atc:|loinc:|ATC |_30d|undefined|NaN", page.inner_text("main"))
    expect(page.get_by_text("Not a certified medical device")).to_be_visible()
    accessible(page)

    page.locator(".neighbor").first.click()
    both = set(example["diagnoses"]) & set(answer["neighbors"][0]["encounter"]["diagnoses"])
    same = page.locator("#compare tbody", has_text="Diagnoses").locator("tr.same .code")
    assert set(same.all_inner_texts()) == {code.partition(":")[2] for code in both}
    accessible(page)
    press(page, "Close")

    page.get_by_role("tab", name="Next diagnoses").click()
    expect(page.get_by_role("heading", name="if there is another encounter")).to_be_visible()
    history = hospital.http.get(f"/patients/{example['patient_id']}").json()[:2]
    categories = hospital.http.post("/predict", json={"history": history}).json()["levels"]["category"]
    expect(page.locator(".node.depth-2")).to_have_count(10)
    for it in categories[:3]:
        kind = "Recurring" if it["in_history"] else "New"
        name = f"Category {it['title']}: {kind}, chance {it['probability']:.0%}, degree {it['degree']:.2f}"
        expect(page.get_by_role("button", name=name.replace(" 100%", " >99%"))).to_be_visible()
    page.set_viewport_size({"width": 820, "height": 1180})
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= 820
    accessible(page)


def test_a_patient_can_be_entered_and_explored_by_keyboard_alone(page, hospital):
    keyboard = page.keyboard
    page.goto("/")
    expect(page.get_by_label("Access key")).to_be_focused()
    type_fields(page, f"{hospital.key}\tZoë\n")
    expect(page.get_by_label("Age", exact=True)).to_be_focused()
    type_fields(page, "67\tf\te119\n")
    expect(page.locator("#diagnoses .picked li")).to_have_count(1)
    keyboard.type("chf")
    expect(page.get_by_role("option", name="Heart failure").first).to_be_visible()
    accessible(page)
    for key in ("ArrowDown", "ArrowUp", "Enter"):
        keyboard.press(key)
    tab_to(page, page.get_by_role("button", name="Make Heart failure the principal"))
    keyboard.press("Enter")
    tab_to(page, page.get_by_role("combobox", name="Results"))
    keyboard.type("creat\n")
    expect(page.get_by_role("textbox", name="Creatinine", exact=True)).to_be_focused()
    with page.expect_request("**/retrieve") as sent:
        keyboard.type("1,4\n")  # refused, where guessing would make it 1 or 14
        keyboard.press("Control+a")
        type_fields(page, "124\tumol/L\n")
    assert sent.value.post_data_json["encounter"] == {
        "age": 67,
        "sex": "female",
        "diagnoses": ["icd10cm:I50", "icd10cm:E11.9"],
        "diagnoses_ranked": True,
        "procedures": [],
        "medications": [],
        "observations": {"loinc:2160-0": {"value": 124, "unit": "umol/L"}},
    }

    first = page.locator(".neighbor").first
    tab_to(page, first)
    keyboard.press("Enter")
    keyboard.press("ArrowRight")
    expect(page.locator("#compare-title")).to_contain_text("2 of 10")
    keyboard.press("Escape")
    expect(first).to_be_focused()
    for key in ("Shift+Tab", "Shift+Tab", "ArrowRight"):
        keyboard.press(key)
    tab_to(page, page.locator(".node.depth-0").first)
    keyboard.press("Enter")
    expect(page.locator(".node.depth-0")).to_be_focused()
    expect(page.locator(".detail")).to_contain_text("If there is another encounter")
    for key in ("Shift+Tab", "ArrowRight"):
        keyboard.press(key)
    expect(page.get_by_role("radio", name="New")).to_be_checked()
    assert set(page.locator(".node .tag").all_inner_texts()) == {"New"}
    assert hospital.http.get("/admin/audit", params={"actor": "Zoë"}).json()["items"]


def test_filters_narrow_the_list_and_never_split_outcomes_by_treatment(page, hospital, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Only sex").select_option("male")
    page.get_by_label("Age from").fill("60")
    page.get_by_label("Tag", exact=True).fill("site")
    page.get_by_label("Tag\N{RIGHT SINGLE QUOTATION MARK}s value").fill("north")
    page.get_by_role("combobox", name="Given any").fill("furosemide")
    page.get_by_role("option", name="C03CA01").click()
    with page.expect_request("**/retrieve") as sent:
        press(page, "Apply")
    wanted = {"sex": "male", "age": {"min": 60}, "tags": {"site": "north"}, "medications": {"any": ["atc:C03CA01"]}}
    assert sent.value.post_data_json["filter"] == wanted
    expect(page.locator(".cohort")).to_contain_text("Outcomes are not shown")
    assert all("Male" in text for text in page.locator(".neighbor").all_inner_texts())

    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Age from").fill("140")
    press(page, "Apply")
    expect(page.get_by_text("No stored patient passes the filters")).to_be_visible()
    press(page, "Clear filters")
    expect(page.locator(".neighbor")).to_have_count(10)
    page.get_by_label("Age", exact=True).fill("30")
    expect(page.get_by_text("these answers are from before")).to_be_visible()


def test_json_and_fhir_can_be_pasted(page, hospital):
    visit(page, hospital.key)
    for text, cause in [("{", "not valid JSON"), ('{"diagnosis": []}', "Unknown field 'diagnosis'")]:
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

    press(page, "New patient")
    press(page, "Find similar patients and next diagnoses")
    expect(page.locator("#similar")).to_contain_text("There is nothing to go on yet")


def test_markup_stays_text(page, hospital):
    visit(page, hospital.key)
    for name, shown in [("nobody", "#open-error"), (MARKED, ".neighbor")]:
        page.get_by_label("Stored id").fill(name)
        press(page, "Open")
        expect(page.locator(shown).first).to_be_visible()
    for place in ("#asked", "#origin", "#diagnoses", "#observations", ".neighbor", ".cohort", "#similar .notice"):
        expect(page.locator(place).first).to_contain_text(MARKUP)
    page.locator(".neighbor").first.click()
    expect(page.locator("#compare tbody", has_text="Tags").locator("tr.same")).to_have_text(
        f"{MARKUP * 2}=Same{MARKUP}"
    )
    press(page, "Close")
    page.get_by_role("combobox", name="Diagnoses", exact=True).fill("onerror")
    expect(page.locator("#diagnoses").get_by_role("option")).to_contain_text(MARKUP)
    press(page, "Admin")
    expect(page.locator(".trail")).to_contain_text(MARKED)
    expect(page.locator("main img")).to_have_count(0)


def test_a_wrong_key_a_narrow_key_and_a_revoked_key_each_say_so(page, hospital):
    page.goto("/#key=wr%C3%B8ng")
    expect(page.get_by_role("alert")).to_contain_text("This key is wrong")
    accessible(page)
    page.get_by_label("Access key").fill(keys.create(hospital.service.database, "ward", ["query"]))
    press(page, "Sign in")
    press(page, "Admin")
    expect(page.locator("#models")).to_contain_text("needs a key with the admin scope")
    press(page, "Patient")
    page.get_by_label("Age", exact=True).fill("67")
    keys.revoke(hospital.service.database, "ward")
    press(page, "Find similar patients and next diagnoses")
    expect(page.get_by_text("no longer accepted")).to_be_visible()
    assert page.evaluate("[sessionStorage.length, document.forms.editor.age.value]") == [0, ""]


def test_slow_and_lost_replies_have_a_way_on(page, hospital):
    page.clock.install()
    visit(page, hospital.key)
    held = []
    page.route("**/retrieve", lambda route: held.append(route), times=1)
    page.get_by_label("Age", exact=True).fill("67")
    press(page, "Find similar patients and next diagnoses")
    page.clock.fast_forward(5_000)
    expect(page.locator("#similar")).to_contain_text("taking longer than usual")
    press(page, "Stop waiting")
    held[0].abort()
    page.route("**/retrieve", lambda route: route.abort(), times=1)
    press(page, "Try again")
    expect(page.locator("#similar")).to_contain_text("Nearcase cannot be reached")
    press(page, "Try again")
    expect(page.locator(".neighbor")).to_have_count(10)
    press(page, "Sign out")
    expect(page.get_by_label("Access key")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0


def test_an_administrator_sees_scores_reindexes_and_searches_the_trail(page, hospital, model, example):
    visit(page, hospital.key, encounter=example["encounter_id"])
    press(page, "Admin")
    press(page, f"Re-index {model.id}")
    expect(page.get_by_role("progressbar")).to_be_visible()
    score = model.card["scores"]["retrieval"]["ndcg@10"]
    row = page.get_by_role("row", name="ndcg@10")
    expect(row).to_contain_text(re.compile(f"{score['model']:.3f}.*{score['baseline']:.3f}"))
    page.get_by_label("Patient id").fill(example["patient_id"])
    press(page, "Search")
    expect(page.locator(".trail")).to_contain_text("Found similar patients")
    assert all(example["patient_id"] in text for text in page.locator(".trail tbody tr").all_text_contents())
    accessible(page)
    expect(page.locator("#job")).to_have_text(f"Re-indexed. {model.id} is active.")
