"""Makes records of the facts that a reader has named: groups, orders, validates, and counts what is left out."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from functools import lru_cache
from typing import Any, NamedTuple

from ehr.encounter import Record, to_record
from ehr.errors import NearcaseError
from ehr.readers.reading import Reading, Summary
from ehr.terminology.codes import ICD, normalize, system_of
from ehr.terminology.trees import built_in

DAY = 86400
ANY_ICD = "icd"  # the system of a code whose source does not say whether it is ICD-9 or ICD-10
LONGEST_ANSWER = 40  # characters; a longer text is a note, which may name people
REPLACED = "earlier rows of an encounter that came again"
_REVISIONS = ("icd9cm", "icd10cm")
_WINDOWED = {"medications": "drugs", "observations": "results"}


class Fact(NamedTuple):
    visit: str | None  # None: the visit during which it happened
    field: str  # diagnoses, procedures, medications or observations
    code: str
    time: float | None = None
    rank: float | None = None
    value: Any = None


class Visit(NamedTuple):
    key: str
    place: str
    fields: dict[str, Any]  # the record, short of its facts
    start: float | None = None
    end: float | None = None
    stay: bool = False  # an admission, which has outcomes once it has ended
    died: bool = False


def age_on(day: date, birth: date) -> float:
    """Whole years, and tenths for an infant: anything finer would give the birth date away."""
    years = day.year - birth.year - ((day.month, day.day) < (birth.month, birth.day))
    return math.floor((day - birth).days / 36.525) / 10 if years in (0, 1) else years


def quantity(value: object, unit: str | None) -> object:
    return {"value": value, "unit": unit} if unit else value


@lru_cache(maxsize=1 << 16)
def icd_readings(text: str) -> tuple[str, ...]:
    """What a code with no system can be: the trees that list it, else ICD-10-CM, which grows, by its category."""
    codes = [normalize(f"{system}:{text}") for system in _REVISIONS if ICD[system].fullmatch(text.upper())]
    listed = tuple(code for code in codes if code in built_in(system_of(code)))
    return listed or tuple(code for code in codes if len(text) <= 8 and code.partition(".")[0] in built_in("icd10cm"))


def _with_systems(codes: list[str], reading: Reading) -> list[str]:
    """A code that is in both ICD-9 and ICD-10 takes the system of the visit's other codes."""
    choices = [icd_readings(code[len(ANY_ICD) + 1 :]) if system_of(code) == ANY_ICD else (code,) for code in codes]
    systems = {system_of(choice[0]) for choice in choices if len(choice) == 1}
    choices = [c if len(c) == 1 else tuple(code for code in c if system_of(code) in systems) for c in choices]
    settled = [choice[0] for choice in choices if len(choice) == 1]
    reading.summary.leave_out("diagnoses that could be ICD-9 or ICD-10", len(codes) - len(settled))
    return settled


def gather(visit: Visit, facts: Iterable[Fact], reading: Reading) -> dict[str, Any]:
    """One visit's fields, not yet validated. No order is taken from the file, except between results of one moment."""
    hours, leave_out = reading.options.window_hours, reading.summary.leave_out
    closes = math.inf if hours is None or visit.start is None else visit.start + hours * 3600
    by_field: dict[str, list[Fact]] = {"diagnoses": [], "procedures": [], "medications": [], "observations": []}
    for fact in facts:
        by_field[fact.field].append(fact)
    for field, noun in _WINDOWED.items():
        early = [fact for fact in by_field[field] if fact.time is None or fact.time < closes]
        leave_out(f"{noun} after the first {hours or 0:g} hours", len(by_field[field]) - len(early))
        by_field[field] = early
    results = by_field.pop("observations")
    observations: dict[str, Any] = {}
    for fact in sorted(results, key=lambda fact: math.inf if fact.time is None else fact.time):
        observations.setdefault(fact.code, fact.value)
    leave_out("repeated results", len(results) - len(observations))
    found: dict[str, Any] = {"observations": observations}
    for field, named in by_field.items():
        ranked = sorted({(math.inf if fact.rank is None else fact.rank, fact.code) for fact in named})
        found[field] = [code for _, code in ranked]
    found["diagnoses"] = _with_systems(found["diagnoses"], reading)
    fields = visit.fields | {field: value for field, value in found.items() if value}
    ranks = {fact.rank for fact in by_field["diagnoses"]}
    if found["diagnoses"] and len(ranks) == 1 and (None in ranks or len(set(found["diagnoses"])) > 1):
        fields["diagnoses_ranked"] = False
    return fields


def _last_moment(time: float) -> float:
    """A bare date stands for its whole day."""
    return time if time % DAY else time + DAY - 1


def by_visit(visits: Sequence[Visit], facts: Iterable[Fact]) -> dict[str | None, list[Fact]]:
    """One patient's facts under their visits' keys, and under None those that have no visit."""
    spans = sorted((v.start, _last_moment(v.end or v.start + DAY - 1), v.key) for v in visits if v.start is not None)
    # A visit within a stay ends before the stay does, so each start is paired with the longest span open by then.
    reach: list[tuple[float, float, str]] = []
    for span in spans:
        reach.append(span if not reach or span[1] > reach[-1][1] else reach[-1])
    starts = [span[0] for span in spans]
    grouped: dict[str | None, list[Fact]] = {None: []} | {visit.key: [] for visit in visits}
    for fact in facts:
        key = fact.visit
        if key is None and fact.time is not None and (begun := bisect_right(starts, _last_moment(fact.time))):
            key = next((span[2] for span in (spans[begun - 1], reach[begun - 1]) if fact.time <= span[1]), None)
        grouped[key if key in grouped else None].append(fact)
    return grouped


def _outcomes(visit: Visit, admissions: Sequence[float] | None, summary: Summary) -> dict[str, Any]:
    if not visit.stay or visit.start is None or visit.end is None:
        return {}
    # MIMIC records a few deaths on arrival as ending before they start.
    outcomes = {"died": visit.died, "length_of_stay_days": round(max(0, visit.end - visit.start) / DAY, 2)}
    if admissions is not None and not visit.died:
        later = max(bisect_left(admissions, visit.end), bisect_right(admissions, visit.start))
        readmitted = later < len(admissions) and admissions[later] - visit.end <= 30 * DAY
        if readmitted or summary.followed_until - visit.end >= 30 * DAY:
            outcomes["readmitted_30d"] = readmitted
        else:
            summary.leave_out("readmitted_30d of stays that ended in the export's last 30 days")
    return {"outcomes": outcomes}


def assemble(
    visits: Sequence[Visit], facts: Iterable[Fact], reading: Reading, *, whole_history: bool = True
) -> Iterator[tuple[Record, str]]:
    """One patient's records in order of time, each with its place. Only a whole history can show readmissions."""
    ordered = sorted({visit.key: visit for visit in visits}.values(), key=lambda v: (v.start is None, v.start or 0))
    reading.summary.leave_out(REPLACED, len(visits) - len(ordered))
    admissions = [v.start for v in ordered if v.stay and v.start is not None] if whole_history else None
    grouped = by_visit(ordered, facts)
    for fact in grouped[None]:
        cause = "outside any encounter" if fact.visit is None else "of an encounter that was not read"
        reading.summary.leave_out(f"{_WINDOWED.get(fact.field, fact.field)} {cause}")
    for visit in ordered:
        try:
            record = to_record(
                gather(visit, grouped[visit.key], reading) | _outcomes(visit, admissions, reading.summary)
            )
            record = reading.accept(record)
        except NearcaseError as error:
            reading.reject(error, visit.place)
        else:
            yield record, visit.place
