"""The two `patient-view` services: the prefetch goes through the same use cases as /retrieve and /predict."""

from collections.abc import Callable

from typing_extensions import TypedDict

from app import predict, retrieve
from app.cds import cards, prefetch
from app.cds.prefetch import HookCall
from app.codes import codebook
from app.live import Live
from app.store.audit import Event
from app.store.database import Database
from ehr.errors import NearcaseError
from ehr.readers.bundle import bundle_history, bundle_query
from ehr.readers.reading import ReadOptions

COHORT, CANDIDATES = 50, 50
Answer = Callable[[Database, Live, HookCall, ReadOptions, Event], cards.Card]


class Cards(TypedDict):
    cards: list[cards.Card]


def similar_patients(database: Database, live: Live, hook: HookCall, options: ReadOptions, event: Event) -> cards.Card:
    encounter, notices = prefetch.read(hook, bundle_query, live.terminology, options)
    answer = retrieve.retrieve(database, live, {"encounter": encounter, "k": COHORT, "cohort": COHORT}, event)
    event.patients = [encounter["patient_id"]] if "patient_id" in encounter else []  # no neighbour is shown
    answer["warnings"][:0] = notices
    return cards.similar_patients(answer, encounter, codebook(live).label)


def next_diagnoses(database: Database, live: Live, hook: HookCall, options: ReadOptions, event: Event) -> cards.Card:
    history, notices = prefetch.read(hook, bundle_history, live.terminology, options)
    answer = predict.predict(database, live, {"history": history, "k": CANDIDATES}, event)
    answer["warnings"][:0] = notices
    return cards.next_diagnoses(answer, answer["model"], history, codebook(live).label)


def respond(
    answer: Answer, database: Database, live: Live, hook: HookCall, options: ReadOptions, event: Event
) -> Cards:
    """A chart with nothing that the model can read gets no card, which is no error."""
    try:
        return {"cards": [answer(database, live, hook, options, event)]}
    except NearcaseError as error:
        if error.code != "nothing_usable":
            raise
        return {"cards": []}
