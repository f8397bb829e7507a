"""Commands that move records and terminology in and out."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.reading import From, IdentifierSystem, IdPrefix, Mapping, Paths, SkipInvalid, Window, read_options

if TYPE_CHECKING:
    from app.service import Service
    from app.store.audit import Event
    from ehr.encounter import Record
    from ehr.readers.source import Summary

commands = typer.Typer()
terminology = typer.Typer(help="Add titles, parents and mappings of codes.", no_args_is_help=True)


def load_records(
    service: "Service", event: "Event", placed: "Iterable[tuple[Record, str]]", summary: "Summary", skip: bool
) -> str:
    """Stores the records under a progress bar, and gives a sentence on what it stored."""
    from app.cli.session import note_patients, progress_bar
    from app.ingest import ingest

    read = 0
    with progress_bar() as show:

        def staged(records: "Sequence[Record]") -> None:
            nonlocal read
            read += len(records)
            note_patients(service, event, (record["patient_id"] for record in records))
            show(f"Read {read:,} encounters", None)

        show("Reading", None)
        loaded = ingest.load(service, placed, summary.titles, staged, summary.leave_out if skip else None)
    return f"Added {loaded.added} and replaced {loaded.replaced} encounters."


@commands.command()
def load(
    paths: Paths,
    source: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
) -> None:
    """Store encounters from files: all of them, or none."""
    from app.cli.session import audited, say
    from ehr.readers.source import Summary, read

    options, summary = read_options(source, mapping, id_prefix, skip_invalid, window, identifier_system), Summary()
    with audited("load", ", ".join(map(str, paths))) as (service, event):
        placed = read(paths, options, summary, service.current_terminology())
        result = load_records(service, event, placed, summary, skip_invalid)
    say(*summary.lines())
    print(result)


@commands.command()
def convert(
    paths: Paths,
    source: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
) -> None:
    """Read files as `load` does, and print JSON Lines."""
    import orjson

    from app.cli.session import say
    from app.service import terminology_if_stored
    from app.settings import read_settings
    from ehr.readers.source import Summary, read

    options, summary = read_options(source, mapping, id_prefix, skip_invalid, window, identifier_system), Summary()
    for record, _ in read(paths, options, summary, terminology_if_stored(read_settings())):
        sys.stdout.buffer.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
    say(*summary.lines())


@commands.command()
def export() -> None:
    """Print all stored encounters as JSON Lines."""
    from app.cli.session import audited, note_patients
    from app.store import reading

    with audited("export") as (service, event), service.database.reading() as connection:
        for page in reading.everything(connection):
            note_patients(service, event, (patient_id for patient_id, _ in page))
            sys.stdout.buffer.write("".join(f"{text}\n" for _, text in page).encode())
        sys.stdout.flush()


@terminology.command("add")
def add_terminology(
    file: Annotated[Path, typer.Argument(help="A table of code, title, parent and maps_to, or an Athena folder.")],
) -> None:
    """Add a table of concepts. Filters and cohorts use it at once, and models from their next training."""
    from app.cli.session import audited
    from app.store import concepts
    from app.store.writing import BULK
    from ehr.readers.concepts import read_concepts

    with audited("terminology add", file) as (service, _), service.database.lock(BULK):
        count = concepts.add(service.database, read_concepts(file))
    print(f"Added {count} concepts.")
