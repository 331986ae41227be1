"""JSON as the service takes it."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import orjson

Document: TypeAlias = dict[str, Any]


def encode_json(value: Any) -> bytes:
    return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS)


def _plain(value: Any) -> Any:
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "dtype") and not hasattr(value, "__len__"):  # a NumPy scalar
        return str(value) if value.dtype.kind == "M" else value.item()
    return list(value) if hasattr(value, "__iter__") else str(value)


def without_none(fields: Mapping[str, Any]) -> Document:
    return {name: value for name, value in fields.items() if value is not None}
