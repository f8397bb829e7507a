"""A trained retrieval model as the service uses it: encounters to codes and vectors, and the score of a shortlist."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ehr.encounter import CodeField, Encounter, Record
from ehr.errors import NearcaseError, Notice
from ehr.terminology.trees import Concept, Terminology
from model.bags import Examples
from model.features import Features
from model.retrieval import default, gdhn
from model.retrieval.default import DefaultModel, Recipe, train_default
from model.retrieval.labels import labeller, too_fine
from model.retrieval.rerank import similarities
from model.retrieval.shared import Findings
from model.retrieval.vector import Bytes, Floats
from model.training import Epoch, Progress, silent

MIN_LABELLED = 40
MAX_ROWS = 200_000  # that training reads: past this, a sample teaches as much
FAR = 0.05  # the share of validation queries whose best match counts as not close
_CHUNK = 1_024


@dataclass(frozen=True)
class RetrieverSettings:
    method: Literal["default", "gdhn"] = "default"
    bits: int | None = None
    labels: CodeField = "medications"
    label_level: int | None = None
    ignore_labels: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if self.bits is not None and (self.bits % 8 or not 8 <= self.bits <= 256):
            raise NearcaseError("invalid_input", "Expected a multiple of 8, from 8 to 256", "bits")
        if self.label_level is not None and not 1 <= self.label_level <= 5:
            raise NearcaseError("invalid_input", "Expected a level from 1 to 5", "label_level")

    @property
    def code_length(self) -> int:
        return self.bits or (gdhn.BITS if self.method == "gdhn" else default.BITS)

    def labeller(self, terminology: Terminology) -> Callable[[Encounter], set[str]]:
        return labeller(terminology, self.labels, self.label_level, self.ignore_labels)


@dataclass(frozen=True)
class Query:
    encounter: Encounter
    features: Features = field(repr=False)
    code: Bytes
    vector: Bytes
    novelty: float

    @property
    def usable(self) -> bool:
        return self.features.usable(self.encounter)

    @property
    def notices(self) -> list[Notice]:
        return self.features.notices(self.encounter)

    @cached_property
    def findings(self) -> Findings:
        return Findings(self.encounter, self.features)


class Retriever:
    def __init__(
        self, settings: RetrieverSettings, features: Features, network: DefaultModel | gdhn.PatientEncoder
    ) -> None:
        self.settings, self.features, self.network, self.bits = settings, features, network, settings.code_length
        network.eval().requires_grad_(False)
        self.label_set = settings.labeller(features.terminology)
        self.width = network.packer.width if isinstance(network, DefaultModel) else 0
        self.close = 0.0
        self.curve: list[Epoch] = []
        self.notices: list[Notice] = []

    def to(self, device: str) -> "Retriever":
        self.network.to(device)
        return self

    def encode(self, encounters: Sequence[Encounter]) -> tuple[Bytes, Bytes]:
        """Each encounter's packed hash code, and its vector of `width` bytes."""
        codes, vectors = (np.empty((len(encounters), size), np.uint8) for size in (self.bits // 8, self.width))
        for first in range(0, len(encounters), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            codes[chunk], vectors[chunk] = self._encode(encounters[chunk])
        return codes, vectors

    def query(self, encounter: Encounter) -> Query:
        codes, vectors = self._encode([encounter])
        return Query(encounter, self.features, codes[0], vectors[0], self.features.novelty(encounter))

    def similarity(self, query: Query, vectors: Bytes, distances: NDArray[np.integer]) -> Floats:
        """2 x rows, from 0 to 1 whatever the other rows are: the score of the leading places, and that of the rest."""
        if isinstance(self.network, DefaultModel):
            return similarities(query.vector, np.ascontiguousarray(vectors), self.network.constants, query.novelty)
        return np.tile(1 - distances / self.bits, (2, 1)).astype(np.float32)

    def shortlist(self, stored: int) -> int:
        """How many rows to re-rank. A shorter code tells fewer rows apart, so it needs more."""
        if not self.width:
            return 100
        return int(min(max(300, 3 * stored**0.5), 1_000) * max(1, default.BITS / self.bits))

    def shared(self, query: Query, other: Encounter) -> list[str]:
        return query.findings.shared_with(other)

    def unknown(self, encounter: Encounter) -> tuple[int, int]:
        """How many of the codes that the model reads it does not know, and how many there are."""
        listed = sum(len(encounter.get(field, ())) for field in self.features.fields)
        return len(self.features.unknown_codes(encounter)), listed

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        concepts = self.features.terminology.added.values()
        meta = {
            "settings": asdict(self.settings),
            "features": self.features.state(),
            "concepts": sorted([c.code, c.parent, c.maps_to] for c in concepts if c.parent or c.maps_to),
            "constants": self.network.constants.tolist() if isinstance(self.network, DefaultModel) else [],
            "close": self.close,
            "curve": self.curve,
            "notices": self.notices,
        }
        return meta, dict(self.network.state_dict())

    @classmethod
    def from_state(cls, meta: dict[str, Any], tensors: dict[str, Tensor]) -> "Retriever":
        settings = RetrieverSettings(**meta["settings"] | {"ignore_labels": tuple(meta["settings"]["ignore_labels"])})
        terminology = Terminology(Concept(code, None, parent, to) for code, parent, to in meta["concepts"])
        features = Features.from_state(meta["features"], settings.labels, terminology)
        network = (
            gdhn.PatientEncoder(features.size, settings.code_length, len(tensors["bias"]))
            if settings.method == "gdhn"
            else DefaultModel.shaped(features, tensors, meta["constants"])
        )
        network.load_state_dict(tensors)
        retriever = cls(settings, features, network)
        retriever.close, retriever.curve, retriever.notices = meta["close"], meta["curve"], meta["notices"]
        return retriever

    def _encode(self, encounters: Sequence[Encounter]) -> tuple[Bytes, Bytes]:
        x = self.features.bags(encounters)
        with torch.inference_mode():
            if isinstance(self.network, DefaultModel):
                signs, vectors = self.network.forward(x, encounters)
            else:
                signs, vectors = self.network.forward(x), np.empty((len(encounters), 0), np.uint8)
        return np.packbits(signs.cpu().numpy() > 0, axis=1), vectors


def prepare(
    train: Sequence[Record], validation: Sequence[Record], terminology: Terminology, settings: RetrieverSettings
) -> tuple[Features, Examples]:
    """The features, fitted on `train` alone, and both parts as any encoder learns from them."""
    records = [*train, *validation]
    labels = list(map(settings.labeller(terminology), records))
    if (labelled := sum(map(bool, labels[: len(train)]))) < MIN_LABELLED or not validation:
        detail = f"Only {labelled} of {len(train)} training encounters have {settings.labels}."
        need = f"It takes {MIN_LABELLED}, and other patients to validate on."
        raise NearcaseError("cannot_train", f"{detail} {need} Load more, or choose other --labels.")
    features = Features.fit(train, settings.labels, terminology)
    examples = Examples(features.bags(records), labels, len(train), features.size)
    if not examples.inputs.ends[len(train)]:
        raise NearcaseError("cannot_train", "The patients have no age, and no two share a sex, code or observation.")
    return features, examples


def train_retriever(
    train: Sequence[Record],
    validation: Sequence[Record],
    terminology: Terminology,
    settings: RetrieverSettings,
    progress: Progress = silent,
    device: str = "cpu",
    recipe: Recipe | None = None,
) -> Retriever:
    """No patient may be in both parts. The model comes back on the CPU."""
    seed, bits = settings.seed % 2**63, settings.code_length
    train, validation = _sample(train, MAX_ROWS, seed), _sample(validation, MAX_ROWS // 10, seed)
    records = [*train, *validation]
    progress("Reading the encounters", 0.0)
    features, examples = prepare(train, validation, terminology, settings)
    progress("Reading the encounters", 1.0)
    network, curve = (
        gdhn.train_gdhn(examples, bits, seed, progress, device)
        if settings.method == "gdhn"
        else train_default(records, features, examples, bits, recipe or Recipe(), seed, progress, device)
    )
    retriever = Retriever(settings, features, network).to("cpu")
    retriever.curve, retriever.notices = curve, too_fine(records, examples.labels)
    retriever.close = _close(retriever, _sample(train, 20_000, seed), _sample(validation, 1_000, seed))
    return retriever


def _sample(records: Sequence[Record], most: int, seed: int) -> Sequence[Record]:
    if len(records) <= most:
        return records
    return [records[row] for row in np.random.default_rng(seed).choice(len(records), most, replace=False)]


def _close(retriever: Retriever, stored: Sequence[Record], validation: Sequence[Record]) -> float:
    """The likeness that the best match reaches for all but `FAR` of the validation queries."""
    codes, vectors = retriever.encode(stored)
    best = []
    for query in map(retriever.query, validation):
        distances = np.bitwise_count(codes ^ query.code).sum(1)
        near = np.argsort(distances, kind="stable")[: retriever.shortlist(len(stored))]
        best.append(retriever.similarity(query, vectors[near], distances[near])[1].max())
    return float(np.quantile(best, FAR, method="lower"))
