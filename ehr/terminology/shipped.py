"""The tables in `data/`, each read when it is first needed."""

import gzip
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from importlib.resources import files


class Table:
    """Sorted lines of tab-separated cells, found by their first cell. Lines are split on demand, so loading is fast."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def get(self, key: str) -> list[str] | None:
        """The cells after the key."""
        return next((row[1:] for row in self.between(f"{key}\t", f"{key}\t")), None)

    def between(self, first: str, last: str) -> Iterator[list[str]]:
        """The rows from those that start with `first` to those that start with `last`."""
        start, end = bisect_left(self.lines, first), bisect_left(self.lines, f"{last}\U0010ffff")
        return (line.split("\t") for line in self.lines[start:end])

    def __iter__(self) -> Iterator[list[str]]:
        return (line.split("\t") for line in self.lines)


def text(name: str) -> str:
    content = (files("ehr.terminology") / "data" / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()


@cache
def table(name: str) -> Table:
    """A table that a script made."""
    return Table(text(f"{name}.tsv.gz").split("\n"))


def rows(name: str) -> list[list[str]]:
    """A table that is edited as text, with `|` between cells and `#` before comments."""
    lines = (line for line in text(f"{name}.txt").splitlines() if line.strip() and not line.startswith("#"))
    return [[cell.strip() for cell in line.split("|")] for line in lines]
