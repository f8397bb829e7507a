"""A model's card or its evaluation, for the terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from app.evaluation.comparison import BASELINES, Compared, figure
from app.evaluation.evaluate import Evaluation
from app.evaluation.events import EventReport
from ehr.errors import Notice


def summary(source: Mapping[str, Any]) -> Group:
    parts = _card(source) if "scores" in source else _evaluation(cast(Evaluation, source))
    skipped = (f"No scores for the {part}. {why}" for part, why in source["skipped"].items())
    notices: list[Notice] = source["notices" if "scores" in source else "warnings"]
    notes = [*skipped, *(" ".join(["Warning:", notice["detail"], *notice["items"][:10]]) for notice in notices)]
    return Group(*parts, *(_plain(note, "yellow") for note in notes), _plain(source["verdict"], "bold"))


def _plain(text: str, style: str = "") -> Text:
    """Names come from the records, so neither Rich's markup nor a terminal's escape codes may act in them."""
    return Text("".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text), style)


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _card(card: Mapping[str, Any]) -> Iterator[RenderableType]:
    train, held_out = card["data"]["train"], card["data"]["held_out"]
    yield Text(f"Trained on {train['patients']:,} patients, and scored on {held_out['patients']:,} that were held out.")
    for task, metrics in card["scores"].items():
        rows = ((name, figure(own["model"], own["interval"]), figure(own["baseline"])) for name, own in metrics.items())
        baseline = BASELINES["history" if task == "prediction" else "tfidf"].title
        yield _table((task.replace("_", " ").capitalize(), "Model (95% interval)", baseline), rows)
    for wanted, words in ((True, "Informative outcomes"), (False, "Outcomes that were not shown to be informative")):
        if names := [name for name, informative in card["informative"].items() if informative == wanted]:
            yield _plain(f"{words}: {', '.join(names)}.")


def _evaluation(evaluation: Evaluation) -> Iterator[RenderableType]:
    test = evaluation["data"]["test"]
    yield Text(f"{evaluation['model']} on {test['patients']:,} patients that it never saw, with 95% intervals.")
    if retrieval := evaluation["retrieval"]:
        yield _compared("Retrieval", retrieval["metrics"])
        yield _compared("Brief retrieval", retrieval["brief"])
        if retrieval["outcomes"]:
            yield _compared(f"Skill of cohorts of {retrieval['outcome_cohort']}", retrieval["outcomes"])
        if retrieval["events"]:
            yield _events(retrieval["events"])
    if prediction := evaluation["prediction"]:
        yield _compared("Prediction", prediction["metrics"])
        errors = ", ".join(f"{level} {own['error']:.3f}" for level, own in prediction["calibration"].items())
        yield Text(f"Expected calibration error: {errors}.")


def _events(events: Mapping[str, EventReport]) -> Table:
    rows = (
        [name, str(at["days"]), figure(at["skill"]["model"], at["skill"]["interval"])]
        + [figure(value) for value in (at["auc"], at["calibration_error"], at["bias"])]
        for name, own in events.items()
        for at in own["at"]
    )
    return _table(("Event", "Days", "Brier skill", "AUC", "Calibration error", "Bias"), rows)


def _compared(title: str, metrics: Mapping[str, Compared]) -> Table:
    # The overall figure's skill is 0 by definition.
    baselines = list(dict.fromkeys(name for own in metrics.values() for name in own["against"] if name != "overall"))
    rows = (
        [
            metric,
            figure(own["model"], own["interval"]),
            *(figure(own["against"][name]["value"], own["against"][name]["interval"]) for name in baselines),
        ]
        for metric, own in metrics.items()
    )
    return _table((title, "Model", *(BASELINES[name].title for name in baselines)), rows)
