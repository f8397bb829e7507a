"""A trained retrieval model as the service uses it: encounters to hash codes and vectors, and their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ehr.encounter import CodeField, Encounter
from ehr.errors import NearcaseError, Notice
from ehr.history import NO_HISTORY, History
from ehr.terminology.trees import Concept, Terminology
from model.features import Features
from model.retrieval import default, gdhn, vector
from model.retrieval.default import DefaultModel
from model.retrieval.earlier import HistoryFeatures
from model.retrieval.emphasis import Diagnoses, fact_shares, part_weights, reweighted
from model.retrieval.facts import PARTS, FactReader, Facts, FactSettings
from model.retrieval.labels import labeller
from model.retrieval.score import ASKED, SIMILARITY, Bytes, Fields, Numbers, compare
from model.training import Epoch

_CHUNK = 1_024


@dataclass(frozen=True)
class RetrieverSettings:
    method: Literal["default", "gdhn"] = "default"
    bits: int | None = None
    labels: CodeField = "medications"
    label_level: int | None = None
    ignore_labels: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        if self.bits is not None and (self.bits % 8 or not 8 <= self.bits <= 256):
            raise NearcaseError("invalid_input", "Expected a multiple of 8, from 8 to 256", "bits")
        if self.label_level is not None and not 1 <= self.label_level <= 5:
            raise NearcaseError("invalid_input", "Expected a level from 1 to 5", "label_level")

    @property
    def code_length(self) -> int:
        return self.bits or (gdhn.BITS if self.method == "gdhn" else default.BITS)

    def labeller(self, terminology: Terminology, ingredients: bool = False) -> Callable[[Encounter], set[str]]:
        return labeller(terminology, self.labels, self.label_level, self.ignore_labels, ingredients)


class Encoded(NamedTuple):
    """For each encounter: its packed hash code, its vector, and the terms by which a search can find it."""

    codes: Bytes
    vectors: list[bytes]
    terms: list[list[int]]


class Emphasis(NamedTuple):
    """The query's side of the score: its vector, each fact's share of its part, and the parts' weights."""

    vector: Bytes
    shares: Numbers
    weights: dict[str, float]
    asked: Fields


class Query(NamedTuple):
    """A history of None is unknown. GDHN ranks by the hash code alone, so its queries have no emphasis."""

    encounter: Encounter
    history: History | None
    code: Bytes
    facts: Facts
    diagnoses: Diagnoses
    emphasis: Emphasis | None


class Retriever:
    def __init__(
        self, settings: RetrieverSettings, reader: FactReader, network: DefaultModel | gdhn.PatientEncoder
    ) -> None:
        self.settings, self.reader, self.network = settings, reader, network.eval().requires_grad_(False)
        self.features, self.bits = reader.features, settings.code_length
        self.label_set = settings.labeller(self.features.terminology)
        self.close = 0.0  # a best match below this similarity is not close
        self.curve: list[Epoch] = []
        self.notices: list[Notice] = []

    def to(self, device: str) -> "Retriever":
        self.network.to(device)
        return self

    def encode(self, encounters: Sequence[Encounter], histories: Sequence[History]) -> Encoded:
        encoded = Encoded(np.empty((len(encounters), self.bits // 8), np.uint8), [], [])
        for first in range(0, len(encounters), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            encoded.codes[chunk], forecasts = self._forward(encounters[chunk], histories[chunk])
            for encounter, history, forecast in zip(encounters[chunk], histories[chunk], forecasts, strict=True):
                own, terms = self.reader.read(encounter)
                encoded.terms.append(terms)
                if forecast is None:
                    encoded.vectors.append(b"")
                else:
                    earlier = self.reader.read_history(history) if history.encounters else {}
                    encoded.vectors.append(vector.pack(encounter, history, own, earlier, forecast))
        return encoded

    def query(
        self, encounter: Encounter, history: History | None = None, factors: Mapping[str, float] | None = None
    ) -> Query:
        """`factors` multiply the weights of the parts."""
        return self.queries([encounter], [history], factors)[0]

    def queries(
        self,
        encounters: Sequence[Encounter],
        histories: Sequence[History | None] = (),
        factors: Mapping[str, float] | None = None,
    ) -> list[Query]:
        """Many at once, which is quicker, though a batch may change the last bits of the network's numbers."""
        if factors and not isinstance(self.network, DefaultModel):
            raise NearcaseError("invalid_input", "A gdhn model ranks by hash codes, and takes no weights", "weights")
        histories, queries = histories or [None] * len(encounters), []
        codes, forecasts = self._forward(encounters, [history or NO_HISTORY for history in histories])
        for encounter, history, code, forecast in zip(encounters, histories, codes, forecasts, strict=True):
            own = self.reader.read(encounter)[0]
            diagnoses = Diagnoses.of(self.reader.codes(encounter, "diagnoses"), encounter.get("diagnoses_ranked", True))
            query = Query(encounter, history, code, own, diagnoses, None)
            queries.append(query if forecast is None else self._emphasised(query, forecast, factors or {}))
        return queries

    def _emphasised(self, query: Query, forecast: bytes, factors: Mapping[str, float]) -> Query:
        assert isinstance(self.network, DefaultModel)
        encounter, history, settings = query.encounter, query.history or NO_HISTORY, self.network.score
        earlier = self.reader.read_history(history) if history.encounters else {}
        packed = np.frombuffer(vector.pack(encounter, history, query.facts, earlier, forecast), np.uint8)
        shares = fact_shares(query.facts | earlier, query.diagnoses, settings)
        weights = reweighted(part_weights(encounter, query.history, shares, self.network.forecasts, settings), factors)
        in_order = [weights.get(part, 0.0) for part in PARTS]
        asked = np.array(
            [(in_order, query.history is not None, shares.pair, shares.of_pair, query.diagnoses.ranked)], ASKED
        )
        return query._replace(emphasis=Emphasis(packed, shares.of_facts, weights, asked))

    def scores(self, query: Query, vectors: Bytes, starts: NDArray[np.int64], distances: NDArray[np.int64]) -> Numbers:
        """For each stored vector, the parts and then the similarity. GDHN's is 1 less the share of bits that differ."""
        if query.emphasis and isinstance(self.network, DefaultModel):
            own, shares, _, asked = query.emphasis
            return compare(own, shares, asked, self.network.record, vectors, starts)
        scores = np.zeros((len(distances), SIMILARITY + 1))
        scores[:, SIMILARITY] = 1 - distances / self.bits
        return scores

    def unknown(self, encounter: Encounter) -> tuple[int, int]:
        """How many of the codes that the model reads it does not know, and how many there are."""
        listed = sum(len(encounter.get(field, ())) for field in self.features.fields)
        return len(self.features.unknown_codes(encounter)), listed

    def state(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        terminology, network = self.features.terminology, self.network
        meta = {
            "settings": asdict(self.settings),
            "features": self.features.state(),
            "history_features": list(self.reader.earlier.shares.items()),
            "facts": asdict(self.reader.settings),
            "edition": terminology.edition,
            "concepts": sorted(
                [c.code, c.parent, c.maps_to] for c in terminology.added.values() if c.parent or c.maps_to
            ),
            "network": network.state() if isinstance(network, DefaultModel) else {"width": len(network.bias)},
            "close": self.close,
            "curve": self.curve,
            "notices": self.notices,
        }
        return meta, dict(network.state_dict())

    @classmethod
    def from_state(cls, meta: dict[str, Any], tensors: dict[str, Tensor]) -> "Retriever":
        settings = RetrieverSettings(**meta["settings"] | {"ignore_labels": tuple(meta["settings"]["ignore_labels"])})
        concepts = (Concept(code, None, parent, to) for code, parent, to in meta["concepts"])
        features = Features.from_state(meta["features"], settings.labels, Terminology(concepts, meta["edition"]))
        earlier = HistoryFeatures(dict(meta["history_features"]), features)
        network = (
            gdhn.PatientEncoder(features.size, settings.code_length, **meta["network"])
            if settings.method == "gdhn"
            else DefaultModel.from_state(meta["network"], features, earlier, settings.code_length)
        )
        network.load_state_dict(tensors)
        retriever = cls(settings, FactReader(features, earlier, FactSettings(**meta["facts"])), network)
        retriever.close, retriever.curve, retriever.notices = meta["close"], meta["curve"], meta["notices"]
        return retriever

    def _forward(
        self, encounters: Sequence[Encounter], histories: Sequence[History]
    ) -> tuple[Bytes, Sequence[bytes | None]]:
        """The packed hash codes, and the forecasts, of which GDHN has none."""
        forecasts: Sequence[bytes | None] = [None] * len(encounters)
        with torch.inference_mode():
            if isinstance(self.network, DefaultModel):
                given, forecasts = self.network.read(encounters, histories)
                signs = self.network.hasher(given)
            else:
                signs = self.network(self.features.bags(encounters))
        return np.packbits(signs.cpu().numpy() > 0, axis=1), forecasts
