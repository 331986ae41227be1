"""A mode's labels."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response

from tuckerbox.queries.cells import JsonLabel
from tuckerbox.queries.labels import LabelsQuery, labels
from tuckerbox_service.context import Shared
from tuckerbox_service.querying import check_limit
from tuckerbox_service.replies import json_reply
from tuckerbox_service.routes.answers import Items
from tuckerbox_service.routes.parameters import ModelName
from tuckerbox_store.records import Record

router = APIRouter(prefix="/v1/models/{model}", tags=["queries"])


class PlacedLabel(Record):
    label: JsonLabel
    position: int
    """Among the mode's labels, from 0."""
    coordinate: float | None
    """Where it lies on an axis, if the mode has a `spacing`."""
    attributes: dict[str, Any]


class AttributeValues(Record):
    name: str
    values: list[JsonLabel]
    """The distinct ones. Empty if there are over 100."""


class Labels(Items[PlacedLabel]):
    mode: str
    size: int
    spacing: Literal["steps", "numbers"] | None
    """Coordinates count the steps of a calendar, or are the labels' own numbers. Null for names and ids."""
    example: JsonLabel
    """The examples of all the modes together name an observed cell."""
    attributes: list[AttributeValues]


@router.get("/labels/{mode:path}", response_model=Labels)
async def mode_labels(
    shared: Shared,
    model: ModelName,
    mode: Annotated[str, Path(examples=["airport"])],
    query: Annotated[LabelsQuery, Query()],
) -> Response:
    """A run of the mode's labels in their order, with their attributes."""
    check_limit("limit", query.limit, shared.settings, "max_k")
    served = await shared.models.get(model)
    return await shared.compute(lambda: json_reply(served.entry.id, labels(served.model, mode, query)))
