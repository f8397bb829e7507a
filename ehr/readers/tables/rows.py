"""One row of a table, as statements about its patient and its encounter."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, cast

from ehr.encounter import CODE_FIELDS, MAX_DAYS
from ehr.errors import NearcaseError
from ehr.readers.answers import PERSONAL, asks_for_identity
from ehr.readers.reading import Summary
from ehr.readers.tables.codes import LeftOut
from ehr.readers.tables.columns import FLAGS, Bound, result_name
from ehr.timeline.facts import Fact, Field, Person, Visit, quantity
from ehr.timeline.times import DAY

_STATED = ("sequence", "age", "sex", "diagnoses_ranked", "outcomes", "tags")


@dataclass
class Row:
    """A time in `fields` is an ISO text, or a number of seconds from the encounter's start."""

    fields: dict[str, Any] = field(default_factory=dict)  # by role
    facts: list[Fact] = field(default_factory=list)  # each still without its visit and time
    left_out: list[tuple[str, str]] = field(default_factory=list)  # the role and name of each cell that was counted


def _with_unit(value: Any, unit: str | None) -> Any:
    measured = type(value) in (int, float) or (type(value) is str and value[:1] in tuple("<>≤≥"))
    return quantity(value, unit) if unit and measured else value


def _result(row: Row, summary: Summary) -> Iterator[Fact]:
    """The result of a long table's row, which names it in one cell and gives its value in another."""
    name, value, unit = (row.fields.pop(f"result_{part}", None) for part in ("name", "value", "unit"))
    if value is None:
        return
    if not name or ((type(value) is str or (type(value) is int and value >= 1000)) and asks_for_identity(name)):
        summary.leave_out(PERSONAL if name else "results with no name")
        row.left_out.append(("result_value", name))
    else:
        yield Fact("observations", name, value=_with_unit(value, unit))


def parse(cells: Sequence[str], bound: Sequence[Bound], header: Sequence[str], summary: Summary, long: bool) -> Row:
    row = Row()
    listed: dict[str, list[str]] = {name: [] for name in CODE_FIELDS}
    for place, role, name, unit, read in bound:
        try:
            value = read(cells[place])
        except NearcaseError as error:
            error.field = f"column {header[place]!r}"
            raise
        if value is None:
            continue
        if type(value) is LeftOut:
            summary.leave_out(value)
            row.left_out.append((role, name))
        elif role == "observation":
            row.facts.append(Fact("observations", name, None, None, _with_unit(value, unit)))
        elif role in listed:
            for code in value:
                if type(code) is LeftOut:
                    summary.leave_out(code)
                    row.left_out.append((role, name))
                else:
                    listed[role].append(code)
        elif role in FLAGS:
            row.facts += [Fact(cast("Field", FLAGS[role]), name)] * value
        elif role in ("outcome", "tag", "event", "time_to_event", "visit"):
            row.fields.setdefault(f"{role}s", {})[name] = value
        elif role == "cancelled":
            row.fields[role] = row.fields.get(role) or value
        else:
            row.fields[role] = result_name(value, unit) if role == "result_name" else value
    row.facts += _result(row, summary)
    for kind in CODE_FIELDS:
        # Several codes in a row stand in order of priority. The order of a long table's rows means nothing.
        rank, codes = row.fields.get("rank"), listed[kind]
        if long and (len(codes) == 1 or rank is not None):
            ranks = [rank if rank is None else rank + place / 1000 for place in range(len(codes))]
        else:
            ranks = list(range(1, len(codes) + 1))
        row.facts += [Fact(kind, code, rank=rank) for code, rank in zip(codes, ranks, strict=True)]
    return row


def _after(start: str, seconds: float) -> str:
    try:
        return (datetime.fromisoformat(start) + timedelta(seconds=round(seconds))).isoformat().removesuffix("T00:00:00")
    except OverflowError:
        raise NearcaseError("invalid_input", "A time from the start is too long for a date") from None


def _outcome(event: bool, time: str | float, summary: Summary) -> dict[str, Any] | None:
    if isinstance(time, str):
        return {"event": event, "date": time}
    if not 0 <= (days := round(time / DAY, 3)) <= MAX_DAYS:
        summary.leave_out("times to an event that are negative or impossibly long")
        return None
    return {"event": event, "days": int(days) if days == math.floor(days) else days}


def _times_to_events(row: Row, events: Sequence[tuple[str, bool]], summary: Summary) -> dict[str, Any]:
    """`events` has each event's name, and whether a column says if it happened. If none does, a time shows that it did.

    A patient with no event and no time was followed until their death, or else until `followed_until`.
    """
    fields = row.fields
    last = fields.get("death", fields.get("followed_until"))
    found = {}
    for name, flagged in events:
        time = fields.get("time_to_events", {}).get(name)
        event = fields.get("events", {}).get(name) if flagged else time is not None
        if not flagged and ("time_to_event", name) in row.left_out:
            continue  # "unknown" is not the empty cell that stands for no event
        if time is None and (event is False or name == "death"):
            time = last
        if event is not None and time is not None:
            found[name] = _outcome(event, time, summary)
        else:
            summary.leave_out(f"the outcome {name} where the event or its time is missing")
    return found


def settle_times(row: Row, events: Sequence[tuple[str, bool]], records_deaths: bool, summary: Summary) -> None:
    """Turns times to events into outcomes, and times from the start into dates where the row has a start."""
    fields = row.fields
    outcomes = _times_to_events(row, events, summary) if events else {}
    offsets = [role for role in ("end", "death", "followed_until") if isinstance(fields.get(role), int | float)]
    if start := fields.get("start"):
        fields |= {role: _after(start, fields[role]) for role in offsets}
    elif offsets:
        fields["duration"] = fields.pop("end") if "end" in offsets else None
        death, followed = (fields.pop(role) if role in offsets else None for role in ("death", "followed_until"))
        if "death" not in outcomes and (death is not None or (records_deaths and followed is not None)):
            outcomes["death"] = _outcome(death is not None, followed if death is None else death, summary)  # type: ignore[arg-type]
        if death is not None and fields["duration"] is not None:
            fields["died"] = death <= fields["duration"]
    if outcomes := {name: outcome for name, outcome in outcomes.items() if outcome}:
        fields["outcomes"] = fields.get("outcomes", {}) | outcomes


def stated_fields(row: Row) -> dict[str, Any]:
    return {name: row.fields[name] for name in _STATED if name in row.fields}


def person_of(row: Row, records_deaths: bool) -> Person:
    fields, birth = row.fields, row.fields.get("birth_date")
    return Person(
        birth=birth and birth.date,
        death=fields.get("death", False if records_deaths else None),
        followed_until=fields.get("followed_until"),
        short_year=bool(birth and birth.short_year),
    )


def visit_of(row: Row, key: str, kind: str | None, fields: dict[str, Any] | None) -> Visit:
    start, end, duration = map(row.fields.get, ("start", "end", "duration"))
    return Visit(
        key, start, end, row.fields.get("kind", kind), row.fields.get("died"), fields=fields, duration=duration
    )


def placed_facts(row: Row, visit: str | None, *, standing: bool = False) -> list[Fact]:
    """The row's facts at its time. `standing` facts belong to the patient, and hold at each of their visits."""
    time, until = row.fields.get("time"), row.fields.get("until")
    if not standing and time is None:
        return [Fact(fact.field, fact.code, visit, None, fact.value, fact.rank) for fact in row.facts]
    time, offset = (time, None) if isinstance(time, str) else (None, time)
    facts = [fact._replace(visit=visit, time=time, offset=offset) for fact in row.facts]
    if standing:
        return [fact._replace(role="resolved" if until else "problem", until=until) for fact in facts]
    return facts
