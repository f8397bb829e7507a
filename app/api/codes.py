"""Finding codes, and the words for them."""

from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.api.access import SummaryCall
from app.api.guard import Guarded
from app.codebook.codes import Codebook, Described, codebook
from app.codebook.stored import Kind
from app.query import disclosure
from app.query.noise import Noise
from app.query.schemas import at_most
from ehr.encounter import MAX_FACTS, STRICT, Name, Text

router = APIRouter(route_class=Guarded, prefix="/codes", tags=["codes"])


class CodeSearch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    q: Text = Field(default="", description="A name, its shorthand, or the start of either or of a code")
    field: Kind | None = Field(default=None, description="Only codes of this field of the record")
    ranges: bool = Field(default=True, description="Whether ICD chapters and blocks count as codes")
    limit: int = Field(default=20, ge=1, le=100)


@with_config(STRICT)
class CodeList(TypedDict):
    codes: Annotated[list[Name], Field(fail_fast=True), at_most(MAX_FACTS, "codes")]


class Descriptions(TypedDict):
    items: list[Described]


def _book(call: SummaryCall) -> Codebook:
    return codebook(call.serving(), disclosure.MIN_COUNT if call.summary_only else 1)


def _shown(call: SummaryCall, items: list[Described]) -> Descriptions:
    if call.summary_only:
        noise = Noise.of(call.serving())
        items = [it | {"count": disclosure.stored_count(it["code"], it["count"] or 0, noise)} for it in items]
    return {"items": items}


@router.get("")
def find_codes(call: SummaryCall, query: Annotated[CodeSearch, Query()]) -> Descriptions:
    """Finds codes by name, shorthand or code. The first is the plain, general one, in the store's own system."""
    return _shown(call, _book(call).find(query.q, query.field, query.limit, query.ranges))


@router.post("/describe")
def describe_codes(
    call: SummaryCall, body: Annotated[CodeList, Body(examples=[{"codes": ["icd10cm:I50.23", "readmitted_30d"]}])]
) -> Descriptions:
    """Words for codes, observations and outcomes, in the order given. A POST keeps a patient's codes out of URLs."""
    return _shown(call, list(map(_book(call).describe, body["codes"])))
