"""The `nearcase` command. Each command imports what it needs when it runs, so that help comes at once."""

import gc
import os
import signal
import sys
from typing import Annotated

import typer

from app.cli import access, batch, cluster, data, demo, models, operate

cli = typer.Typer(
    name="nearcase",
    help="Similar patients and likely next diagnoses, from a hospital's own records. Start with `nearcase demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (demo.commands, data.commands, models.commands, batch.commands, operate.commands):
    cli.add_typer(commands)
cli.add_typer(access.keys, name="keys")
cli.add_typer(models.catalog, name="models")
cli.add_typer(data.terminology, name="terminology")
cli.add_typer(cluster.cluster, name="cluster")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("nearcase"))
        raise typer.Exit


@cli.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None: ...


def run() -> None:
    os.umask(0o077)
    # At its usual pace the garbage collector adds about a tenth to a command that imports torch, and finds nothing.
    gc.set_threshold(200_000)
    # Threads that spin while they wait make training several times slower when the cores have other work.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are deleted
    try:
        cli()
    except Exception as error:
        from ehr.errors import NearcaseError

        if not isinstance(error, NearcaseError | OSError):
            raise
        sys.exit(f"Error: {error}")
