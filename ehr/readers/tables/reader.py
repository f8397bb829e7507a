"""Tables of encounters, of patients and of single facts, as the units that a later export replaces."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ehr.errors import NearcaseError
from ehr.readers.reading import Reading
from ehr.readers.sheets import column_key
from ehr.readers.tables.columns import Bound, bind, data_rows
from ehr.readers.tables.layouts import Table, find_tables
from ehr.readers.tables.mapping import Mapping, load_mapping
from ehr.readers.tables.parts import VISIT, Parts
from ehr.readers.tables.rows import Row, parse, person_of, placed_facts, settle_times, stated_fields, visit_of
from ehr.timeline.facts import Fact, Item, Person, Unit, Visit
from ehr.timeline.visits import merged_fields

_NO_PERSON = Person()


def _paired(bound: list[Bound], table: Table) -> list[Bound]:
    """A table's only `event` and only `time_to_event` are one outcome, which is named after the event."""
    pair = sorted((it for it in bound if it.role in ("event", "time_to_event")), key=lambda it: it.role)
    if [it.role for it in pair] != ["event", "time_to_event"]:
        return bound
    given = {column.name for columns in table.layout.columns.values() for column in columns}
    if all(it.name in given for it in pair):
        return bound
    name = next((it.name for it in pair if it.name in given), pair[0].name)
    return [it._replace(name=name) if it in pair else it for it in bound]


class _Reader:
    """Reads one table. `defines_visits` is false for a long table beside a table of encounters."""

    def __init__(self, table: Table, mapping: Mapping, reading: Reading, defines_visits: bool) -> None:
        self.table, self.mapping, self.reading = table, mapping, reading
        self.bound = _paired(bind(table.sheet, table.layout, mapping, reading, mapped=table.mapped), table)
        self.roles = {it.role for it in self.bound}
        self.defines_visits = (defines_visits or table.shape == "encounters") and "patient_id" in self.roles
        self.name, self.export = table.name(), table.export()
        flagged = {it.name for it in self.bound if it.role == "event"}
        names = dict.fromkeys(it.name for it in self.bound if it.role in ("event", "time_to_event"))
        self.events = [(name, name in flagged) for name in names]
        self.parts = Parts(self.bound, table.sheet.header)
        keys = [column_key(name) for name in table.sheet.header]
        self.instrument = keys.index("redcap_repeat_instrument") if "redcap_repeat_instrument" in keys else None
        self.owners: dict[int, int] = {}  # from each encounter to its patient, both as hashes to save memory
        self.visits: dict[tuple[str | None, str], tuple[Visit, str]] = {}  # of a long table

    def _key(self, row: Row, number: int, repeated: bool) -> str | None:
        """The encounter's id: the table's own, or one made of the patient's id and whatever tells their rows apart."""
        fields, layout = row.fields, self.table.layout
        if layout.number_rows and "patient_id" not in self.roles:
            fields["patient_id"] = f"{self.table.stem()}-{number}"
        needed = ["patient_id"] if "patient_id" in self.roles else ["encounter_id"] * ("encounter_id" in self.roles)
        if self.table.shape == "encounters" and "encounter_id" in self.roles:
            needed.append("encounter_id")
        if absent := [role for role in needed if role not in fields]:
            raise NearcaseError("invalid_input", "The cell is empty", absent[0])
        if "encounter_id" in self.roles:
            return fields.get("encounter_id")
        if "visit" in self.roles:
            labels = [str(it) for name, it in fields.get("visits", {}).items() if not (repeated and "repeat" in name)]
            return "-".join((fields["patient_id"], *labels))
        if self.table.shape != "encounters":
            return None
        if layout.number_rows:
            return f"{self.table.stem()}-{number}"
        return "-".join(str(fields[part]) for part in ("patient_id", "start", "sequence") if part in fields)

    def _common(self) -> dict[str, Any]:
        return {"tags": self.mapping.tags or None, "diagnoses_ranked": None if self.mapping.diagnoses_ranked else False}

    def _visit(self, row: Row, key: str, fields: dict[str, Any]) -> list[Item]:
        """The visit, and the diagnoses that the mapping gives to every encounter."""
        if fields.get("diagnoses_ranked", True):
            fields.pop("diagnoses_ranked", None)
        else:
            fields["diagnoses_ranked"] = False
        if self.mapping.tags or not self.mapping.diagnoses_ranked:
            fields = merged_fields((self._common(), fields))
        everybody = enumerate(self.mapping.diagnoses, -len(self.mapping.diagnoses))
        facts = [Fact("diagnoses", code, key, rank=rank) for rank, code in everybody]
        return [visit_of(row, key, self.table.layout.kind or self.mapping.kind, fields or None), *facts]

    def _person(self, row: Row) -> list[Item]:
        person = person_of(row, "death" in self.roles)
        if "visit" in self.roles and row.fields.get("sex") != "unknown":  # REDCap asks for the sex only once
            person = person._replace(sex=row.fields.get("sex"))
        return [] if person == _NO_PERSON else [person]

    def _claim(self, key: str, patient: str) -> None:
        if self.owners.setdefault(hash(key), hash(patient)) != hash(patient):
            advice = "If it only tells one patient's encounters apart, give its column the role visit."
            raise NearcaseError("invalid_input", f"An earlier row gives this encounter id to another patient. {advice}")

    def _encounter(self, row: Row, key: str, place: str) -> Iterator[Unit]:
        patient, fields = row.fields["patient_id"], stated_fields(row)
        if "encounter_id" not in self.roles and hash(key) in self.owners:
            advice = "give a column the role encounter_id, start or visit, or set number_rows = true"
            raise NearcaseError("invalid_input", f"The patient has an earlier row: to tell them apart, {advice}")
        self._claim(key, patient)
        parts = self.parts.empty()
        if "outcomes" in parts:
            parts["outcomes"].append(Visit(key, fields={name: fields.pop(name, None) for name in ("outcomes", "tags")}))
        for fact in placed_facts(row, key):
            parts[fact.field].append(fact)
        parts[VISIT] = self._visit(row, key, fields) + self._person(row)
        for part, items in parts.items():  # only one has a place, so that a row that comes twice is counted once
            yield self.parts.unit(part, patient, key, items, place if part == VISIT else "")

    def _patient(self, row: Row, place: str) -> Iterator[Unit]:
        fields, patient = stated_fields(row), row.fields["patient_id"]
        person = person_of(row, "death" in self.roles)._replace(sex=fields.pop("sex", None), fields=None)
        parts = self.parts.empty()
        if "outcomes" in parts:
            parts["outcomes"].append(Person(fields={name: fields.pop(name, None) for name in ("outcomes", "tags")}))
        for fact in placed_facts(row, None, standing=True):
            parts[fact.field].append(fact)
        parts[VISIT] = [person._replace(fields=fields or None)]
        for part, items in parts.items():
            yield self.parts.unit(part, patient, None, items, place)._replace(export=self.export)

    def _long(self, row: Row, key: str | None, place: str) -> Iterator[Unit]:
        patient, fields = row.fields.get("patient_id"), stated_fields(row)
        standing = "until" in self.roles or (key is None and not self.roles & {"time", "encounter_id"})
        items: list[Item] = [*placed_facts(row, key, standing=standing), *(self._person(row) if patient else ())]
        states_visit = self.defines_visits or fields or row.fields.keys() & {"start", "end", "kind", "duration"}
        if key is not None and states_visit:
            self._note_visit(row, key, fields, place)
        elif fields:
            items.append(Person(fields=fields))
        elif not items and not row.left_out:
            self.reading.summary.leave_out("rows with no code or value")
        if items or patient:
            at = f"@{row.fields.get('time', '')}" if key is None else key
            yield Unit(f"long:{self.name}/{at}", patient, items, place, export=self.export)

    def _note_visit(self, row: Row, key: str, fields: dict[str, Any], place: str) -> None:
        """The lines of one claim each have their own dates. The encounter spans them all."""
        visit, patient = visit_of(row, key, None, fields), row.fields.get("patient_id")
        if patient:
            self._claim(key, patient)
        if (patient, key) in self.visits:
            first, place = self.visits[patient, key]
            starts, ends = (list(filter(None, times)) for times in ((first.start, visit.start), (first.end, visit.end)))
            visit = Visit._make(old if new is None else new for old, new in zip(first, visit, strict=True))
            visit = visit._replace(start=min(starts, default=None), end=max(ends, default=None))
            visit = visit._replace(fields=merged_fields((first.fields, fields)))
        self.visits[patient, key] = visit, place

    def _long_visits(self) -> Iterator[Unit]:
        for (patient, key), (visit, place) in self.visits.items():
            times = {name: getattr(visit, name) for name in ("start", "end", "kind", "duration", "died")}
            row = Row({name: value for name, value in times.items() if value is not None})
            items = self._visit(row, key, dict(visit.fields or {}))
            yield Unit(f"long:{self.name}/{key}", patient, items, place, export=self.export)

    def _is_repeat(self, cells: Sequence[str]) -> bool:
        """REDCap gives each instance of a repeating form a row. It adds to its event, unless it has its own start."""
        if "visit" not in self.roles or self.instrument is None or not cells[self.instrument].strip():
            return False
        return not any(cells[it.place].strip() for it in self.bound if it.role == "start")

    def units(self) -> Iterator[Unit]:
        sheet, summary = self.table.sheet, self.reading.summary
        id_places = [it.place for it in self.bound if it.role in ("patient_id", "encounter_id")]
        for number, (line, cells) in enumerate(data_rows(sheet, id_places, self.reading), 1):
            place = sheet.place(line)
            repeated = self._is_repeat(cells)
            shape = "long" if repeated else self.table.shape
            try:
                row = parse(cells, self.bound, sheet.header, summary, long=shape == "long")
                key = self._key(row, number, repeated)
                settle_times(row, self.events, "death" in self.roles, summary)
                if row.fields.get("cancelled"):
                    summary.leave_out("rows that are marked as cancelled")
                    yield from self._withdrawn(row, key, shape, place)
                elif shape == "patients":
                    yield from self._patient(row, place)
                elif shape == "long" or key is None:
                    yield from self._long(row, key, place)
                else:
                    yield from self._encounter(row, key, place)
            except NearcaseError as error:
                self.reading.reject(error, place)
        yield from self._long_visits()

    def _withdrawn(self, row: Row, key: str | None, shape: str, place: str) -> Iterator[Unit]:
        """A cancelled row also takes back what an earlier export said in its place."""
        patient = row.fields.get("patient_id")
        if shape == "encounters":
            yield from (Unit(f"{part}/{key}", patient, (), place) for part in self.parts.keys.values())
        elif shape == "long" and key is not None:
            empty = [] if patient else [Fact("observations", None, key)]
            yield Unit(f"long:{self.name}/{key}", patient, empty, place, export=self.export)


def read_tables(paths: Sequence[Path], reading: Reading) -> Iterator[Unit]:
    mapping = load_mapping(reading.options.mapping)
    tables = find_tables(paths, mapping, reading)
    has_encounters = bool(mapping.columns or mapping.encounters) or any(it.shape == "encounters" for it in tables)
    for table in tables:
        yield from _Reader(table, mapping, reading, defines_visits=not has_encounters).units()
