"""Commands that run the service and keep its data safe."""

import os
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()
Port = Annotated[int, typer.Option(min=1, max=65_535)]


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="0.0.0.0 listens on every interface.")] = "127.0.0.1",
    port: Port = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes. One for each core is the most that helps.")] = 1,
) -> None:
    """Answer queries over HTTP."""
    os.environ["OMP_NUM_THREADS"] = "1"  # each BLAS would start a thread for every core, in every worker, as it loads
    from app.api import server
    from app.cli.session import audited

    server.check_port(host, port)
    with audited("serve", f"{host}:{port}") as (service, _):
        settings = service.settings
    server.serve(settings, host, port, workers)


@commands.command()
def backup(file: Path) -> None:
    """Copy the embedded store to one file, while serving or not."""
    from app.cli.session import audited
    from app.store.atomic import check_target
    from app.store.backup import back_up

    check_target(file)
    with audited("backup", file) as (service, _):
        back_up(service.settings, service.store, file)
    print(f"Backed up to {file}.")


@commands.command()
def restore(
    file: Annotated[Path | None, typer.Argument(help="Leave it out for a store that is restored already.")] = None,
    erasures_from: Annotated[
        str | None,
        typer.Option(
            metavar="PLACE",
            help="The old home, a later backup, or the old database's URL. By default, the home that was backed up.",
        ),
    ] = None,
) -> None:
    """Restore a backup into an empty home, and apply the erasures and revocations that were made since."""
    from app.cli.session import audited, command_event, say
    from app.ingest import restoring
    from app.settings import read_settings

    if file:
        settings = read_settings()
        replayed = restoring.restore(settings, file, erasures_from, command_event("restore", file))
        print(f"Restored to {settings.home}.")
    elif erasures_from:
        with audited("restore") as (service, _):
            replayed = restoring.catch_up(service, erasures_from)
    else:
        raise typer.BadParameter("Name a backup, or give --erasures-from")
    counts = len(replayed.patients), len(replayed.encounters), len(replayed.keys), len(replayed.models)
    if not replayed.place:
        say(
            "Warning: there was no later audit trail, so no erasures or revocations were applied. Patients erased and "
            "keys revoked after this backup was made are back.",
            "With the old home or a later backup, run `nearcase restore --erasures-from PLACE` before you serve.",
        )
    elif any(counts):
        applied = "erased patients: {:,}, deleted encounters: {:,}, revoked keys: {:,}, deleted models: {:,}".format(
            *counts
        )
        say(f"Applied what {replayed.place} recorded after the backup: {applied}.")
    else:
        say(f"There was nothing to apply: {replayed.place} records no patient erased or key revoked since the backup.")
    if replayed.deactivated:
        say(
            f"The backup's active model, {replayed.deactivated}, was deleted later, so no model is active. "
            "Run `nearcase train`, or import or activate another model."
        )
    if replayed.entries:
        say(f"Later audit entries that were copied: {replayed.entries:,}.")
