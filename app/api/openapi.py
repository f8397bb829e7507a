"""What the OpenAPI document must say that FastAPI cannot see: the problems, and a header that every key may send."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from app.api.problems import MEDIA_TYPE, Problem

_ACTING_USER = {
    "name": "X-Acting-User",
    "in": "header",
    "description": "The person on whose behalf the call is made, for the audit trail. Percent-encode it as UTF-8.",
    "schema": {"type": "string"},
}


def _show_examples(operation: dict[str, Any]) -> None:
    """Swagger UI fills in the form from examples that stand beside a schema, and not from those inside it."""
    for parameter in operation.get("parameters", ()):
        if listed := parameter["schema"].get("examples"):
            parameter["example"] = listed[0]
    for media in operation.get("requestBody", {}).get("content", {}).values():
        if listed := media["schema"].get("examples"):
            media["examples"] = {f"Example {number}": {"value": value} for number, value in enumerate(listed, 1)}


def document_of(app: FastAPI) -> dict[str, Any]:
    document = FastAPI.openapi(app)
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Problem"] = TypeAdapter(Problem).json_schema()
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            _show_examples(operation)
            statuses = [503] if path == "/readyz" else []
            if "security" in operation:
                operation.setdefault("parameters", []).append(_ACTING_USER)
                statuses = [401, 403, 404, 422, 429, 503, *([409, 413] if "requestBody" in operation else [])]
            for status in statuses:
                operation["responses"][str(status)] = {"description": HTTPStatus(status).phrase, "content": content}
    return document
