"""Who is calling, and what their scopes allow."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Scope = Literal["summary", "query", "write", "admin"]
Via = Literal["key", "token", "sign_in", "launch"]
_INCLUDES = {"admin": ("write", "query", "summary"), "query": ("summary",)}


class Caller(NamedTuple):
    name: str
    via: Via
    scopes: frozenset[str]
    person: str | None = None  # a person's lasting id, under which their limits are counted; a key has none


def with_included(scopes: Iterable[str]) -> frozenset[str]:
    """
    >>> sorted(with_included(["query"]))
    ['query', 'summary']
    """
    return frozenset(it for scope in scopes for it in (scope, *_INCLUDES.get(scope, ())))
