"""A history on a model with pooled modes: it is pooled too, and folded into the model of the other modes."""

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.model import Model
from tuckerbox.model.ensemble import ExtraRows
from tuckerbox.model.pooling import Pooling
from tuckerbox.queries.cache import derived
from tuckerbox.queries.cells import distinct_cells


def only_scales(model: Model, mode: int) -> bool:
    pooling = Pooling.of(model.observations, model.report.spec)
    return pooling is not None and not pooling.fits(mode)


def standing_row(model: Model, mode: int, index: Ints) -> ExtraRows:
    """For a mode that only scales, no history can change an order."""
    ensemble, row = model.predictor.ensemble, model.predictor.low_rank.locate(index[:, :1]).rows[0, mode]
    prior = ensemble.slots[ensemble.firsts[mode] + UNKNOWN]
    return ExtraRows(ensemble.rows(np.array([row])), ensemble.covariances[[prior]])


def narrowed(
    model: Model, mode: int, index: Ints, values: Floats, times: Floats | None
) -> tuple[Model, int, Ints, Floats, Floats | None]:
    """The arguments again, in terms of the modes that were fitted."""
    if not (pooling := Pooling.of(model.observations, model.report.spec)):
        return model, mode, index, values, times
    narrow, mode, index = _narrow_model(model), pooling.kept.index(mode), index[pooling.kept]
    firsts, cell = distinct_cells(index, mode)
    times = times[firsts] if narrow.predictor.time_rows and times is not None else None
    return narrow, mode, index[:, firsts], np.bincount(cell, np.maximum(values, 0)), times


@derived
def _narrow_model(model: Model) -> Model:
    pooling = Pooling.of(model.observations, model.report.spec)
    assert pooling
    report = model.report.model_copy(update={"spec": pooling.kept_spec})
    return Model(pooling.cells, pooling.narrowed(model.predictor), report)
