"""The compiled score against a plain one, which follows docs/retrieval.md."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.errors import NearcaseError
from ehr.history import histories
from ehr.synthetic import generate
from ehr.terminology.trees import Terminology
from model.retrieval.facts import HASH_BITS, PARTS
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever

CODES = [f"icd10cm:{code}" for code in ("I50.23", "I50.33", "I50", "I10", "I48.91", "N18.4", "E11.9", "A20.0")]
encounters = st.fixed_dictionaries(
    {},
    optional={
        "age": st.integers(0, 100),
        "sex": st.sampled_from(["female", "male", "unknown"]),
        "diagnoses": st.lists(st.sampled_from([*CODES, "local:new"]), unique=True, max_size=5),
        "diagnoses_ranked": st.booleans(),
        "procedures": st.lists(st.sampled_from(["cpt:93306", "icd10pcs:02100Z9"]), unique=True),
        "medications": st.lists(st.sampled_from(["atc:C03CA01", "atc:A10BA02"]), unique=True),
        "observations": st.fixed_dictionaries(
            {},
            optional={
                "loinc:2160-0": st.floats(0.4, 12),
                "loinc:718-7": st.floats(5, 18),
                "history:copd": st.booleans(),
                "local:nyha": st.sampled_from(["mild", "severe"]),
            },
        ),
    },
)


@st.composite
def patients(draw):
    """An encounter and its history."""
    own, dated = draw(st.lists(encounters, min_size=1, max_size=4)), draw(st.booleans())
    own = [
        encounter | ({"start": f"20{20 + n}-0{draw(st.integers(1, 9))}-01"} if dated else {})
        for n, encounter in enumerate(own)
    ]
    return own[-1], histories(own)[-1]


@pytest.fixture(scope="module")
def retriever():
    records = generate(120)
    for row, record in enumerate(records):
        record["observations"] |= {"history:copd": row % 4 == 0, "local:nyha": ["mild", "severe"][row % 3 == 0]}
    return train_retriever(records[30:], records[:30], Terminology(), RetrieverSettings())


def compiled_scores(retriever, query, candidate):
    (vector,) = retriever.encode(*zip(candidate)).vectors
    *parts, similarity = retriever.scores(query, np.frombuffer(vector, np.uint8), np.zeros(1, int), None)[0]
    return dict(zip(PARTS, parts, strict=True)), similarity


def facts_of(retriever, encounter, history):
    found = {part: {} for part in PARTS}
    for key, value in (retriever.reader.read(encounter)[0] | retriever.reader.read_history(history)).items():
        found[PARTS[key >> HASH_BITS]][key] = value
    return found


def forecast_of(retriever, encounter, history, with_history):
    network = retriever.network
    hidden = network.encoder.presentation(retriever.features.bags([encounter]))
    hidden = network.encoder.with_history(hidden, network.earlier.bags([history] if with_history else []))
    return network.encoder.as_bytes(hidden)[0].astype(float)


def plain_parts(retriever, asked, candidate, knows_history):
    settings, forecasts = retriever.network.score, retriever.network.forecasts
    (query, history), (other, other_history) = asked, candidate
    mine, theirs, parts = facts_of(retriever, *asked), facts_of(retriever, *candidate), {}

    def near(distance, reach):
        return max(0, 1 - abs(distance) / reach)

    def overlap(part, extra, bonuses=()):
        shared = sum(min(value, theirs[part].get(key, 0)) for key, value in mine[part].items())
        had = shared / sum(mine[part].values()) + sum(bonus for key, bonus in bonuses if key in theirs[part])
        had /= 1 + sum(bonus for _, bonus in bonuses)
        return (had + extra * shared / max(sum(theirs[part].values()), 1)) / (1 + extra)

    def ratio(one, another):
        return (1 + min(one, another)) / (1 + max(one, another))

    if codes := retriever.reader.codes(query, "diagnoses"):
        ranked = query.get("diagnoses_ranked", True)
        first, *rest = codes if ranked else sorted(codes, key=lambda code: (-code.rarity, code.keys))
        bonuses = [
            (
                first.keys[0],
                settings.leading_code + settings.leading_rarity * first.rarity if ranked else settings.rarest_code,
            ),
            (first.keys[-1], settings.leading_category),
        ]
        bonuses += [(first.as_principal, settings.same_reason)] * ranked
        others = [code.keys[-1] for code in rest if code.keys[-1] != first.keys[-1]]
        both = settings.both_categories if ranked else settings.both_unranked
        # Having the second category counts only together with the first.
        bonuses += [(key if first.keys[-1] in theirs["diagnoses"] else None, both) for key in others[:1]]
        parts["diagnoses"] = overlap("diagnoses", settings.extra_codes if ranked else settings.extra_unranked, bonuses)
    for part, extra in (("procedures", settings.extra_codes), ("findings", settings.extra_findings), ("sex", 0)):
        if mine[part]:
            parts[part] = overlap(part, extra)
    if "age" in query:
        younger, older = sorted([query["age"], other.get("age", 0)])
        gap = math.log((older + settings.age_offset) / (younger + settings.age_offset))
        parts["age"] = (
            0
            if "age" not in other or (younger < 13 and older >= 18)
            else near((gap / settings.age_reach) ** settings.age_power, 1)
        )
    if mine["results"]:
        own, their = ({key: (value - 128) / 24 for key, value in side["results"].items()} for side in (mine, theirs))
        weights = [min(settings.usual_result + (score / 2) ** 4, settings.most_result) for score in own.values()]
        matches = [
            near(score - their.get(key, 0), settings.result_reach) * (1 if key in their else settings.unmeasured)
            for key, score in own.items()
        ]
        parts["results"] = np.average(matches, weights=weights)
    if knows_history:
        matches = [overlap("history", settings.extra_history) if mine["history"] else not theirs["history"]]
        matches.append(ratio(history.encounters, other_history.encounters))
        if history.gap_days is not None:
            matches.append(
                0 if other_history.gap_days is None else ratio(history.gap_days, other_history.gap_days) ** 0.5
            )
        parts["history"] = np.average(matches, weights=[1, settings.how_often, settings.how_lately][: len(matches)])
    gaps = forecast_of(retriever, *asked, knows_history) - forecast_of(retriever, *candidate, knows_history)
    labels, outcomes = gaps[: forecasts.labels], gaps[forecasts.labels :][: forecasts.outcomes]
    parts["treatment"] = near(np.linalg.norm(labels) / forecasts.label_spread, settings.forecast_reach)
    parts["outcome"] = near(np.linalg.norm(outcomes) / forecasts.outcome_spread, settings.forecast_reach)
    return parts


@given(patients(), patients(), st.booleans())
def test_the_compiled_score_is_the_plain_one(retriever, asked, candidate, knows_history):
    query = retriever.query(asked[0], asked[1] if knows_history else None)
    parts, similarity = compiled_scores(retriever, query, candidate)
    expected, weights = plain_parts(retriever, asked, candidate, knows_history), query.emphasis.weights
    assert {part: parts[part] for part in weights} == pytest.approx(expected, abs=1e-5)
    assert sum(weights.values()) == pytest.approx(1)
    assert similarity == pytest.approx(sum(weight * parts[part] for part, weight in weights.items()))


@given(patients(), st.booleans())
def test_a_copy_has_a_similarity_of_1(retriever, patient, knows_history):
    query = retriever.query(patient[0], patient[1] if knows_history else None)
    assert compiled_scores(retriever, query, patient)[1] == 1


def test_factors_scale_the_weights_and_an_unusual_result_weighs_more(retriever):
    def weights(creatinine, **factors):
        return retriever.query(
            {"age": 60, "observations": {"loinc:2160-0": creatinine}}, None, factors
        ).emphasis.weights

    usual, doubled = weights(1.0), weights(1.0, results=2, age=0, diagnoses=10)
    assert list(usual) == list(doubled) == ["age", "results", "treatment", "outcome"]
    assert doubled["age"] == 0
    assert doubled["results"] / doubled["treatment"] == pytest.approx(2 * usual["results"] / usual["treatment"])
    assert weights(9.0)["results"] > 1.5 * usual["results"]
    with pytest.raises(NearcaseError, match="above 0"):
        weights(1.0, **dict.fromkeys(PARTS, 0))
