"""Who was like this patient, how were they treated, and how did they do?"""

from app.indexing.serving import ServingState
from app.query import cohort, filters
from app.query.rank import rank
from app.query.schemas import Neighbor, Retrieved, RetrieveQuery, the_one_of
from app.store import reading
from app.store.audit import Event
from app.store.database import Database
from ehr.encounter import Encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.bundle import bundle_query


def retrieve(database: Database, serving: ServingState, query: RetrieveQuery, event: Event) -> Retrieved:
    """Notes the model and the patients in `event`. Raises `Stale` if a neighbour has gone since `serving`."""
    given = the_one_of(query, "encounter", "encounter_id", "bundle")
    model = serving.require_model()
    retriever, event.model = model.retriever, model.id
    if retriever is None or serving.index is None:
        raise NearcaseError("no_model", f"The active model cannot retrieve. {model.card['skipped']['retriever']}")
    encounter: Encounter
    warnings: list[Notice] = []
    if given == "bundle":
        encounter, warnings = bundle_query(query["bundle"], serving.terminology, serving.bundles)
    else:
        encounter = query["encounter"] if given == "encounter" else reading.encounter(database, query["encounter_id"])
    own = encounter.get("patient_id")
    event.patients = [own] if own else []

    asked = retriever.query(encounter)
    if not asked.usable:
        detail = "The model knows none of this encounter's age, sex, diagnoses, procedures or observations"
        raise NearcaseError("nothing_usable", detail, given)
    where, about_filter = filters.interpret(query.get("filter", {}), own, serving)
    k, size = query.get("k", 10), query.get("cohort", 50)
    ranking = rank(retriever, serving.index, asked, max(k, size), where, serving.population.encounters)
    records = reading.by_rows(database, ranking.ids.tolist())
    event.patients += [record["patient_id"] for record in records[:k]]

    title = serving.terminology.title
    top = zip(records[:k], ranking.similarities[:k].tolist(), ranking.distances[:k].tolist(), strict=True)
    neighbors: list[Neighbor] = [
        {
            "patient_id": record["patient_id"],
            "encounter_id": record["encounter_id"],
            "similarity": similarity,
            "distance": distance,
            "shared": [{"code": code, "title": title(code)} for code in retriever.shared(asked, record)],
            "encounter": record,
        }
        for record, similarity, distance in top
    ]
    warnings += asked.notices + about_filter
    if neighbors and ranking.closest < retriever.close:
        detail = "No stored patient is much like this one, so the list and the cohort may mislead"
        warnings.append({"code": "no_close_match", "detail": detail, "items": []})
    informative = model.card.get("informative", {})
    summary = cohort.summarize(records[:size], serving.population, serving.terminology, informative) if size else None
    answer: Retrieved = {"model": model.id, "neighbors": neighbors, "cohort": summary, "warnings": warnings}
    if given == "bundle":
        answer["query"] = encounter
    return answer
