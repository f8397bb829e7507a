"""What followed each of a patient's encounters: death, readmission, other events, and the next encounter's diagnoses.

A patient's follow-up is made from their own records. What depends on the rest of the store is applied when it is read:
a source's as-of date, whether it records an event at all, and which deaths it knows of. Times are whole calendar days.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from functools import lru_cache
from itertools import accumulate

from typing_extensions import TypedDict

from ehr.counterparts import REVISIONS, category_in, counterparts
from ehr.encounter import Encounter, timestamp
from ehr.terminology.codes import ICD, system_of
from ehr.terminology.trees import Terminology
from ehr.timeline.outcomes import is_transfer

DEATH, READMISSION = "death", "readmission"
CENSORED, OCCURRED, DIED_FIRST = 0, 1, 2
# Kinds of key in the store's statistics. The amount of (AS_OF, source, "") is the source's as-of day number.
EVENTS, NEXT, AS_OF = "events", "next_diagnoses", "as_of"
RETURNED = ("returned", "", "")

# [days, status]. A time that the as-of date may cut short has the day number from which it runs as a third item.
# If it is also CENSORED, nothing has happened since that day, and its days run to the as-of date.
Time = list[int]

# The time to death can depend on which deaths a source knows of, and one patient's records do not show that. So an
# encounter keeps both readings of its time, and `app/indexing/followed.py` chooses one for the whole source.
# A patient who has a `followed_until` and is alive, or who died before that day, has one reading, named DEATH.
DEAD_AT_CUTOFF, DEAD_AFTER_LAST_SEEN = "death/cutoff", "death/last_seen"  # died on or after `followed_until`
DEAD_AT_CONTACT, DEAD_AT_DEATH = "death/dead_contact", "death/dead"  # died, and has no `followed_until`
ALIVE_AT_CONTACT, ALIVE_AT_AS_OF = "death/alive_contact", "death/alive"  # alive, and has no `followed_until`


class FollowUp(TypedDict, total=False):
    """What followed one encounter. It is plain JSON, and empty where nothing is known."""

    stated: dict[str, Time]  # the record's own outcomes that are times to an event
    derived: dict[str, Time]  # readmission and the readings of death, from the patient's dates
    source: str  # of the derived times
    recurring: list[str]  # the next encounter's diagnoses that the patient had before; absent if they did not return
    new: list[str]  # and its other diagnoses


def day_number(moment: str) -> int:
    """The calendar day on which a date or time falls in its own zone."""
    return date.fromisoformat(moment[:10]).toordinal()


def has_died(records: Iterable[Encounter]) -> bool:
    """Whether any of a patient's records says that they died, with a date or without."""
    return any("death" in record or _died_during(record) or _states_death(record) for record in records)


def _died_during(record: Encounter) -> bool:
    return record.get("outcomes", {}).get("died") == 1


def _states_death(record: Encounter) -> bool:
    outcome = record.get("outcomes", {}).get(DEATH)
    return outcome["event"] if isinstance(outcome, dict) else outcome is True


def _last_day(record: Encounter) -> int | None:
    """The last day on which this encounter shows the patient to have been seen."""
    moment = record.get("end") or record.get("start")
    return day_number(moment) if moment else None


def _death_day(records: Sequence[Encounter]) -> int | None:
    dates = [record["death"] for record in records if "death" in record]
    dates = dates or [record["end"] for record in records if "end" in record and _died_during(record)]
    return day_number(dates[-1]) if dates else None


def _deaths(records: Sequence[Encounter], died: int | None, as_of: int | None) -> Iterator[dict[str, Time]]:
    """Each record's time to death, in each of its readings."""
    stated = max((day_number(it["followed_until"]) for it in records if "followed_until" in it), default=0)
    followed = max([stated, *filter(None, map(_last_day, records))])
    undated_death = died is None and has_died(records)
    for record in records:
        start = day_number(record["start"]) if "start" in record else None
        # A day's grace covers time zones. An encounter later than that is paperwork, and has nothing to follow.
        if start is None or undated_death or (died is not None and died < start - 1):
            yield {}
            continue
        censored = [max(0, followed - start), CENSORED]
        if died is None:
            yield {DEATH: censored} if stated else {ALIVE_AT_CONTACT: censored, ALIVE_AT_AS_OF: [0, CENSORED, start]}
            continue
        death = [max(0, died - start), OCCURRED]
        if died < stated:
            yield {DEATH: death}
        elif stated:
            yield {DEAD_AT_CUTOFF: death if died <= followed else censored, DEAD_AFTER_LAST_SEEN: death}
        else:
            in_care = died <= followed + 1
            yield {DEAD_AT_CONTACT: death if in_care else censored, DEAD_AT_DEATH: _time(start, died, OCCURRED, as_of)}


def _readmissions(records: Sequence[Encounter], died: int | None, as_of: int | None) -> Iterator[Time | None]:
    """From a live discharge to the next admission. A transfer, or a stay that ends inside another, is no discharge."""
    stays = [record for record in records if record.get("kind") == "inpatient" and "start" in record]
    stays.sort(key=lambda stay: timestamp(stay["start"]))
    starts = [timestamp(stay["start"]) for stay in stays]
    in_hospital_until = list(accumulate((timestamp(stay.get("end", stay["start"])) for stay in stays), max))
    for record in records:
        if record.get("kind") != "inpatient" or "start" not in record or "end" not in record or _died_during(record):
            yield None
            continue
        end, discharged = timestamp(record["end"]), day_number(record["end"])
        later = max(bisect_left(starts, end), bisect_right(starts, timestamp(record["start"])))
        readmitted = day_number(stays[later]["start"]) if later < len(stays) else None
        moved = later < len(stays) and is_transfer(record["end"], stays[later]["start"])
        if moved or in_hospital_until[later - 1] > end or (died is not None and died <= discharged):
            yield None
        elif readmitted is not None and (died is None or readmitted <= died):
            yield _time(discharged, readmitted, OCCURRED, as_of)
        elif died is not None:
            yield _time(discharged, died, DIED_FIRST, as_of)
        else:
            yield [0, CENSORED, discharged]


def _time(first_day: int, last_day: int, status: int, as_of: int | None) -> Time:
    time = [max(0, last_day - first_day), status]
    return time if as_of is None or last_day <= as_of else [*time, first_day]


def stated_times(record: Encounter, death: Time | None = None) -> dict[str, Time]:
    """The record's outcomes that are times to an event. Follow-up that ends with the patient's death is DIED_FIRST."""
    outcomes = record.get("outcomes", {}).items()
    times = {name: [math.ceil(o["days"]), int(o["event"])] for name, o in outcomes if isinstance(o, dict)}
    death = times.get(DEATH, death)
    if death and death[1] == OCCURRED:
        for name, (days, status) in times.items():
            if status == CENSORED and death[0] <= days:
                times[name] = [death[0], DIED_FIRST]
    return times


def _is_within(inner: Encounter, outer: Encounter) -> bool:
    if "start" not in inner or "end" not in outer:
        return False
    end = timestamp(outer["end"])
    return timestamp(inner["start"]) < end and timestamp(inner.get("end", inner["start"])) <= end


def _first_seen(records: Sequence[Encounter], terminology: Terminology) -> dict[str, int]:
    """The place of the first encounter that lists each category, in any of the patient's revisions of ICD."""
    first_seen: dict[str, int] = {}
    listed = [(place, code) for place, record in enumerate(records) for code in record.get("diagnoses", ())]
    systems = {system_of(terminology.levels(code).category) for _, code in listed}
    others = [system for system in systems if system in ICD] if len(systems) > 1 else []
    for place, code in listed:
        for same in (code, *(same for system in others for same in counterparts(code, system, terminology))):
            first_seen.setdefault(terminology.levels(same).category, place)
    return first_seen


def _next_diagnoses(records: Sequence[Encounter], terminology: Terminology) -> Iterator[FollowUp]:
    """The next encounter is the first later one that is not a part of this one, as a consultation is of a stay."""
    first_seen = _first_seen(records, terminology) if len(records) > 1 else {}
    for place, record in enumerate(records):
        following = next((n for n in range(place + 1, len(records)) if not _is_within(records[n], record)), None)
        if following is None:
            yield {}
            continue
        codes = records[following].get("diagnoses", [])
        new = [code for code in codes if first_seen[terminology.levels(code).category] == following]
        yield {"recurring": sorted(set(codes).difference(new)), "new": sorted(new)}


def follow_ups(
    records: Sequence[Encounter], terminology: Terminology, sources: Sequence[str] = (), as_of: int | None = None
) -> list[FollowUp]:
    """What followed each of one patient's records, which are given oldest first.

    `sources` names each record's source. `as_of` is the earliest of those sources' as-of days, where one is known.
    An as-of day only advances, and a follow-up stays right when it does.
    """
    found = list(_next_diagnoses(records, terminology))
    died = _death_day(records)
    times = zip(records, _deaths(records, died, as_of), _readmissions(records, died, as_of), strict=True)
    for place, (record, deaths, readmission) in enumerate(times):
        death = [max(0, died - day_number(record["start"])), OCCURRED] if deaths and died else None
        if stated := stated_times(record, death):
            found[place]["stated"] = stated
        derived = {} if DEATH in stated else deaths
        if readmission and READMISSION not in stated:
            derived[READMISSION] = readmission
        if derived:
            found[place]["derived"] = derived
            found[place]["source"] = sources[place] if sources else ""
    return found


@lru_cache(4)
def categories_in(revision: str, terminology: Terminology) -> Callable[[str], str]:
    return lru_cache(1 << 16)(lambda code: category_in(code, revision, terminology))


def count(followed: Iterable[FollowUp], terminology: Terminology) -> Counter[tuple[str, str, str]]:
    """Counts that add up over encounters, from which the curves and shares of a whole store follow.

    An event's key is (EVENTS, name, form). The form is the time's numbers, then "@" and the source if it is derived.
    A next diagnosis is counted once in the terms of each revision of ICD, as (NEXT, category, revision).
    """
    keys: list[tuple[str, str, str]] = []
    categories = {revision: categories_in(revision, terminology) for revision in REVISIONS}
    for follow_up in followed:
        for name, time in follow_up.get("stated", {}).items():
            keys.append((EVENTS, name, " ".join(map(str, time))))
        for name, time in follow_up.get("derived", {}).items():
            keys.append((EVENTS, name, f"{' '.join(map(str, time))}@{follow_up['source']}"))
        if "new" in follow_up:
            keys.append(RETURNED)
            codes = follow_up["recurring"] + follow_up["new"]
            for revision, category in categories.items():
                keys += [(NEXT, name, revision) for name in set(map(category, codes))]
    return Counter(keys)


def parse_form(form: str) -> tuple[tuple[int, ...], str | None]:
    """The time in a key that `count` made, and its source, which is None for a stated time."""
    numbers, derived, source = form.partition("@")
    return tuple(map(int, numbers.split())), source if derived else None
