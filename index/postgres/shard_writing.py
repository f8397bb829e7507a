"""Writes to the shards. Foreign tables allow no index and no bulk copy, so this connects to each shard itself."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise, starmap

import numpy as np
import psycopg

from index.postgres.libpq import CONNECTION
from index.postgres.shards import bit_string
from index.rows import Rows, offsets

Shards = Sequence[psycopg.Connection]


def columns(widths: tuple[int, int]) -> str:
    values = "".join(f", value{column} double precision" for column in range(widths[1]))
    keys = "id bigint, tie bigint, owner bigint, compaction bigint"
    return f"{keys}, code bit({8 * widths[0]}), vector bytea, terms bigint[]{values}"


@contextmanager
def connected(urls: Sequence[str]) -> Iterator[Shards]:
    with ExitStack() as stack:
        yield [stack.enter_context(psycopg.connect(url, autocommit=True, **CONNECTION)) for url in urls]  # type: ignore[arg-type]


def everywhere(shards: Shards, statement: str) -> None:
    with ThreadPoolExecutor(len(shards)) as pool:
        list(pool.map(lambda shard: shard.execute(statement), shards))


def _copy(shards: Shards, table: str, compaction: int, chunks: Iterable[Rows]) -> None:
    for rows in chunks:
        for number, shard in enumerate(shards):
            mine = rows.keep(rows.ids % len(shards) == number)
            keys = np.stack([mine.ids, mine.ties, mine.groups], axis=1).tolist()
            terms, vectors = list(map(str, mine.terms.tolist())), mine.vectors.tobytes()
            spans = (
                starmap(slice, pairwise(offsets(sizes).tolist())) for sizes in (mine.term_counts, mine.vector_sizes)
            )
            with shard.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for key, code, values, own, vector in zip(keys, mine.codes, mine.values.tolist(), *spans, strict=True):
                    known = (None if math.isnan(value) else value for value in values)
                    listed = f"{{{','.join(terms[own])}}}"
                    copy.write_row((*key, compaction, bit_string(code.tobytes()), vectors[vector], listed, *known))


def create(shards: Shards, table: str, widths: tuple[int, int], compaction: int, chunks: Iterable[Rows]) -> None:
    everywhere(shards, f"CREATE EXTENSION IF NOT EXISTS vector; CREATE TABLE {table} ({columns(widths)})")
    _copy(shards, table, compaction, chunks)


def index(shards: Shards, table: str) -> None:
    """Building these after the rows are in is faster than keeping them up."""
    indexes = ["btree (id)", "brin (compaction)", "gin (terms)", "hnsw (code bit_hamming_ops)"]
    everywhere(shards, "".join(f"CREATE INDEX ON {table} USING {index}; " for index in indexes) + f"ANALYZE {table}")


def apply_changes(
    shards: Shards, table: str, last: int, compaction: int, added: Iterable[Rows], removed: Sequence[int]
) -> None:
    """Clears what a crashed compaction left, and adds rows that searches ignore until this one is recorded."""
    everywhere(shards, f"DELETE FROM {table} WHERE compaction > {last}")
    _copy(shards, table, compaction, added)
    for shard in shards:
        shard.execute(f"DELETE FROM {table} WHERE id = ANY(%s::bigint[])", [list(removed)])
