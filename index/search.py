"""The index: a snapshot, and the changes since it was written."""

from copy import copy
from functools import partial, reduce
from typing import NamedTuple, Protocol, Self

import numpy as np

from index.kernels.candidates import merge
from index.kernels.scan_cpu import FARTHEST
from index.query import Query, prepare
from index.rows import Bytes, Hits, Ints, Rows, concatenate
from index.segment import Segment
from index.where import EVERYTHING, Where

# Each segment of added rows is at least _GROWTH times the next and holds _SMALLEST rows, or else the two are merged.
# So a write rebuilds a few hundred rows on average, and 50,000 added rows make at most four segments to search.
_GROWTH = 8
_SMALLEST = 128


class Base(Protocol):
    """A snapshot: a `Segment` in memory or in mapped files, or a `ShardSnapshot`."""

    @property
    def widths(self) -> tuple[int, int]: ...

    def __len__(self) -> int: ...

    def on(self, device: str) -> Self: ...

    def without(self, ids: Ints) -> Self: ...

    def mask(self, where: Where, within: Ints | None) -> Ints | None: ...

    def search(self, query: Query, mask: Ints | None, n: int, ceiling: int) -> Hits: ...


class Search(NamedTuple):
    """The rows that pass a filter, in order of distance from one hash code and then of tie."""

    query: Query
    masks: list[tuple[Base, Ints | None]]  # the snapshot first

    def narrowed(self, where: Where) -> "Search":
        """The rows that also pass this filter. The work that the earlier filters took is not done again."""
        query = self.query.narrowed(where, columns=self.masks[0][0].widths[1])
        return Search(query, [(part, part.mask(where, mask)) for part, mask in self.masks])

    def first(self, n: int) -> Hits:
        (snapshot, mask), *added = self.masks
        hits = snapshot.search(self.query, mask, n, FARTHEST)
        if not added:
            return hits
        ceiling = int(hits.distances[-1]) if len(hits) == n > 0 else FARTHEST
        # The long list comes last, so that it is copied only once.
        found = [*(segment.search(self.query, mask, n, ceiling) for segment, mask in reversed(added)), hits]
        return reduce(partial(merge, n=n), found)

    def shortlist(self, n: int, groups: int) -> Hits:
        """The first n hits, with n doubled until they hold `groups` distinct groups or every row that passes."""
        n = max(n, 1)
        while True:
            hits = self.first(n)
            # The first few hits nearly always hold enough.
            if len(hits) < n or any(len(set(hits.groups[:some].tolist())) >= groups for some in (2 * groups, n)):
                return hits
            n *= 2


class Index:
    """Exact Hamming search. An index never changes, so any number of threads may share one."""

    def __init__(self, snapshot: Base, device: str = "cpu") -> None:
        self._snapshot = snapshot.on(device)
        self._added: tuple[tuple[Rows, Segment], ...] = ()
        self.changes = 0  # rows added, and rows removed, since the snapshot

    @staticmethod
    def of(rows: Rows, device: str = "cpu") -> "Index":
        """An index in memory, with no files."""
        return Index(Segment.of(concatenate([rows])), device)

    @property
    def code_bytes(self) -> int:
        return self._snapshot.widths[0]

    def __len__(self) -> int:
        return len(self._snapshot) + sum(len(segment) for _, segment in self._added)

    def apply(self, added: Rows, removed: Ints) -> "Index":
        """A new index with these changes.

        An added row replaces one with the same id, an id that is both added and removed is gone,
        and a removed id that the index does not have is ignored.
        """
        if len(added) and added.widths != self._snapshot.widths:
            raise ValueError(f"rows of widths {added.widths} cannot join an index of widths {self._snapshot.widths}")
        removed = np.asarray(removed, np.int64)
        stale = np.union1d(added.ids, removed)
        index = copy(self)
        index._snapshot = self._snapshot.without(stale)
        index._added = tuple((rows, segment.without(stale)) for rows, segment in self._added)
        index.changes += len(self) - len(index) + len(added)
        if len(added):
            index._added = _extend(index._added, added.keep(~np.isin(added.ids, removed)) if len(removed) else added)
        return index

    def near(self, bits: Bytes, where: Where = EVERYTHING) -> Search:
        parts: list[Base] = [self._snapshot, *(segment for _, segment in self._added)]
        return Search(prepare(bits, self.code_bytes), [(part, None) for part in parts]).narrowed(where)

    def search(self, bits: Bytes, n: int, where: Where = EVERYTHING) -> Hits:
        """The first n rows that pass the filter, by distance from `bits` and then by tie."""
        return self.near(bits, where).first(n)


def _extend(segments: tuple[tuple[Rows, Segment], ...], added: Rows) -> tuple[tuple[Rows, Segment], ...]:
    kept, parts, size = list(segments), [added], len(added)
    while kept and len(kept[-1][1]) < max(_GROWTH * size, _SMALLEST):
        rows, segment = kept.pop()
        parts.insert(0, segment.survivors(rows))
        size += len(segment)
    rows = concatenate(parts)
    return (*kept, (rows, Segment.of(rows)))
