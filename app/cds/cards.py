"""Answers as CDS Hooks cards. A card holds summaries only: whoever sees it has not been let into the other records."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from typing_extensions import TypedDict

from app.query.schemas import CohortOutcome, Retrieved, Treatment
from ehr.encounter import Encounter
from ehr.errors import Notice
from model.prediction.predictor import Diagnosis, Prediction

MAX_SUMMARY = 139
MIN_PATIENTS = 10  # a summary of fewer is close to their records
MIN_COUNT = 5  # a treatment of fewer could single one of them out
ROWS = 6
PURPOSE = "Nearcase supports a clinician's judgement. It is not a certified medical device."
# The notices that make a card doubtful, with the words that its summary then starts with.
_DOUBTS = {
    "partial_prefetch": "From part of the chart.",
    "no_close_match": "No close match.",
    "unknown_system": "Latest diagnosis not understood.",
}
_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$@]|:(?=//)|(?<=www)\.", re.IGNORECASE)

Label = Callable[[str], str]


class Source(TypedDict):
    label: str


class Card(TypedDict):
    """`detail` is GitHub Flavored Markdown."""

    summary: str
    detail: str
    indicator: Literal["info"]
    source: Source


def _text(text: str) -> str:
    """Text that stays text, anywhere in a line of Markdown but at its start."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))


def _percent(share: float) -> str:
    rounded = round(share * 100)
    return "<1%" if share and not rounded else ">99%" if share < 1 and rounded == 100 else f"{rounded}%"


def _amount(value: float) -> str:
    return f"{value:,.1f}" if abs(value) >= 1 else f"{value:.2g}"


def _counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_text, cells))} |" for cells in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|---" * len(head) + "|", *lines]) if lines else ""


def _read(encounter: Encounter) -> str:
    facts: list[str] = [name for name in ("age", "sex") if name in encounter]
    facts.append(_counted(len(encounter.get("diagnoses", ())), "diagnosis", "diagnoses"))
    facts.append(_counted(len(encounter.get("procedures", ())), "procedure", "procedures"))
    facts.append(_counted(len(encounter.get("observations", ())), "result", "results"))
    return ", ".join(facts)


def _note(notice: Notice, label: Label) -> str:
    items = notice["items"]
    named = "; ".join(label(item) if re.match(r"[\w.-]+:\S", item) else item for item in items[:ROWS])
    rest = f"; and {len(items) - ROWS:,} more" if len(items) > ROWS else ""
    return "- " + _text(notice["detail"].removesuffix(".") + (f": {named}{rest}." if items else "."))


def _card(summary: str, parts: Iterable[str], notices: Sequence[Notice], model: str, label: Label) -> Card:
    codes = {notice["code"] for notice in notices}
    summary = " ".join([*(words for code, words in _DOUBTS.items() if code in codes), summary])
    doubts = "\n".join(_note(notice, label) for notice in notices if notice["code"] in _DOUBTS)
    notes = "\n".join(_note(notice, label) for notice in notices if notice["code"] not in _DOUBTS)
    return {
        "summary": textwrap.shorten(summary, MAX_SUMMARY, placeholder="…"),
        "detail": "\n\n".join(filter(None, [doubts, *parts, notes, f"{PURPOSE} Model {model}."])),
        "indicator": "info",
        "source": {"label": "Nearcase"},
    }


def _treatment_row(treatment: Treatment, label: Label) -> list[str]:
    low, high = map(_percent, treatment["interval"])
    return [
        label(treatment["code"]),
        f"{_percent(treatment['share'])} ({low} to {high})",
        _percent(treatment["overall"]),
    ]


def _outcome_row(outcome: CohortOutcome, label: Label) -> list[str]:
    shown = _percent if outcome["kind"] == "rate" else _amount
    interval = " to ".join(map(shown, outcome["interval"] or ()))
    name = label(outcome["name"]) + ("" if outcome["informative"] else " (not informative)")
    return [name, f"{shown(outcome['mean'])} ({interval}), of {outcome['n']}", shown(outcome["overall"])]


def similar_patients(answer: Retrieved, asked: Encounter, shared: Counter[str], label: Label) -> Card:
    """`shared` counts the cohort's patients who have each of this patient's findings."""
    cohort, notices = answer["cohort"], answer["warnings"]
    if not cohort or cohort["size"] < MIN_PATIENTS:
        why = f"A summary needs {MIN_PATIENTS} other patients, so that it reveals none of their records."
        return _card("Too few stored patients for a summary of similar ones", [why], notices, answer["model"], label)
    size = cohort["size"]
    treatments = [it for it in cohort["medications"] if it["count"] >= MIN_COUNT][:ROWS]
    outcomes = [it for it in cohort["outcomes"] if it["n"] >= MIN_PATIENTS]
    outcomes = sorted(outcomes, key=lambda it: not it["informative"])[:ROWS]
    common = [f"{label(code)} ({count})" for code, count in shared.most_common(ROWS) if count >= MIN_COUNT]
    summary = f"How the {size} nearest patients were treated, and how they did"
    # A drug in the headline reads as advice, so it stands there only for patients who share a diagnosis or procedure.
    close = all(notice["code"] != "no_close_match" for notice in notices)
    if (
        treatments
        and close
        and any(n > size / 2 for code, n in shared.items() if code not in asked.get("observations", ()))
    ):
        first = treatments[0]
        rates = f"{_percent(first['share'])} ({_percent(first['overall'])} overall)"
        summary = f"Of {size} similar patients, {rates} were given {label(first['code'])}"
    columns = ("Similar patients (95% interval)", "All encounters")
    parts = [
        f"The {size} most similar patients in this hospital's records. Read from the chart: {_read(asked)}.",
        f"**In common with this patient:** {_text('; '.join(common))}." if common else "",
        _table(("Treatment", *columns), (_treatment_row(it, label) for it in treatments)),
        _table(("Outcome", *columns), (_outcome_row(it, label) for it in outcomes)),
        "Not informative: in testing, similar patients foretold this no better than the overall figure did."
        if not all(it["informative"] for it in outcomes)
        else "",
        "This describes what happened. It is no estimate of a treatment's effect.",
    ]
    return _card(summary, parts, notices, answer["model"], label)


def next_diagnoses(answer: Prediction, model: str, history: Sequence[Encounter], label: Label) -> Card:
    """The answer is in order of degree, and the card leads with the chance, so it is in order of that."""
    ranked = sorted(answer["levels"]["category"], key=lambda it: -it["probability"])

    def table(title: str, recurring: bool) -> str:
        chosen: list[Diagnosis] = [it for it in ranked if it["in_history"] == recurring][:ROWS]
        rows = ([label(it["code"]), _percent(it["probability"]), f"{it['degree']:.2f}"] for it in chosen)
        return _table((title, "Chance", "Degree"), rows)

    first, basis = ranked[0], answer["basis"]
    kind = "recurring" if first["in_history"] else "new"
    summary = f"Likeliest diagnosis if there is another encounter ({_percent(first['probability'])}, {kind}): " + label(
        first["code"]
    )
    gap = "" if basis["median_gap_days"] is None else f", after a median of {basis['median_gap_days']:,.0f} days"
    encounters = _counted(len(history), "encounter", "encounters")
    parts = [
        "What the next encounter is likely to list, **if there is another encounter**. "
        f"In the training data {_percent(basis['returned'])} of encounters were followed by another{gap}.",
        table("New", recurring=False),
        table("Recurring", recurring=True),
        "Chance is how likely that encounter is to list the diagnosis. Degree is its share of the encounter, "
        "in which a principal diagnosis weighs most, and is no risk.",
        f"Read from the chart: {encounters}, the latest with {_read(history[-1])}.",
    ]
    return _card(summary, parts, answer["warnings"], model, label)
