"""The one error type, which feeds both the exit status and the HTTP problem, and the shape of a warning."""

from collections.abc import Sequence

from pydantic_core import ErrorDetails
from typing_extensions import TypedDict


class NearcaseError(Exception):
    """A failure that the user can act on. `code` is stable, and `field` is the path of the input at fault."""

    def __init__(self, code: str, detail: str, field: str | None = None) -> None:
        super().__init__(code, detail, field)
        self.code, self.detail, self.field = code, detail, field

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}" if self.field else self.detail


class Notice(TypedDict):
    """Something that the caller should know about an answer."""

    code: str
    detail: str
    items: list[str]


def invalid(errors: Sequence[ErrorDetails]) -> NearcaseError:
    """The first of pydantic's errors, without the input that it would repeat."""
    first = errors[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:100]}" for part in first["loc"])
    unknown = first["type"] == "extra_forbidden"
    detail = f"Unknown field '{str(first['loc'][-1])[:100]}'" if unknown else first["msg"].removeprefix("Value error, ")
    return NearcaseError("invalid_input", detail, path.removeprefix(".").removesuffix(".[key]") or None)
