"""The default model: presentation -> likely labels and outcomes -> stored vector -> hash code."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from ehr.encounter import Encounter, Record
from model.bags import Bags, Examples
from model.features import Features
from model.retrieval.hashing import Hasher, HashSettings, train_hasher
from model.retrieval.profile import ProfileEncoder, ProfileSettings, outcome_targets, train_profile
from model.retrieval.rerank import Weights, constants
from model.retrieval.vector import OUTCOMES, Bytes, Packer
from model.training import Epoch, Progress

BITS = 128
POOL = 20_000  # encounters from which the hash codes learn


@dataclass(frozen=True)
class Recipe:
    """The settings of each part, which the ablation varies."""

    profile: ProfileSettings = field(default_factory=ProfileSettings)
    weights: Weights = field(default_factory=Weights)
    hashing: HashSettings = field(default_factory=HashSettings)


class DefaultModel(nn.Module):
    def __init__(self, packer: Packer, encoder: ProfileEncoder, hasher: Hasher, constants: Sequence[float]) -> None:
        super().__init__()
        self.packer, self.encoder, self.hasher, self.constants = packer, encoder, hasher, np.array(constants)

    @classmethod
    def shaped(cls, features: Features, tensors: dict[str, Tensor], constants: Sequence[float]) -> "DefaultModel":
        """An untrained model into which `tensors` can be loaded."""
        outputs, width = tensors["encoder.head.weight"].shape
        packer, encoder = Packer(features, outputs - OUTCOMES), ProfileEncoder(features.size, outputs - OUTCOMES, width)
        return cls(packer, encoder, Hasher(packer.width, tensors["hasher.dense"].shape[1]), constants)

    def forward(self, x: Bags, encounters: Sequence[Encounter]) -> tuple[Tensor, Bytes]:
        """The code before its sign is taken, and the stored vector."""
        vectors = self.packer.pack(encounters, x, self.encoder.forward(x).cpu().numpy())
        return self.hasher.forward(vectors), vectors


def train_default(
    records: Sequence[Record],
    features: Features,
    examples: Examples,
    bits: int,
    recipe: Recipe,
    seed: int,
    progress: Progress,
    device: str,
) -> tuple[DefaultModel, list[Epoch]]:
    encoder, curve = train_profile(examples, outcome_targets(records), recipe.profile, seed, progress, device)
    rows = torch.from_numpy(np.random.default_rng(seed).permutation(len(records))[:POOL])
    x, packer = examples.inputs.take(rows), Packer(features, encoder.head.out_features - OUTCOMES)
    sample = [records[row] for row in rows.tolist()]
    with torch.no_grad():
        encoder.balance_outcomes(x)
        pool = packer.pack(sample, x, encoder(x).cpu().numpy())
    own = constants(pool, recipe.weights)
    novelties = list(map(features.novelty, sample[: recipe.hashing.anchors]))
    hasher = train_hasher(pool, own, novelties, bits, recipe.hashing, seed, progress, device)
    return DefaultModel(packer, encoder, hasher, own.tolist()), curve
