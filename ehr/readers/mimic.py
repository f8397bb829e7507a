"""MIMIC-III and MIMIC-IV, as PhysioNet ships them."""

from collections.abc import Iterator
from datetime import date
from functools import lru_cache, partial
from typing import Any

from ehr.encounter import Record
from ehr.errors import NearcaseError
from ehr.readers.assemble import Visit, age_on, quantity
from ehr.readers.dates import iso_date
from ehr.readers.exports import Tables, charts, each_row, plain_id, seconds, whole
from ehr.readers.numbers import number
from ehr.readers.reading import BadValue, Reading
from ehr.readers.spool import Spool
from ehr.terminology.codes import normalize
from ehr.terminology.drugs import ndc

NEEDED = ("admissions", "patients")
TABLES = (*NEEDED, "diagnoses_icd", "procedures_icd", "prescriptions", "labevents", "d_labitems", "d_icd_procedures")
_SYSTEMS = {"diagnoses": {"9": "icd9cm", "10": "icd10cm"}, "procedures": {"9": "icd9proc", "10": "icd10pcs"}}
_SEXES = {"F": "female", "M": "male"}
_HIDDEN_AGE = 90  # MIMIC-III moves the births of those over 89 back by about 300 years


@lru_cache(maxsize=1 << 17)
def _icd(field: str, code: str, version: str) -> str:
    if not (system := _SYSTEMS[field].get(plain_id(version) or "9")):
        raise BadValue(version, "is neither 9 nor 10", "icd_version")
    if system == "icd9cm" and code.isdigit() and len(code) < 3:
        raise BadValue(code, "has lost its leading zeros: read the file as PhysioNet ships it")
    return normalize(f"{system}:{code}")


def _describe(visit: Visit, person: list[Any]) -> Visit:
    for sex, birth, birth_year in person[-1:]:
        day = date.fromisoformat(visit.fields["start"][:10])
        age = age_on(day, date.fromisoformat(birth[:10])) if birth else birth_year and day.year - birth_year
        visit.fields.update(sex=_SEXES.get(sex), age=_HIDDEN_AGE if age and age > 150 else age)
    return visit


def read_mimic(tables: Tables, reading: Reading) -> Iterator[tuple[Record, str]]:
    leave_out = reading.summary.leave_out
    drug_code = lru_cache(1 << 16)(lambda name, package: reading.drug([ndc(package)], name))
    titles: dict[str, str] = {}

    def patient(subject: str, gender: str, birth: str, anchor_age: str, anchor_year: str) -> None:
        age, year = whole(anchor_age, "anchor_age"), whole(anchor_year, "anchor_year")
        birth_year = year - age if year and age is not None else None
        spool.add(plain_id(subject), ("person", (gender.strip().upper(), birth and iso_date(birth), birth_year)))

    def admission(place: str, subject: str, stay: str, start: str, end: str, flag: str, death: str) -> None:
        if not start:
            raise NearcaseError("invalid_input", "Missing", "admittime")
        stay = plain_id(stay)
        fields = {"patient_id": plain_id(subject), "encounter_id": stay, "start": iso_date(start)}
        died = bool(whole(flag, "hospital_expire_flag") if flag else death)
        reading.summary.note_span(seconds(start), seconds(end))
        spool.add(plain_id(subject), ("visit", Visit(stay, place, fields, seconds(start), seconds(end), True, died)))

    def coded(field: str, subject: str, stay: str, code: str, rank: str, version: str) -> None:
        if not code.strip():
            return leave_out(f"{field} with no code")
        code = _icd(field, code, version)
        reading.keep_title(code, titles.get(code))
        return spool.add(plain_id(subject), (plain_id(stay), field, code, None, whole(rank, "seq_num"), None))

    def prescription(subject: str, stay: str, name: str, time: str, kind: str, package: str) -> None:
        if kind.upper() == "BASE":
            leave_out("solvents and containers (drug_type BASE)")
        elif code := drug_code(name, package):
            spool.add(plain_id(subject), (plain_id(stay) or None, "medications", code, seconds(time), None, None))
        else:
            leave_out("drugs with no name or code")

    def result(subject: str, stay: str, item: str, time: str, amount: str, text: str, unit: str) -> None:
        value = number(amount) if amount else text.strip(" _")[:100]
        if value is None:
            raise BadValue(amount, "is not a number", "valuenum")
        if value == "":
            return leave_out("results with no value")
        code = f"mimic:{plain_id(item)}"
        return spool.add(
            subject, (plain_id(stay) or None, "observations", code, seconds(time), None, quantity(value, unit.strip()))
        )

    def lab_item(item: str, label: str, fluid: str) -> None:
        reading.keep_title(f"mimic:{plain_id(item)}", label and (f"{label} ({fluid.lower()})" if fluid else label))

    def procedure_title(code: str, title: str, version: str) -> None:
        if code.strip():
            titles[_icd("procedures", code, version)] = title

    codes = "subject_id hadm_id icd_code|icd9_code; seq_num icd_version"
    with Spool() as spool:
        columns = "subject_id hadm_id admittime; dischtime hospital_expire_flag deathtime"
        each_row(tables["admissions"], columns, reading, admission, placed=True)
        for name, columns, take in (
            ("patients", "subject_id gender; dob anchor_age anchor_year", patient),
            ("d_labitems", "itemid label; fluid", lab_item),
            ("d_icd_procedures", "icd_code|icd9_code long_title; icd_version", procedure_title),
            ("diagnoses_icd", codes, partial(coded, "diagnoses")),
            ("procedures_icd", codes, partial(coded, "procedures")),
            ("prescriptions", "subject_id hadm_id drug starttime|startdate; drug_type ndc", prescription),
            ("labevents", "subject_id hadm_id itemid charttime valuenum; value valueuom", result),
        ):
            each_row(tables.get(name, ()), columns, reading, take)
        yield from charts(spool, reading, _describe)
