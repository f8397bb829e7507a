"""Groups more items than memory holds, by key."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from ehr.errors import NearcaseError

BUFFER = 1 << 28  # bytes
T = TypeVar("T")


class Groups(Generic[T]):
    """Past the buffer, items go to a nameless SQLite database. Its file is unlinked from the start, so that no patient
    data is left behind even by a crash."""

    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        self._buffer: dict[str, list[T]] = {}
        self._size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._database:
            self._database.close()
            if isinstance(error, sqlite3.OperationalError):
                raise NearcaseError("no_space", f"Sorting the export failed ({error}). Set TMPDIR to a larger folder.")

    def add(self, key: str, item: T, size: int = 0) -> None:
        """`size` is about how many bytes of memory the item takes."""
        self._buffer.setdefault(key, []).append(item)
        self._size += size + 200
        if self._size > BUFFER:
            self._flush()

    def _flush(self) -> None:
        if not self._database:
            self._database = sqlite3.connect("", check_same_thread=False)
            self._database.executescript(
                """PRAGMA journal_mode = OFF; PRAGMA page_size = 16384; PRAGMA cache_size = -32768;
                CREATE TABLE runs (key TEXT, items BLOB); CREATE INDEX by_key ON runs (key);"""
            )
        runs = ((key, pickle.dumps(items, pickle.HIGHEST_PROTOCOL)) for key, items in self._buffer.items())
        self._database.executemany("INSERT INTO runs VALUES (?, ?)", runs)
        self._buffer, self._size = {}, 0

    def get(self, key: str) -> list[T]:
        if not self._database:
            return self._buffer.get(key, [])
        runs = self._database.execute("SELECT items FROM runs WHERE key = ? ORDER BY rowid", (key,))
        return [item for (run,) in runs for item in pickle.loads(run)] + self._buffer.get(key, [])

    def __iter__(self) -> Iterator[tuple[str, list[T]]]:
        """Each key with its items, in the order in which the keys first came."""
        if not self._database:
            yield from self._buffer.items()
            return
        self._flush()
        for (key,) in self._database.execute("SELECT key FROM runs GROUP BY key ORDER BY min(rowid)"):
            yield key, self.get(key)
