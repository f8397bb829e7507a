"""namcs as every retrieval method gets it: the same features, labels and split, and the same Hamming search."""

from functools import cached_property

import faiss
import numpy as np
import torch
from scipy import sparse
from xxhash import xxh3_64_intdigest

from app.evaluation.retrieval import retrieval_truth
from benchmarks.blend import read
from ehr.terminology.trees import Terminology
from model.likeness import Likeness
from model.metrics import COHORT
from model.retrieval.labels import SIMILAR, commonest, jaccard, label_matrix
from model.retrieval.retriever import RetrieverSettings
from model.retrieval.training import prepare

METRICS = ("ndcg@10", "map@10", "cohort_skill@50", "drug_skill@10", "likeness", "principal@10", "age@10")
DEPTH = 1_000  # of a test ranking, for the precision-recall curves


class Visits:
    """The rows are the training visits, then a tenth of the practices for validation, then the test file.

    A validation query searches the training visits, and a test query all of the training file. In the part `later`,
    half of the test file searches only visits that no method has learnt from: the validation ones and the other half.
    """

    def __init__(self, shared):
        known, test = (read(shared / f"data/namcs/{part}.jsonl.gz") for part in ("train", "test"))
        self.train, validation = ([record for record in known if _validates(record) == side] for side in (False, True))
        self.terminology, self.records = Terminology(), [*self.train, *validation, *test]
        features, self.examples = prepare(self.train, validation, self.terminology, RetrieverSettings())
        self.inputs, self.size = features.bags(self.records), features.size
        taught = self.examples.labels[: len(self.train)]
        columns = {label: column for column, label in enumerate(commonest(taught))}
        self.labels = torch.from_numpy(label_matrix(self.examples.labels, columns).toarray())  # none for the test rows
        middle = len(known) + len(test) // 2
        self.features, self.parts = (
            features,
            {
                "validation": (slice(len(self.train)), slice(len(self.train), len(known)), COHORT),
                "test": (slice(len(known)), slice(len(known), None), DEPTH),
                "later": (slice(len(self.train), middle), slice(middle, None), COHORT),
            },
        )
        label_set = RetrieverSettings().labeller(self.terminology)
        self.truth = {
            part: retrieval_truth(label_set, self.records[stored], self.records[queries], self.terminology)
            for part, (stored, queries, _) in self.parts.items()
        }

    @cached_property
    def dense(self):
        columns, weights, ends = self.inputs
        return sparse.csr_array((weights, columns, ends), (len(self.records), self.size)).toarray()

    @cached_property
    def similar(self):
        """Rows of the training file x training rows, sparse: 1 for a similar pair."""
        return sparse.csr_array((jaccard(self.labels) > SIMILAR)[:, : len(self.train)].numpy(), dtype=np.float32)

    def nearest(self, outputs, part, stored_outputs=None):
        """Each query's stored rows by the Hamming distance of the outputs' signs. Ties fall at random."""
        stored, queries, depth = self.parts[part]
        codes = np.packbits(np.asarray(outputs if stored_outputs is None else stored_outputs)[stored] > 0, axis=1)
        shuffled, index = np.random.default_rng(0).permutation(len(codes)), faiss.IndexBinaryFlat(8 * codes.shape[1])
        index.add(codes[shuffled])
        return shuffled[index.search(np.packbits(np.asarray(outputs)[queries] > 0, axis=1), depth)[1]].astype(np.int16)

    def rankings(self, outputs, stored_outputs=None):
        found = {part: self.nearest(outputs, part, None if part == "later" else stored_outputs) for part in self.parts}
        return found | {"outputs": np.asarray(outputs, np.float32)}

    def scores(self, found, part):
        (stored, queries, _), rankings = self.parts[part], found[:, :COHORT].tolist()
        alike = Likeness(self.records[stored], self.features).scores(self.records[queries], {"": rankings})[""]
        scores = alike | self.truth[part].scores(rankings)
        return {metric: scores[metric] for metric in METRICS}

    def merit(self, run):
        return self.truth["validation"].scores(run["validation"].tolist())["ndcg@10"].mean()

    def patients(self, part):
        return [record["patient_id"] for record in self.records[self.parts[part][1]]]


def _validates(record):
    return xxh3_64_intdigest(record["tags"]["practice"].encode()) % 10 == 0
