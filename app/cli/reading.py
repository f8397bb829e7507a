"""The options with which `load`, `convert` and `evaluate` read files."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ehr.readers.source import ReadOptions


class Format(StrEnum):
    jsonl = "jsonl"
    table = "table"
    fhir = "fhir"
    omop = "omop"
    mimic = "mimic"
    meds = "meds"


Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.")]
Inputs = Annotated[
    list[str] | None, typer.Argument(metavar="PATH...", help="Files, folders, or the URL of an OMOP database.")
]
Schema = Annotated[str | None, typer.Option(metavar="NAME", help="The schema of an OMOP database.")]
AsOf = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The day up to which the encounters are complete."),
]
From = Annotated[Format | None, typer.Option("--from", help="The format, where the path does not show it.")]
Mapping = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file that says what a table's columns are.")]
IdPrefix = Annotated[str, typer.Option(metavar="TEXT", help="Put before every id, to keep one source's apart.")]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="Count bad rows and go on, instead of stopping.")]
Window = Annotated[str, typer.Option(metavar="HOURS|all", help="Take drugs and results from these first hours.")]
IdentifierSystem = Annotated[
    str | None, typer.Option(metavar="URI", help="FHIR: take patient ids from this identifier system.")
]


def read_options(
    source: Format | None,
    mapping: Path | None,
    prefix: str,
    skip: bool,
    window: str,
    identifier_system: str | None,
    schema: str | None = None,
    as_of: datetime | None = None,
) -> "ReadOptions":
    from ehr.readers.source import ReadOptions

    try:
        hours = None if window.lower() == "all" else float(window.lower().removesuffix("h"))
    except ValueError:
        raise typer.BadParameter("Give a number of hours, or `all`.", param_hint="--window") from None
    day = as_of.date().isoformat() if as_of else None
    return ReadOptions(source.value if source else None, mapping, prefix, skip, hours, identifier_system, schema, day)
