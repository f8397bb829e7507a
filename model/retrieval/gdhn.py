"""GDHN as published: Gu et al., "Graph-guided deep hashing networks for similar patient retrieval", 2024.

M features, C labels, K bits, and B encounters in a batch.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, softplus

from model.bags import Bags, Examples
from model.retrieval.labels import SIMILAR, commonest, jaccard, label_graph, label_matrix
from model.retrieval.sparse_rmsprop import SparseRMSprop
from model.training import Epoch, Progress, Schedule, fit, rmsprop, seeded

BITS = 64
ALPHA = 10
RATE, DECAY = 1e-4, 5e-4
SCHEDULE = Schedule(epochs=400, patience=25, batch=32)
# The paper has neither bound. They keep memory finite where there are 100,000 distinct codes.
MAX_WIDTH = 2_048
MAX_LABELS = 1_024

Product = Callable[[Bags | Tensor, Tensor], Tensor]


def product(x: Bags | Tensor, matrix: Tensor) -> Tensor:
    """x @ matrix. Training on a CPU uses `SparseRMSprop.times` in its place, which gives the same and is faster."""
    return x.times(matrix) if isinstance(x, Bags) else x @ matrix


class PatientEncoder(nn.Module):
    """M -> M/2 -> M/2 -> K. The first layer is a linear layer, applied to sparse rows."""

    def __init__(self, features: int, bits: int, width: int | None = None) -> None:
        super().__init__()
        width = width or min(features // 2, MAX_WIDTH)
        first = nn.Linear(features, width)
        self.first, self.bias = nn.Parameter(first.weight.detach().T.contiguous()), first.bias
        self.second, self.third = nn.Linear(width, width), nn.Linear(width, bits)

    def layers(self, x: Bags, times: Product = product) -> Tensor:
        hidden = relu(times(x, self.first) + self.bias)
        return self.third.forward(relu(times(hidden, self.second.weight.T) + self.second.bias))

    def forward(self, x: Bags, beta: float = 1.0, times: Product = product) -> Tensor:
        """h: B x K. A bit is 1 where h > 0."""
        return torch.tanh(beta * self.layers(x, times))


class LabelEncoder(nn.Module):
    """Two graph convolutions from one-hot nodes, then a linear layer to K. Only training uses it."""

    graph: Tensor

    def __init__(self, graph: Tensor, bits: int) -> None:
        super().__init__()
        self.register_buffer("graph", graph)  # C x C
        self.w0, self.w1 = (nn.Parameter(nn.init.xavier_uniform_(torch.empty_like(graph))) for _ in range(2))
        self.out = nn.Linear(len(graph), bits)

    def forward(self, labels: Tensor, beta: float = 1.0, times: Product = product) -> Tensor:
        """B x C to z: B x K."""
        used = labels.any(0)  # the second convolution is needed only for the labels that the batch has
        hidden = relu(times(self.graph, self.w0))  # C x C
        nodes = self.out(relu(times(times(self.graph[used], hidden), self.w1)))  # used labels x K
        return torch.tanh(beta * (labels[:, used] @ nodes) / labels.sum(1, keepdim=True).clamp(min=1))


def pair(a: Tensor, b: Tensor, s: Tensor) -> Tensor:
    """The likelihood of the similar pairs `s`, B x B, with similar and dissimilar pairs weighing the same in all."""
    inner = a @ b.T
    weights = s.numel() / torch.where(s, s.sum(), (~s).sum())
    return (weights * (softplus(inner) - s * inner)).sum()


def objective(h: Tensor, z: Tensor, labels: Tensor, alpha: float = ALPHA) -> Tensor:
    s = jaccard(labels) > SIMILAR
    return pair(h, z, s) + alpha * pair(z, z, s)


def continuation(epoch: int) -> float:
    """Beta, which pushes tanh towards the sign function as training goes on."""
    return math.sqrt(1 + epoch // 20)


def train_gdhn(
    examples: Examples, bits: int, seed: int, progress: Progress, device: str, schedule: Schedule = SCHEDULE
) -> tuple[PatientEncoder, list[Epoch]]:
    known = commonest(examples.labels[: examples.training])[:MAX_LABELS]
    matrix = label_matrix(examples.labels, {label: column for column, label in enumerate(known)})
    with seeded(seed):
        patient = PatientEncoder(examples.features, bits)
        label = LabelEncoder(label_graph(matrix[: examples.training]), bits)
        held = examples.training + torch.randperm(len(examples.labels) - examples.training)
    validation = held.tensor_split(math.ceil(len(held) / schedule.batch))
    both = nn.ModuleList([patient, label]).to(device)
    large = SparseRMSprop([patient.first, patient.second, label.w0, label.w1] if device == "cpu" else [], RATE, DECAY)
    times = large.times if device == "cpu" else product
    beta = 1.0

    def sharpen(epoch: int) -> None:
        nonlocal beta
        beta = continuation(epoch)

    def loss(rows: Tensor) -> Tensor:
        labels = torch.from_numpy(matrix[rows.numpy()].toarray()).to(device)
        return objective(patient(examples.inputs.take(rows), beta, times), label(labels, beta, times), labels)

    def validate() -> float:
        large.catch_up()
        return sum(float(loss(rows)) for rows in validation) / len(validation)

    curve = fit(
        both,
        rmsprop([weight for weight in both.parameters() if not large.trains(weight)], RATE, DECAY),
        loss,
        examples.training,
        validate,
        schedule,
        seed=seed,
        stage="Training GDHN",
        progress=progress,
        device=device,
        before_epoch=sharpen,
    )
    for weight in patient.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)  # without `SparseRMSprop`'s padding
    return patient, curve
