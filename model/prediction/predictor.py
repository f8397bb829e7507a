"""The trained predictor: from a patient's history to the likely diagnoses of the next encounter."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NotRequired

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import TypedDict

from ehr.counterparts import counterparts
from ehr.encounter import Encounter
from ehr.errors import NearcaseError, Notice
from ehr.terminology.codes import ICD
from ehr.terminology.trees import Concept, Terminology
from model.features import Features
from model.prediction.history import Cases, Floats, Listings, Table, as_input, histories, start_days
from model.prediction.hldl import HLDL
from model.prediction.nodes import LEVELS, Node, Nodes, Spares, paths
from model.prediction.possible import KINDS, impossible_kinds, kinds_of
from model.prediction.settings import PredictorSettings
from model.prediction.upgrade import without_backwards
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
    """The share of training encounters that had a successor, and the median days until it.

    `ages` is the range of those encounters' ages. A model from release 0.1.0 lacks it.
    """

    returned: float
    median_gap_days: float | None
    ages: NotRequired[list[float] | None]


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
        """The top k of each level. The history is oldest first. `terminology` gives only titles and `in_history`."""
        settings, own_terms = self.network.settings, self.features.terminology
        listed = [path for encounter in reversed(history) for path in paths(encounter, own_terms)]
        system, warnings = self._system(listed, system)
        latest = history[-settings.window :]
        foreign = system in ICD and any(path[0] != system for path in listed)
        window = [as_input(self._translated(e, system) if foreign else e, settings.presentation) for e in latest]
        if not any(map(self.features.usable, window)):
            raise NearcaseError("nothing_usable", "The history holds nothing that the model knows", "history")
        warnings += _merged(notice for encounter in window for notice in self.features.notices(encounter))
        if len(history) > len(window):
            detail = f"Only the latest {len(window)} encounters shaped this prediction"
            warnings.append({"code": "long_history", "detail": detail, "items": []})

        distinct = set(listed)
        if foreign:
            codes = {code for encounter in history for code in encounter.get("diagnoses", ())}
            same = [other for code in codes for other in counterparts(code, system, terminology)]
            distinct.update(paths({"diagnoses": same}, own_terms))
        degree, probability, spares = self._forecast(window, latest, system)
        if impossible := impossible_kinds(history, [path[-1] for path in distinct]):
            degree, probability = self._without(impossible, degree, probability)
        probability = self._under_parents(probability, spares)

        taken = {column: node for spare in spares for node, column in spare.items()}
        seen = {path[:depth] for path in distinct for depth in (2, 3, 4)}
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

    def _forecast(
        self, window: Sequence[Encounter], dated: Sequence[Encounter], system: str
    ) -> tuple[Floats, Floats, Spares]:
        """Each column's degree and probability, and the nodes that took spare columns."""
        settings, terminology = self.network.settings, self.features.terminology
        spares: Spares = ({}, {}, {})
        # Newest first, so that the spare places go to the latest diagnoses.
        listings = [
            self.nodes.listed(paths(encounter, terminology), encounter.get("diagnoses_ranked", True), spares)
            for encounter in reversed(window)
        ]
        table = Table(self.features.bags(window), Listings(reversed(listings)), settings.recency)
        if settings.gaps:
            table = table._replace(days=start_days(dated), usual_gap=float(self.basis["median_gap_days"] or 0))
        case = Cases(*np.array([[len(window)], [len(window)], [self.nodes.systems[system]]]))
        with torch.inference_mode():
            output = self.network(histories(table, case, len(self.nodes.at)))
            return self.network.degrees(output).numpy()[0], output.logit_g.sigmoid().numpy()[0], spares

    def _system(self, listed: Sequence[Node], asked: str | None) -> tuple[str, list[Notice]]:
        """The system that was asked for, or else the history's latest that the model knows, or else its commonest."""
        known = self.nodes.systems
        if asked is not None:
            if asked.lower() not in known:
                raise NearcaseError("unknown_system", f"This model predicts in: {', '.join(known)}", "system")
            return asked.lower(), []
        used = [path[0] for path in listed]
        system = next(filter(known.__contains__, used), next(iter(known)))
        if not used or used[0] == system:
            return system, []
        detail = f"The model was not trained on the code system of the latest diagnosis, so it answers in {system}"
        return system, [{"code": "unknown_system", "detail": detail, "items": used[:1]}]

    def _translated(self, encounter: Encounter, system: str) -> Encounter:
        """With its diagnoses in the answer's revision of ICD. An ambiguous one takes its commonest category."""
        terminology, column = self.features.terminology, self.nodes.column

        def rarity(code: str) -> int:
            return column.get((system, *terminology.levels(code)), len(self.nodes.at))

        choices = (counterparts(code, system, terminology) or (code,) for code in encounter.get("diagnoses", ()))
        return {**encounter, "diagnoses": list(dict.fromkeys(min(codes, key=rarity) for codes in choices))}

    @cached_property
    def _columns_of_kinds(self) -> dict[str, NDArray[np.int64]]:
        kinds = [kinds_of(node[-1]) if node else frozenset() for node in self.nodes.at]
        return {name: np.flatnonzero([name in own for own in kinds]) for name in KINDS}

    def _without(self, kinds: Iterable[str], degree: Floats, probability: Floats) -> tuple[Floats, Floats]:
        """Gives these kinds of diagnosis no chance, and shares their degrees among the rest of each level."""
        for name in kinds:
            degree[self._columns_of_kinds[name]] = probability[self._columns_of_kinds[name]] = 0
        totals = np.add.reduceat(degree, [0, *self.nodes.ends[:-1]])
        degree /= np.maximum(totals, 1e-30).repeat(self.nodes.sizes)
        return degree, probability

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
            "edition": self.features.terminology.edition,
            "features": self.features.state(),
            "nodes": self.nodes.known,
            "basis": self.basis,
            "curve": self.curve,
        }
        return meta, dict(self.network.state_dict())

    @classmethod
    def from_state(cls, meta: dict[str, Any], tensors: dict[str, Tensor]) -> "Predictor":
        meta, tensors = without_backwards(meta, tensors)
        concepts = (Concept(code, None, parent, maps_to) for code, parent, maps_to in meta["concepts"])
        terminology, settings = Terminology(concepts, meta["edition"]), PredictorSettings(**meta["settings"])
        features = Features.from_state(meta["features"], "medications", terminology)
        nodes = Nodes([tuple(node) for node in meta["nodes"]], settings.spare)
        network = HLDL(features.size, nodes.tree(), settings)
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
