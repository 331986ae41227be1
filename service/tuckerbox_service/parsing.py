"""From a request's JSON or options to a pydantic model, at a bounded cost even when all of it is wrong."""

from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, Field, OnErrorOmit, TypeAdapter, ValidationError, create_model

from tuckerbox import supervision
from tuckerbox.errors import InvalidInput, TooLarge
from tuckerbox_service.problems import describe_faults

Body = TypeVar("Body", bound=BaseModel)

SMALL_BYTES = 32_768  # such a body never waits for memory, or behind large ones
_MOST_FAULTS = 1000
_MANY_KEYS = 100_000


def parse_json(shape: type[Body], body: bytes, max_values: int) -> Body:
    """Whatever the content type says, since `curl -d` calls everything a form."""
    if len(body) > min(max_values, SMALL_BYTES):
        if (values := sum(map(body.count, b",[{"))) > max_values:
            raise TooLarge(f"the body has more than {max_values:,} values; send fewer at a time")
        # Objects cost far more than their text, and text is copied, at up to four bytes a character.
        supervision.reserve("body", 300 * values + 12 * len(body))
    try:
        if len(body) > _MANY_KEYS and body.count(b":") > _MANY_KEYS:
            _known_fields(shape).validate_json(body)
        parsed: Body = _failing_fast(shape).model_validate_json(body)
    except ValidationError as error:
        raise _refusal(error) from None
    return parsed


def parse_fields(shape: type[Body], fields: dict[str, str]) -> Body:
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise _refusal(error) from None


def _refusal(error: ValidationError) -> InvalidInput:
    if error.error_count() > _MOST_FAULTS:
        return InvalidInput(f"body: {error.error_count():,} fields are unknown or wrong; see /docs")
    return InvalidInput(describe_faults(error.errors(include_input=False)))


@cache
def _known_fields(shape: type[BaseModel]) -> TypeAdapter[Any]:
    """Stops at the first unknown field and builds no value. A model would gather a fault for each."""
    names: Any = Literal[*shape.model_fields]
    return TypeAdapter(Annotated[dict[names, OnErrorOmit[None]], Field(fail_fast=True)])


@cache
def _failing_fast(shape: type[BaseModel]) -> Any:
    """The same model, but each list or object stops at its first fault instead of gathering millions."""
    fields: dict[str, Any] = {
        name: (_with_fail_fast(field.annotation), field) for name, field in shape.model_fields.items()
    }
    return create_model(shape.__name__, __base__=shape, **fields)


def _with_fail_fast(kind: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (list, dict):
        return Annotated[origin[*map(_with_fail_fast, parts)], Field(fail_fast=True)]
    return reduce(or_, map(_with_fail_fast, parts)) if origin in (Union, UnionType) else kind
