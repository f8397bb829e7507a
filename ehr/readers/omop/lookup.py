"""An export's CONCEPT table. It can have ten million rows, so its texts wait in a temporary file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
import polars as pl

from ehr.readers.columnar import Export
from ehr.readers.omop.vocabulary import concept_code
from ehr.readers.reading import BadValue
from ehr.readers.rows import plain_id

FIRST_LOCAL = 2_000_000_000  # ids from here on are a site's own
_TEXTS = ("vocabulary_id", "concept_code", "concept_name", "concept_class_id")
_NATIONAL_ICD10 = {"ICD10GM", "ICD10CN", "CIM10", "KCD7"}
_QUESTIONS = re.compile(r"(?i)survey|question|observable|variable|redcap|^(loinc|ppi|uk biobank) |\? *$")


class Concept(NamedTuple):
    code: str
    title: str | None = None  # None where the export's vocabulary lacks it
    question: bool = False  # it asks something, and so says nothing without a value


def concept_id(text: str, column: str | None = None) -> int:
    """0 stands for no concept."""
    if text and not re.fullmatch(r"-?[0-9]{1,18}", text := plain_id(text, column)):
        raise BadValue(text, "is not a concept id", column)
    return int(text or 0)


class Concepts:
    def __init__(self, export: Export, file: IO[bytes]) -> None:
        ids, lengths = [np.empty(0, np.int64)], [np.zeros(1, np.uint32)]
        for rows in export.rows("concept", f"concept_id {' '.join(_TEXTS[:3])}; {_TEXTS[3]}"):
            rows.ids("concept_id", required=True)
            cells = pl.col(_TEXTS).cast(pl.String).fill_null("").str.replace_all("\x1f", " ", literal=True)
            frame = rows.frame.select(
                pl.col("concept_id").cast(pl.Int64, strict=False), text=pl.concat_str(cells, separator="\x1f")
            ).drop_nulls()
            file.write(frame["text"].str.join().item().encode())
            ids.append(frame["concept_id"].to_numpy())
            lengths.append(frame["text"].str.len_bytes().to_numpy())
        self._file, self._offsets = file, np.concatenate(lengths).cumsum(dtype=np.int64)
        self._ids = np.concatenate(ids)
        self._order = self._ids.argsort(kind="stable")
        self.get = lru_cache(1 << 17)(self._get)

    def _get(self, key: int) -> Concept | None:
        if not key:
            return None
        place = self._ids.searchsorted(key, sorter=self._order)
        if place == len(self._ids) or self._ids[row := self._order[place]] != key:
            return Concept(f"omop:{key}")
        self._file.seek(self._offsets[row])
        text = self._file.read(self._offsets[row + 1] - self._offsets[row]).decode()
        vocabulary, code, title, sort = (cell.strip() for cell in text.split("\x1f"))
        code = concept_code("ICD10" if vocabulary in _NATIONAL_ICD10 else vocabulary, code) or f"omop:{key}"
        return Concept(code, title or None, bool(_QUESTIONS.search(f"{vocabulary} {sort} {title[-1:]}")))


@contextmanager
def open_concepts(export: Export) -> Iterator[Concepts]:
    with TemporaryFile() as file:
        yield Concepts(export, file)
