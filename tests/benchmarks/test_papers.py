"""The rivals against their equations, written out pair by pair."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import sparse

from benchmarks.papers import deep_hashing as deep
from benchmarks.papers.next_networks import RETAIN, DoctorAI
from benchmarks.papers.runs import Method, Runs, grid
from model.bags import Bags
from model.prediction.history import Cases, Listings, Table
from model.retrieval.labels import SIMILAR, jaccard
from model.training import seeded

N, K, WEIGHT = 12, 8, 0.7
with seeded(0):
    LABELS, F = (torch.rand(N, 4) < 0.4).float(), torch.randn(N, K)
S = jaccard(LABELS) > SIMILAR
DATA = SimpleNamespace(labels=LABELS, train=range(N), similar=sparse.csr_array(S.float().numpy()))
PAIRS = [(i, j) for i in range(N) for j in range(N)]


def surprise(inner, s):
    return math.log(1 + math.exp(inner)) - float(s) * float(inner)


def hashnet(i, j):
    return N**4 / int((S[i, j] == S).sum()) * surprise(WEIGHT / K * F[i].tanh() @ F[j].tanh(), S[i, j])


def dhn(i, j):
    return surprise(F[i].tanh() @ F[j].tanh(), S[i, j]) + WEIGHT * (F[i].tanh().abs() - 1).cosh().log().mean()


def dsh(i, j):
    apart = (F[i] - F[j]).square().sum()
    return (apart if S[i, j] else max(2 * K - apart, 0)) / 2 + WEIGHT * (F[i].abs() - 1).abs().sum()


def dpsh(i, j):
    return surprise(F[i] @ F[j] / 2, S[i, j]) + WEIGHT / N * (F[i] - F[i].sign()).square().sum()


def idhn(i, j):
    a, b, s = F[i] / (1 + F[i].abs()), F[j] / (1 + F[j].abs()), torch.cosine_similarity(LABELS[i], LABELS[j], 0)
    fit = 0.1 / K * ((a @ b + K) / 2 - s * K) ** 2 if 0.01 < s < 0.99 else surprise(5 / K * a @ b, s)
    return fit + WEIGHT * (a.abs() - 1).abs().mean()


@pytest.mark.parametrize(
    ("kind", "term"), [(deep.HashNet, hashnet), (deep.DHN, dhn), (deep.DSH, dsh), (deep.DPSH, dpsh), (deep.IDHN, idhn)]
)
def test_a_loss_is_the_mean_of_its_pairs(kind, term):
    expected = np.mean([float(term(*pair)) for pair in PAIRS])
    assert float(kind(DATA, K, WEIGHT)(F, torch.arange(N))) == pytest.approx(expected, rel=1e-4)


def test_adsh_s_codes_cannot_be_bettered_by_one_bit_and_its_gradient_is_its_objective_s():
    loss, target = deep.ADSH(DATA, K, WEIGHT), K * torch.where(S, 1, -S.sum() / (~S).sum())

    def objective(f):
        return (f.tanh() @ loss.V.T - target).square().sum() + WEIGHT * (loss.V - f.tanh()).square().sum()

    for epoch in range(5):
        loss.before_epoch(epoch, lambda: F)
    least = objective(F)
    for place in np.ndindex(N, K):
        loss.V[place] *= -1
        assert objective(F) >= least
        loss.V[place] *= -1
    f = F.clone().requires_grad_()
    ours, naive = (torch.autograd.grad(value, f)[0] for value in (loss(f, torch.arange(N)), objective(f) / N**2))
    torch.testing.assert_close(ours, naive)


@pytest.mark.parametrize("kind", [DoctorAI, RETAIN])
def test_a_history_is_read_alike_alone_and_beside_longer_ones(kind):
    rows = np.arange(7, dtype=np.int32)
    table = Table(Bags(rows[:6], np.ones(6, np.float32), rows), Listings([]))
    cases = Cases(np.array([1, 6, 3]), np.array([1, 4, 2]), np.zeros(3, int))
    with seeded(0), torch.no_grad():
        start = SimpleNamespace(embedding=torch.randn(6, 5), sizes=[2], parent=None, prior=0, closed=[0])
        network = kind(start, 0.0)
        alone = torch.cat([network.summary(table, cases.take(slice(case, case + 1))) for case in range(3)])
        torch.testing.assert_close(network.summary(table, cases), alone)


def test_runs_are_chosen_on_validation_data_and_never_made_twice(tmp_path):
    made = []

    def run(seed, rate):
        made.append((seed, rate))
        return {"validation": -abs(rate - 2), "test": rate}

    for _ in range(2):
        setting, finals = Runs(tmp_path, lambda own: own["validation"]).finals(Method("a", run, grid(rate=[1, 2, 3])))
        assert (setting, len(finals), made) == ({"rate": 2}, 3, [(0, 1), (0, 2), (0, 3), (1, 2), (2, 2)])
