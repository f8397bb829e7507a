"""The two `patient-view` services. The prefetch goes through the same use cases as /retrieve and /predict."""

from collections.abc import Callable
from typing import NamedTuple

from typing_extensions import TypedDict

from app.cds import cards, chart, prefetch
from app.cds.chart import Chart
from app.codebook.codes import codebook
from app.indexing.serving import ServingState
from app.query import disclosure, predict, summary
from app.store.audit import Event
from app.store.database import Database
from ehr.errors import NearcaseError
from ehr.readers.reading import ReadOptions

COHORTS = range(50, cards.SMALLEST_COHORT - 1, -1)
PREDICTIONS = 50  # enough to fill the card's tables of new and of recurring diagnoses


class Cards(TypedDict):
    cards: list[cards.Card]


class HookService(NamedTuple):
    id: str
    title: str
    description: str
    needed: tuple[str, ...]  # the prefetch keys without which there is no card
    card: Callable[[Database, ServingState, Chart, Event], cards.Card | None]

    def respond(
        self, database: Database, serving: ServingState, hook: prefetch.HookCall, options: ReadOptions, event: Event
    ) -> Cards:
        """Notes the user and the patient in `event`. A chart with nothing that the model can read gets no card."""
        context = hook["context"]
        event.acting_user, event.target = context["userId"], hook["hookInstance"]
        event.patients = [options.id_prefix + context["patientId"]]
        sent, notices = prefetch.sent_with(hook, self.needed)
        read = chart.read(sent, context["patientId"], context.get("encounterId") or None, serving.terminology, options)
        read["warnings"][:0] = notices
        in_context = event.patients
        try:
            card = self.card(database, serving, read, event)
        except NearcaseError as error:
            if error.code != "nothing_usable":
                raise
            card = None
        event.patients = event.patients or in_context
        return {"cards": [card] if card else []}


def _labels(serving: ServingState, read: Chart) -> cards.Label:
    book, titles = codebook(serving, disclosure.MIN_COUNT), read["titles"]
    return lambda code: serving.terminology.title(code) or titles.get(code.partition(":")[2]) or book.label(code)


def _similar_patients(database: Database, serving: ServingState, read: Chart, event: Event) -> cards.Card:
    answer = summary.summarize(database, serving, summary.about(read["history"]), event, COHORTS)
    notices = read["warnings"] + answer["warnings"]
    return cards.similar_patients(answer["cohort"], notices, answer["model"], read["history"], _labels(serving, read))


def _next_diagnoses(database: Database, serving: ServingState, read: Chart, event: Event) -> cards.Card | None:
    """A patient who has died has no next encounter, and gets no card."""
    answer = predict.predict(database, serving, {"history": read["history"], "k": PREDICTIONS}, event)
    if not answer["levels"]["category"]:
        return None
    answer["warnings"][:0] = read["warnings"]
    return cards.next_diagnoses(answer, read["history"], _labels(serving, read))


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
