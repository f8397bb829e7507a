"""What the encoder sees of an encounter's history, as sparse weighted columns."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from ehr.encounter import CodeField, Record
from ehr.history import History
from model.bags import Bags
from model.features import MIN_PATIENTS, Features, most_common, token

MAX_NODES = 4_000
# The first columns count the earlier encounters and the days since the last, each in one of this many doubling bands.
_BANDS = 12


class HistoryFeatures:
    """Each node has two columns: the share of the earlier encounters that listed it, and whether the latest did."""

    def __init__(self, shares: dict[str, float], features: Features) -> None:
        self.shares, self.features = shares, features  # the share of the returning patients whose history had each
        self.column = {node: 2 * (_BANDS + place) for place, node in enumerate(shares)}
        self.size = 2 * (_BANDS + len(shares)) if shares else 0
        self.nodes = lru_cache(1 << 16)(self._nodes)
        self._columns = lru_cache(1 << 16)(self._known_columns)

    @classmethod
    def fit(cls, records: Sequence[Record], histories: Sequence[History], features: Features) -> "HistoryFeatures":
        nodes, patients = cls({}, features).nodes, defaultdict[str, set[str]](set)
        for record, history in zip(records, histories, strict=True):
            if history.encounters:
                own = patients[record["patient_id"]]
                own.update(*(nodes(field, code) for field, codes in history.codes.items() for code in codes))
        counts = Counter(name for own in patients.values() for name in own)
        return cls(
            {name: counts[name] / len(patients) for name in most_common(counts, MIN_PATIENTS, MAX_NODES)}, features
        )

    def bags(self, histories: Iterable[History]) -> Bags:
        columns, weights, ends = array("i"), array("f"), array("i", [0])
        for history in histories:
            if history.encounters and self.size:
                row = self._row(history)
                columns.extend(row)
                weights.extend(row.values())
            ends.append(len(columns))
        return Bags(np.frombuffer(columns, np.int32), np.frombuffer(weights, np.float32), np.frombuffer(ends, np.int32))

    def _row(self, history: History) -> dict[int, float]:
        row = {_band(history.encounters): 1.0}
        if history.gap_days is not None:
            row[_BANDS + _band(history.gap_days)] = 1.0
        for field, codes in history.codes.items():
            weight = self.features.list_weight(len(codes))
            for code, (times, last) in codes.items():
                share = weight * times / history.encounters
                for column in self._columns(field, code):
                    if share > row.get(column, 0):
                        row[column] = share
                    if last == history.encounters:
                        row[column + 1] = weight
        return {column: row[column] for column in sorted(row)}

    def _known_columns(self, field: CodeField, code: str) -> list[int]:
        return [self.column[node] for node in self.nodes(field, code) if node in self.column]

    def _nodes(self, field: CodeField, code: str) -> list[str]:
        """A drug counts as its ingredients and their classes, and any other code as its category."""
        terminology = self.features.terminology
        if field == "medications":
            return sorted({token(field, node) for pair in terminology.treatments(code) for node in pair})
        return [token(field, terminology.levels(self.features.standard(code)).category)]


def _band(amount: float) -> int:
    return min(int(amount).bit_length(), _BANDS - 1)
