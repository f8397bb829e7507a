"""The default model's hash codes, trained so that encounters with a high score get codes that are close."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from xxhash import xxh3_64_intdigest

from ehr.encounter import Encounter
from model.bags import Bags
from model.features import Features
from model.retrieval.score import Bytes, compiled
from model.training import Progress, Schedule, fit, seeded

_RUN = 32  # this many consecutive anchors share a batch: they are alike, so their neighbours are hard negatives
_STAGE = "Training the hash codes"
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class HashSettings:
    # The sketch sums the features into a few bytes: age, then the results, then the codes and findings.
    result_slots: int = 23
    finding_slots: int = 8
    steps_per_year: float = 2.0
    middle_age: float = 60.0
    steps_per_deviation: float = 20.0
    # Each diagnosis category is hashed into one of the buckets, and has that bucket's weights.
    buckets: int = 4_096
    categories: int = 28  # of a longer list, those with the lowest hashes count
    # Training
    anchors: int = 8_000
    window: int = 3_000  # the rows around an anchor among which its neighbours are sought
    neighbors: int = 8
    epochs: int = 12
    sharpness: float = 20.0
    last_beta: float = 3.0
    rate: float = 0.01


class HashInput(NamedTuple):
    features: Bags
    categories: Bags
    numbers: Floats  # the sketch, then the forecast

    def take(self, rows: Tensor) -> "HashInput":
        return HashInput(self.features.take(rows), self.categories.take(rows), self.numbers[rows.numpy()])


class Hasher(nn.Module):
    """A linear map of the features, the diagnosis categories, the sketch and the encoder's forecast."""

    mean: Tensor
    scale: Tensor

    def __init__(self, features: Features, forecast_width: int, bits: int, settings: HashSettings) -> None:
        super().__init__()
        self.settings, self.field = settings, features.fields[0]
        self.sketch_width = 1 + settings.result_slots + settings.finding_slots
        self._slots, self._steps = _sketch_layout(features, settings)
        self.register_buffer("mean", torch.zeros(self.sketch_width + forecast_width))
        self.register_buffer("scale", torch.ones(len(self.mean)))
        self.dense = nn.Parameter(torch.randn(len(self.mean), bits))
        self.categories = nn.Parameter(0.7 * torch.randn(settings.buckets, bits))
        self.features = nn.Parameter(torch.zeros(features.size, bits))

        @lru_cache(1 << 16)
        def category_hash(code: str) -> int:
            return 1 + xxh3_64_intdigest(features.terminology.levels(features.standard(code)).category.encode()) % 65535

        self._category_hash = category_hash

    def read(self, encounters: Sequence[Encounter], x: Bags, forecasts: Bytes) -> HashInput:
        hashes: list[int] = []
        ends = [0]
        for encounter in encounters:
            hashes += sorted(set(map(self._category_hash, encounter.get(self.field, ()))))[: self.settings.categories]
            ends.append(len(hashes))
        categories = Bags(*_buckets(np.array(hashes, np.int32), np.array(ends, np.int32), self.settings.buckets))
        return HashInput(x, categories, _numbers(*x, self._slots, self._steps, self.sketch_width, forecasts))

    def forward(self, given: HashInput) -> Tensor:
        """B x bits. A bit is 1 where this is above 0."""
        listed = given.categories.times(self.categories) + given.features.times(self.features)
        numbers = torch.from_numpy(given.numbers).to(listed.device)
        return listed.addmm_((numbers - self.mean).mul_(self.scale), self.dense)


def _sketch_layout(features: Features, settings: HashSettings) -> tuple[NDArray[np.int32], Floats]:
    """The slot to which each feature is added, and its step there. The rarer results share the common ones' slots."""
    slots, steps = np.zeros(features.size, np.int32), np.zeros(features.size, np.float32)
    knots = np.array(features.settings.age_knots)
    steps[: len(knots)] = settings.steps_per_year * (knots - settings.middle_age)
    for rank, column in enumerate(features.first_column.values()):
        turn, place = divmod(rank, settings.result_slots)
        slots[column] = 1 + place
        steps[column] = (-1) ** turn * settings.steps_per_deviation / features.settings.number_weight
    choices = [sign * size for sign in (-1, 1) for size in range(7, 14)]
    for rank, (name, column) in enumerate(features.column.items()):
        slots[column] = 1 + settings.result_slots + rank % settings.finding_slots
        steps[column] = choices[xxh3_64_intdigest(name.encode()) % len(choices)]
    return slots, steps


@compiled
def _buckets(
    hashes: NDArray[np.int32], ends: NDArray[np.int32], buckets: int
) -> tuple[NDArray[np.int32], Floats, NDArray[np.int32]]:
    """The fields of `Bags` in which each row has a length of 1."""
    weights = np.empty(len(hashes), np.float32)
    for row in range(len(ends) - 1):
        weights[ends[row] : ends[row + 1]] = max(ends[row + 1] - ends[row], 1) ** -0.5
    return (hashes % buckets).astype(np.int32), weights, ends


@compiled
def _numbers(
    columns: NDArray[np.int32],
    weights: Floats,
    ends: NDArray[np.int32],
    slots: NDArray[np.int32],
    steps: Floats,
    width: int,
    forecasts: Bytes,
) -> Floats:
    numbers = np.empty((len(forecasts), width + forecasts.shape[1]), np.float32)
    for row in range(len(forecasts)):
        sums = np.zeros(width)
        for place in range(ends[row], ends[row + 1]):
            sums[slots[columns[place]]] += np.float64(weights[place]) * steps[columns[place]]
        for slot in range(width):
            numbers[row, slot] = round(min(max(128 + sums[slot], 0), 255))
        for place, forecast in enumerate(forecasts[row]):  # Numba takes seconds to compile a slice's assignment
            numbers[row, width + place] = forecast
    return numbers


def train_hasher(
    hasher: Hasher, anchors: HashInput, pool: HashInput, best: Tensor, seed: int, progress: Progress, device: str
) -> None:
    """Draws each anchor's code towards those of its `best` rows of the pool, and away from the batch's other rows."""
    settings, numbers = hasher.settings, torch.from_numpy(pool.numbers)
    hasher.mean[:] = numbers.mean(0)
    for part, weight in ((slice(hasher.sketch_width), 0.3), (slice(hasher.sketch_width, None), 1.0)):
        hasher.scale[part] = weight / (numbers[:, part] - hasher.mean[part]).square().mean(0).sum().sqrt().clamp(min=16)
    runs = torch.split(torch.arange(len(best)), min(_RUN, 1 + len(best) // 20))
    with seeded(seed):
        runs = tuple(runs[run] for run in torch.randperm(len(runs)))
    learning, beta = len(runs) - max(1, len(runs) // 20), 1.0

    def sharpen(epoch: int) -> None:
        nonlocal beta
        beta = settings.last_beta ** (epoch / settings.epochs)

    def loss(rows: Tensor, choices: Tensor, beta: float) -> Tensor:
        given = anchors.take(rows), pool.take(best[rows, choices])
        anchor, neighbor = (normalize(torch.tanh(beta * hasher(own))) for own in given)
        return cross_entropy(settings.sharpness * anchor @ neighbor.T, torch.arange(len(rows), device=device))

    def batch_loss(batch: Tensor) -> Tensor:
        rows = torch.cat([runs[run] for run in batch])
        return loss(rows, torch.randint(best.shape[1], rows.shape), beta)

    held = torch.cat(runs[learning:])
    fit(
        hasher,
        torch.optim.Adam(hasher.parameters(), settings.rate, fused=True),
        batch_loss,
        learning,
        lambda: float(loss(held, held % best.shape[1], beta=100.0)),  # so steep that it scores the bits themselves
        Schedule(epochs=settings.epochs, patience=settings.epochs, batch=8),
        seed=seed,
        stage=_STAGE,
        progress=progress,
        device=device,
        before_epoch=sharpen,
    )
