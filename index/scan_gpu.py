"""The GPU scan: a Triton kernel finds each block's least distance, and the CPU selects from the best blocks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from index.blocks import Blocks, block_count
from index.machine import BLOCK
from index.query import Query
from index.rows import Hits, Ints
from index.scan_cpu import empty_plan
from index.selection import select

_MOST = 255  # minima are bytes, and a block in which no row passes gets this
_TILE = 8  # blocks for each program
_UPLOAD = 2**22  # rows at a time


@triton.jit
def _popcount(x):  # type: ignore[no-untyped-def]
    """Shifts and masks: Triton's interpreter has no `popc`."""
    x = x - ((x >> 1) & 0x55555555)
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return (((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


@triton.jit(do_not_specialize=["blocks", "batch"])  # type: ignore[untyped-decorator]
def _block_minima(  # type: ignore[no-untyped-def]
    codes,  # uint32 [WORDS, blocks * BLOCK]
    queries,  # uint32 [batch, WORDS]
    mask,  # uint32 [blocks * BLOCK / 32]
    minima,  # uint8 [batch, blocks]
    blocks,
    batch,
    WORDS: tl.constexpr,
    MASKED: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
    MOST: tl.constexpr,
):
    # Neighbouring programs take one tile for different queries, so a batch reads the codes from memory once.
    program = tl.program_id(0).to(tl.int64)
    query = program % batch
    block = program // batch * TILE + tl.arange(0, TILE)
    position = block[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = block[:, None] < blocks
    distance = tl.zeros((TILE, BLOCK), tl.uint32)
    for word in tl.static_range(WORDS):
        code = tl.load(codes + blocks.to(tl.int64) * (word * BLOCK) + position, inside, 0)
        distance += _popcount((code ^ tl.load(queries + query * WORDS + word)).to(tl.uint32))
    least = distance.to(tl.int32)
    if MASKED:
        passing = (tl.load(mask + (position >> 5), inside, 0) >> (position & 31).to(tl.int32)) & 1
        least = tl.where(passing != 0, least, MOST)
    tl.store(minima + query * blocks + block, tl.minimum(tl.min(least, 1), MOST).to(tl.uint8), block < blocks)


class GpuScan:
    """A segment's codes in a GPU's memory."""

    def __init__(self, blocks: Blocks, device: str) -> None:
        if triton.knobs.runtime.interpret:
            device = "cpu"
        elif not torch.cuda.is_available():
            raise ValueError(f"the device {device!r} needs an NVIDIA GPU and a CUDA build of torch")
        self._blocks = blocks
        rows, code_bytes = blocks.codes.shape
        self._codes = torch.zeros((code_bytes // 4, block_count(rows) * BLOCK), dtype=torch.int32, device=device)
        for first in range(0, rows, _UPLOAD):
            words = self._upload(blocks.codes[first : first + _UPLOAD])
            self._codes[:, first : first + len(words)] = words.T

    def minima(self, words: Ints, mask: Ints | None) -> torch.Tensor:
        """[queries, blocks]: floors under the distances of the mask's rows, exact but for a last block with no mask."""
        count = self._codes.shape[1] // BLOCK
        minima = torch.empty((len(words), count), dtype=torch.uint8, device=self._codes.device)
        with torch.cuda.device(minima.get_device()):
            _block_minima[(triton.cdiv(count, _TILE) * len(words),)](
                self._codes,
                self._upload(words),
                self._codes if mask is None else self._upload(mask),
                minima,
                count,
                len(words),
                WORDS=len(self._codes),
                MASKED=mask is not None,
                TILE=_TILE,
                BLOCK=BLOCK,
                MOST=_MOST,
            )
        return minima

    def search(self, queries: Sequence[Query], mask: Ints, n: int, ceiling: int) -> list[Hits]:
        """The first n rows for each of some queries that share a filter."""
        # With no filter the mask only lacks removed rows. Minima that count those are still floors, so it stays here.
        minima = self.minima(np.stack([query.words for query in queries]), None if queries[0].sets is None else mask)
        plan, found = empty_plan(self._blocks), []
        for query, floors in zip(queries, minima.cpu().numpy(), strict=True):
            plan[:, : len(floors)] = floors
            found.append(select(self._blocks, plan, mask, query, n, ceiling))
        return found

    def _upload(self, array: Any) -> torch.Tensor:
        return torch.from_numpy(array.copy().view(np.int32)).to(self._codes.device)
