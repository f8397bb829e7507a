"""Answers for the `summary` scope and the cards. They are about a patient in the request, and show no stored record."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from app.indexing.serving import ServingState
from app.query import disclosure
from app.query.noise import Noise
from app.query.retrieve import retrieve
from app.query.schemas import RetrieveQuery, the_one_of
from app.query.summary_schemas import Summarized
from app.store.audit import Event
from app.store.database import Database
from ehr.encounter import Encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.bundle import bundle_history

COHORTS = (200, 100, 50)
# Whatever else a request may hold names a stored patient, or lets the caller move patients in and out of the cohort.
ALLOWED = {"encounter", "history", "bundle", "k", "cohort", "system"}
IDS = ("patient_id", "encounter_id")
TOO_FEW = Notice(
    code="small_cohort", detail=f"Fewer than {COHORTS[-1]} patients are comparable, so there is no summary", items=[]
)


def without(encounter: Encounter, *names: str) -> Encounter:
    return cast(Encounter, {name: value for name, value in encounter.items() if name not in names})


def about(chart: list[Encounter]) -> RetrieveQuery:
    """The query for a Bundle's encounters. With no earlier one, the history is unknown, and not empty."""
    return {"history": chart} if len(chart) > 1 else {"encounter": chart[0]}


def check(query: Mapping[str, Any], own_patients: Collection[str]) -> None:
    """An id inside an encounter is refused too: it leaves that patient out, and two answers would differ by them.

    `own_patients` are those on whose charts an EHR launched the page.
    """
    refused = [name for name in query if name not in ALLOWED]
    encounters = {"encounter": query.get("encounter", {})}
    encounters |= {f"history[{place}]": it for place, it in enumerate(query.get("history", ()))}
    for place, encounter in encounters.items():
        own = encounter.get("patient_id") in own_patients
        refused += [f"{place}.{name}" for name in IDS if name in encounter and not (own and name == "patient_id")]
    if refused:
        raise NearcaseError("forbidden", "This needs the query scope. Leave it out to get a summary", refused[0])


def summarize(
    database: Database, serving: ServingState, query: RetrieveQuery, event: Event, sizes: Sequence[int]
) -> Summarized:
    """The cohort has the first of these sizes that comparable patients fill. If they fill none, it is None."""
    noise, size = Noise.of(serving), 0

    def choose(rows: list[int]) -> list[int]:
        nonlocal size
        size = next((it for it in sizes if it <= len(rows)), 0)
        return noise.sample(rows[:size])

    noted = replace(event)  # nobody is shown, so the neighbours stay out of the audit entry
    try:
        answer = retrieve(database, serving, {**query, "k": 1, "cohort": sizes[0]}, noted, choose)
    finally:
        event.model, event.patients = noted.model, noted.patients or event.patients
    sample = answer["cohort"]
    summarized: Summarized = {
        "model": answer["model"],
        "summary": True,
        "neighbors": (),
        "cohort": disclosure.without_small_counts(sample, size, noise) if sample and size else None,
        "warnings": [it for it in answer["warnings"] if it["code"] != "small_cohort"],
    }
    if "weights" in answer:
        summarized["weights"] = answer["weights"]
    return summarized


def similar_patients(database: Database, serving: ServingState, query: RetrieveQuery, event: Event) -> Summarized:
    """`k` and `cohort` are ignored. A Bundle always has ids, so they are dropped."""
    given = the_one_of(query, "encounter", "history", "bundle")
    notices: list[Notice] = []
    if given == "bundle":
        history, notices = bundle_history(query["bundle"], serving.terminology, serving.bundles)
        history = [without(it, *IDS) for it in history]
        query = about(history)
    summarized = summarize(database, serving, query, event, COHORTS)
    summarized["warnings"] = notices + summarized["warnings"] + ([] if summarized["cohort"] else [TOO_FEW])
    if given == "bundle":
        summarized["query"], summarized["history"] = history[-1], history
    return summarized
