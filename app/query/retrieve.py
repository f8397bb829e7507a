"""Who was like this patient, how were they treated, and how did they do?"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from app.indexing.serving import ServingState
from app.query import cohort, filters, unlike
from app.query.candidates import Lengths
from app.query.rank import Ranking, rank
from app.query.schemas import Neighbor, Retrieved, RetrieveQuery, the_one_of
from app.store import reading
from app.store.audit import Event
from app.store.database import Database
from app.store.revisions import Stale
from ehr.encounter import Encounter, Record, in_order
from ehr.errors import NearcaseError, Notice
from ehr.history import History, history_of
from ehr.readers.fhir.bundle import bundle_history
from model.retrieval.facts import PARTS
from model.retrieval.retriever import Query, Retriever
from model.retrieval.score import SIMILARITY
from model.retrieval.shared import Findings

K, COHORT = 10, 50
_NOT_CLOSE = "No stored patient is much like this one, so the list and the cohort may mislead"


class Patient(NamedTuple):
    """The encounter that is asked about. Its history is None where that is unknown."""

    encounter: Encounter
    history: History | None = None
    encounters: Sequence[Encounter] = ()
    warnings: Sequence[Notice] = ()


def retrieve(
    database: Database,
    serving: ServingState,
    request: RetrieveQuery,
    event: Event,
    choose: Callable[[list[int]], list[int]] | None = None,
) -> Retrieved:
    """Notes the model and the patients in `event`. Raises `Stale` if a neighbour has gone since `serving`.

    `choose` is given the cohort's rows, nearest first, and picks those that are summarized.
    """
    given = the_one_of(request, "encounter", "encounter_id", "history", "patient_id", "bundle")
    model = serving.require_model()
    retriever, event.model = model.retriever, model.id
    if retriever is None or serving.index is None:
        raise NearcaseError("no_model", f"The active model cannot retrieve. {model.card['skipped']['retriever']}")
    patient = _patient(database, serving, request, given, event)
    if not retriever.features.usable(patient.encounter) and not _has_stored_code(patient.encounter, retriever, serving):
        detail = "The model knows none of this encounter's age, sex, diagnoses, procedures or observations"
        raise NearcaseError("nothing_usable", detail, given)

    wanted, factors, size = request.get("filter", {}), request.get("weights"), request.get("cohort", COHORT)
    where, about_filter = filters.interpret(wanted, next(iter(event.patients), None), serving, retriever.features)
    query = retriever.query(patient.encounter, patient.history, factors)  # type: ignore[arg-type]
    reweighted = any(factor != 1 for factor in (factors or {}).values())
    lengths = Lengths.of(retriever, serving.population.encounters, reweighted)
    ranking = rank(retriever, serving.index, query, request.get("k", K), size, where, lengths)
    if choose:
        ranking = ranking._replace(cohort=choose(ranking.cohort))
    rows = list(dict.fromkeys(ranking.cohort + ranking.ids))
    records, followed, earlier = reading.by_rows(database, rows)
    by_row, members = dict(zip(rows, records, strict=True)), records[: len(ranking.cohort)]

    neighbors = _neighbors(retriever, query, ranking, [by_row[row] for row in ranking.ids], serving)
    event.shown = [neighbor["patient_id"] for neighbor in neighbors]
    event.small_cohort = [record["patient_id"] for record in members] if len(members) < cohort.SMALL else []
    warnings = [*patient.warnings, *retriever.features.notices(patient.encounter), *about_filter]
    if neighbors and (neighbors[0]["similarity"] < retriever.close or not ranking.anyone_comparable):
        warnings.append({"code": "no_close_match", "detail": _NOT_CLOSE, "items": []})
    answer: Retrieved = {"model": model.id, "neighbors": neighbors, "cohort": None, "warnings": warnings}
    if query.emphasis:
        answer["weights"] = query.emphasis.weights
    if size:
        answer["cohort"], about_cohort = cohort.summarize(
            members, followed[: len(members)], patient.encounter, request, serving
        )
        warnings += about_cohort + unlike.notices(patient.encounter, members, patient.history, earlier[: len(members)])
    if given == "bundle":
        answer["query"], answer["history"] = patient.encounter, patient.encounters
    return answer


def _patient(database: Database, serving: ServingState, request: RetrieveQuery, given: str, event: Event) -> Patient:
    """Notes the patient's id in `event`, if there is one."""
    encounters: Sequence[Encounter]
    warnings: list[Notice] = []
    place = -1
    if given == "bundle":
        encounters, warnings = bundle_history(request["bundle"], serving.terminology, serving.bundles)
    elif given == "encounter_id":
        stored = reading.encounter(database, request["encounter_id"])
        encounters = reading.patient(database, stored["patient_id"])
        if stored not in encounters:
            raise Stale
        place = encounters.index(stored)
    elif given == "patient_id":
        event.patients = [request["patient_id"]]
        encounters = reading.patient(database, request["patient_id"])
    else:
        encounters = in_order(request["history"]) if given == "history" else [request["encounter"]]
    event.patients = sorted({encounter["patient_id"] for encounter in encounters if "patient_id" in encounter})
    if len(event.patients) > 1:
        raise NearcaseError("invalid_input", "A history is one patient's, and this has several patient ids", given)
    history = history_of(encounters, place)
    is_known = history.encounters or given not in ("encounter", "bundle")  # these two may just have left it out
    return Patient(encounters[place], history if is_known else None, encounters, warnings)


def _has_stored_code(encounter: Encounter, retriever: Retriever, serving: ServingState) -> bool:
    """A code that training never saw still matches the patients who were added later."""
    codes = ((field, code) for field in retriever.features.fields for code in encounter.get(field, ()))
    return any(serving.population.covered(field, code, serving.terminology) for field, code in codes)


def _neighbors(
    retriever: Retriever, query: Query, ranking: Ranking, records: Sequence[Record], serving: ServingState
) -> list[Neighbor]:
    findings, title = Findings(query.encounter, retriever.reader), serving.terminology.title
    parts = [(part, PARTS.index(part)) for part in query.emphasis.weights] if query.emphasis else []
    neighbors = []
    for record, scores, distance, comparable in zip(
        records, ranking.scores.tolist(), ranking.distances, ranking.comparable, strict=True
    ):
        neighbor: Neighbor = {
            "patient_id": record["patient_id"],
            "encounter_id": record["encounter_id"],
            "similarity": scores[SIMILARITY],
            "distance": distance,
            "comparable": comparable,
            "shared": [{"code": code, "title": title(code)} for code in findings.shared_with(record)],
            "encounter": record,
        }
        if query.emphasis:
            neighbor["parts"] = {part: scores[place] for part, place in parts}
        neighbors.append(neighbor)
    return neighbors
