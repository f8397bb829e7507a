"""Commands that train, score, move and activate models."""

from datetime import date, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.reading import From, IdentifierSystem, IdPrefix, Mapping, SkipInvalid, Window, read_options

if TYPE_CHECKING:
    from app.service import Service
    from app.store.audit import Event
    from model.file import Model
    from model.retrieval.retriever import RetrieverSettings

commands = typer.Typer()
catalog = typer.Typer(help="List, move, activate and delete models.", no_args_is_help=True)
ModelId = Annotated[str, typer.Argument(metavar="ID")]


class Method(StrEnum):
    default = "default"
    gdhn = "gdhn"


class Labels(StrEnum):
    medications = "medications"
    diagnoses = "diagnoses"
    procedures = "procedures"


def switch_to(service: "Service", model_id: str, event: "Event") -> None:
    from app.cli.session import progress_bar, say
    from app.indexing import reindex

    with progress_bar() as show:
        reindex.activate(service, model_id, lambda share: show("Indexing", share), event)
    say(f"{model_id} is the active model.")


def _store(service: "Service", model: "Model", activate: bool, event: "Event") -> None:
    """Storing the model and switching to it are two changes, so each commits with an audit entry of its own."""
    from dataclasses import replace

    from app.cli.session import say
    from app.store import revisions
    from app.training.catalog import add

    event.model = model.id
    add(service, model, event)
    if activate or not revisions.current(service.database).model_id:
        switch_to(service, model.id, replace(event, action="nearcase models activate", target=None))
    else:
        say(f"To use it: nearcase models activate {model.id}")


def train_model(
    service: "Service", settings: "RetrieverSettings", test_after: date | None, activate: bool, event: "Event"
) -> None:
    """Notes the new model's id in `event`."""
    from rich.console import Console

    from app.cli.session import progress_bar
    from app.evaluation.summary import summary
    from app.training.sampling import sample
    from app.training.train import train

    records, terminology = sample(service)
    with progress_bar() as show:
        model = train(records, terminology, settings, test_after, show, service.settings.device)
    del records
    Console(stderr=True).print(summary(model.card))
    _store(service, model, activate, event)


@commands.command()
def train(
    method: Annotated[Method, typer.Option(help="gdhn is the method as published.")] = Method.default,
    bits: Annotated[int | None, typer.Option(help="The length of the hash code, a multiple of 8.")] = None,
    labels: Annotated[Labels, typer.Option(help="The field in which similar encounters agree.")] = Labels.medications,
    label_level: Annotated[int | None, typer.Option(min=1, max=5, help="The level at which labels count.")] = None,
    ignore_label: Annotated[
        list[str] | None, typer.Option(metavar="CODE", help="Leave out this label and those under it. May repeat.")
    ] = None,
    test_after: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="Hold out the patients seen after this day."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
    activate: Annotated[bool, typer.Option("--activate", help="Switch to it. The first model always is.")] = False,
) -> None:
    """Train the encoder and the predictor on the stored encounters, and print the model's id."""
    from app.cli.session import audited
    from ehr.terminology.codes import normalize
    from model.retrieval.retriever import RetrieverSettings

    try:
        ignored = tuple(map(normalize, ignore_label or ()))
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--ignore-label") from None
    settings = RetrieverSettings(
        method=method.value, bits=bits, labels=labels.value, label_level=label_level, ignore_labels=ignored, seed=seed
    )
    with audited("train") as (service, event):
        train_model(service, settings, test_after.date() if test_after else None, activate, event)
    print(event.model)


@commands.command()
def evaluate(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH...]", help="Other patients. Else those held out in training.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="ID", help="The active model, unless given.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Also write a full report.")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")] = False,
    source: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
) -> None:
    """Score a model beside the baselines."""
    import orjson
    from rich.console import Console

    from app.cli.session import audited, progress_bar
    from app.evaluation.evaluate import evaluate
    from app.evaluation.report import render
    from app.evaluation.summary import summary
    from app.training.sampling import sample
    from ehr.readers.source import Summary, read

    options = read_options(source, mapping, id_prefix, skip_invalid, window, identifier_system)
    if report and (report.is_dir() or not report.absolute().parent.is_dir()):
        raise typer.BadParameter("Expected a file in a folder that exists", param_hint="--report")
    read_summary = Summary()
    with audited("evaluate") as (service, event), progress_bar() as show:
        event.model = service.named_or_active(model)
        stored, terminology = sample(service, event.model)
        others = [record for record, _ in read(paths, options, read_summary, terminology)] if paths else None
        evaluation = evaluate(service.model(event.model), stored, others, terminology, show)
    if left_out := [f"{cause}: {count:,}." for cause, count in read_summary.left_out.most_common()]:
        detail = "Parts of the test files were left out."
        evaluation["warnings"].append({"code": "left_out", "detail": detail, "items": left_out})
    if json:
        print(orjson.dumps(evaluation).decode())
    else:
        Console().print(summary(evaluation))
    if report:
        report.write_text(render(evaluation), encoding="utf-8")


@catalog.command("list")
def list_models() -> None:
    """List the models, newest first."""
    from app.cli.session import audited, print_table
    from app.store import models

    with audited("models list") as (service, _):
        items = models.listing(service.database, limit=10_000)["items"]
    rows = ((m["id"], "active" if m["active"] else "", m["created"], m["card"].get("verdict", "")) for m in items)
    print_table(("Model", "State", "Created", "On held-out patients"), rows)


@catalog.command("export")
def export_model(model_id: ModelId, file: Path) -> None:
    """Write a model to a file."""
    from app.cli.session import audited
    from app.store import models
    from app.store.atomic import replacing

    with audited("models export", file) as (service, event), replacing(file) as out:
        event.model = model_id
        out.write(models.file(service.database, model_id))
    print(f"Wrote {file}.")


@catalog.command("import")
def import_model(file: Path) -> None:
    """Add a model from a file, under the same id, and print the id. The first model is activated at once."""
    from app.cli.session import audited
    from model.file import from_bytes

    with audited("models import", file) as (service, event):
        model = from_bytes(file.read_bytes())
        _store(service, model, False, event)
    print(model.id)


@catalog.command("activate")
def activate_model(model_id: ModelId) -> None:
    """Index the encounters with a model and switch to it. Naming the active model re-indexes."""
    from app.cli.session import audited

    with audited("models activate") as (service, event):
        event.model = model_id
        switch_to(service, model_id, event)
    print(model_id)


@catalog.command("delete")
def delete_model(model_id: ModelId) -> None:
    """Remove a model that is not active, with its encodings."""
    from app.cli.session import audited
    from app.training.catalog import remove

    with audited("models delete") as (service, event):
        event.model = model_id
        remove(service, model_id, event)
    print(f"Deleted {model_id}.")
