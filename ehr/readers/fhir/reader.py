"""FHIR R4, as Bundles or bulk NDJSON: joins each patient's entries into visits and facts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.assemble import DAY, Fact, Visit, age_on, assemble
from ehr.readers.documents import documents
from ehr.readers.fhir.entries import Entries, Entry
from ehr.readers.reading import Reading
from ehr.readers.spool import Spool


@dataclass
class Chart:
    """One patient. A diagnosis's value says whether it is still active, or is None where that is not known."""

    fields: dict[str, Any]
    birth: date | None
    visits: list[Visit] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)

    def age(self, day: date) -> float | None:
        age = age_on(day, self.birth) if self.birth else -1
        return age if 0 <= age <= 150 else None


def _own_id(name: str, kind: str) -> str | None:
    return name.removeprefix(f"{kind}/") if name.startswith(f"{kind}/") else None


def _patient_id(owner: str, patient: dict[str, Any], system: str | None) -> str | None:
    """A record number serves only if the user named its system."""
    if not system:
        return _own_id(owner, "Patient")
    return patient.get("id") or owner.partition(f"Patient?{system}|")[2] or None


def _current(items: Iterable[Any]) -> list[tuple[Entry, dict[str, Any]]]:
    """The latest version of each resource, if that states anything."""
    latest: dict[object, Entry] = {}
    for number, entry in enumerate(map(Entry._make, items)):
        name = entry.names[0] if entry.names and "?" not in entry.names[0] else number
        if name not in latest or entry.updated >= latest[name].updated:
            latest[name] = entry
    return [(entry, entry.details) for entry in latest.values() if entry.details is not None]


def _whole_encounters(encounters: list[tuple[Entry, dict[str, Any]]]) -> dict[str, str]:
    """From every name of an encounter to its key. A part of a stay, such as its days in the ICU, is that stay."""
    keys = {name: entry.names[0] for entry, _ in reversed(encounters) for name in entry.names}
    parents = {entry.names[0]: keys[it["parent"]] for entry, it in encounters if it["parent"] in keys and entry.names}
    for name, key in keys.items():
        for _ in range(5):
            key = parents.get(key, key)
        keys[name] = keys[name] if key in parents else key
    return keys


def chart_of(owner: str, items: Iterable[Any], entries: Entries) -> Chart:
    current, reading = _current(items), entries.reading
    patient = next((details for entry, details in current if entry.kind == "Patient"), {})
    fields = {"patient_id": _patient_id(owner, patient, reading.options.identifier_system), "sex": patient.get("sex")}
    chart = Chart(fields, date.fromisoformat(patient["birth"][:10]) if patient.get("birth") else None)
    encounters = [(entry, details) for entry, details in current if entry.kind == "Encounter"]
    events = [(entry, details) for entry, details in current if "field" in details]
    keys, death = _whole_encounters(encounters), patient.get("death")
    conditions = {name: details for entry, details in events if entry.kind == "Condition" for name in entry.names}

    def add(event: dict[str, Any], visit: str | None, rank: float | None = None) -> None:
        if "parts" in event:
            event["found"] = [(code, None) for code in entries.resolve(event["parts"])]
            reading.summary.leave_out("drugs with no name or code, or whose Medication is absent", not event["found"])
        for code, value in event["found"]:
            value = event["active"] if event["field"] == "diagnoses" else value
            chart.facts.append(Fact(visit, event["field"], code, event["time"], rank, value))

    for entry, details in encounters:
        name = next(iter(entry.names), entry.place)
        key, (start, end) = keys.get(name, name), details["span"]
        for target, rank, contained in details["diagnoses"]:
            if condition := contained or conditions.get(target):
                add(condition, key, rank if key == name else None)
                condition["listed"] = True
        if key != name:
            reading.summary.leave_out("encounters that are part of another, which gets their facts")
            continue
        own: dict[str, Any] = fields | {"encounter_id": _own_id(name, "Encounter"), "start": details["start"]}
        own["age"] = chart.age(date.fromisoformat(details["start"][:10])) if details["start"] else None
        died = details["died"] or (None not in (start, end, death) and start - DAY < death <= end)
        chart.visits.append(Visit(key, entry.place, own, start, end, details["stay"], died))
    for _, details in events:
        if details["visit"] or not details.get("listed"):
            add(details, keys.get(details["visit"], details["visit"]))
    return chart


def records(entries: Entries, *, whole_history: bool) -> Iterator[tuple[Record, str]]:
    reading = entries.reading
    for owner, items in entries.patients.groups():
        chart = chart_of(owner, items, entries)
        if not chart.visits and owner.startswith("Patient"):
            reading.summary.leave_out("patients with no encounter")
        if not chart.fields["patient_id"]:
            cause = "The Encounter has no subject with an id. To use an identifier instead, name its system."
            if reading.options.identifier_system:
                cause = "The Encounter's patient has no identifier in the named system"
            for visit in chart.visits:
                reading.reject(NearcaseError("invalid_input", cause), visit.place)
            chart.visits.clear()
        yield from assemble(chart.visits, chart.facts, reading, whole_history=whole_history)


def read_fhir(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[Record, str]]:
    with Spool() as patients, Spool() as medications:
        entries = Entries(reading, patients, medications)
        for path in paths:
            for document, place in documents(path, reading):
                entries.add(document, place)
        yield from records(entries, whole_history=True)
