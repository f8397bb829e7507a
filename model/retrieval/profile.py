"""The default model's patient encoder: from a presentation and a history to the likely labels and outcomes.

M features, H columns of history, P profile slots, O outcomes, and B encounters in a batch.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import dropout, pad

from model.bags import Bags, Examples
from model.retrieval.labels import commonest, label_matrix
from model.retrieval.outcomes import MAX_OUTCOMES
from model.retrieval.score import Bytes, compiled
from model.training import Epoch, Progress, Schedule, fit, seeded

SLOTS = 128
_RATE, _EPOCHS, _ROWS_PER_EPOCH = 3e-3, 50, 40_000


class Regularisation(NamedTuple):
    input_dropout: float
    hidden_dropout: float
    decay: float


@dataclass(frozen=True)
class ProfileSettings:
    width: int = 384
    # Validation chooses between these. The heavy one suits few rows with many rare codes.
    regularisations: tuple[Regularisation, ...] = (Regularisation(0.5, 0.5, 1.0), Regularisation(0.1, 0.3, 0.2))
    outcome_weight: float = 2.0
    outcome_steps: float = 20.0  # one standard deviation of a forecast is this many steps of its stored byte
    history_dropout: float = 0.3  # a query may come without its history, so training hides this share of them
    brief_share: float = 0.25  # a query may be brief, so training shows this share of the encounters as brief ones
    refit: bool = True  # the chosen settings are trained again on the training and validation rows together
    # With this many rows, and ten for each feature, only the last regularisation is tried, and there is no refit.
    plenty_of_rows: int = 40_000


class ProfileEncoder(nn.Module):
    """M + H -> width -> P + O."""

    def __init__(
        self, features: int, history_columns: int, slots: int, outcomes: int, width: int, outcome_steps: float
    ) -> None:
        super().__init__()
        self.shape = {"slots": slots, "outcomes": outcomes, "width": width, "outcome_steps": outcome_steps}
        self.slots, self.outcome_steps = slots, outcome_steps
        self.first, self.bias = nn.Parameter(0.03 * torch.randn(features, width)), nn.Parameter(torch.zeros(width))
        self.earlier = nn.Parameter(0.01 * torch.randn(history_columns, width))
        self.head = nn.Linear(width, slots + outcomes)

    def presentation(self, x: Bags, input_dropout: float = 0.0) -> Tensor:
        """B x width: the hidden layer, before its ReLU."""
        return x.times(self.first, input_dropout).add_(self.bias)

    def with_history(self, hidden: Tensor, history: Bags, input_dropout: float = 0.0) -> Tensor:
        return hidden + history.times(self.earlier, input_dropout) if len(history.columns) else hidden

    def forward(self, hidden: Tensor) -> Tensor:
        """B x (P + O): the logit of each label, then each outcome's forecast."""
        return self.head.forward(hidden.relu())

    def as_bytes(self, hidden: Tensor) -> Bytes:
        return _quantised(self.forward(hidden).cpu().numpy(), self.slots, self.outcome_steps)

    def balance_outcomes(self, hidden: Tensor) -> None:
        """Scales the outcomes' forecasts to one spread, so that each counts alike. A flat one stays small."""
        spread = self.forward(hidden)[:, self.slots :].std(0).clamp(min=0.2)
        self.head.weight[self.slots :] /= spread[:, None]
        self.head.bias[self.slots :] /= spread


@compiled
def _quantised(output: NDArray[np.float32], slots: int, outcome_steps: float) -> Bytes:
    """A label's byte is the root of its probability, so the distance between two rows is Hellinger's."""
    stored = np.empty(output.shape, np.uint8)
    for row in range(len(output)):
        for label in range(slots):
            stored[row, label] = round(255 / np.sqrt(1 + np.exp(-output[row, label])))
        for outcome in range(slots, output.shape[1]):
            stored[row, outcome] = round(min(max(128 + outcome_steps * output[row, outcome], 0), 255))
    return stored


def slots_of(label_sets: Sequence[Collection[str]]) -> dict[str, int]:
    """A slot for each label. Past `SLOTS` labels, the commonest keep their own and the rest share the last half."""
    own = SLOTS // 2
    labels = commonest(label_sets)
    return {label: rank if rank < own else own + (rank - own) % (SLOTS - own) for rank, label in enumerate(labels)}


def _stacked(first: Bags, second: Bags) -> Bags:
    ends = np.concatenate([first.ends, first.ends[-1] + second.ends[1:]])
    return Bags(np.concatenate([first.columns, second.columns]), np.concatenate([first.weights, second.weights]), ends)


def train_profile(
    examples: Examples,
    briefs: Bags,
    histories: Bags,
    history_columns: int,
    outcomes: Tensor,
    settings: ProfileSettings,
    seed: int,
    progress: Progress,
    device: str,
) -> tuple[ProfileEncoder, list[Epoch]]:
    """Validation chooses the regularisation and the number of epochs. A refit then learns from its rows too."""
    if examples.training >= max(settings.plenty_of_rows, 10 * examples.features):
        settings = replace(settings, regularisations=settings.regularisations[-1:], refit=False)
    columns = slots_of(examples.labels[: examples.training])
    labels = torch.from_numpy(label_matrix(examples.labels, columns).toarray())
    slots, held = labels.shape[1], torch.arange(examples.training, len(labels))
    outcomes = pad(outcomes, (0, MAX_OUTCOMES - outcomes.shape[1]), value=math.nan)
    inputs = _stacked(examples.inputs, briefs)
    runs = len(settings.regularisations) + settings.refit

    def run(number: int, regularisation: Regularisation, rows: int, epochs: int) -> tuple[ProfileEncoder, list[Epoch]]:
        with seeded(seed):
            shape = slots, MAX_OUTCOMES, settings.width, settings.outcome_steps
            encoder = ProfileEncoder(examples.features, history_columns, *shape)
        with torch.no_grad():  # so that training starts from the overall frequencies
            encoder.head.weight *= 0.3
            encoder.head.weight[slots:] *= outcomes.isfinite().any(0)[:, None]
            encoder.head.bias[:] = pad(((labels[:rows].sum(0) + 0.5) / (rows + 1)).logit(), (0, MAX_OUTCOMES))

        def loss(batch: Tensor) -> Tensor:
            input_dropout, hidden_dropout = regularisation[:2] if encoder.training else (0.0, 0.0)
            history = histories.take(batch)
            if encoder.training and len(history.columns):
                shown = (torch.rand(len(batch)) >= settings.history_dropout).numpy()
                history = history._replace(weights=history.weights * shown.repeat(np.diff(history.ends)))
            is_brief = torch.rand(len(batch)) < settings.brief_share * encoder.training
            hidden = encoder.presentation(inputs.take(batch + len(labels) * is_brief), input_dropout)
            hidden = dropout(encoder.with_history(hidden, history, input_dropout), hidden_dropout)
            logits, forecast = encoder.forward(hidden).split_with_sizes([slots, MAX_OUTCOMES], 1)
            had, happened = labels[batch].to(device), outcomes[batch].to(device)
            missed = (forecast - happened.nan_to_num()) * happened.isfinite()
            total = cross_entropy(logits, had, reduction="sum") + settings.outcome_weight / 2 * missed.square().sum()
            return total / len(batch)

        groups = [
            {"params": [weight for weight in encoder.parameters() if weight.dim() == dim], "weight_decay": decay}
            for dim, decay in ((2, regularisation.decay), (1, 0.0))
        ]
        batch = min(max(32, 2 ** round(math.log2(3 * examples.training**0.5))), 512)
        return encoder, fit(
            encoder,
            torch.optim.AdamW(groups, _RATE, fused=True),
            loss,
            rows,
            lambda: float(loss(held)),
            Schedule(epochs, patience=3, batch=batch, rows_per_epoch=_ROWS_PER_EPOCH, average=2),
            seed=seed,
            stage="Training the encoder",
            progress=lambda stage, done: progress(stage, (number + done) / runs),
            device=device,
        )

    tried = {own: run(number, own, examples.training, _EPOCHS) for number, own in enumerate(settings.regularisations)}
    best = {own: min(curve, key=lambda epoch: epoch["validation"]) for own, (_, curve) in tried.items()}
    chosen = min(best, key=lambda own: best[own]["validation"])
    encoder, curve = tried[chosen]
    if settings.refit:
        encoder, _ = run(runs - 1, chosen, len(labels), best[chosen]["epoch"])
    return encoder, curve
