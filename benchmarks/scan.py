"""Times the exact top 200 beside its peers, on one thread, and prints a Markdown table.

    python -m benchmarks.scan WORK [--sizes 1000000 10000000] [--bits 64 128] [--usearch-up-to 1000000]
    python -m benchmarks.scan WORK --device cuda --sizes 100000000

WORK is the folder of `benchmarks.speed`. The first run adds codes, snapshots and the peers' indexes to it, and
`--prepare` stops there. Every exact peer's distances are checked against ours as it is timed.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import faiss
import numpy as np

from benchmarks.scan_codes import QUERIES, encoded
from benchmarks.speed.bench import Bench
from index.rows import Rows
from index.search import Index
from index.snapshot import DamagedSnapshot, Snapshot, write_snapshot
from index.where import Where

TOP = 200
BATCH = 64
RECALL = 0.99
SECONDS = 1.0  # for one timing, after which it takes no more queries
SHARES = {"50%": 0.5, "1%": 0.01, "0.01%": 0.0001}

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
    terms, vectors = np.zeros_like(ids) if terms is None else terms, np.empty((size, 0), np.uint8)
    return Rows(ids, ties, ids // 2, codes, vectors, np.zeros((size, 1)), terms, np.arange(size + 1))


def random_codes(count: int, bits: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (count, bits // 8), np.uint8)


def stored(folder: Path, rows: Callable[[], Rows]) -> Index:
    try:
        return Index(Snapshot.open(folder))
    except DamagedSnapshot:
        write_snapshot(folder, [rows()])
        return Index(Snapshot.open(folder))


def ours(index: Index, where: Where | None = None) -> Search:
    where = where or Where(not_group=-1)
    return lambda query: index.search(query, TOP, where).distances


def theirs(index: faiss.IndexBinary, parameters: faiss.SearchParameters | None = None) -> Search:
    def search(query: np.ndarray) -> np.ndarray:
        distances, ids = index.search(query[None], TOP, params=parameters)
        return distances[ids >= 0]

    return search


def flat_index(codes: np.ndarray) -> faiss.IndexBinaryFlat:
    flat = faiss.IndexBinaryFlat(8 * codes.shape[1])
    flat.add(codes)
    return flat


def ivf(path: Path, codes: np.ndarray) -> Callable[[int], Search]:
    """FAISS's inverted file, for a number of lists to probe."""
    if not path.exists():
        bits, lists = 8 * codes.shape[1], int(len(codes) ** 0.5)
        index = faiss.IndexBinaryIVF(faiss.IndexBinaryFlat(bits), bits, lists)
        index.train(codes[:: max(len(codes) // (50 * lists), 1)])
        index.add(codes)
        faiss.write_index_binary(index, str(path))
    index = faiss.read_index_binary(str(path))

    def probing(lists: int) -> Search:
        index.nprobe = min(lists, index.nlist)
        return theirs(index)

    return probing


def usearch(path: Path, codes: np.ndarray) -> Callable[[int], Search]:
    """USearch's graph, for a width of search beyond the top itself."""
    from usearch.index import Index as Graph

    graph = Graph(ndim=8 * codes.shape[1], metric="hamming", dtype="b1")
    if path.exists():
        graph.load(path)
    else:
        graph.add(np.arange(len(codes)), codes)
        graph.save(path)

    def expanding(effort: int) -> Search:
        graph.expansion_search = TOP + 16 * (effort - 1)
        return lambda query: graph.search(query, TOP, threads=1).distances

    return expanding


def race_inexact(exact: Search, peer_at: Callable[[int], Search], queries: np.ndarray) -> str:
    """Finds the peer's least effort for the recall on these very queries, and counts any tie with the last as a hit."""
    reaches = [exact(query)[-1] for query in queries]
    for effort in np.unique(np.geomspace(1, 512, 37).round().astype(int)).tolist():
        peer = peer_at(effort)
        recall = np.mean([(peer(query) <= reach).sum() / TOP for query, reach in zip(queries, reaches, strict=True)])
        if recall >= RECALL:
            break
    return race(exact, peer, queries, exact=False) + ("" if recall >= RECALL else f", at recall {recall:.3f}")


def column(options: argparse.Namespace, bits: int, size: int) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each row's title, and a function that measures it."""
    data = encoded(Bench(options.shared, options.work), bits, max(options.sizes))
    codes, queries, name = data["codes"][:size], data["queries"], f"{bits}-{size}"
    # Every row gets one term, at random, for the filters that pass a given share.
    chances = [*SHARES.values(), 1 - sum(SHARES.values())]
    shares = np.random.default_rng(1).choice(len(chances), size, p=chances)
    index, flat = stored(options.cache / f"real-{name}", lambda: plain_rows(codes, shares)), flat_index(codes)
    yield "FAISS `IndexBinaryFlat`", lambda: race(ours(index), theirs(flat), queries)
    for number, share in enumerate(SHARES):

        def filtered(number: int = number) -> str:
            bitmap = np.packbits(shares == number, bitorder="little")
            selector = faiss.IDSelectorBitmap(bitmap)
            peer = theirs(flat, faiss.SearchParameters(sel=selector))
            return race(ours(index, Where(any_of=((number,),))), peer, queries)

        yield f"FAISS with an `IDSelector` that passes {share}", filtered
    yield f"FAISS, batches of {BATCH}", lambda: _race_batches(index, flat, queries)

    noise, noise_queries = random_codes(size, bits, 2), random_codes(QUERIES, bits, 3)
    noise_index, noise_flat = stored(options.cache / f"random-{name}", lambda: plain_rows(noise)), flat_index(noise)
    yield "FAISS, random codes", lambda: race(ours(noise_index), theirs(noise_flat), noise_queries)
    yield f"FAISS, random codes, batches of {BATCH}", lambda: _race_batches(noise_index, noise_flat, noise_queries)

    if size <= options.ivf_up_to:
        lists = ivf(options.cache / f"ivf-{name}", codes)
        yield f"FAISS `IndexBinaryIVF` at recall {RECALL}", lambda: race_inexact(ours(index), lists, queries)
    if size <= options.usearch_up_to:
        graph = usearch(options.cache / f"usearch-{name}", codes)
        yield f"USearch at recall {RECALL}", lambda: race_inexact(ours(index), graph, queries)


def _race_batches(index: Index, flat: faiss.IndexBinaryFlat, queries: np.ndarray) -> str:
    one = ours(index)
    batches = queries.reshape(-1, BATCH, queries.shape[1])
    return race(lambda batch: [one(query) for query in batch], lambda batch: flat.search(batch, TOP)[0], batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=lambda path: Path(path).absolute())
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--sizes", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--bits", type=int, nargs="+", default=[64, 128])
    parser.add_argument("--ivf-up-to", type=int, default=10_000_000, metavar="SIZE")
    parser.add_argument("--usearch-up-to", type=int, default=1_000_000, metavar="SIZE")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--prepare", action="store_true", help="fill the cache and time nothing")
    options = parser.parse_args()
    options.cache = options.work / "scan"
    options.cache.mkdir(parents=True, exist_ok=True)
    faiss.omp_set_num_threads(1)
    measure = column
    if options.device == "cuda":
        from benchmarks.scan_cuda import column as measure

    headings, table = [], {}
    for bits in options.bits:
        for size in options.sizes:
            headings.append(f"{size:,} codes, {bits} bits")
            for title, cell in measure(options, bits, size):
                if not options.prepare:
                    table.setdefault(title, {})[headings[-1]] = cell()
    if table:
        print(f"| Times as fast as | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for title, cells in table.items():
        print(f"| {title} | {' | '.join(cells.get(heading, 'not run') for heading in headings)} |")


if __name__ == "__main__":
    main()
