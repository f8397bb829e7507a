"""Reading, writing and deleting encounters."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path
from pydantic import Field, PlainValidator, TypeAdapter
from typing_extensions import TypedDict

from app.api import examples
from app.api.access import QueryCall, WriteCall
from app.api.guard import Guarded
from app.ingest import ingest
from app.query.schemas import Bundle, at_most
from app.store import reading
from ehr.encounter import CheckedRecord, Name, Record, validate
from ehr.errors import NearcaseError, Notice
from ehr.readers.fhir.bundle import bundle_records

MAX_BATCH = 10_000
router = APIRouter(route_class=Guarded, tags=["records"])
EncounterId = Annotated[Name, Path(examples=[examples.RECORD["encounter_id"]])]
PatientId = Annotated[Name, Path(examples=[examples.RECORD["patient_id"]])]
Records = Annotated[list[CheckedRecord], Field(fail_fast=True), at_most(MAX_BATCH, "encounters")]
# Told apart by hand, so that an error speaks of the one that was meant.
RecordsOrBundle = Annotated[Any, PlainValidator(lambda body: body, json_schema_input_type=Records | Bundle)]
_RECORDS: TypeAdapter[list[Record]] = TypeAdapter(Records)


class Stored(TypedDict):
    stored: int
    warnings: list[Notice]


@router.post("/encounters")
def store_encounters(call: WriteCall, body: Annotated[RecordsOrBundle, Body(examples=[[examples.RECORD]])]) -> Stored:
    """Stores a list of records, or the encounters of a FHIR Bundle: all or none, replacing by id.

    When it answers they are durable, and every later query on any worker can find them.
    """
    warnings: list[Notice] = []
    titles: dict[str, str] = {}
    if isinstance(body, dict) and "resourceType" in body:
        serving = call.serving()
        records, warnings, titles = bundle_records(body, serving.terminology, serving.bundles)
        if len(records) > MAX_BATCH:
            raise NearcaseError("invalid_input", f"At most {MAX_BATCH:,} encounters are taken at once")
    else:
        records = validate(_RECORDS, body)
    call.event.patients = [record["patient_id"] for record in records]
    call.event.model = ingest.store(call.service, records, titles).model_id
    warnings += ingest.unrecognised(call.service, records)
    return {"stored": len({record["encounter_id"] for record in records}), "warnings": warnings}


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
    call.event.patients = [ingest.delete(call.service, "encounter_id", id)]


@router.delete("/patients/{id:text}", status_code=204)
def delete_patient(call: WriteCall, id: PatientId) -> None:
    """The patient is never returned again. The next re-index clears their data out of the files."""
    call.event.patients = [id]
    ingest.delete(call.service, "patient_id", id)
