"""The OpenAPI document. Routes that read their own bodies describe them with these functions."""

import json
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from tuckerbox.formats.writers import MEDIA_TYPES
from tuckerbox_service import problems

_REFERENCE = "#/components/schemas/{model}"
_ANSWER_IN_CSV = {"completed_tensor", "all_recommendations"}  # unless asked for another format
_BINARY = {"schema": {"type": "string", "format": "binary"}}
OCTETS = {"application/octet-stream": _BINARY}
TABLES = {media_type: _BINARY for name, media_type in MEDIA_TYPES.items() if name != "json"}
MULTIPART = {
    "multipart/form-data": {
        "schema": {"type": "object", "properties": {"file": _BINARY["schema"]}, "required": ["file"]}
    }
}


def takes(*contents: dict[str, Any], required: bool = True) -> dict[str, Any]:
    content = {media_type: entry for each in contents for media_type, entry in each.items()}
    return {"requestBody": {"required": required, "content": content}}


def json_of(shape: type[BaseModel], example: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": _schema(shape), "example": example}}


def csv_like(example: str) -> dict[str, Any]:
    return {"text/csv": {"schema": {"type": "string"}, "example": example}}


def query_fields(shape: type[BaseModel]) -> dict[str, Any]:
    fields = _schema(shape)["properties"].items()
    return {"parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in fields]}


def finish_document(app: FastAPI) -> dict[str, Any]:
    """FastAPI's document, with problem+json as every route's error and the key as its security."""
    document = FastAPI.openapi(app)
    schemas = document["components"]["schemas"]
    schemas["Problem"] = _schema(problems.Problem)
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    for operation in (each for path in document["paths"].values() for each in path.values()):
        _use_problems(operation["responses"])
        _describe_answers(operation)
        for parameter in operation.get("parameters", []):
            _leave_default_to_the_server(parameter)
        for content in operation.get("requestBody", {}).get("content", {}).values():
            content["schema"] = _named(content["schema"], schemas)
    _spell_constants_as_enums(document)
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    return document


def _use_problems(responses: dict[str, Any]) -> None:
    responses.pop("422", None)
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(model="Problem")}}}
    responses["default"] = {"description": "`detail` names the cause and the remedy", "content": content}


def _describe_answers(operation: dict[str, Any]) -> None:
    """The default format comes first, since a generated client reads every answer as that."""
    for response in operation["responses"].values():
        content = response.get("content", {})
        for media_type in content:
            # This also replaces an event stream's `itemSchema`, which only OpenAPI 3.2 has.
            if media_type.startswith("text/"):
                content[media_type] = {"schema": {"type": "string"}}
        if operation["operationId"] in _ANSWER_IN_CSV and MEDIA_TYPES["csv"] in content:
            response["content"] = {MEDIA_TYPES["csv"]: {}} | content


def _leave_default_to_the_server(parameter: dict[str, Any]) -> None:
    """Generated clients would send each default, over what the body says, and some cannot write them all."""
    if (default := parameter["schema"].pop("default", None)) not in (None, []):
        described = parameter.get("description") or parameter["schema"].get("description", "")
        text = default if isinstance(default, str) else json.dumps(default)
        parameter["description"] = f"{described} By default `{text}`.".strip()


def _named(schema: dict[str, Any], schemas: dict[str, Any]) -> dict[str, Any]:
    """Move a body's shape among `schemas`, so that a generated class has its name."""
    schemas |= schema.pop("$defs", {}) | schemas
    if "title" in schema and schemas.setdefault(schema["title"], schema) == schema:
        return {"$ref": _REFERENCE.format(model=schema["title"])}
    return schema


def _spell_constants_as_enums(part: Any) -> None:
    """They mean the same, but in `"auto" | 3` a generated client tries nothing after a `const`."""
    if isinstance(part, dict):
        for choice in part.get("anyOf", []):
            if isinstance(choice.get("const"), str):
                choice["enum"] = [choice.pop("const")]
    if isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            _spell_constants_as_enums(child)


def _schema(shape: type[BaseModel]) -> dict[str, Any]:
    return shape.model_json_schema(ref_template=_REFERENCE)
