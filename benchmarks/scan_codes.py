"""The codes that the scan benchmark searches: the default model's, for blended encounters, kept in a folder."""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
import xxhash

from benchmarks.blend import blend, read

QUERIES = 256
CHUNK = 20_000


def term(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1


def encoded(shared: Path, cache: Path, bits: int, size: int) -> dict[str, np.ndarray]:
    """At least `size` codes with their ages and terms (sex and diagnoses), and the codes of unseen queries."""
    for path in cache.glob(f"codes-{bits}-*.npz"):
        if int(path.stem.split("-")[2]) >= size:
            return dict(np.load(path))
    made = _encode(shared / "data/namcs", bits, size)
    np.savez(cache / "unfinished.npz", **made)
    (cache / "unfinished.npz").rename(cache / f"codes-{bits}-{size}.npz")
    return made


def _encode(data: Path, bits: int, size: int) -> dict[str, np.ndarray]:
    from ehr.terminology import Terminology
    from model.retriever import RetrieverSettings, train_retriever

    real = read(data / "train.jsonl.gz")
    cut = len(real) * 9 // 10
    print(f"Training {bits} bits and encoding {size:,} encounters", file=sys.stderr)
    retriever = train_retriever(real[:cut], real[cut:], Terminology(), RetrieverSettings(bits=bits))
    terms = {text: term(text) for encounter in real for text in _facts(encounter)}
    columns = {"codes": [], "ages": [], "terms": [], "term_counts": []}
    records = blend(real, size, seed=0)
    while chunk := list(islice(records, CHUNK)):
        facts = [_facts(record) for record in chunk]
        columns["codes"].append(retriever.encode(chunk)[0])
        columns["ages"].append(np.array([record.get("age", np.nan) for record in chunk], np.float32))
        columns["terms"].append(np.array([terms[text] for texts in facts for text in texts], np.int64))
        columns["term_counts"].append(np.array([len(texts) for texts in facts], np.uint8))
    queries = list(blend(read(data / "test.jsonl.gz"), QUERIES, seed=1))
    made = {name: np.concatenate(parts) for name, parts in columns.items()}
    return made | {"queries": retriever.encode(queries)[0], "vocabulary": np.array(list(terms))}


def _facts(encounter: dict) -> list[str]:
    return [encounter.get("sex", "unknown"), *encounter.get("diagnoses", ())]
