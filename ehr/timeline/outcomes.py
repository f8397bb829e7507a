"""The outcomes of a stay that follow from the patient's records."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple, cast

from ehr.encounter import Record
from ehr.timeline.times import DAY, clock, day_of, last_moment, zone_of

DIED, LENGTH, READMITTED = "died", "length_of_stay_days", "readmitted_30d"
HORIZON_DAYS = 30
_TRANSFER_SECONDS = 3600
STILL_OPEN = "readmitted_30d of stays that ended in the export's last 30 days"


class Settled(NamedTuple):
    record: Record
    due: int | None  # the as-of day on which an outcome that is still open will be known


def is_transfer(discharge: str, admission: str) -> bool:
    """Whether a stay starts so soon after another's end that the patient only changed ward or status."""
    zone = zone_of(discharge) or timedelta()
    left, admitted = clock(discharge, zone), clock(admission, zone)
    return bool(left % DAY and admitted % DAY) and 0 <= admitted - left < _TRANSFER_SECONDS


def _readmitted(stay: Record, starts: Sequence[str]) -> bool:
    """`starts` are those of the patient's stays, sorted as texts. An overlap or a transfer is no readmission."""
    zone, discharge = zone_of(stay["end"]) or timedelta(), day_of(stay["end"])
    start, end = clock(stay["start"], zone), clock(stay["end"], zone)
    for place in range(
        bisect_left(starts, date.fromordinal(max(1, discharge.toordinal() - 1)).isoformat()), len(starts)
    ):
        if (day_of(starts[place]) - discharge).days > HORIZON_DAYS:
            break
        admitted = clock(starts[place], zone)
        if admitted > start and last_moment(admitted) >= end and not is_transfer(stay["end"], starts[place]):
            return True
    return False


def length_of_stay(start: str, end: str) -> float:
    zone = zone_of(start) or zone_of(end) or timedelta()
    first, last = clock(start, zone), clock(end, zone)
    if not (first % DAY and last % DAY):  # an unknown hour leaves whole days
        return float(max(0, (day_of(end) - day_of(start)).days))
    return round(max(0, last - first) / DAY, 2)


def with_outcomes(records: Sequence[Record], as_of: Sequence[int]) -> list[Settled]:
    """One patient's records, with each outcome that their `derived` names worked out anew. The others are the user's.

    `as_of` has the as-of day of each record's source. A readmission is recorded, true or false, only once the source
    has reached the end of its horizon.
    """
    if not any("derived" in record for record in records):
        return [Settled(record, None) for record in records]
    starts = sorted({record["start"] for record in records if record.get("kind") == "inpatient" and "start" in record})
    latest_start = {start[:10]: start for start in starts}  # of each day
    deaths = sorted({record["death"][:10] for record in records if "death" in record})
    settled = []
    for record, until in zip(records, as_of, strict=True):
        if not (derived := record.get("derived")):
            settled.append(Settled(record, None))
            continue
        stated = record.get("outcomes", {})
        found: dict[str, Any] = {}
        due = None
        if record.get("kind") == "inpatient" and "start" in record and "end" in record:
            first, last = sorted((record["start"][:10], record["end"][:10]))
            # A death on the day of a discharge belongs to a later stay of that day, if there is one.
            final = latest_start.get(last, "") <= record["start"]
            within = (bisect_right if final else bisect_left)(deaths, last) > bisect_left(deaths, first)
            died = stated.get(DIED) == 1 or within
            found = {DIED: died, LENGTH: length_of_stay(record["start"], record["end"])}
            horizon = day_of(record["end"]).toordinal() + HORIZON_DAYS
            if not died and READMITTED in derived:
                if horizon <= until:
                    found[READMITTED] = _readmitted(record, starts)
                else:
                    due = horizon
        outcomes = {name: value for name, value in stated.items() if name not in derived}
        outcomes |= {name: value for name, value in found.items() if name in derived}
        fields = {name: value for name, value in record.items() if name != "outcomes"}
        settled.append(Settled(cast("Record", fields | {"outcomes": outcomes} if outcomes else fields), due))
    return settled
