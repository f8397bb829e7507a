"""A source: one feed of exports, with what holds for all its patients."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from ehr.encounter import Record, to_record
from ehr.errors import NearcaseError
from ehr.timeline.as_of import Coverage
from ehr.timeline.chart import Chart
from ehr.timeline.events import Definitions
from ehr.timeline.facts import Person, Unit, Visit
from ehr.timeline.records import check_size, records_of, timeline_of, with_ready
from ehr.timeline.times import day_of
from ehr.timeline.visits import LeaveOut

DEFAULT_WINDOW = 24
_MOST_TESTS = 5_000_000
_EARLIER = "An encounter of an earlier load"
Reject = Callable[[NearcaseError, str], None]


def default_name(format: str, id_prefix: str) -> str:
    return f"{format}:{id_prefix}" if id_prefix else format


@dataclass
class Source:
    name: str
    id_prefix: str = ""
    window_hours: float | None = DEFAULT_WINDOW  # None is the whole stay
    has_deaths: bool = False  # whether any export has listed deaths, so that a patient with none is known to be alive
    coverage: Coverage = field(default_factory=Coverage)
    format: str = ""  # of its first export

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Source":
        stated, *starts = fields["coverage"]
        coverage = Coverage(stated, *({(day, number) for day, number in some} for some in starts))
        return cls(
            fields["name"],
            fields["id_prefix"],
            fields["window_hours"],
            fields["has_deaths"],
            coverage,
            fields["format"],
        )

    def to_json(self) -> dict[str, Any]:
        self.coverage.trim()
        coverage = [self.coverage.stated, sorted(self.coverage.past), sorted(self.coverage.future)]
        return vars(self) | {"coverage": coverage}

    def learn_from(self, other: "Source") -> None:
        """Takes in what another copy of this source has seen."""
        self.has_deaths |= other.has_deaths
        self.coverage.stated = max(self.coverage.stated, other.coverage.stated)
        self.coverage.past |= other.coverage.past
        self.coverage.future |= other.coverage.future

    def state_as_of(self, day: str | None) -> None:
        if day and day_of(day) > date.today() + timedelta(days=1):
            raise NearcaseError("invalid_input", "The as-of day is in the future, and it can never be moved back")
        if day:
            self.coverage.stated = max(self.coverage.stated, day_of(day).toordinal())

    def note(self, unit: Unit, dates: bool = True) -> None:
        for item in unit.items:
            if type(item) is Visit and dates:
                self.coverage.note(item.start, item.id)
            elif type(item) is Person and item.death is not None:
                self.has_deaths = True

    def records(
        self, patient_id: str, charts: Sequence[Chart], definitions: Definitions, leave_out: LeaveOut, reject: Reject
    ) -> Iterator[tuple[Record, str]]:
        """One patient's records, without their derived outcomes, each with its place."""
        timeline = timeline_of(charts, definitions, self.window_hours, leave_out)
        if not timeline.visits.listed:
            leave_out("patients with no encounter", 1)
        try:
            check_size(timeline, _MOST_TESTS)
        except NearcaseError as error:
            reject(error, max(timeline.visits.places.values()) or _EARLIER)
            return
        if self.has_deaths and timeline.visits.person.death is None:
            timeline.visits.person = timeline.visits.person._replace(death=False)
        for number, (fields, place) in enumerate(records_of(timeline, patient_id, self.id_prefix)):
            try:
                yield with_ready(to_record(fields), timeline, number), place
            except NearcaseError as error:
                reject(error, place or _EARLIER)


def count_waiting(chart: Chart, leave_out: LeaveOut) -> None:
    """Counts what a chart with no patient holds. It is kept, since a later load may name the patient."""
    if not chart.is_definition:
        visits = {visit.id for visit in chart.items(Visit)}
        leave_out("encounters whose patient is unknown or deleted (see --identifier-system)", len(visits))
        others = sum(bool(unit.items) for unit in chart.units.values()) - len(visits)
        leave_out("rows of an encounter or a patient that was not read", max(0, others))
