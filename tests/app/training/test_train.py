import random
import re
import socket
from datetime import date

import pytest

from app.evaluation import parallel
from app.evaluation.evaluate import evaluate
from app.evaluation.split import HoldOut, flat, split
from app.training.train import train
from ehr.errors import NearcaseError
from ehr.readers.source import ReadOptions, Summary, read
from ehr.synthetic import generate
from ehr.terminology.trees import Terminology
from model.prediction.history import by_patient
from model.retrieval.retriever import RetrieverSettings

TERMS = Terminology()


def ids(patients):
    return {patient[0]["patient_id"] for patient in patients}


def test_the_split_is_by_patient_whatever_the_order_and_whoever_else_is_stored():
    records = [{"patient_id": f"p{n // 2}", "encounter_id": str(n), "sequence": n} for n in range(10_000)]
    parts = split(records, HoldOut(0, None))
    assert [len(part) / 5_000 for part in parts] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    assert all(len(patient) == 2 for part in parts for patient in part)
    assert split(records[::-1], HoldOut(0, None)) == parts
    assert ids(split(records[:4_000], HoldOut(0, None)).held_out) < ids(parts.held_out)
    assert ids(split(records, HoldOut(1, None)).held_out) != ids(parts.held_out)


def test_a_date_includes_its_whole_day():
    starts = {"a": "2024-03-14T23:59:59", "b": "2024-03-15", "c": "2024-03-14T22:00:00-05:00", "d": "2020-01-01"}
    records = [{"patient_id": name, "start": start} for name, start in starts.items()] + [{"patient_id": "undated"}]
    assert ids(split(records, HoldOut(0, date(2024, 3, 14))).held_out) == {"b", "c"}


def test_the_card_has_the_short_form(model, records):
    card = model.card
    assert re.fullmatch("m-[0-9a-f]{8}", model.id) and not card["skipped"]
    assert sum(part["encounters"] for part in card["data"].values()) == len(records)
    assert set(card["informative"]) >= {"died", "length_of_stay_days", "readmitted_30d"}
    for task, metric in (("retrieval", "ndcg@10"), ("prediction", "recall@10")):
        own = card["scores"][task][metric]
        assert own["interval"][0] < own["model"] < own["interval"][1] and 0 < own["baseline"] < 1


def test_the_same_data_and_seed_give_the_same_id_in_any_order_and_in_one_process_or_several(monkeypatch):
    records = generate(60)
    shuffled = random.Random(0).sample(records, len(records))
    alone = train(records, TERMS, RetrieverSettings())
    monkeypatch.setattr(parallel, "MIN_RECORDS", 0)
    assert train(shuffled, TERMS, RetrieverSettings()).id == alone.id


def test_training_needs_no_network(monkeypatch):
    def no_network(*_, **__):
        raise AssertionError("A socket was opened")

    monkeypatch.setattr(socket.socket, "__init__", no_network)
    model = train(generate(60), TERMS, RetrieverSettings())
    assert model.retriever and model.predictor


def test_with_no_return_visit_only_the_retriever_is_trained():
    model = train([patient[0] for patient in by_patient(generate(80))], TERMS, RetrieverSettings())
    assert model.retriever and not model.predictor and "two encounters" in model.card["skipped"]["predictor"]
    assert list(model.card["scores"]) == ["retrieval", "brief_retrieval"] and not any(
        model.card["informative"].values()
    )
    assert "cannot be compared" in model.card["verdict"]


def test_with_no_labels_only_the_predictor_is_trained_and_a_date_sets_the_test():
    records, day = generate(100), "2022-06-01"
    model = train(records, TERMS, RetrieverSettings(labels="procedures"), date.fromisoformat(day))
    assert model.predictor and not model.retriever and "procedures" in model.card["skipped"]["retriever"]
    late = [patient for patient in by_patient(records) if patient[-1]["start"] > day]
    assert model.card["data"]["held_out"] == {"patients": len(late), "encounters": len(flat(late))}

    early = next(patient for patient in by_patient(records) if patient not in late)
    returned = early[0] | {"encounter_id": "later", "start": "2030-01-01"}
    evaluation = evaluate(model, [*records, returned], None, TERMS)
    assert evaluation["data"]["excluded"]["patients"] == 1
    assert evaluation["prediction"]["queries"] == sum(e["start"] > day for patient in late for e in patient[1:])


@pytest.mark.parametrize(
    ("records", "after", "why"),
    [
        ([], None, "no encounters"),
        (generate(1), None, "Nothing could be trained"),
        (generate(30)[:20], None, "Retrieval: .* Prediction: "),
        (generate(30), date(2040, 1, 1), "No patient has an encounter after 2040-01-01"),
        (generate(30), date(1990, 1, 1), "every patient has an encounter after"),
    ],
)
def test_what_cannot_be_trained_is_said_plainly(records, after, why):
    with pytest.raises(NearcaseError, match=why) as caught:
        train(records, TERMS, RetrieverSettings(), after)
    assert caught.value.code == "cannot_train"


def test_both_parts_train_on_the_mimic_demo(shared):
    records = [record for record, _ in read([shared / "formats/mimic4"], ReadOptions(), Summary(), TERMS)]
    model = train(records, TERMS, RetrieverSettings())
    assert model.retriever and set(model.predictor.nodes.systems) == {"icd9cm", "icd10cm"}
