"""Writes patients' timelines as a MEDS dataset."""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from meds import schema as meds

from ehr.errors import NearcaseError
from ehr.readers.meds.codes import PREFIXES
from ehr.readers.meds.details import DETAILS, as_details
from ehr.readers.rows import TIME, text_id
from ehr.timeline.facts import Fact, Item, Person, Visit

SHARD_ROWS = 500_000
_COLUMNS: dict[str, Any] = {
    "subject_id": pl.Int64, "time": TIME, "code": pl.String, "numeric_value": pl.Float64, "text_value": pl.String,
    "unit": pl.String, "rank": pl.Float64, "encounter_id": pl.String, "source_patient_id": pl.String,
    "time_unknown": pl.Boolean, "position": pl.Int32, DETAILS: pl.String,
}  # fmt: skip
_SEXES = {"female": "F", "male": "M"}
_VOCABULARIES = {
    "icd9cm": "ICD9CM", "icd10cm": "ICD10CM", "icd10": "ICD10", "icd10pcs": "ICD10PCS", "cpt": "CPT4", "hcpcs": "HCPCS",
    "loinc": "LOINC", "snomed": "SNOMED", "rxnorm": "RxNorm", "ndc": "NDC", "atc": "ATC",
}  # fmt: skip
Row = dict[str, Any]


def subject_id(patient_id: str) -> int:
    """MEDS needs an integer. An id that is not one, as `007` is not, is replaced by its hash."""
    exact = re.fullmatch(r"0|-?[1-9][0-9]{0,18}", patient_id) and -(2**63) <= int(patient_id) < 2**63
    return int(patient_id) if exact else text_id(patient_id)


def _time(text: str | bool | None) -> datetime | None:
    """MEDS has no zones, so a time that has one is written in UTC."""
    if not isinstance(text, str):
        return None
    moment = datetime.fromisoformat(text)
    return (
        moment.astimezone(UTC).replace(tzinfo=None)
        if moment.tzinfo and 1 < moment.year < 9999
        else moment.replace(tzinfo=None)
    )


def _person_rows(people: list[Person], visits: list[Visit]) -> Iterator[Row]:
    yield {"code": "PATIENT", DETAILS: as_details(*people)}
    stated = [fields for fields in (*(it.fields for it in people), *(it.fields for it in visits)) if fields]

    def known(name: str) -> list[Any]:
        values = (*(getattr(person, name) for person in people), *(fields.get(name) for fields in stated))
        return sorted({value for value in values if isinstance(value, str)})

    for sex in known("sex")[:1]:
        yield {"code": f"GENDER//{_SEXES.get(sex, sex.upper())}"}
    for code, times in (
        (meds.birth_code, known("birth")[:1]),
        (meds.death_code, known("death")[:1]),
        ("FOLLOWED_UNTIL", known("followed_until")[-1:]),
    ):
        yield from ({"code": code, "time": _time(text)} for text in times)


def _visit_rows(visit: Visit) -> Iterator[Row]:
    stay, sort = visit.kind == "inpatient", f"//{visit.kind.upper()}" if visit.kind else ""
    start = {"time": _time(visit.start), "encounter_id": visit.id}
    yield start | {"code": "HOSPITAL_ADMISSION" if stay else f"VISIT_START{sort}", DETAILS: as_details(visit)}
    if visit.fields and "age" in visit.fields:
        yield start | {"code": "AGE", "numeric_value": visit.fields["age"]}
    if visit.end and not visit.ongoing:
        code = ("HOSPITAL_DISCHARGE" if stay else f"VISIT_END{sort}") + "//DIED" * bool(visit.died)
        yield {"code": code, "time": _time(visit.end), "encounter_id": visit.id}


def _fact_row(fact: Fact, visit: Visit | None) -> Row:
    value, unit = (fact.value["value"], fact.value.get("unit")) if type(fact.value) is dict else (fact.value, None)
    time = _time(fact.time)
    row = {"code": f"{PREFIXES[fact.field]}//{fact.code}", "time": time, "encounter_id": fact.visit, "unit": unit}
    row |= {"rank": fact.rank, "text_value" if type(value) is str else "numeric_value": value}
    if type(value) is bool:
        row |= {"numeric_value": float(value), "text_value": str(value).lower()}
    if not time and visit and (start := _time(visit.start)):
        # A diagnosis is coded when its visit ends. Any earlier time would show a model what it is to predict.
        coded = _time(visit.end) if fact.field in ("diagnoses", "procedures") and not visit.ongoing else None
        row["time"] = start + timedelta(seconds=fact.offset) if fact.offset is not None else coded or start
        row["time_unknown"] = True
    plain = not fact.time or (len(fact.time) <= 19 and "Z" not in fact.time and not re.search("[-+]", fact.time[10:]))
    inexact = type(value) in (int, float) and float(f"{value:.6g}") != value  # as a 32-bit float
    bare = type(fact.value) is dict and not unit
    if fact.role != "event" or fact.until or fact.offset is not None or not plain or inexact or bare:
        row[DETAILS] = as_details(fact)
    return row


def _rows(patient_id: str, items: Iterable[Item]) -> list[Row]:
    people, visits, facts = [], {}, []
    for item in items:
        if isinstance(item, Person):
            people.append(item)
        elif isinstance(item, Visit):
            visits[item.id] = item
        elif item.code:
            facts.append(item)
    rows = [
        *_person_rows(people, list(visits.values())),
        *(row for visit in visits.values() for row in _visit_rows(visit)),
    ]
    rows += [_fact_row(fact, visits.get(fact.visit or "")) for fact in facts]
    ids = {"subject_id": subject_id(patient_id), "source_patient_id": patient_id}
    for position, row in enumerate(rows):
        row.update(ids, position=position)
    return rows


def _write(table: pa.Table, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, compression="zstd")


def _write_shard(rows: list[Row], path: Path) -> set[str]:
    frame = pl.DataFrame({name: [row.get(name) for row in rows] for name in _COLUMNS}, _COLUMNS, strict=False)
    frame = frame.sort("subject_id", "time", maintain_order=True).cast({"numeric_value": pl.Float32})
    _write(meds.DataSchema.align(frame.to_arrow(compat_level=pl.CompatLevel.oldest())), path)
    return set(frame["code"].unique())


def _write_metadata(folder: Path, codes: set[str], titles: Callable[[str], str | None]) -> None:
    described = []
    for text in sorted(codes):
        prefix, _, code = text.partition("//")
        system, _, value = code.partition(":")
        parents = [f"{_VOCABULARIES[system]}/{value}"] if system in _VOCABULARIES else None
        title = titles(code) if prefix in PREFIXES.values() else None
        described.append({"code": text, "description": title, "parent_codes": parents})
    _write(pa.Table.from_pylist(described, meds.CodeMetadataSchema.schema()), folder / meds.code_metadata_filepath)
    dataset = {
        "etl_name": "nearcase",
        "etl_version": version("nearcase"),
        "meds_version": version("meds"),
        "created_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "raw_source_id_columns": ["source_patient_id", "encounter_id"],
        "code_modifier_columns": ["unit"],
        "other_extension_columns": ["rank", "time_unknown", "position", DETAILS],
    }
    (folder / meds.dataset_metadata_filepath).write_bytes(orjson.dumps(dataset, option=orjson.OPT_INDENT_2))


def _write_dataset(
    patients: Iterable[tuple[str, Iterable[Item]]], folder: Path, titles: Callable[[str], str | None]
) -> int:
    rows: list[Row] = []
    codes: set[str] = set()
    count = shards = 0
    for patient_id, items in patients:
        if len(rows) >= SHARD_ROWS:
            codes |= _write_shard(rows, folder / meds.data_subdirectory / f"{shards}.parquet")
            rows, shards = [], shards + 1
        rows += _rows(patient_id, items)
        count += 1
    codes |= _write_shard(rows, folder / meds.data_subdirectory / f"{shards}.parquet")
    _write_metadata(folder, codes, titles)
    return count


def write_meds(
    patients: Iterable[tuple[str, Iterable[Item]]], folder: Path, titles: Callable[[str], str | None]
) -> int:
    """Gives the number of patients. The folder appears whole or not at all, and only its owner can read it."""
    folder = folder.resolve()
    # Shards of an earlier export could hold patients who have been erased since.
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise NearcaseError("invalid_input", f"{folder}: It exists already. Name a new or empty folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=f".{folder.name}-", dir=folder if folder.exists() else folder.parent
    ) as draft:
        count = _write_dataset(patients, Path(draft), titles)
        folder.mkdir(0o700, exist_ok=True)
        for part in sorted(Path(draft).iterdir(), reverse=True):
            part.chmod(0o700)
            shutil.move(part, folder)
    return count
