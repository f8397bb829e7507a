"""Commands for an index that lives on PostgreSQL shards."""

from typing import Annotated

import typer

from app.cli.models import switch_to

cluster = typer.Typer(help="Keep the index on PostgreSQL shards, past one machine's memory.", no_args_is_help=True)


@cluster.command()
def init(shard: Annotated[list[str], typer.Option(metavar="URL", help="A database with pgvector. Repeat it.")]) -> None:
    """Attach these shards, in place of any others, and spread the index over them."""
    from psycopg.conninfo import conninfo_to_dict

    from app.cli.session import audited, say
    from app.indexing import sharding, snapshots
    from app.store import revisions
    from app.store.attaching import PASSWORD_ADVICE, without_password
    from app.store.writing import BULK

    urls = list(map(without_password, shard))
    if any("password" in conninfo_to_dict(url) for url in shard):
        say(f"The password in a URL is not used. {PASSWORD_ADVICE}.")
    with audited("cluster init") as (service, event):
        with service.database.lock(BULK), snapshots.lock(service):
            sharding.attach(service, urls)
        if model_id := revisions.current(service.database).model_id:
            event.model = model_id
            switch_to(service, model_id, event)
    print(f"Attached {len(shard)} shards.")
