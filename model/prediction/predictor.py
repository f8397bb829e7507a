"""The trained predictor: from a patient's history to the likely diagnoses of the next encounter."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import TypedDict

from ehr.encounter import Encounter
from ehr.errors import NearcaseError, Notice
from ehr.terminology.trees import Concept, Terminology
from model.features import Features
from model.prediction.history import WINDOW, Cases, Floats, Listings, Table, as_input, histories
from model.prediction.hldl import HLDL
from model.prediction.nodes import LEVELS, Node, Nodes, Spares, paths
from model.prediction.settings import PredictorSettings
from model.training import Epoch


class Diagnosis(TypedDict):
    """`degree` is its share of the next encounter. `probability` is the chance that a next encounter lists it."""

    code: str
    title: str | None
    parent: str | None
    degree: float
    probability: float
    in_history: bool


class Levels(TypedDict):
    """The likeliest diagnoses at each level, by degree."""

    chapter: list[Diagnosis]
    block: list[Diagnosis]
    category: list[Diagnosis]


class Basis(TypedDict):
    """The share of training encounters that had a successor, and the median days until it."""

    returned: float
    median_gap_days: float | None


class Prediction(TypedDict):
    warnings: list[Notice]
    basis: Basis
    levels: Levels


@dataclass(frozen=True)
class Predictor:
    features: Features
    nodes: Nodes
    network: HLDL
    basis: Basis
    curve: list[Epoch]

    def predict(self, history: Sequence[Encounter], k: int, system: str | None, terminology: Terminology) -> Prediction:
        """The top k of each level. The history is oldest first, and `terminology` gives only the titles."""
        listed = [paths(encounter, self.features.terminology) for encounter in reversed(history)]
        system, warnings = self._system(listed, system)
        window = [as_input(encounter, self.network.settings.presentation) for encounter in history[-WINDOW:]]
        if not any(map(self.features.usable, window)):
            raise NearcaseError("nothing_usable", "The history holds nothing that the model knows", "history")
        warnings += _merged(notice for encounter in window for notice in self.features.notices(encounter))
        if len(history) > WINDOW:
            detail = f"Only the latest {WINDOW} encounters shaped this prediction"
            warnings.append({"code": "long_history", "detail": detail, "items": []})
        spares: Spares = ({}, {}, {})
        # Newest first, so that the spare places go to the latest diagnoses.
        pairs = zip(listed, reversed(window), strict=False)
        listings = [self.nodes.listed(own, encounter.get("diagnoses_ranked", True), spares) for own, encounter in pairs]
        table = Table(self.features.bags(window), Listings(reversed(listings)))
        case = Cases(*np.array([[len(window)], [len(window)], [-1], [self.nodes.systems[system]]]))
        batch = histories(table, case, len(self.nodes.at))

        with torch.inference_mode():
            output = self.network(batch)
            degree, probability = self.network.degrees(output).numpy()[0], output.logit_g.sigmoid().numpy()[0]
        probability = self._under_parents(probability, spares)

        taken = {column: node for spare in spares for node, column in spare.items()}
        seen = {path[:depth] for path in set().union(*listed) for depth in (2, 3, 4)}
        levels = []
        for top in self.nodes.best(degree, k):
            named = [self.nodes.at[column] or taken[column] for column in top.tolist()]
            levels.append(_diagnoses(named, degree[top].tolist(), probability[top].tolist(), seen, terminology))
        chapter, block, category = levels
        return {
            "warnings": warnings,
            "basis": self.basis,
            "levels": Levels(chapter=chapter, block=block, category=category),
        }

    def _system(self, listed: Sequence[Sequence[Node]], asked: str | None) -> tuple[str, list[Notice]]:
        """The system that was asked for, or else the history's latest that the model knows, or else its commonest."""
        known = self.nodes.systems
        if asked is not None:
            if asked.lower() not in known:
                raise NearcaseError("unknown_system", f"This model predicts in: {', '.join(known)}", "system")
            return asked.lower(), []
        used = [path[0] for own in listed for path in own]
        system = next(filter(known.__contains__, used), next(iter(known)))
        if not used or used[0] == system:
            return system, []
        detail = f"The model was not trained on the code system of the latest diagnosis, so it answers in {system}"
        return system, [{"code": "unknown_system", "detail": detail, "items": used[:1]}]

    def _under_parents(self, probability: Floats, spares: Spares) -> Floats:
        """No node is likelier than its parent."""
        parent = self.nodes.parent.copy()
        for above, spare in pairwise(spares):
            for node, column in spare.items():
                parent[column] = above[node[:-1]] if node[:-1] in above else self.nodes.column[node[:-1]]
        for _ in LEVELS[1:]:
            probability = np.minimum(probability, probability[parent])
        return probability

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        added = self.features.terminology.added.values()
        meta = {
            "settings": asdict(self.network.settings),
            "concepts": sorted([c.code, c.parent, c.maps_to] for c in added if c.parent or c.maps_to),
            "features": self.features.state(),
            "nodes": self.nodes.known,
            "basis": self.basis,
            "curve": self.curve,
        }
        return meta, dict(self.network.state_dict())

    @classmethod
    def from_state(cls, meta: dict[str, Any], tensors: dict[str, Tensor]) -> "Predictor":
        terminology = Terminology(Concept(code, None, parent, maps_to) for code, parent, maps_to in meta["concepts"])
        features = Features.from_state(meta["features"], "medications", terminology)
        nodes = Nodes([tuple(node) for node in meta["nodes"]])
        network = HLDL(features.size, nodes.tree(), PredictorSettings(**meta["settings"]))
        network.load_state_dict(tensors)
        return cls(features, nodes, network.eval(), meta["basis"], meta["curve"])


def _merged(notices: Iterable[Notice]) -> list[Notice]:
    """One notice of each kind, which names each item once."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for notice in notices:
        kinds.setdefault((notice["code"], notice["detail"]), []).extend(notice["items"])
    return [
        {"code": code, "detail": detail, "items": list(dict.fromkeys(items))} for (code, detail), items in kinds.items()
    ]


def _diagnoses(
    nodes: Iterable[Node], degrees: list[float], probabilities: list[float], seen: set[Node], terminology: Terminology
) -> list[Diagnosis]:
    return [
        {
            "code": node[-1],
            "title": terminology.title(node[-1]),
            "parent": node[-2] if len(node) > 2 else None,
            "degree": degree,
            "probability": probability,
            "in_history": node in seen,
        }
        for node, degree, probability in zip(nodes, degrees, probabilities, strict=True)
    ]
