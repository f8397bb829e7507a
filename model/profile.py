"""The default model's patient encoder: from how a patient presented to their likely labels and outcomes.

M features, P profile slots, O outcomes, and B encounters in a batch.
"""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, dropout

from ehr.encounter import Record
from model.features import Bags
from model.labels import commonest, label_matrix
from model.training import Epoch, Progress, Schedule, fit, seeded
from model.vector import OUTCOMES, SLOTS

_MIN_RECORDED = 20


@dataclass(frozen=True)
class ProfileSettings:
    width: int = 384
    input_dropout: float = 0.4
    hidden_dropout: float = 0.5
    rate: float = 3e-3
    decay: float = 0.5
    share_weight: float = 10.0
    outcome_weight: float = 1.0


class ProfileEncoder(nn.Module):
    """M -> width -> P + O."""

    def __init__(self, features: int, slots: int, width: int) -> None:
        super().__init__()
        self.first, self.bias = nn.Parameter(0.03 * torch.randn(features, width)), nn.Parameter(torch.zeros(width))
        self.head = nn.Linear(width, slots + OUTCOMES)

    def hidden(self, x: Bags, input_dropout: float = 0.0) -> Tensor:
        return x.times(self.first, input_dropout).add(self.bias).relu_()

    def forward(self, x: Bags) -> Tensor:
        """B x (P + O): the logit of each label, then each outcome in standard deviations from its mean."""
        return self.head.forward(self.hidden(x))


def slots_of(label_sets: Sequence[Collection[str]]) -> dict[str, int]:
    """A slot for each label. Past `SLOTS` labels, the commonest keep their own and the rest share the last half."""
    own = SLOTS // 2
    labels = commonest(label_sets)
    return {label: rank if rank < own else own + (rank - own) % (SLOTS - own) for rank, label in enumerate(labels)}


def outcome_targets(train: Sequence[Record], validation: Sequence[Record]) -> list[Tensor]:
    """Encounters x O for each part: the most often recorded outcomes, standardised, and NaN where not recorded."""
    counts = Counter(name for record in train for name in record.get("outcomes", ()))
    targets = np.full((len(train) + len(validation), OUTCOMES), np.nan, np.float32)
    free = iter(targets.T)
    for name in sorted((name for name in counts if counts[name] >= _MIN_RECORDED), key=lambda n: (-counts[n], n))[:50]:
        values = np.array([record.get("outcomes", {}).get(name, np.nan) for record in (*train, *validation)], float)
        known = values[: len(train)]
        low, high = np.nanquantile(known, [0.01, 0.99], method="nearest")
        if low < high:  # a long tail is cut, and a rare event is not
            np.clip(values, low, high, out=values)
        if np.nanmin(known) < np.nanmax(known) and (column := next(free, None)) is not None:
            column[:] = ((values - np.nanmean(known)) / max(np.nanstd(known), 1e-300)).clip(-10, 10)
    return list(torch.from_numpy(targets).split([len(train), len(validation)]))


def train_profile(
    features: int,
    inputs: tuple[Bags, Bags],
    label_sets: tuple[Sequence[Collection[str]], Sequence[Collection[str]]],
    outcomes: Sequence[Tensor],
    settings: ProfileSettings,
    seed: int,
    progress: Progress,
    device: str,
) -> tuple[ProfileEncoder, list[Epoch]]:
    """`inputs`, `label_sets` and `outcomes` are each those of the training part, then those of the validation part."""
    columns = slots_of(label_sets[0])
    labels = [torch.from_numpy(label_matrix(sets, columns).toarray()) for sets in label_sets]
    rows, slots = labels[0].shape
    with seeded(seed):
        encoder = ProfileEncoder(features, slots, settings.width)
        shares = nn.Linear(settings.width, slots)  # only training uses it
    with torch.no_grad():  # so that training starts from the overall frequencies
        encoder.head.weight *= 0.3
        encoder.head.weight[slots:] *= outcomes[0].isfinite().any(0)[:, None]
        encoder.head.bias[:] = nn.functional.pad(((labels[0].sum(0) + 0.5) / (rows + 1)).logit(), (0, OUTCOMES))
        shares.weight *= 0.3
        shares.bias[:] = ((_shares(labels[0]).sum(0) + 0.1) / (rows + 1)).logit()
    both = nn.ModuleList([encoder, shares])

    def loss(part: int, batch: Tensor) -> Tensor:
        hidden = encoder.hidden(inputs[part].take(batch), settings.input_dropout * both.training)
        hidden = dropout(hidden, settings.hidden_dropout, both.training)
        logits, forecast = encoder.head(hidden).split([slots, OUTCOMES], 1)
        had, happened = labels[part][batch].to(device), outcomes[part][batch].to(device)
        total = binary_cross_entropy_with_logits(logits, had, reduction="sum")
        total += settings.share_weight * binary_cross_entropy_with_logits(shares(hidden), _shares(had), reduction="sum")
        missed = (forecast - happened.nan_to_num()) * happened.isfinite()
        return (total + settings.outcome_weight / 2 * (missed * missed).sum()) / len(batch)  # type: ignore[no-any-return]

    groups = [
        {"params": [weight for weight in both.parameters() if weight.dim() == dim], "weight_decay": decay}
        for dim, decay in ((2, settings.decay), (1, 0.0))
    ]
    batch = min(max(32, 2 ** round(math.log2(3 * rows**0.5))), 1024)
    curve = fit(
        both,
        torch.optim.AdamW(groups, settings.rate, fused=True),
        lambda batch: loss(0, batch),
        rows,
        lambda: float(loss(1, torch.arange(len(labels[1])))),
        Schedule(epochs=50, patience=4, batch=batch, rows_per_epoch=64_000, average=2),
        seed=seed,
        stage="Training the encoder",
        progress=progress,
        device=device,
    )
    return encoder, curve


def _shares(labels: Tensor) -> Tensor:
    """Each label's share of its encounter's list, which is how much a match on it adds to a Jaccard index."""
    return labels / labels.sum(1, keepdim=True).clamp(min=1)
