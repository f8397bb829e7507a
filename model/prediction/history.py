"""Patients' encounters as flat arrays, and the batches of histories that HLDL reads from them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from ehr.encounter import Encounter, Record, in_order
from model.bags import Bags

WINDOW = 20  # encounters, beyond which one would have under 0.3% of the weight
DECAY = 0.8
CONTEXT = 2  # the log of the history's length, and whether it is read backwards
# The log count; listed, degree and principal in the latest encounter; the same over the history; and the context.
MENTION = 7 + CONTEXT

Integers = NDArray[np.int64]
Small = NDArray[np.int32]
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

    def take(self, encounters: Integers) -> tuple[Integers, Floats]:
        """For each node of these encounters, its encounter's place among them; and the values, 4 x nodes."""
        lengths = np.diff(self.ends)[encounters]
        source = np.arange(len(lengths)).repeat(lengths)
        shift = self.ends[encounters + 1] - lengths.cumsum()
        return source, self.values[np.arange(len(source)) + shift[source]].T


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


class Batch(NamedTuple):
    """B cases, and the M nodes that their histories mention."""

    tokens: Bags  # B rows: the history's encounters added up, the later the weightier
    system: Tensor  # B, the code system to answer in
    context: Tensor  # B x CONTEXT
    cases: Tensor  # M
    nodes: Tensor  # M
    mentions: Tensor  # M x MENTION
    repeated: Tensor  # M x 2, the logits for p and g of merely repeating the history

    def to(self, device: str) -> "Batch":
        return Batch(self.tokens, *(tensor.to(device) for tensor in self[1:]))


def histories(table: Table, cases: Cases, width: int) -> Batch:
    """The network's input, for an output of `width` columns."""
    tokens, rest = _gather(*table.tokens, table.nodes.values, table.nodes.ends, *cases, width)
    return Batch(Bags(*tokens), torch.from_numpy(cases.system), *map(torch.from_numpy, rest))


@njit(cache=True)  # type: ignore[untyped-decorator]
def _gather(
    columns: Small, weights: Floats, token_ends: Small, listed: Floats, listed_ends: Integers,
    target: Integers, length: Integers, step: Integers, system: Integers, width: int,
) -> tuple[tuple[Small, Floats, Small], tuple[Floats, Integers, Integers, Floats, Floats]]:  # fmt: skip
    t = m = 0
    for case in range(len(target)):
        first = target[case] + 1 if step[case] > 0 else target[case] - length[case]
        t += token_ends[first + length[case]] - token_ends[first]
        m += listed_ends[first + length[case]] - listed_ends[first]
    tokens, token_weights, ends = np.empty(t, np.int32), np.empty(t, np.float32), np.zeros(len(target) + 1, np.int32)
    context = np.empty((len(target), CONTEXT), np.float32)
    cases, nodes = np.empty(m, np.int64), np.empty(m, np.int64)
    facts, repeated = np.zeros((m, MENTION), np.float32), np.empty((m, 2), np.float32)
    mention_of = np.full(width, -1)

    t = m = 0
    for case in range(len(target)):
        start = m
        for lag in range(length[case]):
            encounter = target[case] + step[case] * (lag + 1)
            recency = DECAY**lag * (1 - DECAY) / (1 - DECAY ** length[case])  # these sum to 1
            for place in range(token_ends[encounter], token_ends[encounter + 1]):
                tokens[t], token_weights[t] = columns[place], recency * weights[place]
                t += 1
            for place in range(listed_ends[encounter], listed_ends[encounter + 1]):
                if listed[place, 1] == system[case]:
                    node = int(listed[place, 0])
                    if mention_of[node] < start:
                        mention_of[node], cases[m], nodes[m] = m, case, node
                        m += 1
                    own = facts[mention_of[node]]
                    own[0] += 1
                    for number, value in enumerate((np.float32(1), listed[place, 2], listed[place, 3])):
                        own[1 + number] += value * (lag == 0)
                        own[4 + number] += value * recency
        ends[case + 1] = t
        context[case, 0], context[case, 1] = np.log(length[case]), step[case] > 0
        for mention in range(start, m):
            own = facts[mention]
            own[0], own[7], own[8] = np.log(own[0]), context[case, 0], context[case, 1]
            repeated[mention, 0], repeated[mention, 1] = np.log(own[5]) - 1, np.log(own[4]) - 1
    return (tokens, token_weights, ends), (context, cases[:m], nodes[:m], facts[:m], repeated[:m])


def targets(table: Table, cases: Cases, width: int) -> Tensor:
    """The degrees of each case's next encounter: cases x width."""
    case, (column, system, degree, _) = table.nodes.take(cases.target)
    wanted = system == cases.system[case]
    d = np.zeros((len(cases.target), width), np.float32)
    d[case[wanted], column[wanted].astype(int)] = degree[wanted]
    return torch.from_numpy(d)
