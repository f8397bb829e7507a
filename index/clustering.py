"""Orders codes so that the rows of a block lie close to its centre, which lets the scan skip most blocks."""

import faiss
import numpy as np

from index.blocks import distances, whole_words
from index.kernels.intrinsics import BLOCK
from index.rows import Bytes, Ints

_CLUSTER = 4 * BLOCK  # the rows in a cluster, on average
_BRANCHES = 512  # the most centres that one k-means finds
_SAMPLE = 256  # the rows that it is trained on, for each centre
_ITERATIONS = 15


def arrange(codes: Bytes, device: str) -> tuple[Ints, Bytes]:
    """The rows in their new order, and a centre for each block of them."""
    gpu = device != "cpu" and faiss.get_num_gpus() > 0
    # One thread: a rebuild runs beside queries, and OpenMP's pool does not survive a fork.
    threads = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        order, centres = _fill_blocks(whole_words(codes), gpu)
    finally:
        faiss.omp_set_num_threads(threads)
    return order, centres[:, : codes.shape[1]]


def _fill_blocks(codes: Bytes, gpu: bool) -> tuple[Ints, Bytes]:
    """Each cluster fills whole blocks from its centre outwards. The rows left over are clustered again."""
    orders, block_centres = [], []
    left = np.arange(len(codes))
    while len(left) >= BLOCK:
        some = codes.take(left, axis=0)
        labels, centres = _cluster(some, max(len(left) // _CLUSTER, 1), gpu)
        outwards = (labels << 9 | distances(some, centres.take(labels, axis=0))).argsort(kind="stable")
        sizes = np.bincount(labels, minlength=len(centres))
        rank = np.arange(len(left)) - (sizes.cumsum() - sizes).repeat(sizes)
        placed = rank < (sizes // BLOCK * BLOCK).repeat(sizes)
        orders.append(left[outwards[placed]])
        block_centres.append(centres.repeat(sizes // BLOCK, axis=0))
        left = left[outwards[~placed]]
    return np.concatenate([*orders, left]), np.concatenate([*block_centres, np.zeros_like(codes[left[:1]])])


def _cluster(codes: Bytes, count: int, gpu: bool) -> tuple[Ints, Bytes]:
    """Labels, and about `count` centres. Many centres are found in two or more levels."""
    if count <= _BRANCHES:
        return _k_means(codes, count, gpu)
    coarse, _ = _k_means(codes, min(2 * count // _BRANCHES, _BRANCHES), gpu)
    labels, centres, total = np.empty(len(codes), np.int64), [], 0
    for members in np.split(coarse.argsort(kind="stable"), np.bincount(coarse).cumsum()[:-1]):
        if len(members):
            # At most half, or copies of one code, which no centres can part, would be split for ever.
            share = min(max(count * len(members) // len(codes), 1), count // 2)
            fine, found = _cluster(codes.take(members, axis=0), share, gpu)
            labels[members] = total + fine
            centres.append(found)
            total += len(found)
    return labels, np.concatenate(centres)


def _k_means(codes: Bytes, count: int, gpu: bool) -> tuple[Ints, Bytes]:
    bits = 8 * codes.shape[1]
    sample = codes[np.random.default_rng(0).integers(len(codes), size=_SAMPLE * count)]
    means = faiss.Kmeans(bits, count, niter=_ITERATIONS, gpu=gpu)
    means.train(np.unpackbits(sample, axis=1).astype(np.float32))
    centres = np.packbits(np.asarray(means.centroids) > 0.5, axis=1)
    _, nearest = faiss.knn_hamming(codes, centres, 1)
    return nearest[:, 0], centres
