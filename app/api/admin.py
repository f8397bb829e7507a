"""Models, re-indexing and the audit trail."""

import re
from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Body, Path, Query
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.api import examples
from app.api.access import AdminCall, Call
from app.api.guard import Guarded
from app.indexing import background, reindex
from app.query.schemas import NULL_IS_ABSENT
from app.store import audit, audit_export, audit_search, jobs, models
from app.store.paging import Page
from ehr.encounter import STRICT, Name, timestamp

router = APIRouter(route_class=Guarded, prefix="/admin", tags=["admin"])
LATEST = "latest"


@with_config(STRICT)
class ReindexRequest(TypedDict, total=False):
    """Without `model`, the active model is indexed again. With `if_active`, the answer is 409 if another is active."""

    model: Name
    if_active: Name


class JobStarted(TypedDict):
    job: str


class People(TypedDict):
    items: list[audit_search.Person]


def _moment(text: str) -> str:
    text = re.sub(r"(?<=T)(\S+) (?=\d\d:?\d\d$)", r"\1+", text)  # a query string reads a zone's bare + as a space
    try:
        timestamp(text)
    except (ValueError, OverflowError):
        raise ValueError("Expected a date or a time, such as 2027-01-31 or 2027-01-31T08:00+01:00") from None
    return text


Moment = Annotated[str, AfterValidator(_moment)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not pass for no filter


class Paging(Strict):
    limit: int = Field(default=100, ge=1, le=1_000)
    cursor: str | None = Field(default=None, pattern=r"^[0-9]{1,18}$", description="`next` of the page before")


class AuditFilter(Strict):
    patient_id: Name | None = None
    actor: Name | None = Field(default=None, description="The name of a key, or of a person it acted for")
    since: Moment | None = Field(default=None, description="A date or a time. With no zone it is UTC.")
    until: Moment | None = Field(default=None, description="A date, which is included, or a time, which is not")
    with_patients: bool = Field(default=False, description="Leaves out the entries that name no patient")


class AuditSearch(AuditFilter, Paging):
    pass


class PatientSearch(AuditFilter):
    patient_id: Name = Field(examples=[examples.PATIENT])


def _wanted(call: Call, query: AuditFilter) -> audit_search.Wanted:
    call.event.target = query.patient_id
    audit.copy_pending(call.service.store)
    since, until = (timestamp(text) if text else None for text in (query.since, query.until))
    if until is not None and len(str(query.until)) <= len("2027-01-31"):
        until += timedelta(days=1).total_seconds()
    return audit_search.Wanted(query.patient_id, query.actor, since, until, query.with_patients)


@router.post("/reindex", status_code=202)
def start_reindex(call: AdminCall, body: Annotated[ReindexRequest, NULL_IS_ABSENT, Body(examples=[{}])]) -> JobStarted:
    """Builds an index beside the live one, and switches model and index together. Name an older model to roll back."""
    return {"job": background.start_reindex(call.service, body.get("model"), body.get("if_active"), call.event)}


@router.get("/jobs")
def list_jobs(call: AdminCall, query: Annotated[Paging, Query()]) -> Page[jobs.Job]:
    """Newest first."""
    database = call.service.database
    found = jobs.listing(database, query.limit, query.cursor)
    found["items"] = [reindex.status(database, j["id"]) if j["state"] == "running" else j for j in found["items"]]
    return found


@router.get("/jobs/{id}")
def read_job(call: AdminCall, id: Annotated[Name, Path(examples=[LATEST])]) -> jobs.Job:
    """The id `latest` stands for the newest job."""
    database = call.service.database
    newest = jobs.listing(database, 1)["items"] if id == LATEST else []
    call.event.target = newest[0]["id"] if newest else id
    return reindex.status(database, call.event.target)


@router.get("/models")
def list_models(call: AdminCall, query: Annotated[Paging, Query()]) -> Page[models.ModelItem]:
    """Newest first."""
    return models.listing(call.service.database, query.limit, query.cursor)


@router.get("/audit")
def search_audit_trail(call: AdminCall, query: Annotated[AuditSearch, Query()]) -> Page[audit_search.AuditItem]:
    """Newest first."""
    return audit_search.search(call.service.store.audit, _wanted(call, query), query.limit, query.cursor)


@router.get("/audit/people")
def people_who_saw_a_patient(call: AdminCall, query: Annotated[PatientSearch, Query()]) -> People:
    """Each person once, the most recent first, with the number of entries for each part that the patient had."""
    return {"items": audit_search.people(call.service.store.audit, _wanted(call, query))}


@router.get("/audit/export", responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}})
def export_audit_trail(call: AdminCall, query: Annotated[AuditFilter, Query()]) -> StreamingResponse:
    """CSV, newest first, with one row for each entry and patient."""
    found = audit_search.entries(call.service.store.audit, _wanted(call, query))
    headers = {"Content-Disposition": 'attachment; filename="audit-trail.csv"'}
    return StreamingResponse(audit_export.csv_chunks(found, query.patient_id), headers=headers, media_type="text/csv")
