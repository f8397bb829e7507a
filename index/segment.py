"""A fixed set of rows that can be searched: a whole snapshot, or some of the rows added since."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from index.blocks import Blocks, lay_out
from index.kernels.intrinsics import BLOCK
from index.kernels.mask import make_mask
from index.kernels.scan_cpu import FARTHEST, make_plan
from index.kernels.selection import select
from index.postings import Postings, bitmap, invert
from index.query import Query
from index.rows import NO_HITS, Bytes, Hits, Ints, Rows
from index.where import Where

if TYPE_CHECKING:
    from index.kernels.scan_gpu import GpuScan


class Directory(NamedTuple):
    """Where each id stands."""

    ids: Ints  # [n], sorted
    positions: NDArray[np.uint32]


def build(rows: Rows, order: Ints, centres: Bytes) -> tuple[Blocks, Postings, Directory]:
    blocks = lay_out(rows, order, centres)
    positions = np.empty(len(rows), np.uint32)
    positions[order] = np.arange(len(rows), dtype=np.uint32)
    by_id = rows.ids.argsort(kind="stable")
    return blocks, invert(rows, positions, blocks.values), Directory(rows.ids[by_id], positions[by_id])


@dataclass(frozen=True, eq=False, repr=False)
class Segment:
    widths: tuple[int, int]
    blocks: Blocks
    postings: Postings
    directory: Directory
    live: Ints  # a bitmap of the positions that have not been removed
    size: int
    gpu: "GpuScan | None" = None

    @staticmethod
    def of(rows: Rows) -> "Segment":
        """Rows in the order given, which is quick to build and leaves the scan few blocks to skip."""
        parts = build(rows, np.arange(len(rows)), np.zeros_like(rows.codes[::BLOCK]))
        return Segment(rows.widths, *parts, all_live(len(rows)), len(rows))

    def __len__(self) -> int:
        return self.size

    def on(self, device: str) -> Self:
        if device == "cpu":
            return self
        from index.kernels.scan_gpu import GpuScan  # torch and Triton take seconds to import

        return replace(self, gpu=GpuScan(self.blocks, device))

    def without(self, ids: Ints) -> Self:
        """This segment less those of the distinct `ids` that it has."""
        known = self.directory.ids
        if not len(known):
            return self
        places = np.minimum(known.searchsorted(ids), len(known) - 1)
        positions = self.directory.positions[places[known[places] == ids]].astype(np.int64)
        if len(positions):
            positions = positions[self._is_live(positions)]
        if not len(positions):
            return self
        live = self.live.copy()
        np.bitwise_xor.at(live, positions >> 6, 1 << (positions & 63))
        return replace(self, live=live, size=self.size - len(positions))

    def survivors(self, rows: Rows) -> Rows:
        """Those of the rows that this segment was built from that are still in it."""
        if self.size == len(rows):
            return rows
        positions = self.directory.positions[self.directory.ids.searchsorted(rows.ids)]
        return rows.keep(self._is_live(positions.astype(np.int64)))

    def mask(self, where: Where, within: Ints | None) -> Ints | None:
        """The bitmap of the rows that may pass, among those of an earlier mask. None stands for every live row."""
        return make_mask(self.postings, self.live if within is None else within, where) if where.needs_mask else within

    def search(self, query: Query, mask: Ints | None, n: int, ceiling: int = FARTHEST) -> Hits:
        """The first n rows that pass the query's filter, whose mask is given, and are no farther than `ceiling`."""
        n = min(n, self.size)
        if n <= 0:
            return NO_HITS
        plan = self.gpu.plans(query.words[None], mask)[0] if self.gpu else make_plan(self.blocks, query.words)
        return select(self.blocks, plan, self.live if mask is None else mask, query, n, ceiling)

    def _is_live(self, positions: Ints) -> NDArray[np.bool_]:
        return np.asarray(self.live[positions >> 6] >> (positions & 63) & 1, np.bool_)


def all_live(rows: int) -> Ints:
    return bitmap(np.ones(rows, np.bool_))
