"""What the CPU's and the GPU's scan benchmarks share: their rows, and the race against a peer."""

import time
from collections.abc import Callable

import numpy as np

from index.rows import Rows

TOP = 1_000
BATCH = 64
SECONDS = 1.0  # for one timing, after which it takes no more queries

Search = Callable[[np.ndarray], np.ndarray]  # from one query, or a batch, to sorted distances


def timed(search: Search, queries: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """The mean milliseconds, and the answers. No query is asked twice."""
    search(queries[-1])
    answers, start = [], time.perf_counter()
    for query in queries[:-1]:
        answers.append(search(query))
        if (spent := time.perf_counter() - start) > SECONDS:
            break
    return 1000 * spent / len(answers), answers


def race(ours: Search, peer: Search, queries: np.ndarray, exact: bool = True) -> str:
    our_time, our_answers = timed(ours, queries)
    peer_time, peer_answers = timed(peer, queries)
    if exact and not all(map(np.array_equal, our_answers, peer_answers)):
        raise SystemExit("The peer found other distances")
    times = (np.format_float_positional(ms, 3, fractional=False, trim="-") for ms in (our_time, peer_time))
    return f"{peer_time / our_time:.1f}x ({' against '.join(times)} ms)"


def plain_rows(codes: np.ndarray, terms: np.ndarray | None = None) -> Rows:
    """Rows of one term each, with no vectors, since the peers return none."""
    size = len(codes)
    ids, ties = np.arange(size), np.random.default_rng(0).integers(-(2**63), 2**63, size)
    terms, ones = np.zeros_like(ids) if terms is None else terms, np.ones_like(ids)
    return Rows(ids, ties, ids // 2, codes, np.zeros((size, 1)), terms, ones, np.empty(0, np.uint8), 0 * ones)


def random_codes(count: int, bits: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (count, bits // 8), np.uint8)
