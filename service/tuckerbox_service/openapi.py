"""The OpenAPI document. Routes that read their own bodies describe them with these functions."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

from tuckerbox.formats.writers import MEDIA_TYPES
from tuckerbox_service import problems

_BINARY = {"schema": {"type": "string", "format": "binary"}}
OCTETS = {"application/octet-stream": _BINARY}
TABLES = {media_type: _BINARY for name, media_type in MEDIA_TYPES.items() if name != "json"}
MULTIPART = {
    "multipart/form-data": {
        "schema": {"type": "object", "properties": {"file": _BINARY["schema"]}, "required": ["file"]}
    }
}


def takes(*contents: dict[str, Any]) -> dict[str, Any]:
    content = {media_type: entry for each in contents for media_type, entry in each.items()}
    return {"requestBody": {"required": True, "content": content}}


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
        for content in operation.get("requestBody", {}).get("content", {}).values():
            schemas |= content["schema"].pop("$defs", {}) | schemas
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    return document


def _use_problems(responses: dict[str, Any]) -> None:
    responses.pop("422", None)
    content = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    responses["default"] = {"description": "`detail` names the cause and the remedy", "content": content}


def _schema(shape: type[BaseModel]) -> dict[str, Any]:
    return shape.model_json_schema(ref_template="#/components/schemas/{model}")
