"""diabetes130 as every prediction method gets it: the same features, nodes, cases and split."""

from functools import cache
from itertools import accumulate

import numpy as np
import torch

from app.evaluation.prediction import next_encounters, truth_of
from app.evaluation.split import HoldOut, flat, split
from benchmarks.blend import read
from ehr.terminology.trees import Terminology
from model.baselines import RANKED
from model.metrics import average, prediction_scores, recall
from model.prediction.history import Cases, Listings, Table, as_input, by_patient
from model.prediction.settings import PUBLISHED, WINDOW
from model.prediction.training import prepare

POOLED = (10, 30, 50)
_AT_ONCE = 512


class Stays:
    """A tenth of the training file's patients choose the settings. The rest are split as `nearcase train` would."""

    def __init__(self, shared):
        known, test = (read(shared / f"data/diabetes130/{part}.jsonl.gz") for part in ("train", "test"))
        self.terminology, self.split = Terminology(), split(known, HoldOut(0, None))
        self.cases = {"validation": next_encounters(self.split.held_out), "test": next_encounters(by_patient(test))}
        self.prepared = cache(self._prepared)

    def _prepared(self, settings=PUBLISHED):
        return prepare(flat(self.split.train), flat(self.split.validation), self.terminology, settings)

    def rankings(self, forecast):
        """`forecast` takes a `Table` and `Cases`, and gives each case a score for every node."""
        data, found = self.prepared(), {}
        codes = np.array([node[-1] if node else "" for node in data.nodes.at])
        levels, named = np.repeat(range(3), data.nodes.sizes), torch.from_numpy(codes != "")
        for part, cases in self.cases.items():
            windows = [case.history[-WINDOW:] for case in cases]
            encounters = [as_input(encounter, presentation=False) for encounter in flat(windows)]
            table = Table(data.features.bags(encounters), Listings([] for _ in encounters))
            lengths = np.array([len(window) for window in windows])
            asked = Cases(np.array([*accumulate(lengths)]), lengths, np.zeros_like(lengths))
            with torch.no_grad():
                chunks = (asked.take(slice(at, at + _AT_ONCE)) for at in range(0, len(cases), _AT_ONCE))
                order = torch.cat([forecast(table, chunk) for chunk in chunks]).where(named, -1).neg().argsort().numpy()
            found[part] = packed([zip(levels[row], codes[row], strict=True) for row in order])
        return found

    def served(self, predictor):
        """The rankings of the product's own answers, by degree."""

        def answer(case):
            levels = predictor.predict(case.history, RANKED, None, self.terminology)["levels"].values()
            nodes = [(node["degree"], level, node["code"]) for level, own in enumerate(levels) for node in own]
            return [node[1:] for node in sorted(nodes, key=lambda node: -node[0])]

        return {part: packed(map(answer, cases)) for part, cases in self.cases.items()}

    def scores(self, found, part):
        cases = self.cases[part]
        categories, pooled = zip(*((own.split() for own in row) for row in found.astype(str).tolist()), strict=True)
        scores = dict(prediction_scores([truth_of(case, self.terminology) for case in cases], categories))
        listed = (map(self.terminology.levels, case.following["diagnoses"]) for case in cases)
        true = [{f"{level}{code}" for path in own for level, code in enumerate(path)} for own in listed]
        for k in POOLED:
            scores[f"pooled@{k}"] = average([recall(*pair, k) for pair in zip(pooled, true, strict=True)])
        return scores

    def merit(self, run):
        return self.scores(run["validation"], "validation")["recall@10"].mean()

    def patients(self, part):
        return [case.following["patient_id"] for case in self.cases[part]]


def packed(orders):
    """From each case's levels and codes, best first, two texts: its best categories, and its best nodes of all."""
    return np.array(
        [
            (
                " ".join([code for level, code in order if level == 2][:RANKED]),
                " ".join(f"{level}{code}" for level, code in order[: max(POOLED)]),
            )
            for order in map(list, orders)
        ],
        bytes,
    )
