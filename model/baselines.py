"""What a model has to beat: methods that need no training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ehr.encounter import Encounter, Record
from ehr.terminology.trees import Terminology
from model.prediction.nodes import degrees

RANKED = 100
_NUMBER_WEIGHT = 0.3
_HISTORY_WEIGHT = 3 / 7
_DECAY = 0.8
_REMEMBERED = 100  # encounters, after which the weight is below 1e-9
_QUERIES_AT_ONCE = 32
_COMMON = 0.1  # a column that this share of the stored encounters have is quicker to multiply as a dense one

Values = dict[str, float]


def categories(encounter: Encounter, terminology: Terminology) -> list[str]:
    return list(dict.fromkeys([terminology.levels(code).category for code in encounter.get("diagnoses", ())]))


def _facts(encounter: Encounter, terminology: Terminology, hidden: str) -> tuple[Values, Values]:
    """The encounter's distinct tokens, each with a value of 1, and its numbers."""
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
    return dict.fromkeys(tokens, 1.0), numbers


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / np.maximum(np.sqrt((matrix * matrix).sum(1)), 1e-9)) @ matrix


class TfIdf:
    """Cosine over IDF-weighted codes and standardised numbers, fitted on the stored encounters, without one field."""

    def __init__(self, stored: Sequence[Record], terminology: Terminology, hidden: str = "medications") -> None:
        self.terminology, self.hidden = terminology, hidden
        self.order = np.random.default_rng(0).permutation(len(stored))  # so that the order of rows breaks no tie
        tokens, numbers = zip(*(_facts(stored[row], terminology, hidden) for row in self.order), strict=True)
        counts = Counter(chain.from_iterable(tokens))
        self.tokens = {token: column for column, token in enumerate(sorted(t for t in counts if counts[t] > 1))}
        self.idf = np.log(len(stored) / (1 + np.array([counts[token] for token in self.tokens])))
        self.names = {name: column for column, name in enumerate(sorted(set().union(*numbers)))}
        values = _sparse(numbers, self.names)
        measured = np.bincount(values.indices)
        self.mean = np.bincount(values.indices, values.data) / measured
        self.spread = np.sqrt(np.bincount(values.indices, (values.data - self.mean[values.indices]) ** 2) / measured)
        columns = self._vectors(tokens, numbers).T.tocsr()
        self.is_common = np.diff(columns.indptr) >= _COMMON * len(stored)
        self.common, self.rare = columns[self.is_common].toarray(), columns[~self.is_common]
        self.patients = np.unique([stored[row]["patient_id"] for row in self.order], return_inverse=True)[1]

    def neighbors(self, queries: Sequence[Encounter], patients: int) -> Iterator[list[int]]:
        """For each query, the rows of the nearest patients, one encounter each."""
        patients = min(patients, self.patients.max() + 1)
        if not queries:
            return
        vectors = self._vectors(*zip(*(_facts(query, self.terminology, self.hidden) for query in queries), strict=True))
        common, rare = vectors[:, self.is_common].toarray(), vectors[:, ~self.is_common]
        for first in range(0, len(queries), _QUERIES_AT_ONCE):
            some = slice(first, first + _QUERIES_AT_ONCE)
            cosines, more = common[some] @ self.common, rare[some] @ self.rare
            for own, start, end in zip(cosines, more.indptr, more.indptr[1:], strict=False):
                own[more.indices[start:end]] += more.data[start:end]
                yield self.order[self._best(own, patients)].tolist()

    def _best(self, cosines: NDArray[np.float32], patients: int) -> NDArray[np.intp]:
        """The place of the best encounter of each of the best patients."""
        width = patients
        while True:
            # Split the rows into `width` groups. The lowest of the groups' maxima is reached by at least `width` rows.
            groups = cosines[: len(cosines) // width * width].reshape(-1, width)
            near = np.flatnonzero(cosines >= (groups.max(0).min() if len(groups) else -np.inf))
            near = near[np.argsort(-cosines[near], kind="stable")]
            firsts = np.unique(self.patients[near], return_index=True)[1]
            if len(firsts) >= patients:
                return near[np.sort(firsts)[:patients]]
            width *= 2

    def _vectors(self, tokens: Sequence[Values], numbers: Sequence[Values]) -> sparse.csr_array:
        """Unit rows. Z-scores are cut at 4, and scaled so that a full row of them has a length of about 1."""
        codes, z = _sparse(tokens, self.tokens), _sparse(numbers, self.names)
        codes.data *= self.idf[codes.indices]
        z.data = ((z.data - self.mean[z.indices]) / (self.spread[z.indices] + 1e-6)).clip(-4, 4)
        joined = sparse.hstack([_unit_rows(codes), _NUMBER_WEIGHT / max(len(self.names), 1) ** 0.5 * z], format="csr")
        return _unit_rows(joined).astype(np.float32)


def _sparse(rows: Sequence[Values], columns: dict[str, int]) -> sparse.csr_array:
    """A name that has no column is left out."""
    places = np.fromiter(map(columns.get, chain.from_iterable(rows), repeat(-1)), int)
    values = np.fromiter(chain.from_iterable(map(dict.values, rows)), float).clip(-1e30, 1e30)
    known = places >= 0
    ends = np.append(0, known.cumsum())[np.cumsum([0, *map(len, rows)])]
    return sparse.csr_array((values[known], places[known], ends), (len(rows), len(columns)))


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
    """Categories ranked by the patient's own degrees, with later encounters weighing more, blended with `frequency`."""
    weights = _DECAY ** np.arange(min(len(history), _REMEMBERED))
    blend = dict(islice(common.items(), RANKED))
    for encounter, weight in zip(reversed(history), (_HISTORY_WEIGHT * weights / weights.sum()).tolist(), strict=False):
        for category, degree in _shares(encounter, terminology):
            blend[category] = blend.get(category, common.get(category, 0)) + weight * degree
    return sorted(blend, key=blend.__getitem__, reverse=True)[:RANKED]
