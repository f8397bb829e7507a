"""The readers' entry point: `statements` gives the facts in some files, and `read` makes records of them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.formats import FORMATS, Statement, readers
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.readers.store_export import Carried
from ehr.terminology.trees import Terminology
from ehr.timeline.facts import Unit
from ehr.timeline.filing import Filing
from ehr.timeline.outcomes import STILL_OPEN, with_outcomes
from ehr.timeline.rows import Table
from ehr.timeline.sources import Source, count_waiting

__all__ = ["ReadOptions", "Statement", "Summary", "read"]


def inputs(texts: Iterable[str]) -> list[Path | str]:
    """A database's URL stays a text, and all else is a path."""
    return [text if re.match(r"[A-Za-z][\w+]+://", text) else Path(text) for text in texts]


def shown(path: Path | str) -> str:
    """A path for messages and the audit trail. A URL is shown without its password."""
    if isinstance(path, Path):
        return str(path)
    from ehr.readers.omop import database

    return database.shown(path)


def _databases(urls: Sequence[str], reading: Reading) -> Iterator[tuple[str, Iterable[Statement]]]:
    for url in urls:
        from ehr.readers.omop import database

        yield "omop", database.read_database(url, reading)


def statements(paths: Sequence[Path | str], reading: Reading) -> Iterator[tuple[str, Statement]]:
    """Pairs of a format's name and a statement that its reader emits. A `str` among the paths is a database's URL."""
    options = reading.options
    if options.format not in (None, *FORMATS):
        raise NearcaseError("invalid_input", f"Unknown format '{options.format}'. The formats: {', '.join(FORMATS)}.")
    if options.window_hours is not None and not 0 < options.window_hours < math.inf:
        raise NearcaseError("invalid_input", "The window is a number of hours above 0")
    files = [path for path in paths if isinstance(path, Path)]
    for path in files:
        if not (path.is_file() or path.is_dir()):
            cause = (
                "Not a file or folder. Save a pipe's output to a file." if path.exists() else "No such file or folder"
            )
            raise NearcaseError("unreadable_file", f"{path}: {cause}")
    reading.summary.terminology = reading.terminology
    found = False
    urls = [path for path in paths if isinstance(path, str)]
    if urls and options.format not in (None, "omop"):
        raise NearcaseError("invalid_input", "Only OMOP is read from a database")
    if options.schema and not urls:
        raise NearcaseError("invalid_input", "A schema belongs to a database's URL, and none was given")
    for format, emitted in chain(_databases(urls, reading), readers(files, replace(reading, named=frozenset(files)))):
        for statement in emitted:
            found = True
            yield format, statement
    if paths and not found:
        raise nothing_found(paths, reading.summary)


def nothing_found(paths: Sequence[Path | str], summary: Summary) -> NearcaseError:
    causes = "".join(f"\n  Left out: {cause}: {count:,}" for cause, count in summary.left_out.most_common(5))
    return NearcaseError("no_encounters", f"{', '.join(map(shown, paths[:5]))}: No encounters found{causes}")


def _made(source: Source, filing: Filing, reading: Reading) -> Iterator[tuple[Record, str]]:
    summary, as_of = reading.summary, source.coverage.as_of()
    for patient_id, filed in filing.patients():
        charts = [it.chart for it in filed]
        if patient_id is None:
            count_waiting(charts[0], summary.leave_out)
            continue
        made = list(source.records(patient_id, charts, filing.definition, summary.leave_out, reading.reject))
        settled = with_outcomes([record for record, _ in made], [as_of] * len(made))
        for (record, due), (_, place) in zip(settled, made, strict=True):
            summary.count(record)
            summary.leave_out(STILL_OPEN, due is not None)
            yield record, place
    for cause, count in filing.left_out.items():
        summary.leave_out(cause, count)


def read(
    paths: Sequence[Path | str], options: ReadOptions, summary: Summary, terminology: Terminology
) -> Iterator[tuple[Record, str]]:
    """Each validated record with its place, such as `stays.csv, line 12`, as an empty store would make them."""
    reading = Reading(options, summary, terminology)
    with ExitStack() as held:
        filings: dict[str, tuple[Source, Filing]] = {}
        for format, statement in statements(paths, reading):
            if isinstance(statement, Carried):
                yield from [(statement.record, statement.place)] if statement.record else ()
                continue
            if not isinstance(statement, Unit | Table):
                yield statement
                continue
            if format not in filings:
                source = Source(format, options.id_prefix, options.window_hours)
                source.state_as_of(options.as_of)
                filings[format] = source, held.enter_context(Filing())
            source, filing = filings[format]
            filing.add(statement)
            if isinstance(statement, Unit):
                source.note(statement, dates=not options.as_of)
        for source, filing in filings.values():
            yield from _made(source, filing, reading)
    if not summary.encounters:
        raise nothing_found(paths, summary)
