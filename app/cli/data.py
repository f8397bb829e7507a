"""Commands that move records and terminology in and out."""

import sys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.reading import (
    AsOf,
    From,
    IdentifierSystem,
    IdPrefix,
    Inputs,
    Mapping,
    Schema,
    SkipInvalid,
    Window,
    read_options,
)

if TYPE_CHECKING:
    from app.ingest.load import LoadOptions
    from app.service import Service
    from app.store.audit import Event
    from ehr.readers.reading import Reading
    from ehr.readers.source import Statement

commands = typer.Typer()
terminology = typer.Typer(help="Add titles, parents and mappings of codes.", no_args_is_help=True)


class ExportFormat(StrEnum):
    jsonl = "jsonl"
    meds = "meds"


def load_statements(
    service: "Service",
    event: "Event",
    statements: "Iterable[tuple[str, Statement]]",
    reading: "Reading",
    options: "LoadOptions | None" = None,
) -> str:
    """Loads under a progress bar, and gives a sentence on what changed."""
    from app.cli.session import note_patients, progress_bar
    from app.ingest import load

    done = 0
    with progress_bar() as show:

        def staged(patient_ids: Sequence[str]) -> None:
            nonlocal done
            done += len(patient_ids)
            note_patients(service, event, patient_ids)
            show(f"Worked through {done:,} patients", None)

        show("Reading", None)
        added, changed, removed, unchanged = load.load(service, statements, reading, options, staged, event)
    return f"Added {added} and replaced {changed} encounters. Removed {removed}, and left {unchanged} unchanged."


def _stored_source(service: "Service", name: str | None) -> str:
    """The source that a load with no files is about."""
    from app.store import sources
    from ehr.errors import NearcaseError

    with service.database.connected() as connection:
        names = list(sources.read(connection))
    feeds = [it for it in names if it != sources.POSTED]
    if name in names or (name is None and len(feeds) == 1):
        return name or feeds[0]
    raise NearcaseError("not_found", f"Name one of the stored sources with --source: {', '.join(names) or 'none'}")


@commands.command()
def load(
    paths: Inputs = None,
    format: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Annotated[
        str | None,
        typer.Option(metavar="HOURS|all", help="Take drugs and results from these first hours. A new source has 24."),
    ] = None,
    identifier_system: IdentifierSystem = None,
    schema: Schema = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="The feed that this export continues.")] = None,
    as_of: AsOf = None,
    restore_erased: Annotated[bool, typer.Option("--restore-erased", help="Store what was erased, too.")] = False,
) -> None:
    """Store an export: all of it, or none. With no path, change a source's --window or --as-of."""
    from app.cli.session import audited, say
    from app.ingest.load import LoadOptions
    from ehr.readers.reading import Reading
    from ehr.readers.source import Summary, inputs, shown, statements

    if not paths and not (window or as_of):
        raise typer.BadParameter("Name the files or folders to load.", param_hint="PATH...")
    if source is not None and not (source.strip() and source.isprintable() and len(source) <= 100):
        raise typer.BadParameter("Give a name of 1 to 100 characters.", param_hint="--source")
    given, summary = inputs(paths or []), Summary()
    options = read_options(format, mapping, id_prefix, skip_invalid, window or "24", identifier_system, schema, as_of)
    with audited("load", ", ".join(map(shown, given)) or source) as (service, event):
        reading = Reading(options, summary, service.current_terminology())
        how = LoadOptions(source if given else _stored_source(service, source), window is not None, restore_erased)
        result = load_statements(service, event, statements(given, reading), reading, how)
    say(*summary.lines() if given else ())
    print(result)


@commands.command()
def convert(
    paths: Inputs,
    format: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
    schema: Schema = None,
    as_of: AsOf = None,
) -> None:
    """Read an export as `load` does into an empty store, and print its records as JSON Lines."""
    import orjson

    from app.cli.session import say
    from app.service import terminology_if_stored
    from app.settings import read_settings
    from ehr.readers.source import Summary, inputs, read

    options = read_options(format, mapping, id_prefix, skip_invalid, window, identifier_system, schema, as_of)
    summary = Summary()
    for record, _ in read(inputs(paths or []), options, summary, terminology_if_stored(read_settings())):
        sys.stdout.buffer.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
    say(*summary.lines())


@commands.command()
def export(
    folder: Annotated[Path | None, typer.Argument(help="The new folder, for --to meds.")] = None,
    to: Annotated[ExportFormat, typer.Option(help="JSON Lines, which are printed, or MEDS.")] = ExportFormat.jsonl,
    records_only: Annotated[bool, typer.Option("--records-only", help="Leave out the facts and erasures.")] = False,
) -> None:
    """Print the store as JSON Lines that `load` takes, or write its timeline as MEDS."""
    import orjson

    from app.cli.session import audited, note_patients
    from app.ingest import export

    if (to == ExportFormat.meds) != (folder is not None):
        raise typer.BadParameter("--to meds takes a folder. JSON Lines are printed, and take none.")
    with audited("export", folder) as (service, event), service.database.reading() as connection:
        if folder:
            count = export.to_meds(service, connection, folder, lambda ids: note_patients(service, event, ids))
            print(f"Wrote {count} patients.")
            return
        for page in export.lines(service.database, connection, timeline=not records_only):
            note_patients(service, event, (line["patient_id"] for line in page if "patient_id" in line))
            sys.stdout.buffer.write(b"".join(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in page))
        sys.stdout.flush()


@commands.command("sources")
def list_sources() -> None:
    """List the feeds that have been loaded."""
    from app.cli.session import audited, print_table
    from app.store import sources

    with audited("sources") as (service, _), service.database.connected() as connection:
        known = sources.read(connection).values()
    rows = [
        (it.name, it.id_prefix, f"{it.window_hours:g}" if it.window_hours else "all", str(it.coverage)) for it in known
    ]
    print_table(("Source", "Id prefix", "Window", "As of"), rows)


@terminology.command("add")
def add_terminology(
    file: Annotated[
        Path, typer.Argument(help="A table of code, title, parent and maps_to, an Athena folder, or the NDC Directory.")
    ],
) -> None:
    """Add a table of concepts. Filters and cohorts use it at once, and models from their next training."""
    from app.cli.session import audited
    from app.store import concepts
    from app.store.writing import BULK
    from ehr.readers.concepts import read_concepts

    with audited("terminology add", file) as (service, event), service.database.lock(BULK):
        count = concepts.add(service.database, read_concepts(file), event)
    print(f"Added {count} concepts.")
