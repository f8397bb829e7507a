"""Reading, writing and deleting encounters."""

from dataclasses import replace
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query
from pydantic import BaseModel, Field, PlainValidator, TypeAdapter
from typing_extensions import TypedDict

from app.api import examples
from app.api.access import QueryCall, WriteCall
from app.api.guard import Guarded
from app.ingest import add
from app.ingest.delete import delete
from app.query.schemas import Bundle, at_most
from app.store import reading
from ehr.encounter import CODE_FIELDS, CheckedRecord, Name, Record, validate
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.bundle import bundle_units, field_errors, notices
from ehr.readers.reading import Placed
from ehr.timeline.facts import Visit

MAX_BATCH = 10_000
router = APIRouter(route_class=Guarded, tags=["records"])
EncounterId = Annotated[Name, Path(examples=[examples.RECORD["encounter_id"]])]
PatientId = Annotated[Name, Path(examples=[examples.RECORD["patient_id"]])]
Records = Annotated[list[CheckedRecord], Field(fail_fast=True), at_most(MAX_BATCH, "encounters")]
# The route tells the two apart itself. A union would report the errors of both forms.
RecordsOrBundle = Annotated[Any, PlainValidator(lambda body: body, json_schema_input_type=Records | Bundle)]
_RECORDS: TypeAdapter[list[Record]] = TypeAdapter(Records)


class Stored(TypedDict):
    stored: int
    warnings: list[Notice]


class FeedOptions(BaseModel):
    source: str | None = Field(None, pattern=r"^[^\x00-\x1f]{1,100}$", description="The feed that a Bundle continues.")
    as_of: date | None = Field(None, description="The day up to which that source's encounters are now complete.")


def _store_bundle(call: WriteCall, bundle: object, query: FeedOptions) -> Stored:
    serving = call.serving()
    options = replace(serving.bundles, as_of=query.as_of.isoformat() if query.as_of else None)
    units, read = bundle_units(bundle, serving.terminology, options)
    if not units:
        raise NearcaseError("invalid_input", "The Bundle holds no Encounter to store, and no fact", "bundle")
    if sum(isinstance(item, Visit) for unit in units for item in unit.items) > MAX_BATCH:
        raise NearcaseError("invalid_input", f"At most {MAX_BATCH:,} encounters are taken at once")
    try:
        stored = add.feed(call.service, units, read, query.source, call.event)
    except Placed:
        with field_errors():
            raise
    return {"stored": stored, "warnings": notices(read.summary) + add.unrecognised(call.service, read.summary.codes)}


@router.post("/encounters")
def store_encounters(
    call: WriteCall,
    body: Annotated[RecordsOrBundle, Body(examples=[examples.RECORDS])],
    query: Annotated[FeedOptions, Query()],
) -> Stored:
    """Stores a list of records, each of which replaces its encounter, or adds a FHIR Bundle to its patients' facts.

    It stores all or nothing. When it answers they are durable, and every later query on any worker can find them.
    """
    if isinstance(body, dict) and "resourceType" in body:
        return _store_bundle(call, body, query)
    if query.source or query.as_of:
        raise NearcaseError("invalid_input", "Only a Bundle has a source and an as-of day")
    records = validate(_RECORDS, body)
    call.event.patients = [record["patient_id"] for record in records]
    add.store(call.service, records, {}, call.event)
    codes = (code for record in records for field in CODE_FIELDS for code in record.get(field, ()))
    return {"stored": len({it["encounter_id"] for it in records}), "warnings": add.unrecognised(call.service, codes)}


@router.get("/encounters/{id:text}")
def read_encounter(call: QueryCall, id: EncounterId) -> Record:
    call.event.target = id
    record = reading.encounter(call.service.database, id)
    call.event.patients = [record["patient_id"]]
    return record


@router.get("/patients/{id:text}")
def read_patient(call: QueryCall, id: PatientId) -> list[Record]:
    """The patient's encounters, oldest first."""
    call.event.patients = [id]
    return reading.patient(call.service.database, id)


@router.delete("/encounters/{id:text}", status_code=204)
def delete_encounter(call: WriteCall, id: EncounterId) -> None:
    call.event.target = id
    delete(call.service, "encounter_id", id, call.event)


@router.delete("/patients/{id:text}", status_code=204)
def delete_patient(call: WriteCall, id: PatientId) -> None:
    """The patient is never returned again, and no load brings them back. The next re-index clears the files."""
    call.event.patients = [id]
    delete(call.service, "patient_id", id, call.event)
