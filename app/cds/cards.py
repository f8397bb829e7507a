"""Answers as CDS Hooks cards. A card holds summaries only, since its reader has not been let into other records."""

import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from app.cds.markdown import amount, counted, percent, table, text
from app.query.disclosure import MIN_COUNT
from app.query.noise import MIN_LEFT_OUT
from app.query.predict import Predicted
from app.query.summary_schemas import (
    Interval,
    Marks,
    SummaryCohort,
    SummaryEvent,
    SummaryMakeup,
    SummaryOutcome,
    SummaryTreatment,
)
from ehr.encounter import Encounter
from ehr.errors import Notice
from ehr.follow_up import DEATH

MAX_SUMMARY = 139
ROWS = 6
SMALLEST_COHORT = MIN_COUNT + MIN_LEFT_OUT
PURPOSE = "Nearcase supports a clinician's judgement. It is not a certified medical device."
# The warnings that make a card doubtful, with the words that its summary then starts with.
_DOUBTS = {
    "partial_prefetch": "From part of the chart.",
    "no_close_match": "No close match.",
    "unlike_cohort": "Cohort unlike this patient.",
    "unusual_age": "Untested at this age.",
    "confounded": "Chosen by treatment.",
    "unknown_system": "Latest diagnosis not understood.",
}
_UNLIKE = ("no_close_match", "unlike_cohort", "confounded")  # with any of these, the headline names no drug
_DEATHS = {
    "unknown": " (the living are followed only to their last visit, so the risk may be as low as the interval)",
    "last_contact": " (only deaths during care are known, so this is not true mortality)",
}
_UNPROVEN = (
    "**Not informative:** in testing, these predictions were not shown to beat both the commonest diagnoses "
    "and the patient's own history."
)
_FEW = f"fewer than {MIN_COUNT}"

Label = Callable[[str], str]


class Source(TypedDict):
    label: str


class Link(TypedDict):
    label: str
    url: str
    type: Literal["smart"]


class Card(TypedDict):
    """`detail` is GitHub Flavored Markdown."""

    summary: str
    detail: str
    indicator: Literal["info"]
    source: Source
    links: NotRequired[list[Link]]


def _read_from(history: Sequence[Encounter]) -> str:
    present = history[-1]
    facts: list[str] = [name for name in ("age", "sex") if name in present]
    facts.append(counted(len(present.get("diagnoses", ())), "diagnosis", "diagnoses"))
    facts.append(counted(len(present.get("procedures", ())), "procedure", "procedures"))
    facts.append(counted(len(present.get("observations", ())), "result", "results"))
    earlier = counted(len(history) - 1, "earlier encounter", "earlier encounters")
    return f"Read from the chart: {', '.join(facts)}, and {earlier}."


def _note(notice: Notice, label: Label) -> str:
    items = notice["items"]
    named = "; ".join(label(item) if re.match(r"[\w.-]+:\S", item) else item for item in items[:ROWS])
    rest = f"; and {len(items) - ROWS:,} more" if len(items) > ROWS else ""
    return "- " + text(notice["detail"].removesuffix(".") + (f": {named}{rest}." if items else "."))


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


def _figure(value: float | None, interval: Interval, marks: Marks, shown: Callable[[float], str] = percent) -> str:
    if value is None:
        return f"{_FEW} patients" if shown is percent else "too few patients"
    if marks.get("at_least"):
        return f"at least {shown(value)}"
    return shown(value) + (f" ({' to '.join(map(shown, interval))})" if interval else "")


def _treatment_row(treatment: SummaryTreatment, label: Label) -> list[str]:
    overall = _figure(treatment["overall"], None, {})
    return [label(treatment["code"]), _figure(treatment["share"], treatment["interval"], treatment), overall]


def _outcome_row(outcome: SummaryOutcome, label: Label) -> list[str]:
    shown = percent if outcome["kind"] == "rate" else amount
    name = label(outcome["name"]) + ("" if outcome["informative"] else " (not informative)")
    figure = _figure(outcome["mean"], outcome["interval"], outcome, shown)
    among = "" if outcome["mean"] is None else f", of {outcome['n']}"
    return [name, figure + among, _figure(outcome["overall"], None, {}, shown)]


def _who(makeup: SummaryMakeup, size: int, label: Label) -> str:
    def patients(count: int | None) -> str:
        return _FEW if count is None else f"at least {count}" if count >= size - MIN_COUNT else f"about {count}"

    age, people = (
        makeup["age"],
        [f"{patients(count)} {sex}" for sex, count in makeup["sex"].items() if sex != "unknown"],
    )
    if age["median"] is not None:
        middle = f" (half are {' to '.join(map(amount, age['quartiles']))})" if age["quartiles"] else ""
        people.insert(0, f"median age {amount(age['median'])}{middle}")
    # The diagnoses that few of them share are listed too, since that is where the cohort differs from this patient.
    diagnoses = [
        f"{label(it['code'])} ({patients(it['count'])}"
        + (f", and {patients(it['category_count'])} in its category)" if it["category_count"] != it["count"] else ")")
        for it in makeup["diagnoses"][:ROWS]
    ]
    lines = [("Who they are", ", ".join(people)), ("With this patient's diagnoses", "; ".join(diagnoses))]
    return "\n\n".join(f"**{title}:** {text(words)}." for title, words in lines if words)


def _event_words(event: SummaryEvent, label: Label) -> str:
    """At the last horizon that the cohort's follow-up reaches."""
    reached = [it for it in event["at"] if it["risk"] is not None or it.get("hidden")]
    if not reached:
        return ""
    last = reached[-1]
    overall = "" if last["overall"] is None else f", {percent(last['overall'])} overall"
    figure = _figure(last["risk"], last["interval"], last)
    doubt = "" if event["informative"] else " (not informative)"
    doubt += _DEATHS.get(event["censoring"], "") if event["name"] == DEATH else ""
    return f"{label(event['name'])} by {last['days']} days: {figure}{overall}{doubt}"


def _follow_up(cohort: SummaryCohort, label: Label) -> str:
    events, following = cohort["follow_up"]["events"][:ROWS], cohort["follow_up"]["next"]
    sentences = [_event_words(event, label) for event in events]
    if commonest := following["diagnoses"][:3]:
        named = "; ".join(f"{label(it['code'])} ({_figure(it['share'], None, it)})" for it in commonest)
        sentences.append(f"Among those who returned, the next encounter most often listed {named}")
    return f"**Follow-up:** {text('. '.join(filter(None, sentences)))}." if any(sentences) else ""


def _headline(cohort: SummaryCohort, notices: Sequence[Notice], label: Label) -> str:
    """A drug in the headline reads as advice, so it stands there only if most of the cohort share a diagnosis."""
    size = cohort["size"]
    alike = any((it["category_count"] or 0) > size / 2 for it in cohort["makeup"]["diagnoses"])
    if not (alike and cohort["medications"]) or any(it["code"] in _UNLIKE for it in notices):
        return f"How the {size} nearest comparable patients were treated, and how they did"
    first = cohort["medications"][0]
    overall = "" if first["overall"] is None else f" ({percent(first['overall'])} overall)"
    share = _figure(first["share"], None, first)
    return f"Of {size} similar patients, {share}{overall} were given {label(first['code'])}"


def similar_patients(
    cohort: SummaryCohort | None, notices: Sequence[Notice], model: str, history: Sequence[Encounter], label: Label
) -> Card:
    """`cohort` is None where too few patients are comparable."""
    if cohort is None:
        why = f"A summary needs {SMALLEST_COHORT} comparable patients, so that it reveals none of their records."
        return _card("Too few comparable patients for a summary", [why, _read_from(history)], notices, model, label)
    outcomes = sorted(cohort["outcomes"], key=lambda it: not it["informative"])[:ROWS]
    columns = ("Similar patients (95% interval)", "All encounters")
    parts = [
        f"The {cohort['size']} most similar comparable patients in this hospital's records. {_read_from(history)}",
        _who(cohort["makeup"], cohort["size"], label),
        table(("Treatment", *columns), (_treatment_row(it, label) for it in cohort["medications"][:ROWS])),
        table(("Outcome", *columns), (_outcome_row(it, label) for it in outcomes)),
        _follow_up(cohort, label),
    ]
    if any("(not informative)" in part for part in parts):
        parts.append("Not informative: in testing, similar patients foretold this no better than the overall figure.")
    parts.append(
        "This describes what happened, and is no estimate of a treatment's effect. "
        f"For privacy, figures are rounded, and leave out a few patients at random and treatments of {_FEW}."
    )
    return _card(_headline(cohort, notices, label), parts, notices, model, label)


def next_diagnoses(answer: Predicted, history: Sequence[Encounter], label: Label) -> Card:
    """The card leads with each diagnosis's chance, so it orders them by that, and not by degree."""
    ranked = sorted(answer["levels"]["category"], key=lambda it: -it["probability"])

    def listing(title: str, recurring: bool) -> str:
        chosen = [it for it in ranked if it["in_history"] == recurring][:ROWS]
        rows = ([label(it["code"]), percent(it["probability"]), f"{it['degree']:.2f}"] for it in chosen)
        return table((title, "Chance", "Degree"), rows)

    first, basis = ranked[0], answer["basis"]
    chance = f"{percent(first['probability'])}, {'recurring' if first['in_history'] else 'new'}"
    summary = f"Likeliest diagnosis if there is another encounter ({chance}): {label(first['code'])}"
    gap = "" if basis["median_gap_days"] is None else f", after a median of {basis['median_gap_days']:,.0f} days"
    parts = [
        "What the next encounter is likely to list, **if there is another encounter**. "
        f"In the training data {percent(basis['returned'])} of encounters were followed by another{gap}.",
        "" if answer["informative"] else _UNPROVEN,
        listing("New", recurring=False),
        listing("Recurring", recurring=True),
        "Chance is how likely that encounter is to list the diagnosis. Degree is its share of the encounter, "
        "in which a principal diagnosis weighs most, and is no risk.",
        _read_from(history),
    ]
    return _card(summary, parts, answer["warnings"], answer["model"], label)
