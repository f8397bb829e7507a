"""What a guarded route asks for. A route that uses a FastAPI feature which the guard lacks is refused at start-up."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args, get_type_hints

from fastapi import Depends
from fastapi.datastructures import DefaultPlaceholder
from fastapi.params import Body, Form
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, TypeAdapter

from app.api.access import Access

# These options name a route, or only change the OpenAPI document.
_HONOURED = {"status_code", "methods", "name", "tags", "summary", "description", "response_description", "responses"}
_HONOURED |= {"deprecated", "operation_id", "include_in_schema", "callbacks", "openapi_extra"}
_HONOURED |= {"generate_unique_id_function", "dependency_overrides_provider"}


def _nothing() -> None:
    pass


NO_KEY = Depends(_nothing)  # marks a `call` that needs no key, which FastAPI would otherwise take for a parameter


class Signature(NamedTuple):
    access: Access
    shapes: dict[str, TypeAdapter[Any]]  # for those of `id`, `query` and `body` that the route takes


def _unhonoured_options(options: Mapping[str, Any]) -> Iterator[str]:
    defaults = inspect.signature(APIRoute).parameters
    for name, value in options.items():
        unset = isinstance(value, DefaultPlaceholder) or value == [] or value == defaults[name].default
        if name not in _HONOURED and not unset:
            yield f"the option `{name}`"


def _unhonoured_parameters(route: APIRoute, hints: Mapping[str, Any]) -> Iterator[str]:
    found = route.dependant
    documenting = (own for own in found.dependencies if isinstance(own.call, HTTPBearer) or own.call is _nothing)
    known = {dependency.name for dependency in documenting} & {"call"}
    known |= {field.name for field in found.path_params} & {"id"}
    for field in found.query_params:
        model = field.field_info.annotation
        if field.name == "query" and isinstance(model, type) and issubclass(model, BaseModel):
            known.add("query")
            if any(own.get("type") == "array" for own in _branches(model)):
                yield "a list in its query"
    for field in found.body_params:
        info = field.field_info
        if field.name == "body" and isinstance(info, Body) and not isinstance(info, Form) and not info.embed:
            known.add("body")
    for name, parameter in inspect.signature(route.endpoint).parameters.items():
        if name not in known or name not in hints or parameter.default is not parameter.empty:
            yield f"the parameter `{name}`"
    if inspect.isgeneratorfunction(route.endpoint) or inspect.isasyncgenfunction(route.endpoint):
        yield "`yield`"


def _branches(model: type[BaseModel]) -> Iterator[dict[str, Any]]:
    for schema in model.model_json_schema().get("properties", {}).values():
        yield from schema.get("anyOf", [schema])


def read_signature(route: APIRoute, options: Mapping[str, Any]) -> Signature:
    hints = get_type_hints(route.endpoint, include_extras=True)
    access = next((mark for mark in get_args(hints.get("call")) if isinstance(mark, Access)), None)
    lacking = [*_unhonoured_options(options), *_unhonoured_parameters(route, hints)]
    if lacking or not access:
        raise TypeError(
            f"The guarded route {route.path} uses {' and '.join(lacking) or 'no `call`'}. The guard gives a route its "
            "`call`, and any of `id` (from the path), `query` (a model of the query string) and `body` (JSON)"
        )
    return Signature(access, {name: TypeAdapter(hints[name]) for name in ("id", "query", "body") if name in hints})
