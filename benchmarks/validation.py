"""Validation cases cut from the public sets' training files, on which settings are chosen. No test file is read."""

from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from app.evaluation.evaluate import sample
from app.evaluation.split import HoldOut, flat, split
from app.training.train import times_among
from benchmarks import blend
from ehr.history import histories_among
from ehr.terminology.trees import Terminology
from model.retrieval.brief import brief
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import train_retriever

SETS = ("namcs", "nhanes", "diabetes130")
TERMINOLOGY = Terminology()


class Validation(NamedTuple):
    stored: list[dict]
    others: list[dict]

    @classmethod
    def of(cls, shared: Path, name: str, fold: int = 0) -> "Validation":
        """A fifth of the patients are the others. namcs is split by practice, as its test file is."""
        parts = [], []
        for record in blend.read(shared / f"data/{name}/train.jsonl.gz"):
            group = record.get("tags", {}).get("practice", record["patient_id"])
            parts[xxh3_64_intdigest(group.encode()) % 5 == fold].append(record)
        return cls(*parts)

    def train(self, recipe=None, seed=0):
        parts = split(self.stored, HoldOut(seed, None))
        learning, checking = flat(parts.train), flat(parts.validation)
        times_of = times_among(learning + checking, TERMINOLOGY)
        return train_retriever(
            learning, checking, TERMINOLOGY, RetrieverSettings(seed=seed), recipe=recipe, times_of=times_of
        )

    def queries(self, kind: str, retriever, most: int):
        """The encounters and histories of `full`, `brief` or `history` queries. The last are of return visits."""
        if kind == "history":
            pairs = zip(self.others, histories_among(self.others), strict=True)
            return tuple(zip(*sample([pair for pair in pairs if pair[1].encounters], most), strict=True))
        encounters = sample(self.others, most)
        return [brief(own, retriever.reader) if kind == "brief" else own for own in encounters], [None] * len(
            encounters
        )
