"""What the index knows of an encounter besides its encoding: the hashes and numbers that filters test."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from app.store.hashing import stable_key
from app.store.models import Shape
from ehr.encounter import CODE_FIELDS, Record, timestamp

if TYPE_CHECKING:
    from index.rows import Rows

AGE, START = 0, 1  # the columns of `Rows.values`
VALUES = 2
_HEAD = 4  # words before the terms: tie, patient, age, start


@lru_cache(1 << 17)
def term(*parts: str) -> int:
    return stable_key("\0".join(parts))


def pack(record: Record) -> bytes:
    """Terms hold the codes as stored, not their ancestors, so that a new terminology leaves them true."""
    terms = [term(field, code) for field in CODE_FIELDS for code in record.get(field, ())]
    terms += [term("tags", name, value) for name, value in record.get("tags", {}).items()]
    if "sex" in record:
        terms.append(term("sex", record["sex"]))
    start = timestamp(record["start"]) if "start" in record else math.nan
    ids = stable_key(record["encounter_id"]), stable_key(record["patient_id"])
    return struct.pack(f"<qqdd{len(terms)}q", *ids, record.get("age", math.nan), start, *terms)


def unpack(encoded: Sequence[tuple[int, bytes, bytes]], shape: Shape) -> "Rows":
    """The index's rows, from each one's id, attributes and encoding."""
    from index.rows import Rows

    ids, attributes, encodings = zip(*encoded, strict=True) if encoded else ((), (), ())
    words = np.frombuffer(b"".join(attributes), "<i8")
    lengths = np.fromiter(map(len, attributes), np.int64, len(ids)) // 8
    heads = (lengths.cumsum() - lengths)[:, None] + np.arange(_HEAD)
    both = np.frombuffer(b"".join(encodings), np.uint8).reshape(len(ids), sum(shape))
    return Rows(
        ids=np.array(ids, np.int64),
        ties=words[heads[:, 0]],
        groups=words[heads[:, 1]],
        codes=both[:, : shape.code_bytes].copy(),
        vectors=both[:, shape.code_bytes :].copy(),
        values=words[heads[:, 2:]].view("<f8"),
        terms=np.delete(words, heads.ravel()),
        offsets=np.concatenate([[0], (lengths - _HEAD).cumsum()]),
    )
