import base64
import json
import time
from email.utils import formatdate
from urllib.parse import urlencode

import jwt
import pytest
from jwt.algorithms import ECAlgorithm

from app.cds import fhir_client
from tests.support import cds
from tests.support.ehr import Ehr, Peer, resources_of
from tests.support.peers import launch

BASE = "http://127.0.0.1"
SUBJECT = {"subject": {"reference": "Patient/p1"}}
VISITS = [
    {"resourceType": "Encounter", "id": f"v{n}", **SUBJECT, "period": {"start": f"202{n // 9}-0{n % 9 + 1}-01"}}
    for n in range(11)
]
DRUG = {"system": "http://www.nlm.nih.gov/research/umls/rxnorm", "code": "4603"}
ORDER = {"status": "active", "intent": "order", "encounter": {"reference": "Encounter/v3"}, **SUBJECT}
CHART = [
    *cds.chart(),
    *VISITS,
    {"resourceType": "Medication", "id": "m", "code": {"coding": [DRUG]}},
    {"resourceType": "MedicationRequest", "id": "r", "medicationReference": {"reference": "Medication/m"}, **ORDER},
]


@pytest.fixture
def ehr():
    with Ehr(BASE, [CHART]) as ehr:
        yield ehr


@pytest.fixture
def http(browser_of, hospital, ehr):
    return browser_of(hospital, None, ehr, in_ehr='scopes = ["query"]')


def read(http, fragment):
    return http.post("/launch/chart", json={"launch": fragment.removeprefix("launch=")})


def opened(http, ehr, patient="p1", encounter=None):
    reply = read(http, launch(http, ehr, patient, encounter))
    assert reply.status_code == 200, reply.text
    return reply.json()


def unread(chart):
    return [item for it in chart["warnings"] if it["code"] == "partial_chart" for item in it["items"]]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_launch_reads_what_the_whole_bundle_holds(http, hospital, ehr, shared, number):
    path = shared / f"formats/fhir-bundles/patient{number}.json"
    resources = resources_of(path)
    [patient] = [it for it in resources if it["resourceType"] == "Patient"]
    ehr.charts[patient["id"]] = resources
    chart = opened(http, ehr, patient["id"])
    assert (
        chart["history"]
        == hospital.http.post("/predict", json={"bundle": json.loads(path.read_text())}).json()["history"]
    )
    assert (unread(chart), chart["patient"]["birth_date"]) == ([], patient["birthDate"])
    assert patient["name"][0]["family"] in chart["patient"]["name"]


def test_the_launch_is_on_the_present_encounter_and_is_audited(http, hospital, ehr):
    assert len(opened(http, ehr)["history"]) == 12
    history = opened(http, ehr, "p1", "v7")["history"]
    assert [it["encounter_id"] for it in history] == [f"v{n}" for n in range(8)]
    assert len(history[3]["medications"]) == 1
    entry = hospital.http.get("/admin/audit?limit=1").json()["items"][0]
    expected = {"actor": f"{ehr.url}#7", "acting_user": f"{ehr.iss}/Practitioner/7", "patients": ["p1"]}
    assert entry.items() >= expected.items()
    stored = b"".join(path.read_bytes() for path in hospital.settings.home.glob("audit.db*"))
    assert not any(secret.encode() in stored for secret in (*ehr.tokens, *http.cookies.values()))


def test_a_chart_is_given_only_to_the_sign_in_of_its_launch(http, hospital, ehr):
    first, second = launch(http, ehr, "p1"), launch(http, ehr, "p1")
    assert [read(it, first).status_code for it in (http, hospital.http)] == [200, 404]
    ehr.claims = {"sub": "8", "fhirUser": "Practitioner/8"}  # the next person at this desk
    third = launch(http, ehr, "p1")
    assert [read(http, it).status_code for it in (second, third)] == [404, 200]


def test_by_default_a_launch_gives_summaries_and_takes_only_its_own_patient_id(browser_of, hospital, ehr):
    http = browser_of(hospital, None, ehr, in_ehr='id_prefix = "north-"')
    history = opened(http, ehr)["history"]
    assert history[-1]["patient_id"] == "north-p1"
    assert http.post("/retrieve", json={"encounter": history[-1]}).json()["neighbors"] == []
    assert http.post("/predict", json={"history": history}).status_code == 200
    for other in ({"encounter": history[-1] | {"patient_id": "p2"}}, {"encounter_id": "north-e1"}):
        assert http.post("/retrieve", json=other).status_code == 403


def test_an_unknown_iss_is_never_contacted(http, ehr):
    with Peer() as stranger:
        for iss in (stranger.url, f"{ehr.iss}/other", ""):
            reply = http.get(f"/launch?{urlencode({'iss': iss, 'launch': 'x'})}")
            assert reply.headers["location"] == f"{BASE}/#failed=unknown_ehr"
    assert stranger.asked == ehr.asked == []


@pytest.mark.parametrize(
    ("claims", "failure"),
    [
        ({"aud": "another-app"}, "invalid_token"),
        ({"aud": ["nearcase", "another-app"], "azp": "another-app"}, "invalid_token"),
        ({"iss": "https://other.example"}, "invalid_token"),
        ({"exp": 1_600_000_000}, "invalid_token"),
        ({"fhirUser": "Patient/p1"}, "no_access"),
        ({"fhirUser": None}, "no_access"),
    ],
)
def test_a_launch_needs_a_good_id_token_of_a_clinician(http, ehr, claims, failure):
    ehr.claims = claims
    assert launch(http, ehr, "p1") == f"failed={failure}"
    assert http.get("/session").status_code == 401


def test_a_launch_that_is_refused_or_has_no_patient_says_so(http, ehr):
    assert launch(http, ehr, None) == "failed=no_patient"
    ehr.launch_url = lambda *_: f"/launch?{urlencode({'iss': ehr.iss, 'launch': 'unknown'})}"
    assert launch(http, ehr, "p1") == "failed=denied"


def test_a_confidential_client_proves_itself_by_a_secret_or_a_key(browser_of, hospital, ehr, tmp_path):
    basic = "Basic " + base64.b64encode(b"nearcase:secret").decode()
    ehr.client_is_known = lambda headers, form: headers.get("authorization") == basic and "client_id" not in form
    (tmp_path / "secret").write_text("secret\n")
    assert launch(browser_of(hospital, None, ehr), ehr, "p1") == "failed=invalid_token"
    opened(browser_of(hospital, None, ehr, in_ehr='client_secret_file = "secret"'), ehr)

    (tmp_path / "key").write_text(json.dumps(ECAlgorithm.to_jwk(cds.EC_KEY, True) | {"kid": "1", "alg": "ES384"}))
    expected = {"audience": f"{ehr.url}/token", "issuer": "nearcase", "subject": "nearcase"}
    ehr.client_is_known = lambda _, form: jwt.decode(
        form["client_assertion"], cds.EC_KEY.public_key(), ["ES384"], **expected
    )
    ehr.metadata = {"capabilities": ["permission-v1"]}
    opened(browser_of(hospital, None, ehr, in_ehr='private_key_file = "key"'), ehr)
    assert "patient/Condition.read" in list(ehr.tokens.values())[-1]["scope"]


def test_a_busy_ehr_is_asked_again_when_it_says(http, ehr):
    answers, times = [None, (429, {}, {"Retry-After": "1"}), (503, {}, {"Retry-After": formatdate(usegmt=True)})], []
    ehr.interfere = lambda path: "/Condition" in path and (times.append(time.monotonic()) or answers.pop())
    chart = opened(http, ehr)
    assert (unread(chart), len(chart["history"][-1]["diagnoses"]), answers) == ([], 2, [])
    assert times[2] - times[1] >= 1


def test_what_could_not_be_read_is_named_and_the_rest_is_kept(http, ehr):
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}
    circle = {"resourceType": "Bundle", "link": [{"relation": "next", "url": "Procedure?again"}]}
    faults = {
        "page=10": (500, {}),
        "/Procedure": (200, circle),
        "laboratory": (403, {}),
        "vital-signs": (429, {}, {"Retry-After": "3600"}),
        "survey": (200, "<html>"),
        "social-history": (200, {"resourceType": "Bundle", "entry": [{"resource": outcome}]}),
        "_include": (400, {}),
    }
    ehr.interfere = lambda path: next((fault for part, fault in faults.items() if part in path), None)
    chart = opened(http, ehr, "p1", "e1")
    assert unread(chart) == [
        "Encounters: the EHR sent only part (it answered 500)",
        "Procedures: the EHR sent nothing (its pages went round in a circle)",
        "Laboratory results: the EHR sent nothing (it answered 403)",
        "Vital signs: the EHR sent nothing (it answered 429)",
        "Scores and surveys: the EHR sent nothing (its answer was no Bundle)",
        "Social history: the EHR sent nothing (it reported an error)",
    ]
    assert (len(chart["history"]), chart["history"][-1]["encounter_id"]) == (11, "e1")
    faults["/Patient"] = (401, {})
    assert read(http, launch(http, ehr, "p1")).json()["code"] == "ehr_unavailable"


def test_one_invalid_resource_is_left_out_and_said(http, ehr):
    ehr.charts["p1"] = [*CHART, {"resourceType": "Encounter", "id": "bad", **SUBJECT, "period": {"start": "soon"}}]
    chart = opened(http, ehr)
    assert (len(chart["history"]), [it["code"] for it in chart["warnings"]]) == (12, ["left_out"])


def test_a_chart_is_bounded_in_size_and_time(http, ehr, monkeypatch):
    monkeypatch.setattr(fhir_client, "SEARCH_BYTES", 1_500)
    assert unread(opened(http, ehr)) == ["Encounters: the EHR sent only part (its answer was too large)"]
    monkeypatch.setattr(fhir_client, "TIME_LIMIT", 0)
    assert "did not answer in time" in read(http, launch(http, ehr, "p1")).json()["detail"]


def test_links_and_redirects_are_followed_only_on_the_same_origin(http, ehr):
    with Peer(host="localhost") as stranger:
        page = {"resourceType": "Bundle", "link": [{"relation": "next", "url": f"{stranger.url}/page2"}]}
        faults = {
            "/Procedure": (200, page),
            "laboratory": (302, "", {"Location": stranger.url}),
            "Condition?patient": (307, "", {"Location": "/fhir/Condition?moved=1&patient=p1"}),
        }
        ehr.interfere = lambda path: next((fault for part, fault in faults.items() if part in path), None)
        chart = opened(http, ehr)
    assert (stranger.asked, len(chart["history"][-1]["diagnoses"])) == ([], 2)
    assert [item.partition(":")[0] for item in unread(chart)] == ["Procedures", "Laboratory results"]


def test_only_configured_ehrs_may_frame_the_page(http, browser_of, hospital, ehr):
    named = browser_of(hospital, None, ehr, in_ehr='frame_origins = ["https://chart.example"]')
    policies = [it.get("/").headers["content-security-policy"] for it in (hospital.http, http, named)]
    assert [it.partition("frame-ancestors ")[2] for it in policies] == ["'none'", ehr.url, "https://chart.example"]
