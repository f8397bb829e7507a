"""A snapshot that lives on PostgreSQL shards, and is searched through `postgres_fdw`.

Row i is on shard `i % shards`. The SQL holds nothing but numbers and names made here.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from typing import Any, NamedTuple, Self

import numpy as np

from index.query import Query
from index.rows import NO_HITS, Hits, Ints, offsets
from index.where import Terms, Where, spans

COLUMNS = "tie, id, owner, vector"
# With more than this many rows wanted from one shard, pgvector's search is no faster than a scan.
MAX_APPROXIMATE = 4_000
_MARGIN = 3  # standard deviations of a shard's share of the nearest rows


class _Row(NamedTuple):
    """The distance and then `COLUMNS`, so rows sort as hits do."""

    distance: float
    tie: int
    id: int
    owner: int
    vector: bytes


def bit_string(code: bytes) -> str:
    return f"x{code.hex()}"


def _has_any(terms: Terms) -> str:
    single = ",".join(str(int(low)) for low, high in spans(terms) if low == high)
    tests = [f"terms && '{{{single}}}'::bigint[]"]
    tests += [f"'[{int(low)},{int(high) + 1})'::int8range @> ANY(terms)" for low, high in spans(terms) if low < high]
    return f"({' OR '.join(tests)})"


def _conditions(where: Where) -> list[str]:
    found = list(map(_has_any, where.any_of))
    found += [f"NOT {_has_any(where.none_of)}"] if where.none_of else []
    for weights, needed in where.quorums:
        # The first condition follows from the second, and lets the shard use its index of terms.
        total = " + ".join(["0", *(f"{int(weight)} * {_has_any((term,))}::int" for term, weight in weights.items())])
        found += [_has_any(tuple(weights)), f"{total} >= {int(needed)}"]
    for column, low, high in where.ranges:  # PostgreSQL puts NaN above all numbers, so a missing value is NULL
        between = f"value{int(column)} BETWEEN '{float(low)!r}' AND '{float(high)!r}'"
        found.append("false" if math.isnan(low) or math.isnan(high) else between)
    return found + ([] if where.not_group is None else [f"owner <> '{int(where.not_group)}'"])


@dataclass(frozen=True, eq=False)
class ShardSnapshot:
    """The rows that compactions up to `compaction` have put into `tables`, the foreign tables of one generation."""

    run: Callable[[str], Sequence[Sequence[Any]]]  # on the main database
    tables: Sequence[str]
    compaction: int
    widths: tuple[int, int]
    highest_id: int
    exact: bool
    removed: Ints = field(default_factory=lambda: np.empty(0, np.int64))

    def __len__(self) -> int:
        """An upper bound, since counting would take a scan of every shard."""
        return self.highest_id + 1 - len(self.removed)

    def on(self, device: str) -> Self:
        return self

    def without(self, ids: Ints) -> Self:
        return replace(self, removed=np.union1d(self.removed, ids[(ids >= 0) & (ids <= self.highest_id)]))

    def mask(self, where: Where, within: Ints | None) -> None:
        """The shards apply the filter themselves."""

    def statement(self, query: Query, limits: dict[int, int], exact: bool) -> str:
        """PostgreSQL sends no LIMIT through a partitioned parent. It does send each of these, and all at once."""
        distance = f"code <~> '{bit_string(query.words.tobytes()[: self.widths[0]])}'"
        # Adding 0 hides the distance from the HNSW index, which the planner would use even before a second key.
        distance, order = (f"({distance}) + 0", "1, tie") if exact else (distance, "1")
        # The main database sends the LIMIT only if it expects more rows than that. It cannot see through the OR, so it
        # always does. A shard is given the value, and plans for the filter alone.
        passing = " AND ".join([f"compaction <= {self.compaction}", *_conditions(query.where)]) + " OR (SELECT false)"
        return " UNION ALL ".join(
            f"(SELECT {distance}, {COLUMNS} FROM {self.tables[shard]} WHERE {passing} ORDER BY {order} LIMIT {limit})"
            for shard, limit in limits.items()
        )

    def search(self, query: Query, mask: Ints | None, n: int, ceiling: int) -> Hits:
        """Each shard is asked for its share of the n rows, with a margin. One that may have more is asked again.

        Removed rows are dropped here, and are not sent along.
        """
        n, shards = min(n, len(self)), len(self.tables)
        if n <= 0:
            return NO_HITS
        share = min(n, math.ceil(n / shards + _MARGIN * math.sqrt(n / shards)))
        limits = dict.fromkeys(range(shards), share + min(len(self.removed), 16 + n // 8))
        exact, answers = self.exact or share > MAX_APPROXIMATE, dict[int, list[_Row]]()
        while limits:
            rows = sorted(map(_Row._make, self.run(self.statement(query, limits, exact))))
            answers |= {shard: [row for row in rows if row.id % shards == shard] for shard in limits}
            rows = sorted(chain(*answers.values()))
            first = list(compress(rows, ~np.isin([row.id for row in rows], self.removed)))[:n]
            last = first[-1] if len(first) == n else None
            limits = {
                shard: 2 * limit
                for shard, limit in limits.items()
                if _may_have_more(answers[shard], limit, last, exact)
            }
            exact = True
        return _hits(first)


def _may_have_more(answer: Sequence[_Row], limit: int, last: _Row | None, exact: bool) -> bool:
    """Whether a shard that gave this answer may hold another row that comes before the `last` one wanted."""
    if len(answer) < limit:
        return not exact  # HNSW gives up after a fixed effort, so under a narrow filter a short list is not the end
    return last is None or (answer[-1] < last if exact else answer[-1].distance < last.distance)


def _hits(rows: Sequence[_Row]) -> Hits:
    if not rows:
        return NO_HITS
    distances, ties, ids, groups, vectors = zip(*rows, strict=True)
    sizes = np.fromiter(map(len, vectors), np.int64)
    keys = np.array([list(map(int, distances)), ties, ids, groups, offsets(sizes)[:-1], sizes], np.int64)
    return Hits(keys, np.frombuffer(b"".join(vectors), np.uint8))
