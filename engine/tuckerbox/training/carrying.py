"""Gives a predictor with a time mode the departures that its forecasts start from."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series_residual import SeriesResidual, series_keys

MOST_STEPS = 60
MOST_CELLS = 500_000


def with_departures(predictor: Predictor, observations: Observations) -> Predictor:
    """Only for the additive families, whose residuals are in the linear predictor's units."""
    time_rows, shape = predictor.time_rows, observations.shape
    if not time_rows or math.prod(shape) >= 2**63:
        return predictor
    ages = (
        np.rint(time_rows.end - time_rows.times)
        .clip(0, MOST_STEPS)
        .astype(np.int8)[observations.index[time_rows.mode]]
    )
    steps = int(np.searchsorted(np.cumsum(np.bincount(ages)), MOST_CELLS))
    recent = ages < min(max(steps, 3), MOST_STEPS)
    index, values, ages = observations.index[:, recent], observations.values[recent], ages[recent]
    keys, parts = series_keys(index, shape, time_rows.mode), []
    rows, f, _ = predictor.moments(index)
    for cells, fitted in predictor.by_slice(index, rows, f, 0 * f):
        if fitted.slice.family.additive:
            residuals = fitted.slice.standard(values[cells]) - fitted.m
            parts.append(SeriesResidual.of(keys[cells], ages[cells], residuals))
    found = [part for part in parts if part]
    return replace(predictor, departures=SeriesResidual.joined(found) if found else None)
