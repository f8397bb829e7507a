"""Fits the score's default settings, one set for all data, on validation patients of the public sets.

python -m benchmarks.weights [--shared DIR] [--rounds N]

It changes one setting at a time, and keeps a change that brings the figures nearer to their aims. A figure below its
floor costs most. It prints the settings, which go into `ScoreSettings`.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from app.evaluation.retrieval import retrieval_truth
from app.query.candidates import Lengths, gather
from app.query.rank import best_of_each, index_of
from benchmarks.validation import SETS, TERMINOLOGY, Validation
from index.rows import IDS, Hits
from model.baselines import TfIdf
from model.likeness import DEPTHS, Likeness, among
from model.metrics import COHORT, TOP, multi_hot
from model.retrieval.default import DefaultModel
from model.retrieval.score import SIMILARITY, ScoreSettings

QUERIES, CANDIDATES = 2_500, 300
_MARGIN = 0.2  # of the way from a floor to an aim, since the test patients are another sample
# The floor and the aim of each figure. The last three are multiples of TF-IDF's, but for the skill with a history.
TARGETS = {
    "principal@10": (0.93, 0.98),
    "rare@10": (0.82, 0.95),
    "same_reason@10": (0.72, 0.85),
    "category@50": (0.87, 0.95),
    "both@10": (0.60, 0.80),
    "abnormal@10": (0.55, 0.80),
    "age@10": (0.78, 0.85),
    "drug_skill@10": (1.05, 1.25),
    "drug_skill@50": (1.05, 1.25),
    "ndcg@10": (1.0, 1.2),
}
OTHER_TARGETS = {
    "brief": {"drug_skill@10": (1.0, 1.25), "drug_skill@50": (1.0, 1.25), "ndcg@10": (0.8, 1.2)},
    "history": {"drug_skill@10": (0.19, 0.27)},
}
# The first three set a scale. The others concern what the public sets lack, or were set by reading answers.
FIXED = {"diagnoses", "usual_diagnoses", "age_offset", "procedures", "untreated", "how_lately", "sex", "outcome"}
FIXED |= {"forecast_growth", "usual_facts", "both_categories", "leading_rarity", "most_diagnoses", "most_results"}


class Case:
    """One kind of query against one set. Each query's best rows under the starting settings are scored again."""

    def __init__(self, validation: Validation, retriever, index, kind: str) -> None:
        self.retriever, self.targets = retriever, TARGETS | OTHER_TARGETS.get(kind, {})
        self.encounters, self.histories = validation.queries(kind, retriever, QUERIES)
        self.candidates = []
        for query in retriever.queries(self.encounters, self.histories):
            found = gather(
                index.near(query.code), query, retriever, Lengths(2 * CANDIDATES, 2 * CANDIDATES, CANDIDATES)
            )
            keys = np.hstack([hits.keys for hits in found.comparable + found.others])
            hits = Hits(keys[:, np.unique(keys[IDS], return_index=True)[1]].copy(), found.others[0].vectors)
            scores = retriever.scores(query, hits.vectors, hits.starts, hits.distances)[:, SIMILARITY]
            self.candidates.append(Hits(hits.keys[:, np.argsort(-scores)[:CANDIDATES]].copy(), hits.vectors))
        likeness = Likeness(validation.stored, retriever.features)
        self.hits = {metric: np.zeros((len(self.candidates), CANDIDATES)) for metric in (*DEPTHS, "age@10")}
        self.counted = {metric: np.zeros(len(self.candidates), bool) for metric in self.hits}
        for place, (encounter, hits) in enumerate(zip(self.encounters, self.candidates, strict=True)):
            shares = {metric: among(hits.ids, rows) / n for metric, (rows, n) in likeness.wanted(encounter).items()}
            for metric, own in (shares | {"age@10": likeness.of_like_age(encounter["age"], hits.ids) / TOP}).items():
                self.hits[metric][place], self.counted[metric][place] = own, True
        drugs = multi_hot(
            [record.get("medications", ()) for record in (*validation.stored, *self.encounters)]
        ).toarray()
        self.stored_drugs, self.drugs = np.split(drugs, [len(validation.stored)])
        self.ideal = retrieval_truth(
            lambda own: set(own.get("medications", ())), validation.stored, self.encounters, TERMINOLOGY
        ).ideal
        self.baseline = self.skills(
            np.array(list(TfIdf(validation.stored, TERMINOLOGY).neighbors(self.encounters, COHORT)))
        )
        self.baseline |= {"drug_skill@10": 1} if kind == "history" else {}

    def skills(self, rows: np.ndarray) -> dict[str, float]:
        base, found = ((self.stored_drugs.mean(0) - self.drugs) ** 2).sum(), {}
        for size in (TOP, COHORT):
            shares = sum(self.stored_drugs[column] for column in rows[:, :size].T) / size
            found[f"drug_skill@{size}"] = (
                1 - ((shares - self.drugs) ** 2 - shares * (1 - shares) / (size - 1)).sum() / base
            )
        top, own = self.stored_drugs[rows[:, :TOP]], self.drugs[:, None]
        gains = 2 ** ((top * own).sum(2) / np.maximum(top, own).sum(2).clip(min=1)) - 1
        return found | {
            "ndcg@10": ((gains / np.log2(np.arange(2, TOP + 2))).sum(1) / self.ideal.clip(min=1e-9))[
                self.ideal > 0
            ].mean()
        }

    def figures(self, settings: ScoreSettings) -> dict[str, float]:
        own = self.retriever.network
        self.retriever.network = DefaultModel(own.earlier, own.encoder, own.hasher, settings, own.forecasts)
        places = []
        for query, hits in zip(self.retriever.queries(self.encounters, self.histories), self.candidates, strict=True):
            scores = self.retriever.scores(query, hits.vectors, hits.starts, hits.distances)
            places.append(best_of_each(hits.keys, scores, 0, COHORT, 0)[0])
        found = {
            metric: np.take_along_axis(hits, np.array(places)[:, : DEPTHS.get(metric, TOP)], 1).sum(1)[counted].mean()
            for metric, hits in self.hits.items()
            if (counted := self.counted[metric]).any()
        }
        skills = self.skills(np.array([hits.ids[own] for hits, own in zip(self.candidates, places, strict=True)]))
        return found | {metric: skill / self.baseline[metric] for metric, skill in skills.items()}

    def merit(self, figures: dict[str, float]) -> float:
        """Progress is 0 at a floor and 1 at an aim. Each step towards the aim is worth less than the one before."""
        progress = np.array(
            [(figures[m] - floor) / (aim - floor) for m, (floor, aim) in self.targets.items() if m in figures]
        )
        gained, near_floor = progress.clip(max=1), (_MARGIN - progress).clip(min=0)
        return float(np.sum(gained - 0.4 * gained.clip(min=0) ** 2 - 20 * near_floor**2))


def fit(cases: dict[str, Case], settings: ScoreSettings, rounds: int) -> ScoreSettings:
    def merit(own: ScoreSettings) -> float:
        return sum(case.merit(case.figures(own)) for case in cases.values())

    best = merit(settings)
    for turn in range(rounds):
        step = 1.6 ** (1 / (turn + 1))
        for name in [name for name in asdict(settings) if name not in FIXED]:
            for factor in (step, 1 / step):
                tried = replace(settings, **{name: float(f"{getattr(settings, name) * factor:.2g}")})
                if tried.unmeasured <= 1 and (found := merit(tried)) > best + 0.05:
                    settings, best = tried, found
                    print(f"{name} = {getattr(settings, name)}: {best:.2f}", flush=True)
                    break
    return settings


def show(cases: dict[str, Case], settings: ScoreSettings) -> None:
    print(f"{'':20}", *(metric[:10].rjust(10) for metric in TARGETS))
    for name, case in cases.items():
        figures = case.figures(settings)
        print(f"{name:20}", *(f"{figures.get(metric, np.nan):10.3f}" for metric in TARGETS), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--rounds", type=int, default=2)
    args, cases = parser.parse_args(), {}
    for name, fold in [*((name, 0) for name in SETS), ("namcs", 1)]:  # namcs varies most from fold to fold
        validation = Validation.of(args.shared, name, fold)
        retriever = validation.train()
        index = index_of(retriever, validation.stored)
        for kind in ("full", "brief", *(["history"] if name == "diabetes130" else [])):
            cases[f"{name} {fold} {kind}"] = Case(validation, retriever, index, kind)
    settings = fit(cases, ScoreSettings(), args.rounds)
    show(cases, settings)
    print(settings)


if __name__ == "__main__":
    main()
