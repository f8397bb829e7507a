"""The predictor's settings, which are saved with its weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PredictorSettings:
    """The default model. `PUBLISHED` is the paper's."""

    embedding: int = 128
    width: int = 128
    dropout: float = 0.2
    decay: float = 45.0  # AdamW's, times the steps in an epoch, so that little data is held closer to the prior
    rate: float = 1e-3
    rho: float = 1.0
    tau: float = 2.0
    hierarchy_loss: bool = False
    cross_entropy: bool = True  # for g, which is then a calibrated probability
    recurrence: bool = True
    shortcut: bool = True  # the heads read the embedding too, which must then be as wide as the layers
    presentation: bool = True  # age, sex and observations as input
    backwards: bool = True  # histories read from the end as further cases
    pretraining: int = 10  # epochs
    pretrain_on_all: bool = True  # False takes only the patients with one encounter
    epochs: int = 12
    patience: int = 2
    average: float = 1.5  # epochs over which the weights are averaged
    seed: int = 0


PUBLISHED = PredictorSettings(
    embedding=64,
    width=256,
    dropout=0.0,
    decay=0.0,
    rate=1e-3,
    rho=0.5,
    hierarchy_loss=True,
    cross_entropy=False,
    recurrence=False,
    shortcut=False,
    presentation=False,
    backwards=False,
    pretrain_on_all=False,
    epochs=40,
    patience=8,
    average=0.0,
)
