"""The OMOP Common Data Model, 5.3 and 5.4, with or without its vocabulary tables."""

import re
from collections.abc import Callable, Iterator
from datetime import date
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.assemble import ANY_ICD, DAY, LONGEST_ANSWER, Visit, age_on, icd_readings, quantity
from ehr.readers.dates import iso_date
from ehr.readers.exports import Tables, charts, each_row, plain_id, seconds, whole
from ehr.readers.numbers import number
from ehr.readers.omop.vocabulary import concept_code
from ehr.readers.reading import BadValue, Reading
from ehr.readers.spool import Spool
from ehr.terminology.codes import ICD, system_of
from ehr.terminology.drugs import ndc

NEEDED = ("person", "visit_occurrence")
_EVENTS = {  # table: the stem of its concept columns, the stem of its date columns, its further columns
    "condition_occurrence": ("condition", "condition_start", "condition_status_concept_id condition_type_concept_id"),
    "procedure_occurrence": ("procedure", "procedure", ""),
    "drug_exposure": ("drug", "drug_exposure_start", ""),
    "measurement": ("measurement", "measurement", "value_source_value"),
    "observation": ("observation", "observation", "value_as_string"),
}
_VALUE = "value_as_number value_as_concept_id operator_concept_id unit_concept_id unit_source_value"
TABLES = (*NEEDED, *_EVENTS, "death", "concept")
_DIAGNOSES = tuple(f"{system}:" for system in (*ICD, ANY_ICD))
_NULLS = {"NULL", "null", "\\N", "NA", "NaN", "nan"}

# Standard concepts that mean the same in every export.
_SEXES = {"8507": "male", "8532": "female", "8521": "other", "M": "male", "F": "female"}
_STAYS = {"9201", "262", "8717", "32037", "581379", "581385"}
_DIED = "4216643"
_OPERATORS = {"4171756": "<", "4171754": "<=", "4172704": ">", "4171755": ">="}
_ANSWERS = {"9189": "negative", "9191": "positive", "9192": "trace"}
_UNITS = {
    "8840": "mg/dL", "8749": "umol/L", "8753": "mmol/L", "8713": "g/dL", "8636": "g/L", "8554": "%", "9557": "mEq/L",
    "8876": "mm[Hg]", "9529": "kg", "8582": "cm", "9531": "kg/m2", "8848": "10*3/uL", "8645": "U/L", "8842": "ng/mL",
}  # fmt: skip
_RANKS = {"32902": 1, "32903": 1, "32901": 1.5, "44786627": 1, "32908": 99, "32909": 99, "44786629": 99}
# The older type concepts: inpatient detail and header, primary then 1st to 15th; outpatient, 1st to 15th.
_RANKS |= {str(first + n): n + 1 for first in (38000184, 38000200, 38000215, 38000230) for n in range(15)}
_RANKS |= {"38000183": 0, "38000199": 0}


class Concept(NamedTuple):
    code: str
    title: str | None = None


def _cleaned(take: Callable[..., object]) -> Callable[..., object]:
    return lambda *cells: take(*(cells if _NULLS.isdisjoint(cells) else ["" if c in _NULLS else c for c in cells]))


def _describe(visit: Visit, person: list[Any]) -> Visit:
    facts = {name: value for item in person for name, value in item.items()}
    if birth := facts.get("birth"):
        age = age_on(date.fromisoformat(visit.fields["start"][:10]), date(*birth))
        visit.fields["age"] = age if 0 <= age <= 150 else None
    visit.fields["sex"] = facts.get("sex")
    death, start, end = facts.get("death"), visit.start or 0, visit.end or 0
    return visit._replace(died=visit.died or (death is not None and start // DAY <= death // DAY <= end // DAY))


class _Export:
    def __init__(self, reading: Reading, spool: Spool, vocabulary: Spool) -> None:
        self.reading, self.spool, self.vocabulary = reading, spool, vocabulary
        self.concept = lru_cache(1 << 17)(self._concept)
        self.unit = lru_cache(1 << 10)(self._unit)
        self.code = lru_cache(1 << 17)(self._code)

    def _concept(self, concept_id: str) -> Concept | None:
        """Concept 0 stands for no concept."""
        concept_id = plain_id(concept_id)
        if concept_id in ("", "0"):
            return None
        for vocabulary, code, title in self.vocabulary.get(concept_id):
            return Concept(concept_code(vocabulary, code) or f"omop:{concept_id}", title)
        return Concept(f"omop:{concept_id}")

    def _unit(self, concept_id: str) -> str | None:
        named = self.concept(concept_id)
        return named.code[5:] if named and system_of(named.code) == "ucum" else _UNITS.get(plain_id(concept_id))

    def _code(self, stem: str, standard_id: str, source_id: str, text: str) -> str | None:
        """An ICD source code where there is one, since it has a hierarchy, and otherwise the standard concept."""
        standard, source, text = self.concept(standard_id), self.concept(source_id), text.strip()
        concepts = [concept for concept in (standard, source) if concept]
        title = next((concept.title for concept in concepts if concept.title), None)
        if stem == "drug" and concepts:
            name = title or (text if re.search(r"[^\W\d]{4}", text) else None)
            package = ndc(text) if re.fullmatch(r"\d{11}|\d+-\d+-\d+", text) else None
            return self.reading.drug([*(concept.code for concept in concepts), package], name)
        may_be_icd = stem == "condition" or (stem == "observation" and text[:1].isalpha())
        if source and system_of(source.code) in (*ICD, "icd9proc", "icd10pcs"):
            concepts, title = [source], source.title
        elif not (source and source.title) and may_be_icd and icd_readings(text):
            return f"{ANY_ICD}:{text}"
        if not concepts:
            return None
        self.reading.keep_title(concepts[0].code, title)
        return concepts[0].code

    def person(self, person: str, year: str, sex: str, month: str, day: str, moment: str, sex_text: str) -> None:
        birth: Any = [whole(year, "year_of_birth"), whole(month, "month_of_birth"), whole(day, "day_of_birth")]
        if moment and not month:
            birth = [int(part) for part in iso_date(moment)[:10].split("-")]
        try:
            birth = birth[0] and date(birth[0], birth[1] or 1, birth[2] or 1).timetuple()[:3]
        except (ValueError, OverflowError):
            raise NearcaseError("invalid_input", "There is no such date of birth") from None
        named = _SEXES.get(plain_id(sex)) or {"MALE": "male", "FEMALE": "female", **_SEXES}.get(
            sex_text.strip().upper()
        )
        self.spool.add(plain_id(person), ("person", {"birth": birth, "sex": named}))

    def death(self, person: str, day: str) -> None:
        self.spool.add(plain_id(person), ("person", {"death": seconds(day)}))

    def visit(self, place: str, key: str, person: str, day: str, *cells: str) -> None:
        start, end_day, end, kind, discharge = cells
        fields = {"patient_id": plain_id(person), "encounter_id": plain_id(key), "start": iso_date(start or day)}
        stay = plain_id(kind) in _STAYS or (plain_id(kind) != "9202" and plain_id(discharge) not in ("", "0"))
        times = seconds(start or day), seconds(end or end_day)
        self.reading.summary.note_span(*times)
        self.spool.add(
            plain_id(person), ("visit", Visit(plain_id(key), place, fields, *times, stay, plain_id(discharge) == _DIED))
        )

    def _value(self, text: str, amount: str, answer_id: str, operator: str, unit_id: str, unit: str) -> object:
        if not amount:
            answer = self.concept(answer_id)
            return (
                (answer and (answer.title or _ANSWERS.get(plain_id(answer_id))))
                or (text if len(text) <= LONGEST_ANSWER else None)
                or (answer and answer.code)
            )
        if (value := number(amount)) is None:
            raise BadValue(amount, "is not a number", "value_as_number")
        sign = _OPERATORS.get(plain_id(operator))
        return quantity(f"{sign}{value}" if sign else value, self.unit(unit_id) or unit.strip())

    def event(self, stem: str, person: str, concept: str, day: str, *cells: str) -> None:
        visit, moment, source, text, *further = cells
        code, rank, value = self.code(stem, concept, source, text), None, None
        if code is None:
            return self.reading.summary.leave_out(f"{stem} rows with concept 0, or no name")
        if stem == "condition":
            field, rank = "diagnoses", _RANKS.get(plain_id(further[0]), _RANKS.get(plain_id(further[1])))
        elif code.startswith(_DIAGNOSES):  # OMOP files history and status codes under other domains
            field = "diagnoses"
        elif stem in ("procedure", "drug"):
            field = "procedures" if stem == "procedure" else "medications"
        else:
            field, value = "observations", self._value(*further)
            if value is None and stem == "measurement":
                return self.reading.summary.leave_out("results with no value")
            value = True if value is None else value
        key = plain_id(visit) if visit not in ("", "0") else None
        return self.spool.add(plain_id(person), (key, field, code, seconds(moment or day), rank, value))


def read_omop(tables: Tables, reading: Reading) -> Iterator[tuple[Record, str]]:
    def read(table: str, columns: str, take: Callable[..., object], *, placed: bool = False) -> None:
        each_row(tables.get(table, ()), columns, reading, _cleaned(take), placed=placed)

    with Spool() as spool, Spool() as vocabulary:
        export = _Export(reading, spool, vocabulary)
        columns = "concept_id vocabulary_id concept_code concept_name"
        each_row(tables.get("concept", ()), columns, reading, lambda key, *concept: vocabulary.add(key, concept))
        columns = "gender_concept_id; month_of_birth day_of_birth birth_datetime gender_source_value"
        read("person", f"person_id year_of_birth {columns}", export.person)
        read("death", "person_id death_date|death_datetime", export.death)
        columns = "visit_occurrence_id person_id visit_start_date|visit_start_datetime; visit_start_datetime "
        columns += "visit_end_date visit_end_datetime visit_concept_id discharged_to_concept_id|discharge_to_concept_id"
        read("visit_occurrence", columns, export.visit, placed=True)
        for table, (stem, dated, further) in _EVENTS.items():
            columns = f"person_id {stem}_concept_id {dated}_date|{dated}_datetime; visit_occurrence_id {dated}_datetime"
            columns += f" {stem}_source_concept_id {stem}_source_value {further} {_VALUE if stem == table else ''}"
            read(table, columns, partial(export.event, stem))
        yield from charts(spool, reading, _describe)
