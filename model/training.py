"""The training loop of every model. It is seeded, stops early on the validation loss, and keeps the best weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypedDict

import torch
from torch import Tensor, nn

from ehr.errors import NearcaseError

Progress = Callable[[str, float], None]  # the stage's name, and the fraction of it that is done
Loss = Callable[[Tensor], Tensor]  # row numbers, int64 on the CPU -> the mean loss of those rows


class Epoch(TypedDict):
    epoch: int
    train: float
    validation: float


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch: int
    # An epoch draws at most this many rows, so that training time stops growing with the store.
    rows_per_epoch: int | None = None
    # Above 0, a moving average of the weights over about this many epochs is what is validated and kept.
    average: float = 0.0


def silent(stage: str, fraction: float) -> None:
    """A `Progress` that shows nothing."""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make torch's random numbers depend on `seed` alone. Build a network inside this to seed its first weights."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def rmsprop(weights: list[nn.Parameter], rate: float, decay: float) -> torch.optim.Optimizer:
    """RMSprop, run as Adam with no momentum, because torch has a fused Adam and no fused RMSprop.

    The steps are the same once Adam's bias correction has reached 1, so its step count starts high.
    """
    optimizer = torch.optim.Adam(weights, rate, betas=(0.0, 0.99), weight_decay=decay, fused=True)
    for weight in weights:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        optimizer.state[weight] = {"step": weight.new_tensor(10_000), **moments}
    return optimizer


def fit(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss: Loss,
    rows: int,
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    seed: int,
    stage: str,
    progress: Progress = silent,
    device: str = "cpu",
    before_epoch: Callable[[int], None] | None = None,
) -> list[Epoch]:
    """Minimise `loss` over shuffled batches of `range(rows)`, and return the curve.

    `validate` runs after each epoch, in evaluation mode and without gradients. Lower is better.
    `network` trains on `device`, and is left there in evaluation mode with the weights of its best epoch.
    """
    network.to(device)
    weights = list(network.parameters())
    drawn = min(rows, schedule.rows_per_epoch or rows)
    batches = math.ceil(drawn / schedule.batch)
    averaged = [weight.detach().clone() for weight in weights] if schedule.average else []
    curve: list[Epoch] = []
    best: dict[str, Tensor] = {}
    best_loss, best_epoch = math.inf, 0
    with seeded(seed):
        for epoch in range(schedule.epochs):
            if before_epoch:
                before_epoch(epoch)
            network.train()
            total = torch.zeros((), device=device)
            # The batches are of about equal size, because a pairwise loss cannot use a last batch of one row.
            for step, batch in enumerate(torch.randperm(rows)[:drawn].tensor_split(batches), epoch * batches):
                optimizer.zero_grad()
                value = loss(batch)
                torch.autograd.backward(value)
                optimizer.step()
                total += value.detach()
                if averaged:
                    warm_up = min(1.0, 4 / (step + 1))  # so that the average soon forgets the initial weights
                    _update_average(averaged, weights, max(1 / (schedule.average * batches), warm_up))
            network.eval()
            with torch.no_grad(), _in_place_of(weights, averaged):
                validation = float(validate())
                if not math.isfinite(validation + float(total)):
                    break
                if validation < best_loss:
                    best_loss, best_epoch = validation, epoch
                    best = {name: tensor.clone() for name, tensor in network.state_dict().items()}
            curve.append({"epoch": epoch + 1, "train": float(total) / batches, "validation": validation})
            if epoch - best_epoch >= schedule.patience:
                break
            progress(stage, (epoch + 1) / schedule.epochs)
    if not best:
        raise NearcaseError("cannot_train", f"{stage}: the loss was not a finite number from the first epoch on.")
    network.load_state_dict(best)
    progress(stage, 1.0)
    return curve


@torch.no_grad()
def _update_average(averaged: list[Tensor], weights: list[nn.Parameter], share: float) -> None:
    for mean, weight in zip(averaged, weights, strict=True):
        mean.lerp_(weight, share)


@contextmanager
def _in_place_of(weights: list[nn.Parameter], others: list[Tensor]) -> Iterator[None]:
    """Gives the network the `others` as its weights for a while. With no others, it keeps its own."""
    own = [weight.data for weight in weights]
    for weight, other in zip(weights, others, strict=False):
        weight.data = other
    try:
        yield
    finally:
        for weight, data in zip(weights, own, strict=True):
            weight.data = data
