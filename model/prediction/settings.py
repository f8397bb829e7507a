"""The predictor's settings, which are saved with its weights."""

from dataclasses import dataclass

WINDOW, RECENCY, SPARE = 20, 0.8, 32


@dataclass(frozen=True)
class PredictorSettings:
    """The default model. `PUBLISHED` is the paper's."""

    window: int = WINDOW  # the latest encounters that are read; an earlier one would have under 0.3% of the weight
    recency: float = RECENCY  # an encounter's weight, over that of the one after it
    spare: int = SPARE  # places at each level for a history's nodes that are not in the tree, so that these can recur
    recurrence_width: int = 32
    embedding: int = 128
    width: int = 128
    dropout: float = 0.1
    decay: float = 30.0  # AdamW's weight decay is this over the steps in an epoch, so it is stronger on less data
    rate: float = 2e-3
    few_cases: float = 0.5  # a factor on the rate, for a store so small that it runs all the epochs
    rho: float = 1.0  # the local heads' share of the degrees
    tau: float = 5.0  # the weight of the local heads' loss
    hierarchy_loss: bool = False
    cross_entropy: bool = True  # for g, which is then a calibrated probability
    recurrence: bool = True
    shortcut: bool = True  # the heads read the embedding too, which must then be as wide as the layers
    presentation: bool = True  # age, sex and observations as input
    gaps: bool = True  # the days between encounters as input; training turns it off where too few have dates
    pretraining: int = 6  # epochs
    pretraining_rate: float = 5e-3
    pretrain_on_all: bool = True  # False takes only the patients with one encounter
    epochs: int = 12
    passes: int = 3  # over the training cases, or more where they are few
    patience: int = 2
    average: float = 0.25  # the weights are averaged over this share of the epochs
    seed: int = 0


PUBLISHED = PredictorSettings(
    embedding=64,
    width=256,
    dropout=0.0,
    decay=0.0,
    rate=1e-3,
    few_cases=1.0,
    rho=0.5,
    tau=2.0,
    hierarchy_loss=True,
    cross_entropy=False,
    recurrence=False,
    shortcut=False,
    presentation=False,
    gaps=False,
    pretraining=10,
    pretraining_rate=3e-3,
    pretrain_on_all=False,
    epochs=40,
    passes=40,
    patience=8,
    average=0.0,
)
