"""The default model's hash codes, which learn to put near each other the rows that re-ranking would put first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from model.bags import Bags
from model.training import Progress, Schedule, fit, seeded
from model.vector import OUTCOMES_AT, PROFILE_AT, Bytes, Floats

BUCKETS = 4_096
_STAGE = "Training the hash codes"


@dataclass(frozen=True)
class HashSettings:
    anchors: int = 6_000
    neighbors: int = 30
    epochs: int = 20
    sharpness: float = 12.0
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
        hashes = vectors[:, :OUTCOMES_AT].view("<u2")
        rows, places = hashes.nonzero()
        ends = rows.searchsorted(np.arange(len(vectors) + 1)).astype(np.int32)
        weights = (ends[1:] - ends[:-1])[rows].astype(np.float32) ** -0.5
        listed = Bags((hashes[rows, places] % BUCKETS).astype(np.int32), weights, ends).times(self.categories)
        numbers = torch.from_numpy(vectors[:, OUTCOMES_AT:]).to(listed.device)
        return torch.addmm(listed, (numbers - self.mean) * self.scale, self.dense)


def train_hasher(
    pool: Bytes,
    score: Callable[[Bytes], Floats],
    bits: int,
    settings: HashSettings,
    seed: int,
    progress: Progress,
    device: str,
) -> Hasher:
    """Draws each anchor's code towards those of its best rows by `score`, and away from the batch's other rows.

    `pool` holds vectors in random order, and `score` gives one vector's similarity to each of them.
    """
    anchors, neighbors = min(settings.anchors, len(pool)), min(settings.neighbors, 1 + len(pool) // 20)
    best = np.empty((anchors, neighbors), np.int64)
    for anchor in range(anchors):
        scores = score(pool[anchor])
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
