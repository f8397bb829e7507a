"""Trains a retriever: its features, then its encoder, then its hash codes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ehr.encounter import Encounter, Record
from ehr.errors import NearcaseError
from ehr.history import History, histories_among
from ehr.terminology.trees import Terminology
from model.bags import Examples
from model.features import Features
from model.retrieval import gdhn
from model.retrieval.brief import brief
from model.retrieval.default import DefaultModel, Recipe
from model.retrieval.earlier import HistoryFeatures
from model.retrieval.emphasis import Diagnoses
from model.retrieval.facts import FactReader, FactSettings
from model.retrieval.hashing import Hasher, train_hasher
from model.retrieval.labels import too_fine
from model.retrieval.outcomes import Times, outcome_targets
from model.retrieval.profile import train_profile
from model.retrieval.retriever import Retriever, RetrieverSettings
from model.retrieval.score import SIMILARITY, Bytes, Forecasts
from model.training import Epoch, Progress, seeded, silent

MIN_ENCOUNTERS = 40
MAX_ROWS = 200_000  # training reads a sample of at most this many encounters
POOL = 20_000  # encounters from which the hash codes learn
FAR = 0.05  # the share of validation queries whose best match counts as not close
_LEAST_LABEL_SPREAD, _LEAST_OUTCOME_SPREAD = 64, 20  # so that differences which are only noise are not blown up


class Sample(NamedTuple):
    records: list[Record]
    histories: list[History]

    @classmethod
    def of(cls, records: Sequence[Record], most: int, seed: int) -> "Sample":
        """Histories are worked out before sampling, so that none loses an encounter."""
        return cls(list(records), histories_among(records)).at_most(most, seed)

    def at_most(self, most: int, seed: int) -> "Sample":
        if len(self.records) <= most:
            return self
        return self.take(np.random.default_rng(seed).choice(len(self.records), most, replace=False).tolist())

    def take(self, rows: Sequence[int]) -> "Sample":
        return Sample([self.records[row] for row in rows], [self.histories[row] for row in rows])


def prepare(
    train: Sequence[Record], validation: Sequence[Record], terminology: Terminology, settings: RetrieverSettings
) -> tuple[Features, Examples]:
    """The features, which are fitted on `train` alone, and the examples of both parts."""
    records = [*train, *validation]
    labels = list(map(settings.labeller(terminology, ingredients=settings.method == "default"), records))
    labelled = sum(map(bool, labels[: len(train)]))
    # The default model can do without drugs. Other labels were asked for by name, and GDHN learns from nothing else.
    needs_labels = settings.method == "gdhn" or settings.labels != "medications"
    if (labelled if needs_labels else len(train)) < MIN_ENCOUNTERS or not validation:
        have = f"Only {labelled} of {len(train)} training encounters have {settings.labels}."
        need = f"It takes {MIN_ENCOUNTERS}, and other patients to validate on. Load more"
        if needs_labels:
            raise NearcaseError("cannot_train", f"{have} {need}, or choose other --labels.")
        raise NearcaseError("cannot_train", f"There are only {len(train)} training encounters. {need}.")
    features = Features.fit(train, settings.labels, terminology, one_revision=True)
    labels = labels if labelled >= MIN_ENCOUNTERS else [set()] * len(records)
    examples = Examples(features.bags(records), labels, len(train), features.size)
    if not examples.inputs.ends[len(train)]:
        raise NearcaseError("cannot_train", "The patients have no age, and no two share a sex, code or observation.")
    return features, examples


def train_retriever(
    train: Sequence[Record],
    validation: Sequence[Record],
    terminology: Terminology,
    settings: RetrieverSettings,
    progress: Progress = silent,
    device: str = "cpu",
    recipe: Recipe | None = None,
    times_of: Callable[[Sequence[Record]], Times] = lambda _: {},
) -> Retriever:
    """No patient may be in both parts. `times_of` gives some records' times to events. The model ends on the CPU."""
    seed, recipe = settings.seed % 2**63, recipe or Recipe()
    progress("Reading the encounters", 0.0)
    learning, checking = Sample.of(train, MAX_ROWS, seed), Sample.of(validation, MAX_ROWS // 10, seed)
    both = Sample(learning.records + checking.records, learning.histories + checking.histories)
    features, examples = prepare(learning.records, checking.records, terminology, settings)
    reader = FactReader(features, HistoryFeatures.fit(*learning, features), FactSettings())
    progress("Reading the encounters", 1.0)
    if settings.method == "gdhn":
        network, curve = gdhn.train_gdhn(examples, settings.code_length, seed, progress, device)
        retriever = Retriever(settings, reader, network)
    else:
        retriever, curve = _train_default(
            both, times_of(both.records), examples, reader, settings, recipe, progress, device
        )
    retriever.to("cpu").curve = curve
    retriever.notices = too_fine(both.records, examples.labels) if any(examples.labels) else []
    retriever.close = _close(retriever, learning.at_most(POOL, seed), checking.at_most(500, seed).records)
    return retriever


def _train_default(
    sample: Sample,
    times: Times,
    examples: Examples,
    reader: FactReader,
    settings: RetrieverSettings,
    recipe: Recipe,
    progress: Progress,
    device: str,
) -> tuple[Retriever, list[Epoch]]:
    seed, earlier = settings.seed % 2**63, reader.earlier
    outcomes = torch.from_numpy(outcome_targets(sample.records, times))
    briefs = reader.features.bags(brief(record, reader) for record in sample.records)
    histories = earlier.bags(sample.histories)
    encoder, curve = train_profile(
        examples, briefs, histories, earlier.size, outcomes, recipe.profile, seed, progress, device
    )
    pool = sample.at_most(POOL, seed)
    with torch.no_grad():
        presentations = encoder.presentation(reader.features.bags(pool.records))
        encoder.balance_outcomes(presentations)
        labels, expected = np.split(encoder.as_bytes(presentations), [encoder.slots], axis=1)
    forecasts = Forecasts(
        encoder.slots,
        outcomes.shape[1],
        max(float(np.sqrt(2 * labels.var(0).sum())), _LEAST_LABEL_SPREAD),
        max(float(np.sqrt(2 * expected.var(0).sum())), _LEAST_OUTCOME_SPREAD),
    )
    with seeded(seed):
        hasher = Hasher(reader.features, encoder.head.out_features, settings.code_length, recipe.hashing).to(device)
    retriever = Retriever(settings, reader, DefaultModel(earlier, encoder, hasher, recipe.score, forecasts))
    fit_hash_codes(retriever, pool, seed, progress, device)
    return retriever, curve


def fit_hash_codes(retriever: Retriever, pool: Sample, seed: int, progress: Progress, device: str) -> None:
    """Scores anchor encounters as queries, half of them brief, and trains their codes towards their best matches."""
    network = retriever.network
    assert isinstance(network, DefaultModel)
    settings, size = network.hasher.settings, len(pool.records)
    pool = pool.take(sorted(range(size), key=lambda row: _diagnosis_then_age(retriever.reader, pool.records[row])))
    vectors, starts = _joined(retriever.encode(*pool).vectors)
    places = np.unique(np.linspace(0, size - 1, settings.anchors).astype(int)).tolist()
    anchors = [
        brief(pool.records[row], retriever.reader) if n % 2 else pool.records[row] for n, row in enumerate(places)
    ]
    best = np.empty((len(places), min(settings.neighbors, 1 + size // 20)), np.int64)
    for found, place, query in zip(best, places, retriever.queries(anchors), strict=True):
        first = max(0, min(place - settings.window // 2, size - settings.window))
        window = starts[first : first + settings.window]
        scores = retriever.scores(query, vectors, window, window)[:, SIMILARITY]
        scores[place - first] = -1
        found[:] = first + np.argpartition(-scores, len(found))[: len(found)]
    with torch.no_grad():
        asked, stored = (network.read(own, [])[0] for own in (anchors, pool.records))
    train_hasher(network.hasher.requires_grad_(), asked, stored, torch.from_numpy(best), seed, progress, device)
    network.requires_grad_(False)


def _diagnosis_then_age(reader: FactReader, record: Record) -> tuple[tuple[int, ...], float]:
    """A sort key that puts encounters with the same leading diagnosis together, in order of age."""
    codes = Diagnoses.of(reader.codes(record, "diagnoses"), record.get("diagnoses_ranked", True)).codes
    return codes[0].keys[-1:] if codes else (), record.get("age", -1)


def _joined(vectors: Sequence[bytes]) -> tuple[Bytes, NDArray[np.int64]]:
    """The vectors in one array, and where each starts."""
    return np.frombuffer(b"".join(vectors), np.uint8), np.cumsum([0, *map(len, vectors[:-1])])


def _close(retriever: Retriever, stored: Sample, validation: Sequence[Encounter]) -> float:
    """The similarity that the best match reaches for all but `FAR` of the validation queries."""
    encoded = retriever.encode(*stored)
    vectors, starts = _joined(encoded.vectors)
    best = [
        retriever.scores(query, vectors, starts, np.bitwise_count(encoded.codes ^ query.code).sum(1))[
            :, SIMILARITY
        ].max()
        for query in retriever.queries(validation)
    ]
    return float(np.quantile(best, FAR, method="lower"))
