"""An encoding: the bytes that the store keeps of an encounter for one model, which are its whole row of the index.

In 8-byte words: the hashes of the encounter's and the patient's ids, the values, the number of terms, the hash code,
the terms, and the vector.
"""

import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from app.indexing import attributes
from app.store.hashing import stable_key
from ehr.encounter import Record
from ehr.history import History

if TYPE_CHECKING:
    from index.rows import Rows
    from model.retrieval.retriever import Retriever

_TIE, _GROUP, _VALUES = 0, 1, 2
_TERM_COUNT = _VALUES + attributes.VALUES
_CODE = _TERM_COUNT + 1


class NotEncoded(Exception):
    """A stored encounter has no encoding, as is so after an upgrade."""


def encode(retriever: "Retriever | None", records: Sequence[Record], histories: Sequence[History]) -> list[bytes]:
    if not retriever or not records:
        return []
    head, encodings = f"<qq{attributes.VALUES}dq{8 * _words(retriever.bits // 8)}s", []
    for record, history, code, vector, terms in zip(
        records, histories, *retriever.encode(records, histories), strict=True
    ):
        terms += attributes.terms_of(record, history)
        ids = stable_key(record["encounter_id"]), stable_key(record["patient_id"])
        row = struct.pack(
            f"{head}{len(terms)}q", *ids, *attributes.values_of(record), len(terms), code.tobytes(), *terms
        )
        encodings.append(row + vector)
    return encodings


def decode(encoded: Sequence[tuple[int, bytes | None]], code_bytes: int) -> "Rows":
    """The index's rows, from each one's id and encoding."""
    from index.rows import Rows

    ids, encodings = [row for row, _ in encoded], [encoding for _, encoding in encoded if encoding]
    if len(encodings) < len(ids):
        raise NotEncoded
    words = np.frombuffer(b"".join(encodings), "<i8")
    lengths, head = np.fromiter(map(len, encodings), np.int64, len(ids)) // 8, _CODE + _words(code_bytes)
    heads = words[(lengths.cumsum() - lengths)[:, None] + np.arange(head)]
    term_counts = heads[:, _TERM_COUNT].copy()
    vector_words = lengths - head - term_counts
    sizes = np.stack([np.full(len(ids), head), term_counts, vector_words], axis=1)
    section = np.tile(np.arange(3, dtype=np.uint8), len(ids)).repeat(sizes.ravel())
    return Rows(
        ids=np.array(ids, np.int64),
        ties=heads[:, _TIE].copy(),
        groups=heads[:, _GROUP].copy(),
        codes=heads[:, _CODE:].copy().view(np.uint8)[:, :code_bytes].copy(),
        values=heads[:, _VALUES:_TERM_COUNT].copy().view("<f8"),
        terms=words[section == 1],
        term_counts=term_counts,
        vectors=words[section == 2].view(np.uint8),
        vector_sizes=8 * vector_words,
    )


def _words(size: int) -> int:
    return -(-size // 8)
