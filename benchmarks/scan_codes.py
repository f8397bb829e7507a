"""The codes that the scan benchmark searches: those of the speed benchmark's store, or the first half of each."""

import numpy as np

from app.indexing.encoding import decode
from app.service import Service
from app.store import encodings, revisions
from benchmarks.speed.bench import Bench

QUERIES = 256


def encoded(bench: Bench, bits: int, size: int) -> dict[str, np.ndarray]:
    """`size` codes, and the codes of queries that are not stored."""
    path = bench.work / f"scan/codes-{bits}-{size}.npz"
    if not path.exists():
        np.savez(path.with_stem("unfinished"), **_read(bench, bits, size))
        path.with_stem("unfinished").rename(path)
    return dict(np.load(path))


def _read(bench: Bench, bits: int, size: int) -> dict[str, np.ndarray]:
    service = Service(bench.home(size))
    now = revisions.current(service.database)
    retriever = service.model(now.model_id).retriever
    with service.database.connected() as connection:
        pages = encodings.encoded(connection, now.model_id, encodings.written_by(now.revision))
        codes = np.concatenate([decode(page, retriever.bits // 8).codes[:, : bits // 8] for page in pages])
    queries = retriever.queries([query["encounter"] for query in bench.queries[::10][:QUERIES]])
    return {"codes": codes, "queries": np.array([query.code[: bits // 8] for query in queries])}
