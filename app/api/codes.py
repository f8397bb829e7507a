"""Finding codes, and the words for them."""

from typing import Annotated

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from app.api.access import QueryCall
from app.api.guard import Guarded
from app.codebook.codes import Described, Found, Kind, codebook
from app.query.schemas import at_most
from ehr.encounter import MAX_FACTS, STRICT, Name, Text

router = APIRouter(route_class=Guarded, prefix="/codes", tags=["codes"])


class CodeSearch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    q: Text = Field(default="", description="The start of a code, or of words in its title")
    field: Kind | None = Field(default=None, description="Only codes of this field of the record")
    ranges: bool = Field(default=True, description="Whether ICD chapters and blocks count as codes")
    limit: int = Field(default=20, ge=1, le=100)


@with_config(STRICT)
class CodeList(TypedDict):
    codes: Annotated[list[Name], Field(fail_fast=True), at_most(MAX_FACTS, "codes")]


class Matches(TypedDict):
    items: list[Found]


class Descriptions(TypedDict):
    items: list[Described]


@router.get("")
def find_codes(call: QueryCall, query: Annotated[CodeSearch, Query()]) -> Matches:
    """A whole code comes first, then the stored codes by how common they are, then the rest of the terminology."""
    return {"items": codebook(call.serving()).find(query.q, query.field, query.limit, query.ranges)}


@router.post("/describe")
def describe_codes(
    call: QueryCall, body: Annotated[CodeList, Body(examples=[{"codes": ["icd10cm:I50.23", "readmitted_30d"]}])]
) -> Descriptions:
    """Words for codes, observations and outcomes, in the order given. A POST keeps a patient's codes out of URLs."""
    return {"items": list(map(codebook(call.serving()).describe, body["codes"]))}
