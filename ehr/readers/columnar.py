"""An export whose large tables are read with Polars, from files or from a database."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from ehr.readers.batches import Batch, Columns, columns, file_batches
from ehr.readers.exports import Tables
from ehr.readers.reading import Reading
from ehr.readers.rows import Learnt, Rows
from ehr.timeline.rows import Table

TABLE_ROWS = 1_000_000


@dataclass(frozen=True)
class Export:
    name: str
    tables: Mapping[str, Callable[[Columns], Iterable[Batch]]]
    reading: Reading
    complete: bool = False  # it holds all that the source knows of each of its patients
    date_orders: set[str] = field(default_factory=set)

    def rows(self, table: str, names: str) -> Iterator[Rows]:
        """A table's batches, or none if the export lacks it. `columns` describes `names`."""
        wanted, learnt = columns(names), Learnt(self.date_orders, {})
        for batch in self.tables[table](wanted) if table in self.tables else ():
            if batch.frame.height:
                yield Rows(batch, wanted, self.reading, learnt)

    def facts(self, table: str, names: str, translate: Callable[[Rows], None]) -> Iterator[Table]:
        """A table of facts. `translate` gives each batch the columns of a `Table`."""
        frames: list[pl.DataFrame] = []
        for rows in self.rows(table, names):
            translate(rows)
            frames.append(rows.facts())
            if sum(frame.height for frame in frames) >= TABLE_ROWS:
                yield Table(table, pl.concat(frames, how="diagonal"), self.name)
                frames = []
        if frames:
            yield Table(table, pl.concat(frames, how="diagonal"), self.name)


def from_files(tables: Tables, reading: Reading) -> Export:
    folder = min(path.parent for paths in tables.values() for path in paths)
    sources = {name: partial(file_batches, paths, reading=reading) for name, paths in tables.items()}
    return Export(str(folder), sources, reading)
