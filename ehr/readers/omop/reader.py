"""The OMOP Common Data Model, 5.3 and 5.4, with or without its vocabulary tables."""

from collections.abc import Iterator

from ehr.readers.columnar import Export, from_files
from ehr.readers.exports import Tables
from ehr.readers.omop import events
from ehr.readers.omop.lookup import open_concepts
from ehr.readers.omop.people import read_people, read_periods
from ehr.readers.omop.visits import read_visits
from ehr.readers.reading import Reading
from ehr.timeline.as_of import Coverage
from ehr.timeline.facts import Unit
from ehr.timeline.rows import Table
from ehr.timeline.times import day_of

NEEDED = ("person", "visit_occurrence")
TABLES = (*NEEDED, *events.TABLES, "death", "observation_period", "concept", "concept_ancestor")


def read_cdm(export: Export) -> Iterator[Unit | Table]:
    coverage, stated = Coverage(), export.reading.options.as_of
    with open_concepts(export) as concepts:
        yield from read_visits(export, concepts, coverage)
        yield from read_people(export)
        yield from read_periods(export, day_of(stated).toordinal() if stated else coverage.as_of())
        yield from events.read_events(export, concepts)


def read_omop(tables: Tables, reading: Reading) -> Iterator[Unit | Table]:
    return read_cdm(from_files(tables, reading))
