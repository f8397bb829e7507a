"""What a model has to beat: methods that need no training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy import sparse

from ehr.encounter import Encounter, Record
from ehr.terminology.trees import Terminology
from model.metrics import multi_hot
from model.prediction.nodes import degrees

RANKED = 100
_NUMBER_WEIGHT = 0.3
_HISTORY_WEIGHT = 3 / 7
_DECAY = 0.8
_REMEMBERED = 100  # encounters, after which the weight is below 1e-9
_QUERIES_AT_ONCE = 32


def categories(encounter: Encounter, terminology: Terminology) -> list[str]:
    return list(dict.fromkeys([terminology.levels(code).category for code in encounter.get("diagnoses", ())]))


def _facts(encounter: Encounter, terminology: Terminology, hidden: str) -> tuple[list[str], dict[str, float]]:
    tokens: list[str] = [encounter.get("sex", "unknown")]
    if hidden != "diagnoses":
        tokens += [*encounter.get("diagnoses", ()), *categories(encounter, terminology)]
    if hidden != "procedures":
        tokens += encounter.get("procedures", ())
    numbers = {"age": float(encounter["age"])} if "age" in encounter else {}
    for name, value in encounter.get("observations", {}).items():
        if isinstance(value, dict):
            name, value = f"{name} {value.get('unit', '')}", value["value"]
        if isinstance(value, str | bool):
            tokens.append(f"{name}={value}")
        else:
            numbers[name] = value
    return tokens, numbers


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(np.sqrt((matrix * matrix).sum(1)), 1e-9)) @ matrix


def _standardised(numbers: Sequence[dict[str, float]], stored: int) -> sparse.csr_array:
    """Z-scores by the first `stored` rows, cut at 4, and scaled so that a full row has a length of about 1."""
    names = {name: column for column, name in enumerate(sorted({name for row in numbers[:stored] for name in row}))}
    columns = np.array([names[name] for row in numbers for name in row if name in names], int)
    values = np.array([value for row in numbers for name, value in row.items() if name in names]).clip(-1e30, 1e30)
    ends = np.cumsum([0, *(len(row.keys() & names.keys()) for row in numbers)])
    own, counts = columns[: ends[stored]], np.bincount(columns[: ends[stored]])
    centred = values - (np.bincount(own, values[: len(own)]) / counts)[columns]
    spread = np.sqrt(np.bincount(own, centred[: len(own)] ** 2) / counts)
    z = (centred / (spread[columns] + 1e-6)).clip(-4, 4) / max(len(names), 1) ** 0.5
    return sparse.csr_array((z, columns, ends), shape=(len(numbers), len(names)))


def tfidf_vectors(
    encounters: Sequence[Encounter], stored: int, terminology: Terminology, hidden: str
) -> sparse.csr_array:
    """Unit rows of IDF-weighted codes and standardised numbers, fitted on the first `stored`, blind to one field."""
    tokens, numbers = zip(*(_facts(encounter, terminology, hidden) for encounter in encounters), strict=True)
    codes = multi_hot(tokens)
    counts = codes[:stored].sum(0)
    codes = codes @ sparse.diags_array(np.log(stored / (1 + counts)) * (counts > 1))
    joined = sparse.hstack([_unit_rows(codes), _NUMBER_WEIGHT * _standardised(numbers, stored)], format="csr")
    return _unit_rows(joined).astype(np.float32)


def tfidf_neighbors(
    stored: Sequence[Record],
    queries: Sequence[Encounter],
    patients: int,
    terminology: Terminology,
    hidden: str = "medications",
) -> Iterator[list[int]]:
    """For each query, the rows of the nearest patients by cosine, one encounter each."""
    vectors = tfidf_vectors([*stored, *queries], len(stored), terminology, hidden)
    shuffled = np.random.default_rng(0).permutation(len(stored))  # so that the order of rows breaks no tie
    owner = np.unique([record["patient_id"] for record in stored], return_inverse=True)[1]
    rows, patients = vectors[shuffled], min(patients, owner.max() + 1)
    for first in range(len(stored), vectors.shape[0], _QUERIES_AT_ONCE):
        for distance in np.ascontiguousarray((rows @ -vectors[first : first + _QUERIES_AT_ONCE].toarray().T).T):
            width, places = patients, np.empty(0, int)
            while len(places) < patients:
                width = min(4 * width, len(stored))
                near = np.flatnonzero(distance <= np.partition(distance, width - 1)[width - 1])
                near = shuffled[near[np.argsort(distance[near], kind="stable")]]
                places = np.unique(owner[near], return_index=True)[1]
            yield near[np.sort(places)[:patients]].tolist()


def _shares(encounter: Encounter, terminology: Terminology) -> Iterator[tuple[str, float]]:
    listed = categories(encounter, terminology)
    return zip(listed, degrees(len(listed), encounter.get("diagnoses_ranked", True)), strict=True)


def frequency(following: Sequence[Encounter], terminology: Terminology) -> dict[str, float]:
    """Each category's mean degree in these next encounters, highest first."""
    common: dict[str, float] = defaultdict(float)
    for encounter in following:
        for category, degree in _shares(encounter, terminology):
            common[category] += degree / len(following)
    return dict(Counter(common).most_common())


def history_and_frequency(
    history: Sequence[Encounter], common: dict[str, float], terminology: Terminology
) -> list[str]:
    """Categories ranked by the patient's own degrees, the later the weightier, blended with `frequency`'s."""
    weights = _DECAY ** np.arange(min(len(history), _REMEMBERED))
    blend = dict(islice(common.items(), RANKED))
    for encounter, weight in zip(reversed(history), (_HISTORY_WEIGHT * weights / weights.sum()).tolist(), strict=False):
        for category, degree in _shares(encounter, terminology):
            blend[category] = blend.get(category, common.get(category, 0)) + weight * degree
    return sorted(blend, key=blend.__getitem__, reverse=True)[:RANKED]
