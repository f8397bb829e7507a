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
    from app.store.backup import back_up

    with audited("backup", file) as (service, _):
        back_up(service.settings, service.store, file)
    print(f"Backed up to {file}.")


@commands.command()
def restore(file: Path) -> None:
    """Restore a backup into an empty home."""
    from app.cli.session import audited, say
    from app.settings import read_settings
    from app.store.backup import restore

    restore(read_settings(), file)
    with audited("restore", file) as (service, _):
        home = service.settings.home
    say("Warning: patients erased and keys revoked after this backup was made are back. Erase and revoke them again.")
    print(f"Restored to {home}.")
