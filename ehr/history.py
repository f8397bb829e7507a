"""An encounter's history: what the patient's earlier encounters had recorded before it started."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ehr.encounter import CODE_FIELDS, CodeField, Encounter, Record, in_order, timestamp

SECONDS_A_DAY = 86_400


class Listed(NamedTuple):
    """How often a code was listed, and the number of the last encounter that listed it, counted from 1."""

    times: int
    last: int


class History(NamedTuple):
    """`gap_days` runs from the start of the latest earlier encounter. It is None where either has no date."""

    encounters: int
    codes: dict[CodeField, dict[str, Listed]]
    gap_days: float | None


NO_HISTORY = History(0, {field: {} for field in CODE_FIELDS}, None)


def histories(encounters: Sequence[Encounter]) -> list[History]:
    """The history of each of one patient's encounters, which are given oldest first."""
    return list(_histories(encounters))


def history_of(encounters: Sequence[Encounter], place: int) -> History:
    """As `histories(encounters)[place]`, without holding the others."""
    return next(islice(_histories(encounters), place % len(encounters), None))


def _histories(encounters: Sequence[Encounter]) -> Iterator[History]:
    history = NO_HISTORY
    latest: Encounter = {}
    waiting: list[Encounter] = []
    for encounter in encounters:
        under_way = []
        for earlier in waiting:
            if _was_over(earlier, encounter):
                history, latest = _with(history, earlier), earlier
            else:
                under_way.append(earlier)
        yield _with_home_drugs(history._replace(gap_days=_gap(latest, encounter)), encounter)
        waiting = [*under_way, encounter]


def _was_over(earlier: Encounter, later: Encounter) -> bool:
    """A stay's diagnoses and drugs are not yet known at a visit that starts together with it, or during it."""
    if "start" not in earlier or "start" not in later:
        return True
    start = timestamp(later["start"])
    if "end" in earlier and timestamp(earlier["end"]) > start:
        return False
    return timestamp(earlier["start"]) < start or earlier.get("sequence", 0) < later.get("sequence", 0)


def _with(history: History, encounter: Encounter) -> History:
    number, codes = history.encounters + 1, {}
    for field, known in history.codes.items():
        again = {
            code: Listed(known[code].times + 1 if code in known else 1, number) for code in encounter.get(field, ())
        }
        codes[field] = known | again
    return History(number, codes, None)


def _with_home_drugs(history: History, encounter: Encounter) -> History:
    """Home medications count as listed in the latest earlier encounter. If there is none, they count as one."""
    if not (home := encounter.get("home_medications")):
        return history
    number, known = max(history.encounters, 1), history.codes["medications"]
    taken = {code: Listed(known[code].times if code in known else 1, number) for code in home}
    return History(number, history.codes | {"medications": known | taken}, history.gap_days)


def _gap(earlier: Encounter, later: Encounter) -> float | None:
    if "start" not in earlier or "start" not in later:
        return None
    return (timestamp(later["start"]) - timestamp(earlier["start"])) / SECONDS_A_DAY


def histories_among(records: Sequence[Record]) -> list[History]:
    """The history of each of these records, which may be of many patients and in any order."""
    patients = defaultdict(list)
    for record in records:
        patients[record["patient_id"]].append(record)
    found: dict[int, History] = {}
    for own in patients.values():
        if len(own) > 1 or "home_medications" in own[0]:
            ordered = in_order(own)
            found |= zip(map(id, ordered), histories(ordered), strict=True)
    return [found.get(id(record), NO_HISTORY) for record in records]
