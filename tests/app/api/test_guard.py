from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Body, Depends, FastAPI, Header, Query, Request
from fastapi.responses import HTMLResponse
from fastapi.testclient import TestClient
from pydantic import BaseModel

from app.api import bodies
from app.api.access import Access, Call, QueryCall
from app.api.guard import Guarded
from ehr.errors import NearcaseError

embedded = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


class Several(BaseModel):
    codes: list[str] = []


def deny():
    raise NearcaseError("forbidden", "No")


def plain(call: QueryCall) -> None: ...
def unguarded() -> None: ...
def loose_query(call: QueryCall, limit: int = 3) -> None: ...
def lone_query(call: QueryCall, query: int) -> None: ...
def list_in_query(call: QueryCall, query: Annotated[Several, Query()]) -> None: ...
def header(call: QueryCall, id: Annotated[str, Header()]) -> None: ...
def dependency(call: QueryCall, body: Annotated[None, Depends(deny)]) -> None: ...
def dependency_as_call(call: Annotated[Call, Depends(deny), Access(print)]) -> None: ...
def embedded_body(call: QueryCall, body: Annotated[int, Body(embed=True)]) -> None: ...
def request(call: QueryCall, request: Request) -> None: ...
def background(call: QueryCall, tasks: BackgroundTasks) -> None: ...


@pytest.mark.parametrize(
    "endpoint",
    [
        *(unguarded, loose_query, lone_query, list_in_query, header),
        *(dependency, dependency_as_call, embedded_body, request, background),
    ],
)
def test_a_parameter_that_the_guard_would_ignore_is_refused_at_start_up(endpoint):
    with pytest.raises(TypeError, match="The guarded route /x uses"):
        APIRouter(route_class=Guarded).post("/x")(endpoint)


@pytest.mark.parametrize(
    "option",
    [
        {"dependencies": [Depends(deny)]},
        {"response_model": Several},
        {"response_model_exclude": {"codes"}},
        {"response_class": HTMLResponse},
        {"max_body_size": 10},
    ],
)
def test_an_option_that_the_guard_would_ignore_is_refused_at_start_up(option):
    with pytest.raises(TypeError, match=next(iter(option))):
        APIRouter(route_class=Guarded).post("/x", **option)(plain)


def test_a_router_cannot_add_to_a_guarded_route_or_go_round_it():
    with pytest.raises(TypeError, match="dependencies"):
        APIRouter(route_class=Guarded, dependencies=[Depends(deny)]).post("/x")(plain)
    router, app = APIRouter(route_class=Guarded), FastAPI()
    router.post("/x")(plain)
    with pytest.raises(TypeError, match="cannot be included"):
        app.include_router(router, dependencies=[Depends(deny)])
        TestClient(app).post("/x")


@embedded
def test_a_body_of_countless_empty_objects_is_refused_before_it_is_parsed(empty):
    body = b'{"bundle": {"x": [' + b"{}," * (5 << 20) + b"{}]}}"
    assert empty.http.post("/retrieve", content=body).json()["code"] == "too_large"


@embedded
def test_large_bodies_share_a_budget_of_which_one_caller_gets_half(empty):
    budget, body = empty.http.app.state.budget, b"[]".ljust(1 << 20)
    budget.take("other", bodies.CALLER_BUDGET)
    with pytest.raises(NearcaseError):
        budget.take("other", 1)
    assert empty.http.post("/encounters", content=body).status_code == 200
    assert empty.http.post("/encounters", content=b"{" + body).status_code == 422
    budget.take("third", bodies.BUDGET - bodies.CALLER_BUDGET)  # so both of those gave their share back
    for content in (body, iter([body])):
        reply = empty.http.post("/encounters", content=content)
        assert (reply.status_code, reply.json()["code"], reply.headers["retry-after"]) == (503, "busy", "1")
    assert empty.http.post("/encounters", content=b"[]").status_code == 200
