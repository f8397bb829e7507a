"""The two `patient-view` services: the prefetch goes through the same use cases as /retrieve and /predict."""

from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

from typing_extensions import TypedDict

from app.cds import cards, chart, prefetch
from app.codebook.codes import codebook
from app.indexing.serving import ServingState
from app.query import predict, retrieve
from app.store.audit import Event
from app.store.database import Database
from ehr.errors import NearcaseError
from ehr.readers.reading import ReadOptions

COHORT, CANDIDATES = 50, 50


class Cards(TypedDict):
    cards: list[cards.Card]


class HookService(NamedTuple):
    id: str
    title: str
    description: str
    needed: tuple[str, ...]  # the prefetch keys without which there is no card
    card: Callable[[Database, ServingState, chart.Chart, Event], cards.Card]

    def respond(
        self, database: Database, serving: ServingState, hook: prefetch.HookCall, options: ReadOptions, event: Event
    ) -> Cards:
        """Notes the user and the patient in `event`. A chart with nothing that the model can read gets no card."""
        event.acting_user, event.target = hook["context"]["userId"], hook["hookInstance"]
        event.patients = [options.id_prefix + hook["context"]["patientId"]]
        sent, notices = prefetch.sent_with(hook, self.needed)
        context = hook["context"]
        read = chart.read(sent, context["patientId"], context.get("encounterId"), serving.terminology, options)
        read["warnings"][:0] = notices
        try:
            return {"cards": [self.card(database, serving, read, event)]}
        except NearcaseError as error:
            if error.code != "nothing_usable":
                raise
            return {"cards": []}


def _labels(serving: ServingState, read: chart.Chart) -> cards.Label:
    book, displays = codebook(serving), read["titles"]
    return lambda code: serving.terminology.title(code) or displays.get(code.partition(":")[2]) or book.label(code)


def _similar_patients(database: Database, serving: ServingState, read: chart.Chart, event: Event) -> cards.Card:
    encounter, notices = read["history"][-1], read["warnings"]
    viewed = [encounter["patient_id"]] if "patient_id" in encounter else event.patients
    answer = retrieve.retrieve(database, serving, {"encounter": encounter, "k": COHORT, "cohort": COHORT}, event)
    event.patients, event.shown = viewed, []  # no neighbour is shown
    answer["warnings"][:0] = notices
    findings = (
        dict.fromkeys(serving.terminology.levels(it["code"]).category for it in one["shared"])
        for one in answer["neighbors"]
    )
    return cards.similar_patients(answer, encounter, Counter(chain.from_iterable(findings)), _labels(serving, read))


def _next_diagnoses(database: Database, serving: ServingState, read: chart.Chart, event: Event) -> cards.Card:
    history, notices = read["history"], read["warnings"]
    viewed = event.patients
    answer = predict.predict(database, serving, {"history": history, "k": CANDIDATES}, event)
    event.patients = event.patients or viewed
    answer["warnings"][:0] = notices
    return cards.next_diagnoses(answer, answer["model"], history, _labels(serving, read))


SERVICES = (
    HookService(
        "similar-patients",
        "Similar patients",
        "How the most similar patients in this hospital's records were treated, and how they did.",
        prefetch.NEEDED,
        _similar_patients,
    ),
    HookService(
        "next-diagnoses",
        "Next diagnoses",
        "The likely diagnoses of this patient's next encounter, if there is another encounter.",
        (*prefetch.NEEDED, "medications"),
        _next_diagnoses,
    ),
)
