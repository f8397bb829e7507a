"""One command from nothing to a running service."""

from collections import Counter
from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.operate import Port
from app.cli.reading import Mapping

if TYPE_CHECKING:
    from ehr.encounter import Record

commands = typer.Typer()
HOST, PATIENTS = "127.0.0.1", 2_000


def _example(records: list["Record"]) -> "Record":
    """A record whose diagnoses often occur together, so that it has close neighbours."""

    def pairs(record: "Record") -> Iterable[tuple[str, str]]:
        return combinations(sorted(record.get("diagnoses", [])[:10]), 2)

    counts = Counter(pair for record in records for pair in pairs(record))

    def merit(record: "Record") -> tuple[int, int]:
        return min(len(record.get("diagnoses", ())), 4), min(map(counts.__getitem__, pairs(record)), default=0)

    return max(records, key=merit)


def _invitation(address: str, key: str, example: "Record", synthetic: bool) -> str:
    import json
    import shlex
    from urllib.parse import urlencode

    query = shlex.quote(json.dumps({"encounter_id": example["encounter_id"], "k": 3}))
    return f"""
Nearcase is running at {address}{" on synthetic data: no patient in it is real" if synthetic else ""}.

  Open  {address}/#{urlencode({"key": key, "encounter": example["encounter_id"]})}
  API   {address}/docs
  Key   {key}

curl -s {address}/retrieve -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d {query}

Ctrl+C stops it, and deletes the demo's data."""


@commands.command()
def demo(
    data: Annotated[Path | None, typer.Option(metavar="PATH", help="Your own data instead of synthetic.")] = None,
    mapping: Mapping = None,
    port: Port = 8000,
) -> None:
    """Load, train and serve in a temporary home, and print how to try it."""
    from tempfile import TemporaryDirectory

    from app.api import server
    from app.cli.data import load_statements
    from app.cli.models import train_model
    from app.cli.session import audited, say
    from app.settings import read_settings
    from app.store import keys
    from app.store.reading import latest
    from ehr import synthetic
    from ehr.readers.reading import Reading
    from ehr.readers.source import ReadOptions, Summary, statements
    from ehr.terminology.trees import Terminology
    from model.retrieval.retriever import RetrieverSettings

    server.check_port(HOST, port)
    with TemporaryDirectory(prefix="nearcase-demo-") as home:
        settings = read_settings().model_copy(update={"home": Path(home), "database_url": None, "redis_url": None})
        with audited("demo", data, settings) as (service, event):
            reading = Reading(ReadOptions(mapping=mapping), Summary(), Terminology())
            if data:
                found = statements([data], reading)
            else:
                say(f"Making {PATIENTS:,} synthetic patients. None of them is real.")
                reading.summary.titles.update(synthetic.TITLES)
                found = (("jsonl", (record, "synthetic")) for record in synthetic.generate(PATIENTS))
            say(load_statements(service, event, found, reading))
            train_model(service, RetrieverSettings(), None, activate=True, event=event)
            key = keys.create(service.database, "demo", ["admin"])
            with service.database.connected() as connection:
                example = _example(latest(connection, 500))
        invitation = _invitation(f"http://{HOST}:{port}", key, example, synthetic=not data)
        server.serve(settings, HOST, port, workers=1, on_ready=lambda: print(invitation, flush=True))
