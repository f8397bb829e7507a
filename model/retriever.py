"""A trained retrieval model as the service uses it: encounters to codes and vectors, and the score of a shortlist."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ehr.encounter import CodeField, Encounter, Record
from ehr.errors import NearcaseError, Notice
from ehr.terminology import Concept, Terminology
from model import gdhn, hashing
from model.features import Features
from model.hashing import Hasher, HashSettings, train_hasher
from model.labels import labeller, too_fine
from model.profile import ProfileEncoder, ProfileSettings, outcome_targets, train_profile
from model.shared import Findings
from model.training import Epoch, Progress, silent
from model.vector import OUTCOMES, Bytes, Floats, Packer, Weights, similarities, spreads

MIN_LABELLED = 40
MAX_ROWS = 200_000  # that training reads: past this, a sample teaches as much
FAR = 0.02  # the share of validation queries whose best match counts as not close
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


@dataclass(frozen=True)
class Query:
    encounter: Encounter
    features: Features = field(repr=False)
    code: Bytes
    vector: Bytes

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
    """With a `hasher` it is the default model. Without, the encoder's signs are the code, as in GDHN."""

    def __init__(self, settings: RetrieverSettings, features: Features, encoder: nn.Module, bits: int) -> None:
        self.settings, self.features, self.encoder, self.bits = settings, features, encoder, bits
        self.label_set = labeller(features.terminology, settings.labels, settings.label_level, settings.ignore_labels)
        self.packer = (
            Packer(features, encoder.head.out_features - OUTCOMES) if isinstance(encoder, ProfileEncoder) else None
        )
        self.width = self.packer.width if self.packer else 0
        self.hasher: Hasher | None = None
        self.constants = np.empty(0)
        self.close = 0.0
        self.curve: list[Epoch] = []
        self.notices: list[Notice] = []

    def to(self, device: str) -> "Retriever":
        self._networks().to(device)
        return self

    def encode(self, encounters: Sequence[Encounter]) -> tuple[Bytes, Bytes]:
        codes, vectors = (np.empty((len(encounters), size), np.uint8) for size in (self.bits // 8, self.width))
        for first in range(0, len(encounters), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            codes[chunk], vectors[chunk] = self._encode(encounters[chunk])
        return codes, vectors

    def query(self, encounter: Encounter) -> Query:
        codes, vectors = self._encode([encounter])
        return Query(encounter, self.features, codes[0], vectors[0])

    def similarity(self, query: Query, vectors: Bytes, distances: NDArray[np.integer]) -> Floats:
        if not self.packer:
            return (1 - distances / self.bits).astype(np.float32)
        return similarities(query.vector, np.ascontiguousarray(vectors), self.constants)

    def shortlist(self, stored: int) -> int:
        return int(min(max(400, 3 * stored**0.5), 1_000)) if self.packer else 100

    def shared(self, query: Query, other: Encounter) -> list[str]:
        return query.findings.shared_with(other)

    def unknown(self, encounter: Encounter) -> tuple[int, int]:
        return len(self.features.unknown_codes(encounter)), sum(len(encounter.get(f, ())) for f in self.features.fields)

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        concepts = self.features.terminology.added.values()
        meta = {
            "settings": asdict(self.settings),
            "bits": self.bits,
            "features": self.features.state(),
            "concepts": sorted([c.code, c.parent, c.maps_to] for c in concepts if c.parent or c.maps_to),
            "constants": self.constants.tolist(),
            "close": self.close,
            "curve": self.curve,
            "notices": self.notices,
        }
        return meta, dict(self._networks().state_dict())

    @classmethod
    def from_state(cls, meta: dict[str, Any], tensors: dict[str, Tensor]) -> "Retriever":
        settings = RetrieverSettings(**meta["settings"] | {"ignore_labels": tuple(meta["settings"]["ignore_labels"])})
        terminology = Terminology(Concept(code, None, parent, to) for code, parent, to in meta["concepts"])
        features, bits = Features.from_state(meta["features"], settings.labels, terminology), meta["bits"]
        width = len(tensors["encoder.bias"])
        if settings.method == "gdhn":
            retriever = cls(settings, features, gdhn.PatientEncoder(features.size, bits, width), bits)
        else:
            slots = len(tensors["encoder.head.bias"]) - OUTCOMES
            retriever = cls(settings, features, ProfileEncoder(features.size, slots, width), bits)
            retriever.hasher = Hasher(retriever.width, bits)
        retriever._networks().eval().load_state_dict(tensors)
        retriever.constants, retriever.close = np.array(meta["constants"], float), meta["close"]
        retriever.curve, retriever.notices = meta["curve"], meta["notices"]
        return retriever

    def _networks(self) -> nn.ModuleDict:
        return nn.ModuleDict({"encoder": self.encoder} | ({"hasher": self.hasher} if self.hasher else {}))

    def _encode(self, encounters: Sequence[Encounter]) -> tuple[Bytes, Bytes]:
        x, vectors = self.features.bags(encounters), np.empty((len(encounters), 0), np.uint8)
        with torch.inference_mode():
            output = self.encoder.forward(x).cpu().numpy()
            if self.packer:
                vectors = self.packer.pack(encounters, x, output)
                output = self.hasher.forward(vectors).cpu().numpy() if self.hasher else output[:, :1]
        return np.packbits(output > 0, axis=1), vectors


def train_retriever(
    train: Sequence[Record],
    validation: Sequence[Record],
    terminology: Terminology,
    settings: RetrieverSettings,
    progress: Progress = silent,
    device: str = "cpu",
    *,
    profile: ProfileSettings = ProfileSettings(),  # noqa: B008
    weights: Weights = Weights(),  # noqa: B008
    codes: HashSettings = HashSettings(),  # noqa: B008
) -> Retriever:
    """The keyword arguments are the default method's parts, which the ablation varies."""
    seed = settings.seed % 2**63
    train, validation = _sample(train, MAX_ROWS, seed), _sample(validation, MAX_ROWS // 10, seed)
    label_set = labeller(terminology, settings.labels, settings.label_level, settings.ignore_labels)
    label_sets = list(map(label_set, train)), list(map(label_set, validation))
    if (labelled := sum(map(bool, label_sets[0]))) < MIN_LABELLED or not validation:
        detail = f"Only {labelled} of {len(train)} training encounters have {settings.labels}."
        need = f"It takes {MIN_LABELLED}, and other patients to validate on."
        raise NearcaseError("cannot_train", f"{detail} {need} Load more, or choose other --labels.")
    progress("Reading the encounters", 0.0)
    features = Features.fit(train, settings.labels, terminology)
    inputs = features.bags(train), features.bags(validation)
    if not len(inputs[0].columns):
        raise NearcaseError("cannot_train", "No age, sex, code or observation is common to two of the patients.")
    progress("Reading the encounters", 1.0)

    encoder: nn.Module
    bits = settings.bits or (gdhn.BITS if settings.method == "gdhn" else hashing.BITS)
    if settings.method == "gdhn":
        encoder, curve = gdhn.train_gdhn(features.size, inputs, label_sets, bits, seed, progress, device)
    else:
        outcomes = outcome_targets(train, validation)
        encoder, curve = train_profile(features.size, inputs, label_sets, outcomes, profile, seed, progress, device)
    retriever = Retriever(settings, features, encoder, bits)
    stored = _sample(train, codes.pool, seed)
    if retriever.packer:
        vectors = retriever.encode(stored)[1]
        constants = retriever.constants = np.array([*spreads(vectors), *weights])
        score = lambda query, rows: similarities(query, rows, constants)  # noqa: E731
        retriever.hasher = train_hasher(vectors, score, bits, codes, seed, progress, device)
    retriever.curve, retriever.notices = curve, too_fine(train, label_sets[0])
    retriever.close = _close(retriever, stored, _sample(validation, 1_000, seed))
    return retriever.to("cpu")


def _sample(records: Sequence[Record], most: int, seed: int) -> Sequence[Record]:
    if len(records) <= most:
        return records
    return [records[row] for row in np.random.default_rng(seed).choice(len(records), most, replace=False)]


def _close(retriever: Retriever, stored: Sequence[Record], validation: Sequence[Record]) -> float:
    """The similarity that the best match reaches for all but `FAR` of the validation queries."""
    codes, vectors = retriever.encode(stored)
    best = []
    for query in map(retriever.query, validation):
        distances = np.bitwise_count(codes ^ query.code).sum(1)
        near = np.argsort(distances, kind="stable")[: retriever.shortlist(len(stored))]
        best.append(retriever.similarity(query, vectors[near], distances[near]).max())
    return float(np.quantile(best, FAR, method="lower"))
