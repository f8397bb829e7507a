"""Groups more items than memory holds, by key."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import orjson

from ehr.errors import NearcaseError

BUFFER = 1 << 25  # bytes
_LONGEST_ALIAS_CHAIN = 4


class Spool:
    """Items are JSON values. SQLite keeps a nameless database in memory, and past its cache in a file that it has
    already unlinked, so that no patient data is left behind even by a crash."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA cache_size = -131072;
            CREATE TABLE runs (key TEXT, items BLOB); CREATE INDEX by_key ON runs (key);
            CREATE TABLE aliases (alias TEXT PRIMARY KEY, key TEXT) WITHOUT ROWID;"""
        )
        self._runs: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._size = 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise NearcaseError("no_space", f"Sorting the export failed ({error}). Set TMPDIR to a larger folder.")

    def add(self, key: str, item: object) -> None:
        data = orjson.dumps(item, tuple) + b","
        self._runs[key] += data
        self._size += len(data)
        if self._size > BUFFER:
            self._flush()

    def alias(self, alias: str, key: str) -> None:
        """Items that are added under `alias` belong to `key`. A key that is its own alias stays its own."""
        conflict = "REPLACE" if alias == key else "IGNORE"
        self._database.execute(f"INSERT OR {conflict} INTO aliases VALUES (?, ?)", (alias, key))

    def _flush(self) -> None:
        if self._runs:
            self._database.executemany("INSERT INTO runs VALUES (?, ?)", self._runs.items())
            self._runs.clear()
            self._size = 0

    def get(self, key: str) -> list[Any]:
        self._flush()
        runs = self._database.execute("SELECT items FROM runs WHERE key = ? ORDER BY rowid", (key,))
        return orjson.loads(b"[%b]" % b"".join(items for (items,) in runs)[:-1])  # type: ignore[no-any-return]

    def groups(self) -> Iterator[tuple[str, list[Any]]]:
        """Each key with its items, in the order in which the keys first came."""
        self._flush()
        for _ in range(_LONGEST_ALIAS_CHAIN):
            self._database.execute(
                "UPDATE runs SET key = aliases.key FROM aliases WHERE runs.key = alias AND alias != aliases.key"
            )
        for (key,) in self._database.execute("SELECT key FROM runs GROUP BY key ORDER BY min(rowid)"):
            yield key, self.get(key)
