"""FHIR R4 in files: Bundles, and the NDJSON of a bulk export."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ehr.readers.documents import documents
from ehr.readers.fhir.units import Resources
from ehr.readers.reading import Reading
from ehr.timeline.facts import Unit


def read_fhir(paths: Sequence[Path], reading: Reading) -> Iterator[Unit]:
    resources = Resources(reading)
    for path in paths:
        for document, place in documents(path, reading):
            yield from resources.units(document, place)
    resources.finish()
