"""A FHIR Bundle that came over HTTP: as records to store, as a query, or as a history."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from ehr.encounter import Encounter, Record, timestamp, to_encounter
from ehr.errors import NearcaseError, Notice
from ehr.readers.assemble import DAY, Fact, Visit, by_visit, gather
from ehr.readers.fhir.entries import Entries
from ehr.readers.fhir.reader import Chart, chart_of, records
from ehr.readers.reading import Placed, Reading, ReadOptions, Summary
from ehr.readers.spool import Spool
from ehr.terminology.trees import Terminology

RECENT_DAYS = 180
_DEFAULTS = ReadOptions()


def _at(path: str, error: NearcaseError) -> NearcaseError:
    """An observation's name came from the Bundle, so it is not repeated."""
    field = re.sub(r"(?s)^observations.*", "observations", error.field or "")
    return NearcaseError(error.code, error.detail, f"{path}.{field}".removesuffix("."))


@contextmanager
def _entries(bundle: object, terminology: Terminology, options: ReadOptions) -> Iterator[Entries]:
    if not isinstance(bundle, dict) or bundle.get("resourceType") != "Bundle":
        raise NearcaseError("invalid_input", 'Expected a FHIR Bundle, with "resourceType": "Bundle"', "bundle")
    with Spool() as patients, Spool() as medications:
        entries = Entries(Reading(options, Summary(), terminology), patients, medications)
        try:
            entries.add(bundle, "bundle")
            yield entries
        except Placed as placed:
            path = re.sub(r", (entry\[\d+\])", r".\1.resource", placed.place)
            raise _at(path, placed.error) from None
        except NearcaseError as error:
            raise _at("bundle", error) from None


def _notices(summary: Summary) -> list[Notice]:
    items = [f"{cause}: {count}" for cause, count in summary.left_out.most_common()]
    return [Notice(code="left_out", detail="Parts of the Bundle were not used.", items=items)] if items else []


def bundle_records(
    bundle: object, terminology: Terminology, options: ReadOptions = _DEFAULTS
) -> tuple[list[Record], list[Notice], dict[str, str]]:
    """The Bundle's encounters, what was left out, and the titles that it carried."""
    with _entries(bundle, terminology, options) as entries:
        found = [record for record, _ in records(entries, whole_history=False)]
    if not found:
        raise NearcaseError("invalid_input", "The Bundle holds no Encounter to store", "bundle")
    return found, _notices(entries.reading.summary), entries.reading.summary.titles


def _only_chart(entries: Entries) -> Chart:
    groups = list(entries.patients.groups())
    owners = [owner for owner, _ in groups if owner.startswith("Patient")]
    items = [item for _, items in groups for item in items]
    if len(owners) > 1 or sum(kind == "Patient" and not names for kind, names, *_ in items) > 1:
        raise NearcaseError("invalid_input", "A query's Bundle is about one patient, and this has more")
    chart = chart_of(next(iter(owners), ""), items, entries)
    if prefix := entries.reading.options.id_prefix:
        for fields in (chart.fields, *(visit.fields for visit in chart.visits)):
            fields |= {name: prefix + fields[name] for name in ("patient_id", "encounter_id") if fields.get(name)}
    return chart


def _recent_results(visit: Visit, own: list[Fact], others: list[Fact], first: dict[str, Any]) -> dict[str, Any]:
    """The visit's first value of each result, else the newest. One taken since the visit ended replaces both."""
    results = [fact for fact in (*others, *own) if fact.field == "observations"]
    now = max(filter(None, (visit.start, *(fact.time for fact in results))), default=0)
    since = now - RECENT_DAYS * DAY
    recent = sorted((fact for fact in results if fact.time is None or fact.time >= since), key=lambda f: f.time or 0)
    newest = {fact.code: fact for fact in recent}
    owned = set(map(id, own))
    later = {code for code, f in newest.items() if visit.end and (f.time or 0) > visit.end and id(f) not in owned}
    return {code: f.value if code in later else first.get(code, f.value) for code, f in newest.items()}


def _present_state(chart: Chart, visit: Visit, own: list[Fact], reading: Reading) -> Encounter:
    """The latest visit, with the conditions that are still active and the recent results."""
    owned, keys = set(map(id, own)), {known.key for known in chart.visits}
    others = [fact for fact in chart.facts if id(fact) not in owned]
    # A condition with no status is taken to stand, unless it was only an earlier encounter's diagnosis.
    standing = [f for f in others if f.field == "diagnoses" and (f.value or (f.value is None and f.visit not in keys))]
    current = [fact for fact in own if fact.field != "diagnoses" or fact.value is not False]
    resolved = {fact.code for fact in chart.facts if fact.field == "diagnoses" and fact.value is False}
    fields = gather(visit, [*current, *(fact._replace(rank=None) for fact in standing)], reading)
    results = _recent_results(visit, own, others, fields.pop("observations", {}))
    reading.summary.leave_out("conditions that have resolved", len(resolved - set(fields.get("diagnoses", ()))))
    older = {fact.code for fact in chart.facts if fact.field == "observations"} - results.keys()
    reading.summary.leave_out(f"results over {RECENT_DAYS} days older than the newest", len(older))
    return to_encounter(fields | {"observations": results or None})


def _history(
    bundle: object, terminology: Terminology, options: ReadOptions, *, earlier: bool
) -> tuple[list[Encounter], list[Notice]]:
    with _entries(bundle, terminology, options) as entries:
        chart, reading = _only_chart(entries), entries.reading
        grouped = by_visit(chart.visits, chart.facts)
        # An encounter with no date cannot be shown to be the latest.
        visits = sorted(chart.visits, key=lambda v: timestamp(v.fields["start"]) if v.fields["start"] else -math.inf)
        today = Visit("", "", chart.fields | {"age": chart.age(datetime.now(UTC).date())})
        latest = visits.pop() if visits else today
        history = [to_encounter(gather(visit, grouped[visit.key], reading)) for visit in visits if earlier]
        history.append(_present_state(chart, latest, grouped.get(latest.key, []), reading))
    notices = _notices(reading.summary)
    times = [fact.time for fact in chart.facts if fact.field == "observations" and fact.time]
    if not chart.visits and times and max(times) < time.time() - RECENT_DAYS * DAY:
        notices.append(Notice(code="old_results", detail=f"Every result is over {RECENT_DAYS} days old.", items=[]))
    return history, notices


def bundle_query(
    bundle: object, terminology: Terminology, options: ReadOptions = _DEFAULTS
) -> tuple[Encounter, list[Notice]]:
    """One patient as they are now. It has their id, so that they are not their own neighbour."""
    history, notices = _history(bundle, terminology, options, earlier=False)
    return history[-1], notices


def bundle_history(
    bundle: object, terminology: Terminology, options: ReadOptions = _DEFAULTS
) -> tuple[list[Encounter], list[Notice]]:
    """One patient's encounters, oldest first. The last is the one that `bundle_query` gives."""
    return _history(bundle, terminology, options, earlier=True)
