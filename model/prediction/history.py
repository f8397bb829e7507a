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

from ehr.encounter import Encounter, Record, in_order, timestamp
from model.bags import Bags
from model.prediction.settings import RECENCY

CONTEXT = 1  # the log of the history's length
# A mention is a node that the history lists. Its facts are the log of its count; whether the latest encounter lists it,
# with what degree, and as the principal one; the weighted means of those three over the history; and the context.
MENTION = 7 + CONTEXT
# With dates, the context also has the last gap and the history's span. A mention has both, and how long before the
# latest encounter it was last and first listed. Each is a log ratio to the usual time, and 0 if it is unknown.
DATED_CONTEXT, DATED_MENTION = CONTEXT + 2, MENTION + 4
DAY = 86_400

Integers = NDArray[np.int64]
Small = NDArray[np.int32]
Floats = NDArray[np.float32]
Days = NDArray[np.float64]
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


def start_days(encounters: Iterable[Encounter]) -> Days:
    """When each encounter started, in days, or NaN."""
    return np.array([timestamp(e["start"]) / DAY if "start" in e else np.nan for e in encounters], float)


class Table(NamedTuple):
    """Encounters, each patient's together and in order. `days` is empty for a model that does not read gaps."""

    tokens: Bags
    nodes: Listings
    recency: float = RECENCY
    days: Days = np.empty(0)
    usual_gap: float = 0.0  # in days


class Cases(NamedTuple):
    """A case's history is the `length` encounters before its `target`, and its answer is in the code `system`."""

    target: Integers
    length: Integers
    system: Integers

    def take(self, cases: Integers | slice | NDArray[np.bool_]) -> "Cases":
        return Cases(*(column[cases] for column in self))


class Batch(NamedTuple):
    """B cases, and the M nodes that their histories mention."""

    tokens: Bags  # B rows: the history's encounters added up, with later ones weighing more
    system: Tensor  # B, the code system to answer in
    context: Tensor  # B x CONTEXT, or DATED_CONTEXT
    cases: Tensor  # M
    nodes: Tensor  # M
    mentions: Tensor  # M x MENTION, or DATED_MENTION
    repeated: Tensor  # M x 2: the logits for p and g if the next encounter only repeated the history

    def to(self, device: str) -> "Batch":
        return Batch(self.tokens, *(tensor.to(device) for tensor in self[1:]))


def histories(table: Table, cases: Cases, width: int) -> Batch:
    """The network's input, for an output of `width` columns."""
    listings, timing = (table.nodes.values, table.nodes.ends), (table.recency, table.days, table.usual_gap)
    tokens, rest = _gather(*table.tokens, *listings, *timing, *cases, width)
    return Batch(Bags(*tokens), torch.from_numpy(cases.system), *map(torch.from_numpy, rest))


@njit(cache=True)  # type: ignore[untyped-decorator]
def _longer_than_usual(days: float, gaps: int, usual_gap: float) -> float:
    """The log ratio of a time to the usual time for this many gaps between encounters."""
    return 0.0 if np.isnan(days) else (np.log1p(abs(days)) - np.log1p(gaps * usual_gap)) / 2


@njit(cache=True)  # type: ignore[untyped-decorator]
def _gather(
    columns: Small, weights: Floats, token_ends: Small, listed: Floats, listed_ends: Integers,
    decay: float, days: Days, usual_gap: float,
    target: Integers, length: Integers, system: Integers, width: int,
) -> tuple[tuple[Small, Floats, Small], tuple[Floats, Integers, Integers, Floats, Floats]]:  # fmt: skip
    """The arrays of a `Batch`. A first pass counts the tokens and mentions, and a second fills them in."""
    t = m = 0  # places among the tokens and the mentions
    for case in range(len(target)):
        t += token_ends[target[case]] - token_ends[target[case] - length[case]]
        m += listed_ends[target[case]] - listed_ends[target[case] - length[case]]
    tokens, token_weights, ends = np.empty(t, np.int32), np.empty(t, np.float32), np.zeros(len(target) + 1, np.int32)
    dated = len(days) > 0
    context = np.zeros((len(target), DATED_CONTEXT if dated else CONTEXT), np.float32)
    cases, nodes = np.empty(m, np.int64), np.empty(m, np.int64)
    facts, repeated = np.zeros((m, DATED_MENTION if dated else MENTION), np.float32), np.empty((m, 2), np.float32)
    mention_of = np.full(width, -1)

    t = m = 0
    for case in range(len(target)):
        start, latest = m, target[case] - 1
        for lag in range(length[case]):
            encounter = latest - lag
            recency = decay**lag * (1 - decay) / (1 - decay ** length[case])  # these sum to 1
            ago = _longer_than_usual(days[latest] - days[encounter], lag, usual_gap) if dated else 0.0
            if dated and lag:
                context[case, CONTEXT + (lag > 1) :] = ago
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
                    if dated:
                        own[MENTION + 2 + (own[0] > 0) :] = ago
                    own[0] += 1
                    for number, value in enumerate((np.float32(1), listed[place, 2], listed[place, 3])):
                        own[1 + number] += value * (lag == 0)
                        own[4 + number] += value * recency
        ends[case + 1] = t
        context[case, 0] = np.log(length[case])
        for mention in range(start, m):
            own = facts[mention]
            own[0] = np.log(own[0])
            for number, value in enumerate(context[case]):
                own[7 + number] = value
            repeated[mention, 0], repeated[mention, 1] = np.log(own[5]) - 1, np.log(own[4]) - 1
    return (tokens, token_weights, ends), (context, cases[:m], nodes[:m], facts[:m], repeated[:m])


def targets(table: Table, cases: Cases, width: int) -> Tensor:
    """The degrees of each case's next encounter: cases x width."""
    case, (column, system, degree, _) = table.nodes.take(cases.target)
    wanted = system == cases.system[case]
    d = np.zeros((len(cases.target), width), np.float32)
    d[case[wanted], column[wanted].astype(int)] = degree[wanted]
    return torch.from_numpy(d)
