import random

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.encounter import to_encounter
from ehr.errors import NearcaseError
from ehr.follow_up import CENSORED, OCCURRED
from ehr.history import NO_HISTORY
from ehr.readers.source import ReadOptions, Summary, read
from ehr.synthetic import generate
from ehr.terminology.trees import Concept, Terminology
from model.baselines import TfIdf, categories
from model.likeness import Likeness
from model.metrics import RetrievalTruth
from model.prediction.history import by_patient
from model.retrieval import gdhn
from model.retrieval.earlier import HistoryFeatures
from model.retrieval.facts import FactReader, FactSettings
from model.retrieval.outcomes import outcome_targets
from model.retrieval.retriever import Retriever, RetrieverSettings
from model.retrieval.score import SIMILARITY
from model.retrieval.shared import Findings
from model.retrieval.training import prepare, train_retriever
from model.training import Schedule, silent

TERMS = Terminology([Concept("snomed:84114007", "Heart failure", maps_to="icd10cm:I50.33")])
CREATININE = "loinc:2160-0"
HEART = {"age": 70, "sex": "male", "diagnoses": ["icd10cm:I50.23", "icd10cm:I10"], "observations": {CREATININE: 1.0}}


def parts(records):
    patients = by_patient(records)
    cut = len(patients) // 8
    return [[record for patient in part for record in patient] for part in (patients[cut:], patients[:cut])]


def trained(records, **settings):
    return train_retriever(*parts(records), TERMS, RetrieverSettings(**settings))


def encode(retriever, encounters):
    return retriever.encode(encounters, [NO_HISTORY] * len(encounters))


def as_bytes(encoded):
    return encoded.codes.tobytes() + b"".join(encoded.vectors)


def scores(retriever, encounter, encoded):
    query, starts = retriever.query(encounter), np.cumsum([0, *map(len, encoded.vectors[:-1])])
    vectors, distances = (
        np.frombuffer(b"".join(encoded.vectors), np.uint8),
        np.bitwise_count(encoded.codes ^ query.code),
    )
    return retriever.scores(query, vectors, starts, distances.sum(1))[:, SIMILARITY]


def quality(retriever, stored, queries):
    """The metrics of the model's ranking, and of TF-IDF's."""
    encoded = encode(retriever, stored)
    own = [np.argsort(-scores(retriever, query, encoded), kind="stable")[:50].tolist() for query in queries]
    truth = RetrievalTruth(
        *([retriever.label_set(record) for record in part] for part in (stored, queries)),
        *([categories(record, TERMS) for record in part] for part in (stored, queries)),
    )
    found = {"model": own, "tfidf": list(TfIdf(stored, TERMS).neighbors(queries, 50))}
    alike = Likeness(stored, retriever.features).scores(queries, found)
    return [{name: score.mean() for name, score in (truth.scores(found[m]) | alike[m]).items()} for m in found]


@pytest.fixture(scope="module")
def stored():
    return generate(500)


@pytest.fixture(scope="module")
def others():
    return generate(120, seed=1)


@pytest.fixture(scope="module")
def retriever(stored):
    return trained(stored)


@pytest.fixture(scope="module")
def encoded(retriever, stored):
    return encode(retriever, stored)


@pytest.fixture(scope="module")
def published(stored):
    settings = RetrieverSettings("gdhn", bits=48)
    features, examples = prepare(*parts(stored), TERMS, settings)
    return Retriever(
        settings,
        FactReader(features, HistoryFeatures({}, features), FactSettings()),
        gdhn.train_gdhn(examples, 48, 0, silent, "cpu", Schedule(25, 25, 32))[0],
    )


def test_the_default_beats_tfidf_on_new_patients(retriever, stored, others):
    own, baseline = quality(retriever, stored, others)
    assert own["likeness"] > baseline["likeness"] + 0.1
    assert own["drug_skill@10"] > baseline["drug_skill@10"]


def test_published_gdhn_beats_a_random_ranking(published, stored, others):
    shuffled = random.Random(0).sample([record.get("medications", []) for record in stored], len(stored))
    chance = [record | {"medications": drugs} for record, drugs in zip(stored, shuffled, strict=True)]
    assert quality(published, stored, others)[0]["ndcg@10"] > 1.2 * quality(published, chance, others)[0]["ndcg@10"]
    assert published.bits == 48 and encode(published, [HEART]).vectors == [b""]


def test_the_nearest_codes_hold_the_best_rows(retriever, encoded, others):
    def kept(encounter):
        near = np.argsort(np.bitwise_count(encoded[0] ^ retriever.query(encounter).code).sum(1))[:100]
        return np.isin(np.argsort(-scores(retriever, encounter, encoded))[:10], near).mean()

    assert np.mean(list(map(kept, others))) > 0.9


def test_a_stored_copy_of_the_query_comes_first(retriever, stored, encoded):
    for row in range(0, len(stored), 10):
        own = scores(retriever, stored[row], encoded)
        assert own[row] == own.max() > 0.99


def test_among_like_rows_the_nearer_in_age_and_results_come_first(retriever):
    for rows in (
        [HEART | {"age": 70 + years} for years in (0, 3, 8, 15)],
        [HEART | {"age": 70 - years} for years in (0, 3, 8, 15)],
        [HEART | {"observations": {CREATININE: value}} for value in (1.0, 1.1, 1.3, 2.0)],
    ):
        assert (np.diff(scores(retriever, HEART, encode(retriever, rows))) < 0).all()


@given(st.lists(st.integers(0, 499), min_size=1, max_size=40))
def test_a_rows_score_does_not_depend_on_the_other_rows(retriever, encoded, rows):
    some = scores(
        retriever, HEART, encoded._replace(codes=encoded.codes[rows], vectors=[encoded.vectors[row] for row in rows])
    )
    assert some.tobytes() == scores(retriever, HEART, encoded)[rows].tobytes()


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "age": st.floats(0, 150),
            "diagnoses": st.lists(st.integers(0, 99).map(lambda n: f"icd10cm:I{n:02}.9"), max_size=60),
            "observations": st.dictionaries(
                st.sampled_from([CREATININE, "local:new"]),
                st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from(["", "<1", "2+"]),
            ),
        },
    )
)
def test_any_encounter_has_similarities_from_0_to_1(retriever, encoded, fields):
    encounter = to_encounter(fields)
    own = scores(retriever, encounter, encoded)
    assert 0 <= own.min() <= own.max() <= scores(retriever, encounter, encode(retriever, [encounter]))[0] <= 1


def test_encodings_ignore_drugs_outcomes_tags_and_ids(retriever, stored, encoded):
    other = {"medications": ["atc:N02BE01"], "outcomes": {"died": True}, "tags": {"site": "x"}, "patient_id": "x"}
    assert as_bytes(encode(retriever, [record | other for record in stored])) == as_bytes(encoded)


def test_only_a_query_unlike_the_store_has_no_close_match(retriever, encoded, others):
    def closest(query):
        return scores(retriever, query, encoded).max()

    assert np.mean([closest(query) < retriever.close for query in others]) < 0.12
    strange = {"age": 3, "sex": "male", "diagnoses": ["icd10cm:A20.0", "icd10cm:T63.0"]}
    assert closest(strange) < retriever.close


def test_shared_names_the_most_specific_codes_and_results_abnormal_in_the_same_way(retriever):
    def shared(own, theirs):
        drugs = {"medications": ["atc:C03CA01"]}
        query = Findings(HEART | drugs | {"observations": {CREATININE: own, "local:lvad": True}}, retriever.reader)
        other = {"diagnoses": ["icd10cm:I10", "snomed:84114007", "icd10cm:I21.4"]}
        return query.shared_with(other | drugs | {"observations": {CREATININE: theirs, "local:lvad": True}})

    assert shared(1.0, 1.0) == shared(9, 0.1) == ["local:lvad", "icd10cm:I50", "icd10cm:I10"]
    assert CREATININE in shared(9, {"value": 700, "unit": "umol/L"})


@pytest.mark.parametrize("name", ["retriever", "published"])
def test_the_state_gives_the_same_model_and_names_no_patient(request, name, stored):
    original = request.getfixturevalue(name)
    meta, tensors = original.state()
    copy = Retriever.from_state(orjson.loads(orjson.dumps(meta, option=orjson.OPT_SORT_KEYS)), tensors)
    mapped = HEART | {"diagnoses": ["snomed:84114007"]}
    assert (scores(copy, mapped, encode(copy, stored)) == scores(original, mapped, encode(original, stored))).all()
    assert (copy.close, copy.settings, copy.unknown(mapped)) == (original.close, original.settings, (0, 1))
    assert stored[0]["patient_id"].encode() not in orjson.dumps(meta)


def test_the_seed_sets_the_model(others):
    first, again, other = (as_bytes(encode(trained(others[:90], seed=seed), others)) for seed in (1, 1, 2))
    assert first == again != other


def test_diagnoses_as_labels_are_hidden_from_the_encoder(others):
    retriever = trained(others, labels="diagnoses", bits=256)
    assert as_bytes(encode(retriever, [HEART])) == as_bytes(encode(retriever, [HEART | {"diagnoses": []}]))
    assert Findings(HEART, retriever.reader).shared_with(HEART) == []


def test_with_no_drugs_or_outcomes_those_parts_are_absent(others):
    untreated = [record | {"medications": []} for record in others]
    assert list(trained(untreated).query(HEART).emphasis.weights) == ["diagnoses", "age", "sex", "results", "outcome"]
    bare = trained([record | {"outcomes": {}} for record in untreated])
    assert list(bare.query(HEART).emphasis.weights) == ["diagnoses", "age", "sex", "results"]
    with pytest.raises(NearcaseError, match="Only 0 of"):
        trained(untreated, method="gdhn")


def test_a_registry_of_observations_alone_beats_tfidf(stored, others):
    stored, others = ([{k: v for k, v in r.items() if k != "diagnoses"} for r in part] for part in (stored, others))
    own, baseline = quality(trained(stored), stored, others)
    assert own["cohort_skill@50"] > baseline["cohort_skill@50"]


def test_labels_that_no_two_share_train_with_a_warning_and_leave_diagnoses_to_rank(others):
    records = [record | {"medications": [f"ndc:{row}"]} for row, record in enumerate(others)]
    retriever = trained(records)
    assert [notice["code"] for notice in retriever.notices] == ["labels_too_fine"]
    own, baseline = quality(retriever, records, generate(40, seed=2))
    assert own["diagnosis_overlap@10"] > 0.85 * baseline["diagnosis_overlap@10"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda records: records[:20], "only 1[0-9] training"),
        (lambda records: [{k: r[k] for k in r if k.endswith(("id", "medications"))} for r in records], "no two share"),
    ],
)
def test_data_that_cannot_train_says_why(others, change, cause):
    with pytest.raises(NearcaseError, match=cause) as raised:
        trained(change(others))
    assert raised.value.code == "cannot_train"


@pytest.mark.parametrize("bits", [0, 12, 264])
def test_a_bad_code_length_is_refused(bits):
    with pytest.raises(NearcaseError, match="multiple of 8"):
        RetrieverSettings(bits=bits)


def test_outcomes_may_be_missing_skewed_rare_or_constant():
    def outcomes(row):
        return {"constant": 1, "cost": row or 1e15, "died": row == 0} | ({"stay": row} if row % 2 else {})

    cost, died, stay = outcome_targets([{"outcomes": outcomes(row)} for row in range(400)], {}).T
    assert abs(cost).max() < 2
    assert died[0] > 5
    assert np.isnan(stay).tolist() == [True, False] * 200


def test_a_patient_who_was_censored_gets_the_risk_of_those_still_followed():
    days, status = [5, 10, 20, 40, 40] * 10, [OCCURRED, CENSORED, OCCURRED, CENSORED, CENSORED] * 10
    (by_30_days,) = outcome_targets([{}] * 50, {"death": np.array([days, status, range(50)])}).T
    died, lost, _, lived, _ = by_30_days[:5]
    assert (lost - lived) / (died - lived) == pytest.approx(1 / 3)


def test_it_trains_on_the_mimic_demo(shared):
    records = [record for record, _ in read([shared / "formats/mimic3"], ReadOptions(), Summary(), TERMS)]
    retriever = trained(records)
    assert scores(retriever, records[7], encode(retriever, records)).argmax() == 7
