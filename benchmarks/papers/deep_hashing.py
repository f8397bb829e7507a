"""GDHN, its ablations and its deep rivals, each as a loss on the outputs of one patient encoder.

Shapes: B visits in a batch, N training visits, K bits. `f` is the encoder's output before any squashing, B x K.
"""

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch.nn.functional import normalize, softplus, softsign

from model.retrieval import gdhn
from model.retrieval.labels import SIMILAR, jaccard, label_graph
from model.training import Schedule, fit, seeded, silent

WIDTH = 256
SCHEDULE = Schedule(epochs=40, patience=10, batch=128)


class Loss(nn.Module):
    """`weight` is the one constant of the method's own that is tuned."""

    def __init__(self, data, bits, weight):
        super().__init__()
        self.data, self.bits, self.weight, self.beta = data, bits, weight, 1.0

    def before_epoch(self, epoch, outputs):
        self.beta = gdhn.continuation(epoch)

    def stored_outputs(self):
        """What the stored visits are searched by, if not by the encoder's outputs."""

    def similar(self, rows):
        return jaccard(self.data.labels[rows]) > SIMILAR


def surprise(inner, s):
    """The negative log-likelihood of each pair's similarity."""
    return softplus(inner) - s * inner


class GDHN(Loss):
    """`weight` is alpha."""

    def __init__(self, data, bits, weight):
        super().__init__(data, bits, weight)
        self.encoder = gdhn.LabelEncoder(self.graph(data.labels[: len(data.train)]), bits)

    def graph(self, labels):
        return label_graph(sparse.csr_array(labels.numpy()))

    def forward(self, f, rows):
        labels = self.data.labels[rows]
        return gdhn.objective(torch.tanh(self.beta * f), self.encoder(labels, self.beta), labels, self.weight)


class GDHNG(GDHN):
    """With no edges, each graph convolution is a plain linear layer."""

    def graph(self, labels):
        return torch.eye(labels.shape[1])


class GDHNL(Loss):
    def forward(self, f, rows):
        h = torch.tanh(self.beta * f)
        return gdhn.pair(h, h, self.similar(rows))


class HashNet(Loss):
    """Cao, Long, Wang and Yu, 2017: GDHN-L's weighted likelihood, of inner products scaled by `weight` / K."""

    def forward(self, f, rows):
        h = torch.tanh(self.beta * f)
        return gdhn.pair(self.weight / self.bits * h, h, self.similar(rows))


class DHN(Loss):
    """Zhu, Long, Wang and Cao, 2016: the likelihood, and `weight` times log cosh(|h| - 1)."""

    def forward(self, f, rows):
        h = torch.tanh(f)
        return surprise(h @ h.T, self.similar(rows)).mean() + self.weight * (h.abs() - 1).cosh().log().mean()


class DSH(Loss):
    """Liu, Wang, Shan and Chen, 2016: similar pairs close, others 2K apart, and `weight` times the distance from ±1."""

    def forward(self, f, rows):
        lengths = f.square().sum(1)
        squared = lengths[:, None] + lengths - 2 * f @ f.T
        contrast = torch.where(self.similar(rows), squared, (2 * self.bits - squared).relu())
        return contrast.mean() / 2 + self.weight * (f.abs() - 1).abs().sum(1).mean()


class DPSH(Loss):
    """Li, Wang and Kang, 2016: the likelihood of half the inner product, and `weight` times the error of the sign."""

    def forward(self, f, rows):
        rounding = (f - f.sign()).square().sum(1).mean() / len(self.data.train)  # a row is in N pairs
        return surprise(f @ f.T / 2, self.similar(rows)).mean() + self.weight * rounding


class IDHN(Loss):
    """Zhang, Zou, Lin, Chen and Wang, 2019: pairs whose labels' cosine is between 0 and 1 get a squared error."""

    def forward(self, f, rows):
        h, labels, bits = softsign(f), normalize(self.data.labels[rows]), self.bits
        s, inner = labels @ labels.T, h @ h.T
        graded = 0.1 * bits * ((inner / bits + 1) / 2 - s).square()
        pairs = torch.where((s < 0.01) | (s > 0.99), surprise(5 / bits * inner, s), graded)
        return pairs.mean() + self.weight * (h.abs() - 1).abs().mean()


class ADSH(Loss):
    """Jiang and Li, 2018: |h V' - K S|² + `weight` |V - h|². V, the stored visits' codes, is solved for bit by bit.

    S is 1 for a similar pair, and for the others the negative number that makes its mean 0.
    """

    def __init__(self, data, bits, weight):
        super().__init__(data, bits, weight)
        self.training_rows = len(data.train)
        self.register_buffer("V", torch.zeros(len(data.labels), bits))

    def times_s(self, values):
        """S (rows of the training file x N) times values (N x K), without ever making S."""
        similar, n = self.data.similar, self.training_rows
        pairs = similar.indptr[n]
        ratio = pairs / (n * n - pairs)
        return (1 + ratio) * torch.from_numpy(similar @ values.numpy()) - ratio * values.sum(0)

    def before_epoch(self, epoch, outputs):
        h = torch.tanh(outputs()[: self.training_rows])
        pull, gram = self.bits * self.times_s(h), h.T @ h
        pull[: len(h)] += self.weight * h
        for bit in range(self.bits):
            others = self.V @ gram[bit] - self.V[:, bit] * gram[bit, bit]
            self.V[:, bit] = torch.where(pull[:, bit] > others, 1.0, -1.0)
        taught = self.V[: len(h)]  # the validation visits get codes too, for the test, and teach nothing
        self.gram, self.target = taught.T @ taught, self.times_s(taught)

    def forward(self, f, rows):
        h = torch.tanh(f)
        fitting = (h @ self.gram - 2 * self.bits * self.target[rows]) * h
        return (fitting + self.weight * (self.V[rows] - h).square()).sum() / (len(rows) * self.training_rows)

    def stored_outputs(self):
        return self.V


class SymmetricADSH(ADSH):
    """The stored visits go through the encoder, so that their drugs are not read."""

    def stored_outputs(self):
        return None


def train(data, kind, seed, rate, weight=0.0, bits=64):
    """Adam, stopped at the best validation NDCG."""
    with seeded(seed):
        encoder, loss = gdhn.PatientEncoder(data.size, bits, WIDTH), kind(data, bits, weight)
    both = nn.ModuleList([encoder, loss])

    @torch.no_grad()
    def outputs():
        return encoder.layers(data.inputs)

    def validate():
        f = outputs()
        return -data.merit({"validation": data.nearest(f, "validation", loss.stored_outputs())})

    fit(
        both,
        torch.optim.Adam(both.parameters(), rate, fused=True),
        lambda rows: loss(encoder.layers(data.inputs.take(rows)), rows),
        len(data.train),
        validate,
        SCHEDULE,
        seed=seed,
        stage=kind.__name__,
        before_epoch=lambda epoch: loss.before_epoch(epoch, outputs),
    )
    return data.rankings(outputs(), loss.stored_outputs())


def published(data, seed):
    """What `nearcase train --method gdhn` does."""
    encoder, curve = gdhn.train_gdhn(data.examples, gdhn.BITS, seed, silent, "cpu")
    with torch.no_grad():
        return data.rankings(encoder.layers(data.inputs)) | {"curve": np.array([e["validation"] for e in curve])}
