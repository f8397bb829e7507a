import io
import random
import runpy
from html.parser import HTMLParser

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from app.evaluation.comparison import Task, compare, verdict
from app.evaluation.evaluate import evaluate
from app.evaluation.report import render
from app.evaluation.report.charts import ticks
from app.evaluation.summary import summary
from app.query.rank import index_of, rank
from app.training.train import short_form, train
from ehr.errors import NearcaseError
from ehr.synthetic import generate
from ehr.terminology.trees import Terminology
from model.metrics import average
from model.retrieval.retriever import RetrieverSettings

TERMS = Terminology()
HOSTILE = "<script>alert(1)</script>[/bold]\x1b[2J"


@pytest.fixture(scope="module")
def others():
    return [record | {"patient_id": "other-" + record["patient_id"]} for record in generate(60, seed=5)]


@pytest.fixture(scope="module")
def evaluation(model, records, others):
    def marked(record):
        return record | {"outcomes": record["outcomes"] | {HOSTILE: record["age"] > 70}}

    return evaluate(model, list(map(marked, records)), list(map(marked, others)), TERMS)


def printed(source):
    console = Console(file=io.StringIO(), width=200)
    console.print(summary(source))
    return console.file.getvalue()


def test_with_no_files_it_repeats_the_scores_of_training(model, records):
    again = short_form(evaluate(model, records, None, TERMS))
    assert again["informative"] == model.card["informative"]
    for task, metrics in model.card["scores"].items():
        for metric, own in metrics.items():
            assert again["scores"][task][metric]["model"] == pytest.approx(own["model"], abs=1e-6)


def test_it_agrees_with_the_outside_scorers(shared, monkeypatch):
    scorer = runpy.run_path(str(shared / "tools/score.py"))
    stored, others = (scorer["read"](shared / f"data/diabetes130/{name}.jsonl.gz") for name in ("train", "test"))
    stored, others = stored[:1_200], others[:250]
    for record in stored + others:  # the scorer knows no drug classes
        record["medications"] = [code.replace("drug:", "local:") for code in record.get("medications", [])]
    model = train(stored, TERMS, RetrieverSettings())
    index = index_of(model.retriever, stored)

    def post(path, body):
        if path == "/predict":
            return model.predictor.predict(body["history"], body["k"], None, TERMS)
        ranking = rank(model.retriever, index, model.retriever.query(body["encounter"]), body["k"])
        return {"neighbors": [stored[row] for row in ranking.ids]}

    evaluation = evaluate(model, stored, others, TERMS)
    monkeypatch.syspath_prepend(shared / "tools")
    alike = runpy.run_path(str(shared / "tools/likeness.py"))["score"](stored, others, post, brief=False, history=False)
    for metric, own in evaluation["retrieval"]["metrics"].items():
        if metric in alike["service"]:  # the results' tails differ a little, since ours are of normal scores
            assert own["model"] == pytest.approx(alike["service"][metric], abs=0.03 if "abnormal" in metric else 1e-3)
    for task, scored, names in (
        ("retrieval", "score_retrieve", {"baseline": "tfidf"}),
        ("prediction", "score_predict", {"baseline": "history", "frequency": "frequency"}),
    ):
        for method, metrics in scorer[scored](stored, others, post).items():
            for metric, expected in metrics.items():
                own = evaluation[task]["metrics"][metric]
                found = own["model"] if method == "service" else own["against"][names[method]]["value"]
                assert found == pytest.approx(expected, abs=1e-3), (method, metric)


def test_encounters_past_the_sample_count_for_outcomes_alone(model, records, others, monkeypatch):
    whole = evaluate(model, records, others, TERMS)["retrieval"]
    monkeypatch.setattr("app.evaluation.evaluate.sample.__defaults__", (30,))
    part = evaluate(model, records, others, TERMS)["retrieval"]
    assert (part["queries"], part["outcome_queries"]) == (30, len(others))
    assert part["outcomes"]["died"]["model"] == pytest.approx(whole["outcomes"]["died"]["model"])


def test_a_patient_in_the_store_is_excluded_and_reported(model, records, others):
    returned = others[0] | {"patient_id": records[0]["patient_id"], "encounter_id": "new"}
    evaluation = evaluate(model, records, [*others, returned], TERMS)
    assert evaluation["data"]["excluded"] == {"patients": 1, "encounters": 1}
    assert evaluation["data"]["test"]["encounters"] == len(others)
    assert "patients_excluded" in [warning["code"] for warning in evaluation["warnings"]]


def test_a_training_patient_is_excluded_even_where_another_store_is_searched(model, records, others):
    data = evaluate(model, others, records, TERMS)["data"]
    assert data["test"] == model.card["data"]["held_out"]
    assert data["excluded"]["patients"] == data["train"]["patients"] + data["validation"]["patients"]


def test_with_nobody_to_score_it_refuses(model, records):
    for stored, others in ((records, records), (records, []), ([], None)):
        with pytest.raises(NearcaseError) as caught:
            evaluate(model, stored, others, TERMS)
        assert caught.value.code == "cannot_evaluate"


@pytest.mark.parametrize("stored", [0, 3, 100])
@pytest.mark.parametrize("fields", [(), ("age",), ("diagnoses",)])
def test_bare_records_and_tiny_stores_give_a_report_with_no_nan(model, records, others, stored, fields):
    bare = [{field: record[field] for field in ("patient_id", "encounter_id", *fields)} for record in others[:12]]
    evaluation = evaluate(model, records[:stored], bare, TERMS)
    assert orjson.loads(orjson.dumps(evaluation)) == evaluation
    assert "cannot be compared" in render(evaluation) and "cannot be compared" in printed(evaluation)


def test_with_no_signal_the_report_says_no_better_and_no_outcome_is_informative():
    rng, records = random.Random(0), generate(700)
    for field in ("diagnoses", "medications", "outcomes"):
        drawn = rng.sample([record.get(field, []) for record in records], len(records))
        records = [record | {field: value} for record, value in zip(records, drawn, strict=True)]
    card = train(records, TERMS, RetrieverSettings()).card
    assert "Its picture of treatment is no better than TF-IDF" in card["verdict"]
    assert "Prediction is no better than" in card["verdict"]
    assert card["informative"] and not any(card["informative"].values())


@pytest.mark.parametrize(
    ("leads", "patients", "sentence"),
    [
        ((1, 1), 30, "Search beats TF-IDF on every metric."),
        ((1, -1), 30, "Search beats TF-IDF on a, and is behind on b."),
        ((1, 0), 30, "Search beats TF-IDF on a, with no clear difference on b."),
        ((0, 1), 30, "Search is no better than TF-IDF as far as these patients show, though it is ahead on b."),
        ((-1, -1), 30, "Search is no better than TF-IDF as far as these patients show, and is behind on a and b."),
        ((1, 1), 19, "Search cannot be compared with the baselines, which takes 20 test patients."),
    ],
)
def test_the_verdict_says_what_the_intervals_show(leads, patients, sentence):
    base = np.linspace(0, 1, patients)
    scores = {
        method: {metric: average(base + factor * lead) for metric, lead in zip("ab", leads, strict=True)}
        for method, factor in (("model", 0.1), ("tfidf", 0))
    }
    assert verdict(Task("Search", compare(scores, list(map(str, range(patients)))))) == sentence


def test_a_baseline_that_was_not_beaten_leads_the_verdict():
    base = np.linspace(0, 1, 30)
    scores = {method: {"a": average(base + lead)} for method, lead in (("model", 1), ("history", 0), ("frequency", 1))}
    sentence = verdict(Task("It", compare(scores, list(map(str, range(30))))))
    assert sentence.startswith("It is no better than frequency")


def test_what_could_not_be_compared_shares_one_sentence():
    sentence = verdict(Task("Retrieval", {}), Task("Its picture", {}), Task("Prediction", {}))
    assert sentence.startswith("Retrieval, its picture and prediction cannot be") and sentence.count(".") == 1


def test_the_groups_cover_every_query_by_sex_by_age_and_by_history(evaluation):
    for part in (evaluation["retrieval"], evaluation["prediction"]):
        for kind in ("Sex", "Age", "Earlier encounters"):
            assert sum(g["queries"] for g in part["groups"] if g["group"].startswith(kind)) == part["queries"]


def test_the_page_stands_alone_and_names_stay_text(evaluation, others):
    tags, attributes, text = [], set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.append(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            text.append(data)

    page = render(evaluation)
    Page().feed(page)
    assert tags.count("figure") >= 6 and "script" not in tags and not attributes & {"src", "href"}
    assert HOSTILE in text and evaluation["verdict"] in text
    assert f"{evaluation['prediction']['metrics']['recall@10']['model']:.3f}" in page
    assert others[0]["patient_id"] not in page


def test_the_terminal_shows_the_figures_and_names_stay_text(model, evaluation):
    for source in (evaluation, model.card | short_form(evaluation)):
        text = printed(source)
        assert "</script>[/bold]" in text and "\x1b" not in text
        assert f"{evaluation['retrieval']['metrics']['ndcg@10']['model']:.3f}" in text


@given(st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_ticks_span_their_range(low, span):
    marks = ticks(low, low + span)
    assert 2 <= len(marks) <= 7 and marks[0] - 1e-6 <= low and low + span <= marks[-1] + 1e-6
