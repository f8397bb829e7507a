"""The GPU scan: a Triton kernel finds each block's least distance, and the CPU selects from the best blocks."""

import numpy as np
import torch
import triton
import triton.language as tl

from index.blocks import Blocks, block_count
from index.kernels.intrinsics import BLOCK
from index.kernels.scan_cpu import PLAN_SLACK
from index.rows import Bytes, Ints

_MOST = 255  # minima are bytes, and a block in which no row passes gets this
_UPLOAD = 2**22  # rows at a time


@triton.jit
def _popcount(x):  # type: ignore[no-untyped-def]
    """Shifts and masks: Triton's interpreter has no `popc`."""
    x = x - ((x >> 1) & 0x55555555)
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return (((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


@triton.jit(do_not_specialize=["blocks", "batch", "stride"])  # type: ignore[untyped-decorator]
def _block_minima(  # type: ignore[no-untyped-def]
    codes,  # uint32 [WORDS, blocks * BLOCK]
    queries,  # uint32 [batch, WORDS]
    mask,  # uint32 [blocks * BLOCK / 32]
    minima,  # uint8 [batch, stride]
    blocks,
    batch,
    stride,
    WORDS: tl.constexpr,
    MASKED: tl.constexpr,
    BLOCK: tl.constexpr,
    MOST: tl.constexpr,
):
    """One warp takes one block, and keeps its codes in registers for all the queries."""
    block = tl.program_id(0).to(tl.int64)
    row = tl.arange(0, BLOCK)
    words = ()
    for word in tl.static_range(WORDS):
        words += (tl.load(codes + (blocks.to(tl.int64) * word + block) * BLOCK + row),)  # type: ignore[assignment]
    handicap = tl.zeros((BLOCK,), tl.int32)
    if MASKED:
        handicap = (~tl.load(mask + block * (BLOCK // 32) + (row >> 5)) >> (row & 31) & 1) * MOST
    for query in range(batch):
        distance = handicap
        for word in tl.static_range(WORDS):
            distance += _popcount((words[word] ^ tl.load(queries + query * WORDS + word)).to(tl.uint32)).to(tl.int32)
        tl.store(minima + query * stride + block, tl.minimum(tl.min(distance), MOST).to(tl.uint8))


class GpuScan:
    """A segment's codes in a GPU's memory."""

    def __init__(self, blocks: Blocks, device: str) -> None:
        if triton.knobs.runtime.interpret:
            device = "cpu"
        elif not torch.cuda.is_available():
            raise ValueError(f"the device {device!r} needs an NVIDIA GPU and a CUDA build of torch")
        self.device = device
        rows, code_bytes = blocks.codes.shape
        self._codes = torch.zeros((code_bytes // 4, block_count(rows) * BLOCK), dtype=torch.int32, device=device)
        for first in range(0, rows, _UPLOAD):
            words = self._upload(blocks.codes[first : first + _UPLOAD])
            self._codes[:, first : first + len(words)] = words.T

    def plans(self, queries: Ints, mask: Ints | None) -> Bytes:
        """A plan for each of [batch, words]: a block's least distance is both its rank and its floor.

        With no mask, removed rows and the last block's filling count too. The minima are still floors.
        """
        count = self._codes.shape[1] // BLOCK
        minima = torch.empty((len(queries), 1, count + PLAN_SLACK), dtype=torch.uint8, device=self.device)
        with torch.cuda.device(minima.get_device()):
            _block_minima[(count,)](
                self._codes,
                self._upload(queries),
                self._codes if mask is None else self._upload(mask),
                minima,
                count,
                len(queries),
                minima.stride(0),
                WORDS=len(self._codes),
                MASKED=mask is not None,
                BLOCK=BLOCK,
                MOST=_MOST,
                num_warps=1,
            )
        return minima.cpu().numpy()

    def _upload(self, array: Bytes | Ints) -> torch.Tensor:
        return torch.from_numpy(array.copy().view(np.int32)).to(self.device)
