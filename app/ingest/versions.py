"""Chooses between the stored version of an encounter and the one that a write brings."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import orjson

from app.store.patients import Held, Origin, Standing, json_or_none
from ehr.encounter import Record


class Version(NamedTuple):
    """One candidate record for an encounter."""

    record: Record
    standing: Standing
    place: str = ""  # its file and line, or empty if this write did not read it
    row: Held | None = None  # the stored version of the same encounter


class Made(NamedTuple):
    """All the records that one source's facts now give for a patient."""

    source: str
    records: Sequence[tuple[Record, str]]
    before: Callable[[], Mapping[str, Record]]  # those that its facts gave before this write
    former_ids: Collection[str]  # of patients who were merged into this one


@dataclass
class Change:
    """What a write brings for one patient."""

    patient_id: str
    given: Sequence[Version] = ()  # records that were sent as JSON, in the order in which they came
    made: Made | None = None
    removed: Collection[str] | None = ()  # encounter ids, or None to remove the whole patient
    void: Collection[str] = ()  # retracted or merged visits, whose records from 0.1.0 are removed
    afresh: bool = False  # whether to write every row anew


def is_same(first: Record, second: Record) -> bool:
    """Unlike `==`, this tells `true` from 1."""
    if first != second:
        return False
    return orjson.dumps(first, option=orjson.OPT_SORT_KEYS) == orjson.dumps(second, option=orjson.OPT_SORT_KEYS)


def _given_outcomes(record: Record) -> dict[str, object]:
    return {name: value for name, value in record.get("outcomes", {}).items() if name not in record.get("derived", ())}


def _stated(record: Record) -> Record:
    """The record without the values that are derived."""
    return cast("Record", {**record, "outcomes": _given_outcomes(record)})


def _with_given(record: Record, outcomes: Mapping[str, object]) -> Record:
    """The record with these outcomes marked as the user's, so that they are no longer derived."""
    derived = [name for name in record.get("derived", ()) if name not in outcomes]
    fields = {name: value for name, value in record.items() if name != "derived"}
    fields["outcomes"] = {**record.get("outcomes", {}), **outcomes}
    return cast("Record", fields | {"derived": derived} if derived else fields)


def _as_corrected(record: Record, stored: Record) -> Record:
    """A user who reads a record, changes a derived outcome and posts it back has given that outcome."""
    before, now = stored.get("outcomes", {}), record.get("outcomes", {})
    changed = {name: it for name, it in now.items() if name in record.get("derived", ()) and it != before.get(name)}
    return _with_given(record, changed) if changed and "derived" in stored else record


def _from_facts(record: Record, source: str, place: str, old: Version | None) -> Version:
    """A record made from facts. It keeps any outcomes that a user gave in the record that it replaces."""
    kept = old and old.standing.kept_outcomes
    if old and old.standing.origin == Origin.GIVEN:
        kept = json_or_none(_given_outcomes(old.record))
    if kept:
        record = _with_given(record, orjson.loads(kept))
    standing = old.standing if old else Standing(source, Origin.FACTS)
    standing = standing._replace(source=source, origin=Origin.FACTS, posted=0, kept_outcomes=kept)
    return Version(record, standing, place, old and old.row)


def _take_facts(versions: dict[str, Version], made: Made, since: int) -> None:
    """A record from JSON or from another source stands until this source's facts about its encounter change."""
    now = {record["encounter_id"]: (record, place) for record, place in made.records}
    for key in [*now, *(key for key in versions if key not in now)]:
        old, (record, place) = versions.get(key), now.get(key, (None, ""))
        if old is None or (old.standing.origin, old.standing.source) == (Origin.FACTS, made.source):
            yields = True
        elif old.standing.origin == Origin.RELEASED:
            yields = record is not None
        else:
            yields = old.standing.posted <= since and made.before().get(key) != record
        if yields and record:
            versions[key] = _from_facts(record, made.source, place, old)
        elif yields:
            del versions[key]
        elif old and record:
            versions[key] = old._replace(place=place)


def _take_given(versions: dict[str, Version], given: Version, since: int) -> None:
    key = given.record["encounter_id"]
    if (old := versions.get(key)) is None:
        versions[key] = given
    elif given.standing.posted:  # a correction stays in its source, whose as-of day goes on applying to it
        standing = old.standing._replace(origin=Origin.GIVEN, posted=given.standing.posted, kept_outcomes=None)
        versions[key] = Version(_as_corrected(given.record, old.record), standing, given.place, old.row)
    elif old.standing.posted > since or is_same(_stated(old.record), _stated(given.record)):
        versions[key] = old._replace(place=given.place)
    else:
        versions[key] = given._replace(row=old.row)


def _precedence(row: Held, since: int, load: int | None) -> tuple[int, bool]:
    return max(since, row.standing.posted), row.write_id == load


def versions_after(change: Change, held: Sequence[Held], since: int, load: int | None = None) -> dict[str, Version]:
    """The patient's records after the change, by encounter id. The stored ones come first, in their order.

    A record that was posted after the revision `since` is kept. If a request came while the write `load` was running,
    an encounter may have a row from each, and one of them is chosen.
    """
    versions: dict[str, Version] = {}
    for row in held:
        rival = versions.get(key := row.record["encounter_id"])
        if rival is None or (rival.row and _precedence(row, since, load) > _precedence(rival.row, since, load)):
            versions[key] = Version(row.record, row.standing, row=row)
    if change.made:
        _take_facts(versions, change.made, since)
    for given in change.given:
        _take_given(versions, given, since)
    for key in change.void:
        if key in versions and versions[key].standing.origin == Origin.RELEASED:
            del versions[key]
    removed = change.removed
    return {} if removed is None else {key: it for key, it in versions.items() if key not in removed}
