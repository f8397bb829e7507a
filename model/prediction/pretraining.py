"""Pretraining on single encounters, as in Med-BERT: one diagnosis is hidden, and predicted from everything else."""

import random
from collections.abc import Sequence
from itertools import count, islice

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ehr.encounter import Encounter
from ehr.terminology.trees import Terminology
from model.features import Features
from model.prediction.history import as_input
from model.prediction.hldl import HLDL
from model.prediction.nodes import Nodes, paths
from model.training import Progress, Schedule, fit

MAX_EXAMPLES = 200_000
ROWS_PER_EPOCH = 60_000
_BATCH = 512
_STEPS = 8  # in an epoch at least


def pretrain(
    network: HLDL, encounters: Sequence[Encounter], features: Features, nodes: Nodes, progress: Progress, device: str
) -> None:
    settings, terminology, first = network.settings, features.terminology, nodes.ends[1]
    shuffled = random.Random(settings.seed).sample(encounters, len(encounters))
    pairs = ((e, path) for e in shuffled for path in paths(e, terminology) if path in nodes.column)
    examples = list(islice(pairs, MAX_EXAMPLES))
    if not examples:
        return
    bags = features.bags(_without(as_input(e, settings.presentation), path[-1], terminology) for e, path in examples)
    hidden = torch.tensor([(nodes.systems[path[0]], nodes.column[path] - first) for _, path in examples])
    head = nn.Parameter(torch.zeros(network.sizes[-1], settings.embedding))
    learner = nn.ParameterList([network.embedding, head]).to(device)
    prior = (network.prior[0] + network.closed)[:, first:]  # systems x categories

    def loss(rows: Tensor) -> Tensor:
        system, category = hidden[rows].to(device).unbind(1)
        x = network.embed(bags.take(rows))
        logits = F.linear(network.drop(x), head) + prior[system]
        return F.cross_entropy(logits, category)

    rows = min(len(examples), len(encounters), ROWS_PER_EPOCH)
    batch = min(_BATCH, max(8, rows // _STEPS))
    schedule = Schedule(settings.pretraining, settings.pretraining, batch, rows)
    optimizer = torch.optim.AdamW(
        learner.parameters(),
        settings.pretraining_rate,
        weight_decay=settings.decay * batch / max(rows, batch * _STEPS),
        fused=True,
    )
    falling = count(0, -1)  # in place of a validation loss, so that the last epoch is kept
    stage = "Pretraining the predictor"
    fit(
        learner, optimizer, loss, len(examples), falling.__next__, schedule,
        seed=settings.seed, stage=stage, progress=progress, device=device,
    )  # fmt: skip
    if settings.shortcut:  # the category heads read the embedding too, so they can start from this one
        with torch.no_grad():
            network.get_parameter("V.2.weight").copy_(head)
            network.W_g.weight[first:] = head


def _without(encounter: Encounter, category: str, terminology: Terminology) -> Encounter:
    """The encounter without this category. If that was the principal diagnosis, no other becomes principal."""
    kept = [code for code in encounter["diagnoses"] if terminology.levels(code).category != category]
    ranked = encounter.get("diagnoses_ranked", True) and kept[:1] == encounter["diagnoses"][:1]
    return {**encounter, "diagnoses": kept, "diagnoses_ranked": ranked}
