"""Models, re-indexing and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Query
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.api.access import AdminCall
from app.api.guard import Guarded
from app.indexing import background, reindex
from app.query.schemas import NULL_IS_ABSENT
from app.store import audit, audit_search, jobs, models
from app.store.paging import Page
from ehr.encounter import STRICT, Name

router = APIRouter(route_class=Guarded, prefix="/admin", tags=["admin"])


@with_config(STRICT)
class ReindexRequest(TypedDict, total=False):
    """Without `model`, the active model is indexed again."""

    model: Name


class JobStarted(TypedDict):
    job: str


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelt filter must not pass for no filter

    limit: int = Field(default=100, ge=1, le=1_000)
    cursor: str | None = Field(default=None, pattern=r"^[0-9]{1,18}$", description="`next` of the page before")


class AuditSearch(Paging):
    patient_id: Name | None = None
    actor: Name | None = Field(default=None, description="The name of a key, or of a person it acted for")


@router.post("/reindex", status_code=202)
def start_reindex(call: AdminCall, body: Annotated[ReindexRequest, NULL_IS_ABSENT, Body(examples=[{}])]) -> JobStarted:
    """Builds an index beside the live one, and switches model and index together. Name an older model to roll back."""
    call.event.target, call.event.model = background.start_reindex(call.service, body.get("model"))
    return {"job": call.event.target}


@router.get("/jobs/{id}")
def read_job(call: AdminCall, id: Annotated[Name, Path()]) -> jobs.Job:
    call.event.target = id
    return reindex.status(call.service.database, id)


@router.get("/models")
def list_models(call: AdminCall, query: Annotated[Paging, Query()]) -> Page[models.ModelItem]:
    """Newest first."""
    return models.listing(call.service.database, query.limit, query.cursor)


@router.get("/audit")
def search_audit_trail(call: AdminCall, query: Annotated[AuditSearch, Query()]) -> Page[audit_search.AuditItem]:
    """Newest first."""
    call.event.target = query.patient_id
    audit.copy_pending(call.service.store)
    wanted = audit_search.Wanted(query.patient_id, query.actor)
    return audit_search.search(call.service.store.audit, wanted, query.limit, query.cursor)
