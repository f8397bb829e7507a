from pathlib import Path
from typing import NamedTuple

import pytest

from ehr.readers.source import ReadOptions, Summary, read
from ehr.terminology.trees import Terminology


class Converted(NamedTuple):
    records: list
    summary: Summary

    @property
    def by_id(self):
        return {record["encounter_id"]: record for record in self.records}


@pytest.fixture(scope="session")
def convert():
    def convert(*paths, concepts=(), **options):
        summary = Summary()
        placed = read([Path(path) for path in paths], ReadOptions(**options), summary, Terminology(concepts))
        return Converted([record for record, _ in placed], summary)

    return convert


@pytest.fixture
def write(tmp_path):
    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write
