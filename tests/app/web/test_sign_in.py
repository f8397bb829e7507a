"""Single sign-on and the launch from a chart, in real Chromium. The provider and the EHR are on another site."""

from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from app.access.config import read_sign_in_config
from app.access.sessions import Sessions
from tests.support import peers
from tests.support.browser import DESKTOP, PATIENCE, open_patient, press, served
from tests.support.ehr import Ehr, Peer, resources_of

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")
SIGN_IN = "Sign in with your hospital account"


@pytest.fixture(scope="module")
def world(hospital, tmp_path_factory):
    """A second server on the hospital's store. `configure` stands for a restart with another sign-in file."""
    site, folder = SimpleNamespace(http=hospital.worker()), tmp_path_factory.mktemp("sign-in")
    with served(site), peers.Provider() as site.provider, Ehr(site.url, []) as site.ehr:

        def configure(**options):
            config = read_sign_in_config(peers.write_config(folder, site.url, site.provider, site.ehr, **options))
            site.http.app.state.sessions = Sessions(config, hospital.service.store.audit)

        site.configure = configure
        yield site


@pytest.fixture
def page(browser, world):
    world.configure(in_ehr='scopes = ["query"]')
    with closing(browser.new_context(base_url=world.url, viewport=DESKTOP)) as context:
        # The mock provider's form asks for a style sheet from the internet.
        context.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda it: it.abort())
        context.set_default_timeout(PATIENCE)
        yield context.new_page()


@pytest.fixture
def patient(world, shared):
    resources = resources_of(shared / "formats/fhir-bundles/patient2.json")
    [person] = [it for it in resources if it["resourceType"] == "Patient"]
    world.ehr.charts[person["id"]] = resources
    return SimpleNamespace(id=person["id"], family=person["name"][0]["family"])


def sign_in(page, name):
    page.goto("/")
    page.get_by_role("link", name=SIGN_IN).click()
    press(page, f"id-{name}")


@contextmanager
def other_site(markup):
    with Peer(host="localhost") as site:
        site.answer = lambda *_: (200, markup)
        yield site


def test_a_clinician_signs_in_works_and_signs_out(page, world, hospital, example):
    sign_in(page, "clinicians")
    expect(page.locator("#signed-in")).to_have_text("clinicians")
    open_patient(page, example["patient_id"])
    expect(page.locator(".neighbor").first).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    entries = hospital.http.get("/admin/audit?actor=clinicians").json()["items"]
    assert "POST /retrieve" in {entry["action"] for entry in entries}

    elsewhere = page.context.new_page()
    with other_site(f'<form method="post" action="{world.url}/sign-out"><button>Send</button></form>') as site:
        elsewhere.goto(site.url)
        with elsewhere.expect_response("**/sign-out") as reply:
            press(elsewhere, "Send")
        assert reply.value.status == 401
        assert elsewhere.goto(f"{world.url}/patients/{example['patient_id']}").status == 403

    press(page, "Sign out")
    expect(page.get_by_role("link", name=SIGN_IN)).to_be_visible()
    assert page.request.get("/session", headers=peers.PAGE).status == 401


def test_an_idle_sign_in_clears_the_screen(page, world):
    world.configure(limits="idle_minutes = 0.04")
    sign_in(page, "clinicians")
    expect(page.locator("#sign-in-error")).to_contain_text("Your sign-in has ended")


def test_each_failure_is_explained(page, world):
    error = page.locator("#sign-in-error")
    sign_in(page, "outsider")
    expect(error).to_contain_text("no access")
    page.get_by_role("link", name=SIGN_IN).click()
    page.goto(page.url.replace("state=", "state=changed"))
    press(page, "id-clinicians")
    expect(error).to_contain_text("start again")
    with Peer() as stranger:
        page.goto(f"/launch?iss={stranger.url}&launch=x")
        expect(error).to_contain_text("not set up")
    assert stranger.asked == []
    world.configure()
    world.provider.down = True
    page.get_by_role("link", name=SIGN_IN).click()
    expect(error).to_contain_text("does not answer")
    world.provider.down = False


def test_the_ehr_frames_the_page_on_its_patient_with_both_answers_and_no_typing(page, world, patient):
    world.ehr.interfere = lambda path: "/Procedure" in path and (403, {})
    page.goto(f"{world.ehr.url}/chart?patient={patient.id}")
    frame = page.frame_locator("iframe")
    expect(frame.locator("#asked")).to_contain_text(patient.family)
    expect(frame.locator(".neighbor").first).to_be_visible()
    expect(frame.get_by_text("Procedures: the EHR sent nothing (it answered 403)").first).to_be_visible()
    expect(frame.locator("#next")).to_contain_text("%")
    world.ehr.interfere = lambda path: None
    page.goto(world.url)  # the frame's sign-in is good in the EHR's frame alone
    expect(page.get_by_role("link", name=SIGN_IN)).to_be_visible()


def test_a_launch_in_a_tab_of_its_own_gives_summaries_by_default(page, world, patient):
    world.configure()
    with page.expect_response("**/retrieve") as similar, page.expect_response("**/predict") as predicted:
        page.goto(world.ehr.launch_url(patient.id))
    assert (similar.value.json()["neighbors"], predicted.value.status) == ([], 200)
    expect(page.locator("#asked")).to_contain_text(patient.family)


def test_no_other_site_can_frame_the_page(page, world):
    with (
        other_site(f'<iframe src="{world.url}/"></iframe>') as site,
        page.expect_console_message(lambda line: "frame-ancestors" in line.text),
    ):
        page.goto(site.url)
    expect(page.frame_locator("iframe").locator("#sign-in")).to_have_count(0)
