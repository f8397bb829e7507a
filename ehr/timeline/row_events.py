"""Which of a patient's rows reach a record. Most do not, so this is worked out on whole columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ehr.timeline.events import STANDING, UNREAD, Event
from ehr.timeline.facts import Field
from ehr.timeline.rows import FIELDS, NO_TIME, ROLES, Rows, Term, traits_of
from ehr.timeline.visits import NOWHERE, Visits

_FATES = ("nowhere", "unread", "late", "repeated")
_DIAGNOSES, _MEDICATIONS, _OBSERVATIONS = map(FIELDS.index, ("diagnoses", "medications", "observations"))
_STANDS = np.array([role in STANDING for role in ROLES])
_EVENT, _HOME = map(ROLES.index, ("event", "home"))


class Picked(NamedTuple):
    events: list[Event]
    # Of a visit and a field, the valid codes or results that no rule can change any more, in order of their codes.
    ready: dict[tuple[int, Field], Any]


def row_visits(rows: Rows, visits: Visits) -> NDArray[np.int64]:
    named = np.array([NOWHERE, *(visits.numbers.get(name, UNREAD) for name in rows.visits[1:])])
    numbers: NDArray[np.int64] = named[rows.array["visit"]]
    unnamed = np.flatnonzero(numbers == NOWHERE)
    numbers[unnamed] = visits.during(rows.array["time"][unnamed])
    return numbers


def row_value(term: Term, number: float) -> Any:
    if number == number:  # NaN stands for no number
        value: Any = int(number) if number.is_integer() and -1e15 < number < 1e15 else number
    elif term.text is None:
        return term.truth
    else:
        value = term.text
    return {"value": value, "unit": term.unit} if term.unit else value


def _event(term: Term, visit: int, time: int, key: int, number: float, in_part: bool) -> Event:
    rank, until = None if in_part else term.rank, NO_TIME if term.until is None else term.until
    value = row_value(term, number) if term.field == "observations" else None
    return Event(visit, term.field, term.code or "", time, ("", key), rank, value, term.role or "event", until)


def _ready(
    rows: Rows, chosen: NDArray[np.int64], visit: NDArray[np.int64], field: NDArray[np.int64]
) -> dict[tuple[int, Field], Any]:
    """`chosen` are in order of visit, field and code."""
    terms = list(map(rows.terms.__getitem__, rows.array["term"][chosen].tolist()))
    codes, numbers = [term.code for term in terms], rows.array["number"][chosen]
    # As `row_value` does, without a call for each number.
    plain, whole = numbers.astype(object), (numbers == np.floor(numbers)) & (np.abs(numbers) < 1e15)
    plain[whole] = numbers[whole].astype(np.int64)
    values = [
        row_value(term, it) if it != it else {"value": it, "unit": term.unit} if term.unit else it
        for term, it in zip(terms, plain.tolist(), strict=True)
    ]
    groups = visit[chosen] * len(FIELDS) + field[chosen]
    starts = _run_starts(groups).tolist()
    ready: dict[tuple[int, Field], Any] = {}
    for group, start, end in zip(groups[starts].tolist(), starts, [*starts[1:], None], strict=False):
        number, place = divmod(group, len(FIELDS))
        some = codes[start:end]
        ready[number, FIELDS[place]] = (
            dict(zip(some, values[start:end], strict=True)) if place == _OBSERVATIONS else some
        )
    return ready


def _run_starts(values: NDArray[np.int64]) -> NDArray[np.int64]:
    starts = np.ones(len(values), bool)
    starts[1:] = values[1:] != values[:-1]
    return starts.nonzero()[0]


def row_events(
    rows: Rows, visits: Visits, closes: Sequence[int], passed: Counter[tuple[str, Field]], *, alone: bool
) -> Picked:
    """Picks each visit's first row of each term within its window, and the first rows of standing facts.

    The other rows are counted in `passed`. `alone` says that the patient has no facts besides these rows.
    """
    array, numbers, traits = rows.array, row_visits(rows, visits), traits_of(rows.terms)
    time, term = array["time"].copy(), array["term"].astype(np.intp)
    field, coded, role = traits.field[term], traits.coded[term], traits.role[term]
    standing = _STANDS[role]
    in_part = np.array([visits.is_part(name) for name in rows.visits])[array["visit"]]
    late = (field >= _MEDICATIONS) & (time != NO_TIME) & (time >= np.array([*closes, NO_TIME, NO_TIME])[numbers])
    kept = (coded & (standing | ((numbers >= 0) & ~late))).nonzero()[0]

    # A drug, procedure or result goes straight into its record unless a fact of another sort has to be merged with it.
    term, role, others = term[kept], role[kept], field[kept] != _DIAGNOSES
    direct = others & (role == _EVENT) & ~traits.ranked[term] & traits.valid[term]
    # Ranked procedures and drugs come first in their lists, and drugs at home have a list of their own.
    apart = (role == _HOME) | (traits.ranked[term] & (role == _EVENT) & (field[kept] != _OBSERVATIONS))
    direct &= alone and bool((direct | apart | ~others).all())
    order = traits.order[term]
    sort = np.where(direct, traits.code[term] * 3, order * 3 + 1 + in_part[kept])
    group = (numbers[kept] - UNREAD) * (len(rows.terms) * 3) + sort
    by_time = np.lexsort((order, array["number"][kept], array["key"][kept], time[kept], group))
    firsts = by_time[_run_starts(group[by_time])]
    first, direct = kept[firsts], direct[firsts]

    fate = np.where(numbers < 0, -numbers, 4 - late) * coded  # a place in _FATES, counted from 1
    fate[first] = 0
    for place, count in enumerate(np.bincount(fate * 4 + field)[4:].tolist()):
        if count:
            passed[_FATES[place // 4], FIELDS[place % 4]] += count
    rest = first[~direct]
    columns = (column[rest].tolist() for column in (numbers, time, array["key"], array["number"], in_part))
    events = list(map(_event, map(rows.terms.__getitem__, array["term"][rest].tolist()), *columns))
    return Picked(events, _ready(rows, first[direct], numbers, field))
