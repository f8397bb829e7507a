"""Commands that answer many queries at once, into a file."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from app.cli.reading import From, IdentifierSystem, IdPrefix, Inputs, Mapping, Schema, SkipInvalid, Window, read_options

if TYPE_CHECKING:
    from app.query.batch.questions import Task
    from ehr.readers.source import ReadOptions

commands = typer.Typer()

Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Ends in .jsonl, .csv or .parquet.")]
Stored = Annotated[Path | None, typer.Option(metavar="FILE", help="Stored ids, one to a line, in place of PATH.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Processes. A large batch takes one for each core, up to 8.")]


def _json(name: str, text: str | None) -> Any:
    """An option's value, given as JSON or as the name of a file that holds it."""
    from ehr.encounter import parse_json
    from ehr.errors import NearcaseError
    from ehr.readers.files import open_text

    if text is None:
        return None
    try:
        if text.lstrip().startswith(("{", "[")):
            return parse_json(text)
        with open_text(Path(text)) as file:
            return parse_json(file.read())
    except NearcaseError as error:
        raise typer.BadParameter(f"Give JSON, or a file of it. {error}", param_hint=name) from None


def _days(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(day) for day in text.strip("[] ").split(",")]
    except ValueError:
        raise typer.BadParameter("Give whole days, such as 30,365.", param_hint="--horizons") from None


def _answer(
    task: "Task",
    paths: list[str] | None,
    stored: Path | None,
    output: Path,
    options: dict[str, Any],
    how_to_read: "ReadOptions",
    workers: int | None,
    history: bool = False,
) -> None:
    if bool(paths) == bool(stored):
        raise typer.BadParameter("Name files of encounters, or give --stored FILE, but not both.")

    from app.cli.session import audited, progress_bar, say
    from app.query.batch import questions, run
    from ehr.readers.reading import Reading
    from ehr.readers.source import Summary, inputs, read, shown

    given = [stored] if stored else inputs(paths or [])
    if output.resolve() in [path.resolve() for path in given if isinstance(path, Path)]:
        raise typer.BadParameter("The answers would overwrite the input.", param_hint="--output")
    summary = Summary()
    with audited(task, ", ".join(map(shown, given))) as (service, event), progress_bar() as show:
        job = run.job_for(service, task, options, output)
        reading = Reading(how_to_read, summary, service.current_terminology())
        if stored:
            asked = questions.about_stored(stored, questions.ID_OF[task], reading)
        else:
            each = questions.about_encounters_with_history if history else questions.about_encounters
            placed = read(given, how_to_read, summary, reading.terminology)
            asked = questions.about_patients(placed) if task == "predict" else each(placed)
        show("Answering", 0.0)
        totals = run.run(
            service, event, job, asked, output, workers, reading.reject, lambda n: show(f"Answered {n:,}", None)
        )
    say(*([f"Left out: {cause}: {n:,}" for cause, n in summary.left_out.items()] if stored else summary.lines()))
    say(*(f"Answers with the warning {code}: {n:,}" for code, n in totals.warnings.most_common()))
    if totals.empty:
        say(f"Answers that were empty, and so have no row: {totals.empty:,}")
    print(f"Wrote {totals.answered:,} answer{'s' * (totals.answered != 1)} to {output}.")


@commands.command()
def retrieve(
    output: Output,
    paths: Inputs = None,
    stored: Stored = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="Neighbours for each query.  [default: 10]")] = None,
    cohort: Annotated[int | None, typer.Option(help="Patients in the cohort of a JSON line.  [default: 50]")] = None,
    filter: Annotated[str | None, typer.Option(metavar="JSON|FILE", help="The request's `filter`.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="JSON|FILE", help="The request's `weights`.")] = None,
    horizons: Annotated[str | None, typer.Option(metavar="DAYS,...", help="For the cohort's follow-up.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Match on the files' earlier encounters too.")] = False,
    workers: Workers = None,
    source: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
    schema: Schema = None,
) -> None:
    """Find the similar patients of each encounter in files."""
    options = {"k": k, "cohort": cohort, "horizons": _days(horizons)}
    options |= {"filter": _json("--filter", filter), "weights": _json("--weights", weights)}
    how_to_read = read_options(source, mapping, id_prefix, skip_invalid, window, identifier_system, schema)
    _answer("retrieve", paths, stored, output, options, how_to_read, workers, history)


@commands.command()
def predict(
    output: Output,
    paths: Inputs = None,
    stored: Stored = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="Diagnoses at each level.  [default: 10]")] = None,
    system: Annotated[str | None, typer.Option(help="The code system to answer in, such as icd10cm.")] = None,
    workers: Workers = None,
    source: From = None,
    mapping: Mapping = None,
    id_prefix: IdPrefix = "",
    skip_invalid: SkipInvalid = False,
    window: Window = "24",
    identifier_system: IdentifierSystem = None,
    schema: Schema = None,
) -> None:
    """Predict the next diagnoses of each patient in files."""
    how_to_read = read_options(source, mapping, id_prefix, skip_invalid, window, identifier_system, schema)
    _answer("predict", paths, stored, output, {"k": k, "system": system}, how_to_read, workers)
