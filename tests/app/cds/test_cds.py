import json
import re
import socket
from contextlib import closing
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from app.cds import cards, prefetch
from app.ingest import add
from app.settings import Settings
from ehr import synthetic
from tests.support import peers
from tests.support.cds import ISSUER, NEXT, SIMILAR, call, chart, hook, write_config
from tests.support.site import Site, copy_of

BOTH = pytest.mark.parametrize("path", [SIMILAR, NEXT])
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, records, model):
    folder = tmp_path_factory.mktemp("cds")
    with closing(Site(Settings(home=folder / "home", cds_config=write_config(folder)))) as site:
        add.store(site.service, records, synthetic.TITLES)
        site.activate(model)
        yield site


@pytest.fixture
def body(hospital):
    return hook(hospital.http, chart())


def has_no_empty_value(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value not in (None, "", [], {}) and all(map(has_no_empty_value, inner))


def the_card(http, path, body):
    """The one card of a call, held to the specification's rules."""
    reply = call(http, path, body)
    assert (reply.status_code, reply.headers["content-type"]) == (200, "application/json"), reply.text
    [card] = reply.json()["cards"]
    assert has_no_empty_value(card)
    assert card.keys() == {"summary", "detail", "indicator", "source"}
    assert len(card["summary"]) < 140
    assert (card["indicator"], card["source"]) == ("info", {"label": "Nearcase"})
    assert "not a certified medical device" in card["detail"]
    return card


def test_discovery_follows_the_specification(hospital):
    reply = hospital.http.get("/cds-services", headers={"Authorization": ""})
    services = reply.json()["services"]
    assert has_no_empty_value(services)
    assert [f"/cds-services/{service['id']}" for service in services] == [SIMILAR, NEXT]
    for service in services:
        assert service["hook"] == "patient-view"
        assert service.keys() == {"id", "hook", "title", "description", "prefetch", "usageRequirements"}
        for template in service["prefetch"].values():
            assert re.fullmatch(
                r"\w+(/|\?patient=)\{\{context\.\w+Id\}\}(&(category|_include|_count)=[\w:-]+)*", template
            )
    assert call(hospital.http, "/cds-services/other", {}).status_code == 404


@BOTH
@pytest.mark.parametrize("number", [1, 2, 3])
def test_public_patients_get_cards_that_name_nobody(hospital, records, shared, path, number):
    bundle = json.loads((shared / f"formats/fhir-bundles/patient{number}.json").read_bytes())
    card = the_card(hospital.http, path, hook(hospital.http, [entry["resource"] for entry in bundle["entry"]]))
    assert "<table>" in MARKDOWN.render(card["detail"]) or "Too few comparable" in card["summary"]
    assert "were given" not in card["summary"]  # their SNOMED CT conditions are shared with no stored patient
    assert "SNOMED" not in card["detail"]
    assert not any(record["patient_id"] in json.dumps(card) for record in records)


def test_the_cards_say_what_the_api_says(hospital, body):
    bundle = {"resourceType": "Bundle", "entry": [{"resource": resource} for resource in chart()]}
    cohort = hospital.http.post("/retrieve", json={"bundle": bundle}).json()["cohort"]
    detail = the_card(hospital.http, SIMILAR, body)["detail"]
    diuretic = next(it for it in cohort["medications"] if it["code"] == "atc:C03CA")
    floor, percent = re.search(rf"\| {diuretic['title'] or 'Furosemide'} \| (at least )?(\d+)% ", detail).groups()
    assert floor or int(percent) / 100 == pytest.approx(diuretic["share"], abs=0.15)
    assert re.search(r"Who they are:\*\* median age \d+", detail)
    assert re.search(r"With this patient's diagnoses:.*heart failure \((about|at least) \d+", detail)
    doubted = sum(not outcome["informative"] for outcome in cohort["outcomes"])
    assert detail.count("(not informative) |") == doubted

    ranked = hospital.http.post("/predict", json={"bundle": bundle}).json()["levels"]["category"]
    first = max(ranked, key=lambda diagnosis: diagnosis["probability"])
    card = the_card(hospital.http, NEXT, body)
    assert re.search(
        rf"if there is another encounter \({first['probability']:.0%}, .*{first['title']}", card["summary"]
    )
    new, recurring = card["detail"].split("| Recurring |")
    assert ("Heart failure" in new, "Heart failure" in recurring) == (False, True)


@BOTH
def test_a_prefetch_that_is_absent_incomplete_or_failed_gets_412_and_no_server_is_called(hospital, body, path):
    whole = body.pop("prefetch")
    outcome = {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": "timeout"}]}
    lacking = [
        None,
        {},
        *({key: value for key, value in whole.items() if key != absent} for absent in prefetch.NEEDED),
        {**whole, "conditions": outcome},
        {**whole, "conditions": {"resourceType": "Bundle", "entry": [{"resource": outcome}]}},
    ]
    with socket.create_server(("127.0.0.1", 0)) as fhir:
        body["fhirServer"] = address = f"http://127.0.0.1:{fhir.getsockname()[1]}"
        body["fhirAuthorization"] = {"access_token": "t", "token_type": "Bearer"}
        for request in (body, *({**body, "prefetch": some} for some in lacking)):
            reply = call(hospital.http, path, request)
            assert (reply.status_code, reply.json()["code"]) == (412, "prefetch_required")
        whole["conditions"]["link"] = [{"relation": "next", "url": address}]
        the_card(hospital.http, path, {**body, "prefetch": whole})
        fhir.setblocking(False)
        with pytest.raises(BlockingIOError):
            fhir.accept()


@BOTH
def test_null_means_no_data(hospital, body, path):
    body["prefetch"]["patient"] = None
    the_card(hospital.http, path, body)
    reply = call(hospital.http, path, {**body, "prefetch": dict.fromkeys(body["prefetch"])})
    assert (reply.status_code, reply.json()) == (200, {"cards": []})


@BOTH
@pytest.mark.parametrize("sign", [{"link": [{"relation": "next", "url": "page2"}]}, {"total": 40}])
def test_one_page_of_several_is_said_on_the_card(hospital, body, path, sign):
    assert "part of the chart" not in json.dumps(the_card(hospital.http, path, body))
    body["prefetch"]["conditions"] |= sign
    card = the_card(hospital.http, path, body)
    assert card["summary"].startswith("From part of the chart.")
    assert "only one page of several for conditions" in card["detail"]


def test_bad_calls_name_the_field(hospital, body):
    whole = body["prefetch"]
    undated = {"resourceType": "Encounter", "period": {"start": "soon"}}
    for change, field in [
        ({"hook": "order-sign"}, "hook"),
        ({"hookInstance": None}, "hookInstance"),
        ({"context": {"patientId": "p1"}}, "context.userId"),
        ({"context": {"patientId": "other", "userId": "u"}}, "prefetch.patient"),
        ({"prefetch": {**whole, "conditions": chart("other")[-1]}}, "prefetch"),
        ({"prefetch": {**whole, "conditions": "text"}}, "prefetch.conditions"),
        ({"prefetch": {**whole, "encounters": undated}}, "prefetch.encounters.period.start"),
    ]:
        reply = call(hospital.http, SIMILAR, {**body, **change})
        assert (reply.status_code, reply.json()["field"]) == (422, field)


@BOTH
def test_calls_are_audited_with_the_user_that_they_name(hospital, body, model, path):
    the_card(hospital.http, path, body)
    call(hospital.http, path, {**body, "prefetch": {}})
    refused, answered = hospital.http.get("/admin/audit?limit=2&actor=Practitioner/7").json()["items"]
    expected = {"actor": ISSUER, "acting_user": "Practitioner/7", "action": f"POST {path}", "patients": ["p1"]}
    assert answered.items() >= {**expected, "outcome": "ok", "model": model.id, "target": body["hookInstance"]}.items()
    assert refused.items() >= {**expected, "outcome": "prefetch_required"}.items()


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_patient_is_not_in_their_own_cohort_and_few_others_are_not_summarised(empty, model, tmp_path):
    common = {"diagnoses": ["icd10cm:I50.23", "icd10cm:E11.9"], "medications": ["drug:common"]}
    empty.load([copy_of(common, f"north-p{n}") for n in range(cards.SMALLEST_COHORT)])
    empty.store(*(copy_of({"diagnoses": ["icd10cm:J18.9"]}, f"unlike-{n}") for n in range(20)))
    empty.activate(model)
    http = empty.worker(cds_config=write_config(tmp_path, issuer='id_prefix = "north-"'))
    card = the_card(http, SIMILAR, hook(http, chart("p1")))
    assert ("Too few comparable" in card["summary"], "Common" in card["detail"]) == (True, False)
    empty.store(copy_of(common, "south-p1", medications=["drug:common", "drug:rare"]))
    card = the_card(http, SIMILAR, hook(http, chart("p1")))
    assert ("The 16 most similar" in card["detail"], "| Common |" in card["detail"]) == (True, True)
    assert "Rare" not in card["detail"]


@BOTH
def test_the_prefetch_keys_of_the_first_release_still_work(hospital, body, path):
    first = {key: body["prefetch"][key] for key in ("patient", "encounters", "conditions", "procedures", "medications")}
    card = the_card(hospital.http, path, body | {"prefetch": first | {"observations": None}})
    assert card == the_card(hospital.http, path, body)
    del body["prefetch"]["surveys"]
    assert "The EHR did not send: Scores and surveys." in the_card(hospital.http, path, body)["detail"]


def test_the_encounter_in_context_is_the_one_that_is_asked_about(hospital):
    resources = chart()
    resources += [resources[1] | {"id": f"e{year}", "period": {"start": f"{year}-01-01"}} for year in (2020, 2021)]
    details = [the_card(hospital.http, NEXT, hook(hospital.http, resources, it))["detail"] for it in (None, "e2021")]
    assert [re.search(r"(\d) earlier encounter", it)[1] for it in details] == ["2", "1"]


def test_a_patient_who_has_died_gets_no_prediction(hospital, body):
    body["prefetch"]["patient"]["deceasedDateTime"] = "2024-04-01"
    assert call(hospital.http, NEXT, body).json() == {"cards": []}
    the_card(hospital.http, SIMILAR, body)


@BOTH
def test_cards_link_to_the_launch_where_one_is_set_up(hospital, body, path, tmp_path):
    config = peers.write_config(tmp_path, "https://nearcase.example", ehr=SimpleNamespace(iss=f"{ISSUER}/fhir"))
    [card] = call(hospital.worker(sign_in_config=config), path, body).json()["cards"]
    assert card["links"] == [{"label": "Open in Nearcase", "url": "https://nearcase.example/launch", "type": "smart"}]


@given(st.lists(st.sampled_from([*"\\`*_[]()<>|~&#!;:\n a", "<script>", "&amp;", "](http://a.b)", "x" * 200])))
def test_markup_in_a_title_stays_text(pieces):
    title = "".join(["T", *pieces])
    diagnosis = {"code": "local:1", "degree": 0.5, "probability": 0.5, "in_history": False}
    answer = {"levels": {"category": [diagnosis]}, "basis": {"returned": 0.3, "median_gap_days": None}, "warnings": []}
    card = cards.next_diagnoses(answer | {"model": "m", "informative": False}, [{}], lambda _: title)
    tokens = MARKDOWN.parse(card["detail"])
    cell = tokens[[token.type for token in tokens].index("td_open") + 1].children
    assert [(part.type, part.content) for part in cell] == [("text", " ".join(title.split()))]
    assert len(card["summary"]) < 140
    assert "**Not informative:**" in card["detail"]
