"""The chapters, blocks and categories that the predictor can name, and an encounter's degrees over them."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ehr.encounter import Encounter
from ehr.terminology.codes import system_of
from ehr.terminology.trees import Terminology
from model.prediction.hldl import CLOSED, Tree
from model.prediction.settings import SPARE

LEVELS = ("chapter", "block", "category")
MAX_NODES = 3_000

Node = tuple[str, ...]  # the code system, then the codes from the chapter down to the node
Spares = tuple[dict[Node, int], ...]  # at each level, the spare columns that one patient's nodes have taken


def paths(encounter: Encounter, terminology: Terminology) -> list[Node]:
    """The encounter's distinct categories, in order of priority."""
    found = dict.fromkeys(map(terminology.levels, encounter.get("diagnoses", ())))
    return [(system_of(levels.category), *levels) for levels in found]


def degrees(count: int, ranked: bool = True) -> list[float]:
    """The shares of this many nodes in order of priority.

    >>> degrees(4), degrees(2, ranked=False)
    ([0.4, 0.3, 0.2, 0.1], [0.5, 0.5])
    """
    return [2 * (count - place) / (count * (count + 1)) if ranked else 1 / count for place in range(count)]


def common_nodes(patients: Iterable[Iterable[Node]]) -> list[Node]:
    """The commonest nodes above these categories that at least two patients have. A node's parent is among them."""
    counts = Counter(node for own in patients for node in {path[:depth] for path in own for depth in (2, 3, 4)})
    shared = sorted((node for node, count in counts.items() if count > 1), key=lambda n: (-counts[n], len(n), n))
    systems = {node[0] for node in shared[:MAX_NODES] if len(node) == 4}
    return [node for node in shared[:MAX_NODES] if node[0] in systems]


class Nodes:
    """Gives each node its column in the network's output. The first system is the commonest.

    Each level ends with `spare` columns, in which a history's nodes that training never saw can recur.
    """

    def __init__(self, known: Sequence[Node], spare: int = SPARE) -> None:
        self.known, self.spare = list(known), spare
        self.systems = {system: number for number, system in enumerate(dict.fromkeys(node[0] for node in known))}
        levels = [[*(node for node in known if len(node) == depth), *[()] * spare] for depth in (2, 3, 4)]
        self.sizes = [len(level) for level in levels]
        self.ends = np.cumsum(self.sizes).tolist()
        self.at: list[Node] = [node for level in levels for node in level]
        self.column = {node: column for column, node in enumerate(self.at) if node}
        self.parent = np.array([self.column.get(node[:-1], column) for column, node in enumerate(self.at)])
        self._keys = (np.repeat([1, 2, 3], self.sizes) << 48) + np.arange(len(self.at))

    def tree(self) -> Tree:
        system = torch.tensor([self.systems[node[0]] if node else -1 for node in self.at])
        closed = CLOSED * (system != torch.arange(len(self.systems))[:, None])
        alike = torch.arange(len(self.at))
        for end in self.ends:
            alike[end - self.spare : end] = end - self.spare
        return Tree(self.sizes, torch.from_numpy(self.parent), closed, alike)

    def best(self, degree: NDArray[np.float32], k: int) -> list[NDArray[np.int64]]:
        """The columns of each level's k highest degrees above 0. Ties go to the commoner node, whatever k is."""
        # Floats that are not negative sort as their bits do, so one sort of integers orders all the levels.
        order = np.sort(self._keys - (degree.view(np.int32).astype(np.int64) << 16)) & 0xFFFF
        tops = (order[end - size : end][:k] for end, size in zip(self.ends, self.sizes, strict=True))
        return [top[degree[top] > 0] for top in tops]

    def listed(self, categories: Sequence[Node], ranked: bool, spares: Spares) -> list[float]:
        """Four numbers for each node of an encounter: its column, system, degree and chance of being the principal one.

        A node that the tree lacks takes a spare column, if one is free and its parent has a column.
        """
        values: list[float] = []
        for system, number in self.systems.items():
            own = [path for path in categories if path[0] == system]
            for k, end in enumerate(self.ends if own else ()):
                level, spare = dict.fromkeys([path[: k + 2] for path in own]), spares[k]
                for place, (node, degree) in enumerate(zip(level, degrees(len(level), ranked), strict=True)):
                    column = self.column.get(node, spare.get(node))
                    if column is None:
                        if len(spare) == self.spare or (
                            k and node[:-1] not in self.column and node[:-1] not in spares[k - 1]
                        ):
                            continue
                        column = spare[node] = end - self.spare + len(spare)
                    values += (column, number, degree, place == 0 if ranked else degree)
        return values
