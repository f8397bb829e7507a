"""Commands for an index that lives on PostgreSQL shards."""

from typing import Annotated

import typer

from app.cli.models import switch_to

cluster = typer.Typer(help="Keep the index on PostgreSQL shards, past one machine's memory.", no_args_is_help=True)


@cluster.command()
def init(shard: Annotated[list[str], typer.Option(metavar="URL", help="A database with pgvector. Repeat it.")]) -> None:
    """Attach these shards, in place of any others, and spread the index over them."""
    from app.cli.session import audited
    from app.indexing import sharding, snapshots
    from app.store import revisions
    from app.store.writing import BULK

    with audited("cluster init") as (service, event):
        with service.database.lock(BULK), snapshots.lock(service):
            sharding.attach(service, shard)
        if model_id := revisions.current(service.database).model_id:
            event.model = model_id
            switch_to(service, model_id)
    print(f"Attached {len(shard)} shards.")
