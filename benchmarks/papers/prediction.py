"""HLDL's comparison, on diabetes130."""

import copy
from dataclasses import replace
from functools import cache, partial

import torch

from benchmarks.papers.next_networks import HMCN, RETAIN, DoctorAI
from benchmarks.papers.runs import Method
from model.prediction.history import histories, targets
from model.prediction.settings import PUBLISHED, PredictorSettings
from model.prediction.training import BATCH, fit_predictor, pretrained
from model.training import Schedule, fit, seeded, silent

LEADERS = ("Default", "HLDL, distributions")
TRIALS = [{"rate": 1e-3, "dropout": 0}, {"rate": 3e-3, "dropout": 0.2}, {"rate": 3e-3, "dropout": 0.5}]
TARGETS = {"distributions": True, "0/1": False}


class Published(torch.nn.Module):
    """HLDL behind the rivals' interface."""

    def __init__(self, start, dropout):
        super().__init__()
        self.network = copy.deepcopy(start)
        self.network.settings = replace(start.settings, dropout=dropout)

    def output(self, table, cases):
        return self.network(histories(table, cases, len(self.network.parent)))

    def forward(self, table, cases):
        log_p, logit_g = self.output(table, cases)
        return torch.lerp(logit_g.sigmoid(), log_p.exp(), PUBLISHED.rho)

    def loss(self, table, cases, targets):
        return self.network.loss(self.output(table, cases), targets)


def methods(data):
    @cache
    def start(seed):
        return pretrained(data.prepared(), replace(PUBLISHED, seed=seed), silent, "cpu")

    def rival(kind, distributions, seed, rate, dropout):
        """Adam, stopped at the best validation loss."""
        own, first = data.prepared(), start(seed)
        known = first.closed[0] == 0
        with seeded(seed):
            network = kind(first, dropout)

        def loss(cases):
            d = targets(own.table, cases, own.width) * known
            return network.loss(own.table, cases, d if distributions else d.sign())

        fit(
            network,
            torch.optim.Adam(network.parameters(), rate, fused=True),
            lambda rows: loss(own.train.take(rows.numpy())),
            len(own.train.target),
            lambda: float(loss(own.validation)),
            Schedule(PUBLISHED.epochs, PUBLISHED.patience, BATCH),
            seed=seed,
            stage=kind.__name__,
        )
        return data.rankings(network)

    def default(presentation, seed):
        own = data.prepared(PredictorSettings()) if presentation else data.prepared()
        return data.served(fit_predictor(own, PredictorSettings(presentation=presentation, seed=seed), silent, "cpu"))

    kinds = {"HLDL": Published, "HMCN": HMCN, "Doctor AI": DoctorAI, "RETAIN": RETAIN}
    return [
        Method("Default", partial(default, True)),
        Method("Default, codes only", partial(default, False)),
        *(
            Method(f"{name}, {target}", partial(rival, kind, distributions), TRIALS)
            for name, kind in kinds.items()
            for target, distributions in TARGETS.items()
        ),
    ]
