"""The codes that the scan benchmark searches: those of the speed benchmark's store, and shorter ones of its vectors."""

import numpy as np
import torch

from app.indexing import attributes
from app.indexing.encoding import shape_of
from app.service import Service
from app.store import encodings, revisions
from benchmarks.speed.bench import Bench
from model.retrieval.default import POOL
from model.retrieval.hashing import HashSettings, train_hasher
from model.training import silent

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
    hasher = retriever.network.hasher
    if bits != retriever.bits:
        pool, constants = retriever.encode(list(bench.blended(POOL, seed=1)))[1], retriever.network.constants
        hasher = train_hasher(pool, constants, [0.0] * len(pool), bits, HashSettings(), 0, silent, "cpu")

    @torch.no_grad()
    def codes(vectors):
        return np.packbits(hasher(vectors).numpy() > 0, axis=1)

    parts = []
    with service.database.connected() as connection:
        for page in encodings.encoded(connection, now.model_id, encodings.written_by(now.revision)):
            parts.append(codes(attributes.unpack(page, shape_of(retriever)).vectors))
    queries = [query["encounter"] for query in bench.queries[::10][:QUERIES]]
    return {"codes": np.concatenate(parts), "queries": codes(retriever.encode(queries)[1])}
