"""Commands for API keys."""

from enum import StrEnum
from typing import Annotated

import typer

keys = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
KeyName = Annotated[str, typer.Argument(help="The name under which the audit trail knows it.")]


class Scope(StrEnum):
    summary = "summary"
    query = "query"
    write = "write"
    admin = "admin"


@keys.command()
def create(
    name: KeyName,
    scope: Annotated[list[Scope], typer.Option(help="May repeat. query includes summary, and admin includes all.")],
    rate: Annotated[str | None, typer.Option(help="Such as 100/minute. There is no limit unless set.")] = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    from app.cli.session import audited
    from app.store import keys

    with audited("keys create", name) as (service, event):
        secret = keys.create(service.database, name, scope, rate, event)
    print(secret)


@keys.command("list")
def list_keys() -> None:
    """List the keys' names, scopes and rates."""
    from app.cli.session import audited, print_table
    from app.store import keys
    from app.store.paging import iso_time

    with audited("keys list") as (service, _):
        found = keys.listing(service.database)
    rows = (
        (k.name, k.scopes, k.rate or "", iso_time(k.created), iso_time(k.revoked) if k.revoked else "") for k in found
    )
    print_table(("Name", "Scopes", "Rate", "Created", "Revoked"), rows)


@keys.command()
def revoke(name: KeyName) -> None:
    """Revoke a key, at once and on every server."""
    from app.cli.session import audited
    from app.store import keys

    with audited("keys revoke", name) as (service, event):
        keys.revoke(service.database, name, event)
    print(f"Revoked {name}.")
