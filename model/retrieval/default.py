"""The default model: the encoder's forecasts, the hash codes, and the settings of the score."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from torch import nn

from ehr.encounter import Encounter
from ehr.history import History
from model.features import Features
from model.retrieval.earlier import HistoryFeatures
from model.retrieval.hashing import Hasher, HashInput, HashSettings
from model.retrieval.profile import ProfileEncoder, ProfileSettings
from model.retrieval.score import Forecasts, ScoreSettings, as_record

BITS = 128


@dataclass(frozen=True)
class Recipe:
    """The settings of each part, which the ablation varies."""

    profile: ProfileSettings = field(default_factory=ProfileSettings)
    score: ScoreSettings = field(default_factory=ScoreSettings)
    hashing: HashSettings = field(default_factory=HashSettings)


class DefaultModel(nn.Module):
    def __init__(
        self,
        earlier: HistoryFeatures,
        encoder: ProfileEncoder,
        hasher: Hasher,
        score: ScoreSettings,
        forecasts: Forecasts,
    ) -> None:
        super().__init__()
        self.earlier, self.encoder, self.hasher, self.score, self.forecasts = earlier, encoder, hasher, score, forecasts
        self.record = as_record(score, forecasts)

    def read(self, encounters: Sequence[Encounter], histories: Sequence[History]) -> tuple[HashInput, list[bytes]]:
        """What the hash codes are made from, which is the presentation alone, and each encounter's stored forecasts."""
        x = self.earlier.features.bags(encounters)
        presentation = self.encoder.presentation(x)
        plain = self.encoder.as_bytes(presentation)
        stored = plain[:, : self.forecasts.labels + self.forecasts.outcomes]
        forecasts = [row.tobytes() for row in stored]
        if rows := [row for row, history in enumerate(histories) if history.encounters]:
            earlier = self.earlier.bags(histories[row] for row in rows)
            informed = self.encoder.as_bytes(self.encoder.with_history(presentation[rows], earlier))
            for row, own in zip(rows, informed[:, : stored.shape[1]], strict=True):
                forecasts[row] += own.tobytes()
        return self.hasher.read(encounters, x, plain), forecasts

    def state(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.shape,
            "hashing": asdict(self.hasher.settings),
            "score": asdict(self.score),
            "forecasts": self.forecasts._asdict(),
        }

    @classmethod
    def from_state(
        cls, state: dict[str, Any], features: Features, earlier: HistoryFeatures, bits: int
    ) -> "DefaultModel":
        """A model of the saved shape, into which the weights can be loaded."""
        encoder = ProfileEncoder(features.size, earlier.size, **state["encoder"])
        hasher = Hasher(features, encoder.head.out_features, bits, HashSettings(**state["hashing"]))
        return cls(earlier, encoder, hasher, ScoreSettings(**state["score"]), Forecasts(**state["forecasts"]))
