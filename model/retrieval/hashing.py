"""The default model's hash codes, which learn to put near each other the rows that re-ranking would put first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from model.bags import Bags
from model.retrieval.rerank import similarities
from model.retrieval.vector import CATEGORIES, OUTCOMES_AT, PROFILE_AT, Bytes, Floats, compiled
from model.training import Progress, Schedule, fit, seeded

BUCKETS = 4_096
_STAGE = "Training the hash codes"


@dataclass(frozen=True)
class HashSettings:
    anchors: int = 6_000
    neighbors: int = 8
    epochs: int = 20
    sharpness: float = 20.0
    last_beta: float = 3.0
    rate: float = 0.01


class Hasher(nn.Module):
    """A linear map of the stored vector, in which each diagnosis category has a row of its own."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, bits: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width - OUTCOMES_AT))
        self.register_buffer("scale", torch.ones(width - OUTCOMES_AT))
        self.dense = nn.Parameter(torch.randn(width - OUTCOMES_AT, bits))
        self.categories = nn.Parameter(0.7 * torch.randn(BUCKETS, bits))

    def forward(self, vectors: Bytes) -> Tensor:
        """B x bits. A bit is 1 where this is above 0."""
        numbers, buckets, weights, ends = _unpack(vectors)
        listed = Bags(buckets, weights, ends).times(self.categories)
        return listed.addmm_(torch.from_numpy(numbers).to(listed.device).sub_(self.mean).mul_(self.scale), self.dense)


@compiled
def _unpack(vectors: Bytes) -> tuple[Floats, NDArray[np.int32], Floats, NDArray[np.int32]]:
    """The bytes that are numbers, and the categories as `Bags` of buckets, each row of length 1."""
    hashes = vectors.view(np.uint16)
    buckets, weights = np.empty(len(vectors) * CATEGORIES, np.int32), np.empty(len(vectors) * CATEGORIES, np.float32)
    numbers, ends = (
        np.empty((len(vectors), vectors.shape[1] - OUTCOMES_AT), np.float32),
        np.zeros(len(vectors) + 1, np.int32),
    )
    for row in range(len(vectors)):
        count = 0
        while count < CATEGORIES and hashes[row, count]:
            count += 1
        for place in range(count):
            buckets[ends[row] + place], weights[ends[row] + place] = hashes[row, place] % BUCKETS, count**-0.5
        for place in range(numbers.shape[1]):
            numbers[row, place] = vectors[row, OUTCOMES_AT + place]
        ends[row + 1] = ends[row] + count
    return numbers, buckets[: ends[-1]], weights[: ends[-1]], ends


def train_hasher(
    pool: Bytes,
    constants: NDArray[np.float64],
    novelties: Sequence[float],
    bits: int,
    settings: HashSettings,
    seed: int,
    progress: Progress,
    device: str,
) -> Hasher:
    """Draws each anchor's code towards those of its best rows by both scores, and away from the batch's other rows.

    `pool` holds shuffled vectors, anchors first. `similarities` needs the `constants` and each anchor's novelty.
    """
    anchors, neighbors = min(settings.anchors, len(pool)), min(settings.neighbors, 1 + len(pool) // 20)
    best = np.empty((anchors, neighbors), np.int64)
    for anchor in range(anchors):
        scores = np.add(*similarities(pool[anchor], pool, constants, novelties[anchor]))
        scores[anchor] = -1
        best[anchor] = np.argpartition(-scores, neighbors)[:neighbors]
    with seeded(seed):
        hasher = Hasher(pool.shape[1], bits)
    numbers = torch.from_numpy(pool[:, OUTCOMES_AT:]).float()
    hasher.mean[:] = numbers.mean(0)
    for part, weight in ((slice(PROFILE_AT - OUTCOMES_AT), 0.3), (slice(PROFILE_AT - OUTCOMES_AT, None), 1.0)):
        hasher.scale[part] = weight / numbers[:, part].var(0).sum().sqrt().clamp(min=16)
    beta = 1.0

    def sharpen(epoch: int) -> None:
        nonlocal beta
        beta = settings.last_beta ** (epoch / settings.epochs)

    def loss(rows: Tensor, choices: Tensor, beta: float) -> Tensor:
        pairs = np.concatenate([rows.numpy(), best[rows.numpy(), choices.numpy()]])
        anchor, neighbor = normalize(torch.tanh(beta * hasher(pool[pairs]))).chunk(2)
        return cross_entropy(settings.sharpness * anchor @ neighbor.T, torch.arange(len(rows), device=device))

    held = torch.arange(anchors - min(1_000, anchors // 10), anchors)
    fit(
        hasher,
        torch.optim.Adam(hasher.parameters(), settings.rate, fused=True),
        lambda rows: loss(rows, torch.randint(neighbors, rows.shape), beta),
        anchors - len(held),
        lambda: float(loss(held, held % neighbors, beta=100.0)),  # on what are, in effect, the bits
        Schedule(epochs=settings.epochs, patience=settings.epochs, batch=256),
        seed=seed,
        stage=_STAGE,
        progress=progress,
        device=device,
        before_epoch=sharpen,
    )
    return hasher
