"""The two `patient-view` services: the prefetch goes through the same use cases as /retrieve and /predict."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from app.cds import cards, prefetch
from app.codebook.codes import codebook
from app.indexing.serving import ServingState
from app.query import predict, retrieve
from app.store.audit import Event
from app.store.database import Database
from ehr.errors import NearcaseError
from ehr.readers.fhir.bundle import bundle_history, bundle_query
from ehr.readers.reading import ReadOptions

COHORT, CANDIDATES = 50, 50
Sent = dict[str, Any]


class Cards(TypedDict):
    cards: list[cards.Card]


class HookService(NamedTuple):
    id: str
    title: str
    description: str
    templates: dict[str, str]
    card: Callable[[Database, ServingState, Sent, ReadOptions, Event], cards.Card]

    def respond(
        self, database: Database, serving: ServingState, hook: prefetch.HookCall, options: ReadOptions, event: Event
    ) -> Cards:
        """Notes the user and the patient in `event`. A chart with nothing that the model can read gets no card."""
        event.acting_user, event.target = hook["context"]["userId"], hook["hookInstance"]
        event.patients = [options.id_prefix + hook["context"]["patientId"]]
        try:
            return {"cards": [self.card(database, serving, prefetch.sent_with(hook, self.templates), options, event)]}
        except NearcaseError as error:
            if error.code != "nothing_usable":
                raise
            return {"cards": []}


def _labels(serving: ServingState, sent: Sent) -> cards.Label:
    book, displays = codebook(serving), prefetch.displays(sent)
    return lambda code: serving.terminology.title(code) or displays.get(code.partition(":")[2]) or book.label(code)


def _similar_patients(
    database: Database, serving: ServingState, sent: Sent, options: ReadOptions, event: Event
) -> cards.Card:
    encounter, notices = prefetch.read(sent, bundle_query, serving.terminology, options)
    viewed = [encounter["patient_id"]] if "patient_id" in encounter else event.patients
    answer = retrieve.retrieve(database, serving, {"encounter": encounter, "k": COHORT, "cohort": COHORT}, event)
    event.patients = viewed  # no neighbour is shown
    answer["warnings"][:0] = notices
    findings = (
        dict.fromkeys(serving.terminology.levels(it["code"]).category for it in one["shared"])
        for one in answer["neighbors"]
    )
    return cards.similar_patients(answer, encounter, Counter(chain.from_iterable(findings)), _labels(serving, sent))


def _next_diagnoses(
    database: Database, serving: ServingState, sent: Sent, options: ReadOptions, event: Event
) -> cards.Card:
    history, notices = prefetch.read(sent, bundle_history, serving.terminology, options)
    viewed = event.patients
    answer = predict.predict(database, serving, {"history": history, "k": CANDIDATES}, event)
    event.patients = event.patients or viewed
    answer["warnings"][:0] = notices
    return cards.next_diagnoses(answer, answer["model"], history, _labels(serving, sent))


SERVICES = (
    HookService(
        "similar-patients",
        "Similar patients",
        "How the most similar patients in this hospital's records were treated, and how they did.",
        prefetch.CHART,
        _similar_patients,
    ),
    HookService(
        "next-diagnoses",
        "Next diagnoses",
        "The likely diagnoses of this patient's next encounter, if there is another encounter.",
        prefetch.WITH_DRUGS,
        _next_diagnoses,
    ),
)
