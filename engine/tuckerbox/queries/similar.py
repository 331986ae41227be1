"""The labels whose slices are most like one label's."""

from typing import Any

import numpy as np
from pydantic import Field

from tuckerbox import supervision
from tuckerbox.arrays import UNKNOWN, Floats
from tuckerbox.data.modes import mode_number
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.queries.attribute_filter import Where, matching
from tuckerbox.queries.cache import derived, embedding
from tuckerbox.queries.cells import JsonLabel
from tuckerbox.queries.sizes import item_bytes
from tuckerbox.queries.top_k import best
from tuckerbox.spec import Strict


class SimilarQuery(Strict):
    mode: str
    label: JsonLabel
    k: int = Field(10, ge=1)
    where: Where | None = None


def similar(model: Model, query: SimilarQuery) -> dict[str, Any]:
    """The score of slices a and b, less the average slice, is 2 <a, b> / (|a|^2 + |b|^2): 1 only if equal."""
    mode = mode_number(model.modes, query.mode, "mode")
    position = model.modes[mode].position(query.label)
    if position == UNKNOWN:
        raise InvalidInput(f"label: the mode {query.mode!r} has no label {query.label!r}")
    supervision.reserve("items", min(query.k, len(model.modes[mode])) * item_bytes(model, mode))
    points, lengths = embedding(model, mode), _squared_lengths(model, mode)
    scores = np.clip((2 * (points @ points[position]) + 1e-30) / (lengths + lengths[position] + 1e-30), -1, 1)
    scores[position] = -np.inf
    if query.where:
        scores[~matching(model, mode, query.where)] = -np.inf
    top = best(scores, query.k)
    labels = model.modes[mode].labels_at(top)
    return {
        "items": [{"label": label, "score": s} for label, s in zip(labels, scores[top].tolist(), strict=True)]
    }


@derived
def _squared_lengths(model: Model, mode: int) -> Floats:
    points = embedding(model, mode)
    return np.asarray(np.einsum("id,id->i", points, points))
