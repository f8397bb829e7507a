"""The GPU's rows of the scan benchmark. The codes are random, since every GPU scan here reads them all."""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import faiss
import numpy as np
import torch

from benchmarks.racing import BATCH, TOP, plain_rows, race, random_codes
from index.kernels.scan_cpu import FARTHEST
from index.kernels.selection import select
from index.query import prepare
from index.segment import Segment

UPLOAD = 2**22
BATCHES = 32


def column(options: argparse.Namespace, bits: int, size: int) -> Iterator[tuple[str, Callable[[], str]]]:
    codes = random_codes(size, bits, 2)
    segment = Segment.of(plain_rows(codes)).on(options.device)
    pool = ThreadPoolExecutor()

    def plans(batch: np.ndarray) -> np.ndarray:
        return segment.gpu.plans(np.stack([prepare(code, bits // 8).words for code in batch]), None)

    def selected(code: np.ndarray, plan: np.ndarray) -> np.ndarray:
        query = prepare(code, bits // 8)
        return select(segment.blocks, plan, segment.live, query, TOP, FARTHEST).distances

    def search(batch: np.ndarray) -> list[np.ndarray]:
        return list((pool.map if len(batch) > 1 else map)(selected, batch, plans(batch)))

    def signs(some: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.unpackbits(some, axis=1)).to(segment.gpu.device).half() * 2 - 1

    matrix = torch.cat([signs(codes[first : first + UPLOAD]) for first in range(0, size, UPLOAD)])

    def product(batch: np.ndarray) -> np.ndarray:
        return ((bits - (signs(batch) @ matrix.T).topk(TOP).values) / 2).cpu().numpy()

    peers = {"An fp16 product with `topk`": product}
    if faiss.get_num_gpus():
        resources = faiss.StandardGpuResources()
        flat = faiss.GpuIndexBinaryFlat(resources, bits)
        flat.add(codes)
        peers["FAISS `GpuIndexBinaryFlat`"] = lambda batch: flat.search(batch, TOP)[0]
    for count in (1, BATCH):
        batches = random_codes(BATCHES * count, bits, 3).reshape(BATCHES, count, -1)
        for name, peer in peers.items():
            yield f"{name}, {count} at a time", partial(race, search, peer, batches)
        yield (
            f"The product, against our block minima alone, {count} at a time",
            partial(race, plans, product, batches, exact=False),
        )
