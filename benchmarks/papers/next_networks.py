"""HLDL's rivals. Each starts from the embedding that HLDL pretrains, and from each node's frequency, as HLDL does.

Shapes: B cases, T encounters in the longest history, E the embedding's width, and N nodes of all three levels.
"""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from model.prediction.history import histories

WIDTH = 256


class Rival(nn.Module):
    """`start` is a pretrained HLDL. `forward` gives B x N scores, and `loss` takes B x N targets."""

    def __init__(self, start, dropout):
        super().__init__()
        self.embedding, self.dropout = nn.Parameter(start.embedding.detach().clone()), dropout
        self.sizes, self.parent, self.prior = start.sizes, start.parent, start.prior + start.closed[0]

    def drop(self, values):
        return torch.nn.functional.dropout(values, self.dropout, self.training)

    def head(self, inputs, nodes=None):
        head = nn.Linear(inputs, nodes or sum(self.sizes))
        for weight in head.parameters():
            nn.init.zeros_(weight)
        return head


class Recurrent(Rival):
    """A softmax over each level, with the authors' loss: the cross-entropy of every node, listed or not."""

    def encounters(self, table, cases, newest_first):
        """The histories' encounters as a packed sequence of embeddings."""
        step, length = np.arange(cases.length.max()), cases.length[:, None]
        rows = cases.target[:, None] - (1 + step if newest_first else length - step)
        packed = pack_padded_sequence(torch.from_numpy(rows), cases.length, batch_first=True, enforce_sorted=False)
        return PackedSequence(table.tokens.take(packed.data).times(self.embedding), *packed[1:])

    def forward(self, table, cases):
        logits = self.out(self.drop(self.summary(table, cases))) + self.prior[0]
        return torch.cat([level.softmax(1) for level in logits.split(self.sizes, 1)], 1)

    def loss(self, table, cases, targets):
        return binary_cross_entropy(self(table, cases), targets, reduction="sum") / len(targets)


class DoctorAI(Recurrent):
    """Choi, Bahadori, Schuetz, Stewart and Sun, 2016: two GRU layers. diabetes130 has no times for it to read."""

    def __init__(self, start, dropout):
        super().__init__(start, dropout)
        self.bias = nn.Parameter(torch.zeros(self.embedding.shape[1]))
        self.gru, self.out = nn.GRU(len(self.bias), WIDTH, 2, dropout=dropout), self.head(WIDTH)

    def summary(self, table, cases):
        x = self.encounters(table, cases, newest_first=False)
        return self.gru(PackedSequence(torch.tanh(x.data + self.bias), *x[1:]))[1][-1]


class RETAIN(Recurrent):
    """Choi et al., 2016: two GRUs read backwards in time. One weighs the encounters, and one their coordinates."""

    def __init__(self, start, dropout):
        super().__init__(start, dropout)
        size = self.embedding.shape[1]
        self.alpha_gru, self.beta_gru = nn.GRU(size, WIDTH), nn.GRU(size, WIDTH)
        self.alpha, self.beta, self.out = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, size), self.head(size)

    def summary(self, table, cases):
        x = self.encounters(table, cases, newest_first=True)
        x = PackedSequence(self.drop(x.data), *x[1:])

        def padded(values, filler):
            return pad_packed_sequence(PackedSequence(values, *x[1:]), padding_value=filler)[0]

        alpha = padded(self.alpha(self.alpha_gru(x)[0].data), -torch.inf).softmax(0)  # T x B x 1
        return (alpha * padded(self.beta(self.beta_gru(x)[0].data).tanh() * x.data, 0)).sum(0)


class HMCN(Rival):
    """HMCN-F of Wehrmann, Cerri and Barros, 2018, on HLDL's input: local and global sigmoids, averaged."""

    VIOLATION = 0.1  # the weight of the squared amount by which a node is likelier than its parent

    def __init__(self, start, dropout):
        super().__init__(start, dropout)
        size = self.embedding.shape[1]

        def layer(inputs):
            return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.BatchNorm1d(WIDTH))

        self.path = nn.ModuleList([layer(size), layer(WIDTH + size), layer(WIDTH + size)])
        self.transitions = nn.ModuleList(layer(WIDTH) for _ in self.sizes)
        self.local, self.out = nn.ModuleList(self.head(WIDTH, nodes) for nodes in self.sizes), self.head(WIDTH)

    def logits(self, table, cases):
        """2 x B x N: local and global."""
        x = histories(table, cases, len(self.parent)).tokens.times(self.embedding)
        h, local = x[:, :0], []
        for layer, transition, head in zip(self.path, self.transitions, self.local, strict=True):
            h = self.drop(layer(torch.cat([h, x], 1)))
            local.append(head(self.drop(transition(h))))
        return torch.stack([torch.cat(local, 1), self.out(h)]) + self.prior[1]

    def forward(self, table, cases):
        return self.logits(table, cases).sigmoid().mean(0)

    def loss(self, table, cases, targets):
        logits = self.logits(table, cases)
        p = logits.sigmoid().mean(0)
        violation = (p - p.index_select(1, self.parent)).relu().square().sum()
        both = binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="sum")
        return (both + self.VIOLATION * violation) / len(targets)
