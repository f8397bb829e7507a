"""Takes each part of the default retrieval model away in turn, and scores on patients held back from a training file.

python -m benchmarks.retrieval_ablation SET [VARIANT...] [--shared DIR] [--folds N]

Each figure is a multiple of TF-IDF's, as a mean over the folds. namcs is split by practice, as its test file is.
"""

import argparse
import copy
from functools import cache
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from app.evaluation.retrieval import retrieval_truth
from app.evaluation.split import HoldOut, flat, split
from app.query.rank import index_of, rank
from benchmarks.blend import read
from ehr.terminology.trees import Terminology
from model.baselines import tfidf_neighbors
from model.metrics import COHORT, OUTCOME_COHORT, cohort_weights, outcome_skill
from model.retrieval.default import Recipe
from model.retrieval.hashing import HashSettings
from model.retrieval.profile import ProfileSettings
from model.retrieval.rerank import Weights
from model.retrieval.retriever import RetrieverSettings, train_retriever

METRICS = ("ndcg@10", "diagnosis_overlap@10", "cohort_skill@50")
QUERIES = 3_000
HEAVY, LIGHT = ProfileSettings().regularisations
TRAINING = {
    "default": Recipe(),
    "no-share-loss": Recipe(profile=ProfileSettings(share_weight=0)),
    "heavy-dropout-only": Recipe(profile=ProfileSettings(regularisations=(HEAVY,))),
    "light-dropout-only": Recipe(profile=ProfileSettings(regularisations=(LIGHT,))),
    "no-refit": Recipe(profile=ProfileSettings(refit=False)),
    "random-codes": Recipe(hashing=HashSettings(rate=0, epochs=1)),
    "no-continuation": Recipe(hashing=HashSettings(last_beta=1)),
}
# These keep the default's network and shortlist.
SCORING = {
    "no-gain": Weights(gain=0, offset=0),
    "no-offset": Weights(offset=0),
    "no-stranger": Weights(stranger=0),
    "no-overlap": Weights(overlap=0, lead_overlap=0, stranger=0),
    "no-relief": Weights(relief=0),
    "no-profile": Weights(profile=0, profile_squared=0),
    "no-sketch": Weights(sketch=0),
    "no-outcomes": Weights(outcome=0),
    "no-twins": Weights(twin=1e-9),
    "gain-alone": Weights(**dict.fromkeys(Weights._fields, 0) | {"gain": 3, "twin": 1e-9}),
}
VARIANTS = [*TRAINING, *SCORING, "one-score", "codes-alone", "every-row"]


def changed(retriever, variant):
    """A copy of a trained model that ranks in another way."""
    other = copy.copy(retriever)
    if variant == "every-row":
        other.shortlist = lambda stored: stored
    elif variant == "codes-alone":
        other.similarity = lambda query, vectors, distances: np.float32([1 - distances / other.bits] * 2)
    elif variant == "one-score":
        other.similarity = lambda *arguments: retriever.similarity(*arguments)[[0, 0]]
    elif variant in SCORING:
        other.network = copy.copy(retriever.network)
        other.network.constants = np.array([*retriever.network.constants[:2], *SCORING[variant]])
    return other


def rankings(retriever, index, queries, depth):
    return [rank(retriever, index, retriever.query(query), depth).ids.tolist() for query in queries]


def outcome_skills(stored, queries, found):
    def values(records, name):
        return np.array([record["outcomes"].get(name, np.nan) for record in records], float)

    cohorts = cohort_weights(found, OUTCOME_COHORT, len(stored))
    names = sorted(stored[0].get("outcomes", ()))
    return {name: outcome_skill(values(stored, name), values(queries, name), cohorts).mean() for name in names}


def score_fold(records, fold, variants):
    def asked(record):
        group = record.get("tags", {}).get("practice", record["patient_id"])
        return xxh3_64_intdigest(group.encode()) % max(5, len(records) // QUERIES) == fold

    stored, queries = ([record for record in records if asked(record) == side] for side in (False, True))
    terminology, parts = Terminology(), split(stored, HoldOut(fold, None))

    @cache
    def trained(recipe):
        settings = RetrieverSettings(seed=fold)
        retriever = train_retriever(flat(parts.train), flat(parts.validation), terminology, settings, recipe=recipe)
        return retriever, index_of(retriever, stored)

    truth = retrieval_truth(trained(Recipe())[0].label_set, stored, queries, terminology)
    baseline = truth.scores(list(tfidf_neighbors(stored, queries, COHORT, terminology)))
    for variant in variants:
        retriever, index = trained(TRAINING.get(variant, Recipe()))
        found = rankings(changed(retriever, variant), index, queries, OUTCOME_COHORT)
        scores = truth.scores(found)
        ratios = {metric: scores[metric].mean() / baseline[metric].mean() for metric in METRICS}
        yield variant, ratios | outcome_skills(stored, queries, found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=["namcs", "nhanes", "diabetes130"])
    parser.add_argument("variants", nargs="*", default=VARIANTS, metavar="VARIANT", help=", ".join(VARIANTS))
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--folds", type=int, default=1, choices=range(1, 6))
    args = parser.parse_args()
    records = read(args.shared / "data" / args.set / "train.jsonl.gz")
    for rows in zip(*(score_fold(records, fold, args.variants) for fold in range(args.folds)), strict=True):
        variant, first = rows[0]
        means = (f"{name} {np.mean([cells[name] for _, cells in rows]):.3f}" for name in first)
        print(f"{variant:20}", *means, sep="  ", flush=True)


if __name__ == "__main__":
    main()
