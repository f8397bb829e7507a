"""The default model's patient encoder: from how a patient presented to their likely labels and outcomes.

M features, P profile slots, O outcomes, and B encounters in a batch.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import pad

from ehr.encounter import Record, plain_outcomes
from model.bags import Bags, Examples, thinned
from model.retrieval.labels import commonest, label_matrix
from model.retrieval.vector import OUTCOMES, SLOTS
from model.training import Epoch, Progress, Schedule, fit, seeded

_MIN_RECORDED = 20
_RATE, _EPOCHS, _ROWS_PER_EPOCH = 3e-3, 50, 40_000


class Regularisation(NamedTuple):
    input_dropout: float
    hidden_dropout: float
    decay: float


@dataclass(frozen=True)
class ProfileSettings:
    width: int = 384
    # Many rare codes on few rows need the first, and much data or telling codes the second. Validation chooses.
    regularisations: tuple[Regularisation, ...] = (Regularisation(0.4, 0.5, 0.5), Regularisation(0.1, 0.3, 0.2))
    share_weight: float = 10.0
    outcome_weight: float = 2.0
    refit: bool = True


class ProfileEncoder(nn.Module):
    """M -> width -> P + O."""

    def __init__(self, features: int, slots: int, width: int) -> None:
        super().__init__()
        self.first, self.bias = nn.Parameter(0.03 * torch.randn(features, width)), nn.Parameter(torch.zeros(width))
        self.head = nn.Linear(width, slots + OUTCOMES)

    def hidden(self, x: Bags, input_dropout: float = 0.0) -> Tensor:
        return x.times(self.first, input_dropout).add(self.bias).relu_()

    def forward(self, x: Bags) -> Tensor:
        """B x (P + O): the logit of each label, then each outcome's forecast."""
        return self.head.forward(self.hidden(x))

    def balance_outcomes(self, x: Bags) -> None:
        """Gives all forecasts one spread, so that each outcome has its say. A flat one is noise, and stays small."""
        spread = self.forward(x)[:, -OUTCOMES:].std(0).clamp(min=0.2)
        self.head.weight[-OUTCOMES:] /= spread[:, None]
        self.head.bias[-OUTCOMES:] /= spread


def slots_of(label_sets: Sequence[Collection[str]]) -> dict[str, int]:
    """A slot for each label. Past `SLOTS` labels, the commonest keep their own and the rest share the last half."""
    own = SLOTS // 2
    labels = commonest(label_sets)
    return {label: rank if rank < own else own + (rank - own) % (SLOTS - own) for rank, label in enumerate(labels)}


def outcome_targets(records: Sequence[Record]) -> Tensor:
    """Encounters x O: the most often recorded outcomes that vary, standardised, and NaN where not recorded."""
    counts = Counter(name for record in records for name in plain_outcomes(record))
    names = sorted((name for name in counts if counts[name] >= _MIN_RECORDED), key=lambda name: (-counts[name], name))
    targets = np.full((len(records), OUTCOMES), np.nan, np.float32)
    free = iter(targets.T)
    for name in names[: 4 * OUTCOMES]:
        values = np.array([plain_outcomes(record).get(name, np.nan) for record in records], float)
        low, high = np.nanquantile(values, [0.01, 0.99], method="nearest")
        if low < high:  # a long tail is cut, and a rare event is not
            values = values.clip(low, high)
        if (spread := np.nanstd(values)) > 1e-9 and (column := next(free, None)) is not None:
            column[:] = ((values - np.nanmean(values)) / spread).clip(-10, 10)
    return torch.from_numpy(targets)


def train_profile(
    examples: Examples, outcomes: Tensor, settings: ProfileSettings, seed: int, progress: Progress, device: str
) -> tuple[ProfileEncoder, list[Epoch]]:
    """Validation chooses the regularisation and the number of epochs. The last run also learns from its rows."""
    columns = slots_of(examples.labels[: examples.training])
    labels = torch.from_numpy(label_matrix(examples.labels, columns).toarray())
    slots, held = labels.shape[1], torch.arange(examples.training, len(labels))
    runs = len(settings.regularisations) + settings.refit

    def run(number: int, regularisation: Regularisation, rows: int, epochs: int) -> tuple[ProfileEncoder, list[Epoch]]:
        with seeded(seed):
            encoder = ProfileEncoder(examples.features, slots, settings.width)
            shares = nn.Linear(settings.width, slots)  # only training uses it
        with torch.no_grad():  # so that training starts from the overall frequencies
            encoder.head.weight *= 0.3
            encoder.head.weight[slots:] *= outcomes.isfinite().any(0)[:, None]
            encoder.head.bias[:] = pad(((labels[:rows].sum(0) + 0.5) / (rows + 1)).logit(), (0, OUTCOMES))
            shares.weight *= 0.3
            shares.bias[:] = ((_shares(labels[:rows]).sum(0) + 0.1) / (rows + 1)).logit()
        both = nn.ModuleList([encoder, shares])

        def loss(batch: Tensor) -> Tensor:
            hidden = encoder.hidden(examples.inputs.take(batch), regularisation.input_dropout * both.training)
            hidden = thinned(hidden, regularisation.hidden_dropout * both.training)
            logits, forecast = encoder.head.forward(hidden).split_with_sizes([slots, OUTCOMES], 1)
            had, happened = labels[batch].to(device), outcomes[batch].to(device)
            missed = (forecast - happened.nan_to_num()) * happened.isfinite()
            return (
                cross_entropy(logits, had, reduction="sum")
                + settings.share_weight * cross_entropy(shares(hidden), _shares(had), reduction="sum")
                + settings.outcome_weight / 2 * missed.square().sum()
            ) / len(batch)

        groups = [
            {"params": [weight for weight in both.parameters() if weight.dim() == dim], "weight_decay": decay}
            for dim, decay in ((2, regularisation.decay), (1, 0.0))
        ]
        batch = min(max(32, 2 ** round(math.log2(3 * examples.training**0.5))), 512)
        return encoder, fit(
            both,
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


def _shares(labels: Tensor) -> Tensor:
    """Each label's share of its encounter's list, which is how much a match on it adds to a Jaccard index."""
    return labels / labels.sum(1, keepdim=True).clamp(min=1)
