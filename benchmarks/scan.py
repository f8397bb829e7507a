"""Times the exact top 1,000 beside its peers, on one thread, and prints a Markdown table.

    python -m benchmarks.scan WORK [--sizes 1000000 10000000] [--bits 64 128] [--usearch-up-to 1000000]
    python -m benchmarks.scan WORK --device cuda --sizes 100000000

WORK is the folder of `benchmarks.speed`. The first run adds codes, snapshots and the peers' indexes to it, and
`--prepare` stops there. Every exact peer's distances are checked against ours as it is timed.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import faiss
import numpy as np

from benchmarks.racing import BATCH, TOP, Search, plain_rows, race, random_codes
from benchmarks.scan_codes import QUERIES, encoded
from benchmarks.speed.bench import Bench
from index.rows import Rows
from index.search import Index
from index.snapshot import DamagedSnapshot, Snapshot, write_snapshot
from index.where import Where

RECALL = 0.99
SHARES = {"50%": 0.5, "1%": 0.01, "0.01%": 0.0001}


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
    data = encoded(Bench(options.shared, options.work), bits, size)
    codes, queries, name = data["codes"], data["queries"], f"{bits}-{size}"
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
