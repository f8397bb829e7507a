"""The column `nearcase_details`, which holds as JSON what the standard's columns cannot say of an event."""

from typing import Any, Required

import orjson
from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

from ehr.encounter import STRICT, Kind, Name, Observation, Sex, Start, parse_json, validate
from ehr.timeline.facts import Fact, Field, Item, Person, Role, Visit

DETAILS = "nearcase_details"


@with_config(STRICT)
class _Person(TypedDict, total=False):
    sex: Sex
    birth: Start
    death: Start | bool
    followed_until: Start
    fields: dict[str, Any]


@with_config(STRICT)
class _Visit(TypedDict, total=False):
    id: Required[Name]
    start: Start
    end: Start
    kind: Kind
    died: bool
    fields: dict[str, Any]
    ongoing: bool
    duration: float
    separate: bool
    part_of: Name


@with_config(STRICT)
class _Fact(TypedDict, total=False):
    field: Required[Field]
    code: Required[Name]
    visit: Name
    time: Start
    value: Observation
    rank: float
    role: Role
    until: Start
    offset: float


@with_config(STRICT)
class _Details(TypedDict, total=False):
    people: list[_Person]
    visits: list[_Visit]
    facts: list[_Fact]


_SHAPE = TypeAdapter(_Details)
_KINDS = {Person: ("people", _Person), Visit: ("visits", _Visit), Fact: ("facts", _Fact)}


def as_details(*items: Item) -> str:
    found: dict[str, list[dict[str, Any]]] = {}
    for item in items:
        key, shape = _KINDS[type(item)]
        values = ((name, getattr(item, name)) for name in shape.__annotations__)
        found.setdefault(key, []).append({name: it for name, it in values if it != item._field_defaults.get(name)})
    return orjson.dumps(found, dict).decode()


def from_details(text: str) -> list[Item]:
    found: Any = validate(_SHAPE, parse_json(text))
    return [kind(**values) for kind, (key, _) in _KINDS.items() for values in found.get(key, ())]
