"""Patients' encounters as flat arrays, and the batches of histories that HLDL reads from them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ehr.encounter import Encounter, Record, in_order
from model.bags import Bags
from model.hldl import MENTION, Batch

WINDOW = 20  # encounters, beyond which one would have under 0.3% of the weight
DECAY = 0.8
_WEIGHT = (DECAY ** np.arange(WINDOW)).astype(np.float32)
_TOTAL = _WEIGHT.cumsum()

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Patient = list[Record]  # in time order


def by_patient(records: Iterable[Record]) -> list[Patient]:
    patients = defaultdict(list)
    for record in records:
        patients[record["patient_id"]].append(record)
    return [in_order(own) if len(own) > 1 else own for own in patients.values()]


def as_input(encounter: Encounter, presentation: bool) -> Encounter:
    """`Features` never reads drugs, which are the encoder's labels. They are history here, so they join the procedures.

    Outcomes are left out: a readmission is only known once the next encounter has happened.
    """
    treatments = [*encounter.get("procedures", ()), *encounter.get("medications", ())]
    if presentation:
        return {**encounter, "procedures": treatments}
    ranked = encounter.get("diagnoses_ranked", True)
    return {"diagnoses": encounter.get("diagnoses", []), "diagnoses_ranked": ranked, "procedures": treatments}


class Listings:
    """For each encounter, its nodes as `Nodes.listed` gives them."""

    def __init__(self, encounters: Iterable[Sequence[float]]) -> None:
        values, ends = array("f"), [0]
        for listed in encounters:
            values.extend(listed)
            ends.append(len(values) // 4)
        self.values: Floats = np.frombuffer(values, np.float32).reshape(-1, 4)  # column, system, degree, principal
        self.ends = np.array(ends)
        self.lengths = self.ends[1:] - self.ends[:-1]

    def take(self, encounters: Integers) -> tuple[Integers, Floats]:
        """For each node of these encounters, its encounter's place among them; and the values, 4 x nodes."""
        source, step = _runs(self.lengths[encounters])
        return source, self.values.take(self.ends[encounters][source] + step, 0).T


class Table(NamedTuple):
    tokens: Bags
    nodes: Listings


class Cases(NamedTuple):
    """A history is `length` encounters, from the one beside `target` onwards in steps of -1, or of 1 if backwards."""

    target: Integers
    length: Integers
    step: Integers
    system: Integers

    def take(self, cases: Integers | slice | NDArray[np.bool_]) -> "Cases":
        return Cases(*(column[cases] for column in self))


def _runs(lengths: Integers) -> tuple[Integers, Integers]:
    """For runs of these lengths laid end to end: each element's run, and its place in that run."""
    run = np.arange(len(lengths)).repeat(lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def histories(table: Table, cases: Cases, width: int) -> Batch:
    """The network's input, for an output of `width` columns."""
    case, lag = _runs(cases.length)
    encounters = cases.target[case] + cases.step[case] * (lag + 1)
    recency = _WEIGHT[lag] / _TOTAL[cases.length - 1][case]
    context = np.array([np.log(cases.length), cases.step > 0], np.float32).T

    columns, weights, ends = table.tokens.take(torch.from_numpy(encounters))
    starts = np.concatenate([[0], cases.length.cumsum()])
    tokens = Bags(columns, weights * recency.repeat(ends[1:] - ends[:-1]), ends[starts])

    source, listed = table.nodes.take(encounters)
    wanted = listed[1] == cases.system[case[source]]
    source, listed = source[wanted], listed[:, wanted]
    keys, mention = np.unique(case[source] * width + listed[0].astype(np.int64), return_inverse=True)
    listed[1] = 1
    facts = np.concatenate([listed[1:2], listed[1:] * (lag[source] == 0), listed[1:] * recency[source]])
    mentions = np.zeros((len(keys), MENTION), np.float32)
    np.add.at(mentions.reshape(-1), (mention * MENTION + np.arange(MENTION)[:, None]).ravel(), facts.ravel())
    mentions[:, 0] = np.log(mentions[:, 0])
    return Batch(tokens, *map(torch.from_numpy, (context, cases.system, *np.divmod(keys, width), mentions)))


def targets(table: Table, cases: Cases, width: int) -> torch.Tensor:
    """The degrees of each case's next encounter: cases x width."""
    case, (column, system, degree, _) = table.nodes.take(cases.target)
    wanted = system == cases.system[case]
    d = np.zeros((len(cases.target), width), np.float32)
    d[case[wanted], column[wanted].astype(int)] = degree[wanted]
    return torch.from_numpy(d)
