"""Training the predictor: pretraining on single encounters, and then on histories."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
import torch
from torch import Tensor

from ehr.encounter import Record, timestamp
from ehr.errors import NearcaseError
from ehr.terminology.trees import Terminology
from model.features import Features
from model.prediction.history import (
    DAY,
    Batch,
    Cases,
    Listings,
    Patient,
    Table,
    as_input,
    by_patient,
    histories,
    start_days,
    targets,
)
from model.prediction.hldl import HLDL
from model.prediction.nodes import Nodes, Spares, common_nodes, paths
from model.prediction.predictor import Basis, Predictor
from model.prediction.pretraining import pretrain
from model.prediction.settings import PredictorSettings
from model.training import Progress, Schedule, fit, seeded, silent

MIN_CASES = 20
MIN_VALIDATION = 10
MAX_VALIDATION = 4_000
ROWS_PER_EPOCH = 50_000
MIN_DRAWN = 60_000  # training draws at least this many cases, unless it runs out of epochs
BATCH = 256
_STEPS = 16  # the fewest steps in an epoch: with few cases, the batches shrink
_RECURRENCE_RATE = 4e-2
_STRAY_AGES = 9  # this many at each end are left out of the range of ages, as too few to learn from

Patients = list[Patient]


@dataclass(frozen=True)
class Prepared:
    """Everything that a network trains on. The benchmarks train HLDL's rivals on it too."""

    features: Features
    nodes: Nodes
    table: Table
    train: Cases
    validation: Cases
    patients: Patients  # the training patients, whose encounters come first in the table
    basis: Basis

    @property
    def width(self) -> int:
        return len(self.nodes.at)

    def batch(self, cases: Cases, device: str) -> tuple[Batch, Tensor]:
        return histories(self.table, cases, self.width).to(device), targets(self.table, cases, self.width).to(device)

    def validation_batches(self, device: str) -> Iterator[tuple[Batch, Tensor]]:
        for first in range(0, len(self.validation.target), BATCH):
            yield self.batch(self.validation.take(slice(first, first + BATCH)), device)


def train_predictor(
    train: Sequence[Record],
    validation: Sequence[Record],
    terminology: Terminology,
    settings: PredictorSettings,
    progress: Progress = silent,
    device: str = "cpu",
) -> Predictor:
    progress("Reading histories", 0.0)
    data = prepare(train, validation, terminology, settings)
    progress("Reading histories", 1.0)
    return fit_predictor(data, settings, progress, device)


def prepare(
    train: Sequence[Record], validation: Sequence[Record], terminology: Terminology, settings: PredictorSettings
) -> Prepared:
    learning, checking = by_patient(train), by_patient(validation)
    basis = _basis(learning + checking)
    if not basis["returned"]:
        raise NearcaseError("cannot_train", "No patient has two encounters, so there is no next one to learn from.")
    learning, checking = _enough_to_validate(learning, checking)
    common = common_nodes([path for e in patient for path in paths(e, terminology)] for patient in learning)
    nodes = Nodes(common, settings.spare)
    everyone = [*learning, *checking]

    def inputs(patients: Patients) -> Iterator[Record]:
        for record in chain.from_iterable(patients):
            yield {**as_input(record, settings.presentation), "patient_id": record["patient_id"], "encounter_id": ""}

    features = Features.fit(inputs(learning), "medications", terminology)
    listings = Listings(listed for patient in everyone for listed in _listed(patient, nodes, terminology))
    table = Table(features.bags(inputs(everyone)), listings, settings.recency)
    if settings.gaps and len(_gaps(learning)) >= MIN_CASES:
        table = table._replace(
            days=start_days(chain.from_iterable(everyone)), usual_gap=basis["median_gap_days"] or 0.0
        )
    cases = _cases(table, everyone, settings.window)
    trained = cases.target < sum(map(len, learning))
    checked = np.flatnonzero(~trained)
    if trained.sum() < MIN_CASES or not len(checked):
        detail = (
            f"It takes about {MIN_CASES + MIN_VALIDATION} return visits with a diagnosis that other patients have too,"
            f" from several patients, and there are {len(trained)}."
        )
        raise NearcaseError("cannot_train", detail)
    checked = np.random.default_rng(0).permutation(checked)[:MAX_VALIDATION]
    return Prepared(features, nodes, table, cases.take(trained), cases.take(checked), learning, basis)


def _gaps(patients: Patients) -> list[float]:
    """The days from each dated encounter to the patient's next one."""
    pairs = (pair for patient in patients for pair in pairwise(patient))
    return [(timestamp(b["start"]) - timestamp(a["start"])) / DAY for a, b in pairs if "start" in a and "start" in b]


def _basis(patients: Patients) -> Basis:
    encounters, gaps = sum(map(len, patients)), _gaps(patients)
    ages = sorted(encounter["age"] for patient in patients for encounter in patient[:-1] if "age" in encounter)
    stray = _STRAY_AGES if len(ages) >= 200 else 0
    return {
        "returned": round((encounters - len(patients)) / max(encounters, 1), 4),
        "median_gap_days": round(float(np.median(gaps)), 1) if gaps else None,
        "ages": [ages[stray], ages[-1 - stray]] if ages else None,
    }


def _enough_to_validate(learning: Patients, checking: Patients) -> tuple[Patients, Patients]:
    """Keeps the validation patients who return, and adds training patients where those are too few."""

    def returns(patient: Sequence[Record]) -> int:
        return sum(bool(encounter.get("diagnoses")) for encounter in patient[1:])

    kept: Patients = []
    checking = list(filter(returns, checking))
    missing = MIN_VALIDATION - sum(map(returns, checking))
    for patient in sorted(learning, key=len) if missing > 0 else learning:
        moved = missing > 0 and returns(patient)
        (checking if moved else kept).append(patient)
        missing -= moved
    return kept, checking


def _listed(patient: Sequence[Record], nodes: Nodes, terminology: Terminology) -> list[list[float]]:
    spares: Spares = ({}, {}, {})
    return [nodes.listed(paths(e, terminology), e.get("diagnoses_ranked", True), spares) for e in patient]


def _cases(table: Table, patients: Patients, window: int) -> Cases:
    """Each encounter, in each system that it is coded in, after its earlier encounters."""
    lengths = np.array([len(patient) for patient in patients])
    earlier = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    encounter, system = np.arange(len(earlier)).repeat(np.diff(table.nodes.ends)), table.nodes.values[:, 1].astype(int)
    systems = system.max(initial=0) + 1
    target, system = np.divmod(np.unique(encounter * systems + system), systems)
    return Cases(target, np.minimum(earlier[target], window), system).take(earlier[target] > 0)


def pretrained(data: Prepared, settings: PredictorSettings, progress: Progress, device: str) -> HLDL:
    """A network that knows the nodes' frequencies and single encounters, and has yet to see a history."""
    tree = data.nodes.tree()
    with seeded(settings.seed):
        network = HLDL(data.features.size, tree, replace(settings, gaps=len(data.table.days) > 0))
    network.prior.copy_(_prior(data))
    network.to(device)
    if settings.pretraining:
        patients = [patient for patient in data.patients if settings.pretrain_on_all or len(patient) == 1]
        pretrain(network, list(chain.from_iterable(patients)), data.features, data.nodes, progress, device)
    return network


def fit_predictor(data: Prepared, settings: PredictorSettings, progress: Progress, device: str) -> Predictor:
    network = pretrained(data, settings, progress, device)

    def loss(rows: Tensor) -> Tensor:
        batch, d = data.batch(data.train.take(rows.numpy()), device)
        return network.loss(network(batch), d)

    def validate() -> float:
        total = sum(float(network.loss(network(batch), d)) * len(d) for batch, d in data.validation_batches(device))
        return total / len(data.validation.target)

    rows = len(data.train.target)
    batch = min(BATCH, max(8, rows // _STEPS))
    epochs = min(settings.epochs, math.ceil(max(settings.passes * rows, MIN_DRAWN) / min(rows, ROWS_PER_EPOCH)))
    schedule = Schedule(epochs, settings.patience, batch, ROWS_PER_EPOCH, settings.average * epochs)
    # At the full rate, a small store's training stops early, and leaves middling probabilities too low.
    rate = settings.rate * (settings.few_cases if rows * settings.epochs <= MIN_DRAWN else 1)
    optimizer = _optimizer(network, rate, max(_STEPS, min(rows, ROWS_PER_EPOCH) / batch))
    stage = "Training the predictor"
    curve = fit(
        network,
        optimizer,
        loss,
        rows,
        validate,
        schedule,
        seed=settings.seed,
        stage=stage,
        progress=progress,
        device=device,
    )
    return Predictor(data.features, data.nodes, network.cpu(), data.basis, curve)


def _optimizer(network: HLDL, rate: float, steps: float) -> torch.optim.Optimizer:
    """The recurrence's two small layers have a higher rate and no decay, so that a small store can train them."""
    quick = {"recurrence.hidden", "recurrence.chance"}
    groups: dict[bool, list[Tensor]] = {False: [], True: []}
    for name, weight in network.named_parameters():
        groups[name.rpartition(".")[0] in quick].append(weight)
    own = {"params": groups[False], "lr": rate, "weight_decay": network.settings.decay / steps}
    return torch.optim.AdamW([own, {"params": groups[True], "lr": _RECURRENCE_RATE, "weight_decay": 0}], fused=True)


def _prior(data: Prepared) -> Tensor:
    """The log of each node's mean degree in its system's next encounters, and the log odds that one lists it."""
    nodes = data.nodes
    # First encounters count a little too, which steadies the rare nodes.
    weights = np.full(sum(map(len, data.patients)), 0.1)
    weights[data.train.target] = 1
    encounter, (column, system, degree, _) = data.table.nodes.take(np.arange(len(weights)))
    column, system, weight = column.astype(int), system.astype(int), weights[encounter]
    totals = np.bincount(system, weight * degree) / len(nodes.sizes) + 1
    share = np.bincount(column, weight * degree / totals[system], data.width)
    listed = np.bincount(column, weight / totals[system], data.width)
    for end in nodes.ends:
        share[end - nodes.spare : end] = listed[end - nodes.spare : end] = 0
    floor = 0.1 / totals.sum()
    return torch.stack([torch.tensor(share + floor).log(), torch.tensor(listed + floor).logit(1e-7)])
