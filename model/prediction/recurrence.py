"""Our addition to HLDL: a node in the history can also come back, by how lately, often and highly it was listed."""

import torch
from torch import Tensor, nn

from model.prediction.history import DATED_MENTION, MENTION, Batch
from model.prediction.settings import PredictorSettings


class Recurrence(nn.Module):
    def __init__(self, nodes: int, settings: PredictorSettings) -> None:
        super().__init__()
        width, facts = settings.recurrence_width, DATED_MENTION if settings.gaps else MENTION
        self.node = nn.Parameter(torch.zeros(nodes, width))  # heart failure recurs, and appendicitis does not
        self.hidden = nn.Linear(facts + 2, width)
        self.chance = nn.Linear(width, 2)

    def forward(self, batch: Batch, nodes: Tensor, logits: Tensor, prior: Tensor) -> Tensor:
        """`logits`, `prior` and the result are M x 2, for p and for g."""
        facts = torch.cat([batch.mentions, logits[:, :1], prior[:, :1] / 2 + 2], 1)
        change = self.chance((self.hidden(facts) + self.node.index_select(0, nodes)).relu())
        return torch.logaddexp(prior + logits, batch.repeated + change)
