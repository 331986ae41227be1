"""Calibration curves come from lone cells. Deep in a gap or ahead of the data, intervals need more."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Floats, Mask
from tuckerbox.model.predictive import Predictives
from tuckerbox.report import Widening

SHALLOW = 1.5  # steps into a gap: up to two cells in a row
LEAST_WIDTH = 0.75  # of the model's own intervals. A price that seldom changes makes a curve far narrower.


def by_depth(predictives: Predictives, deepening: Widening) -> Predictives:
    """By a power of the depth, from 1 in a lone gap."""
    power = math.log(deepening.factor, deepening.steps) if deepening.steps > 1 else 0.0
    for places, predictive in predictives:
        least = LEAST_WIDTH * (predictive.depth > SHALLOW) / predictive.curve.width(predictive.m)
        wider = np.maximum(np.clip(predictive.depth, 1, deepening.steps) ** power, least)
        yield places, replace(predictive, widening=wider)


def by_steps_ahead(
    predictives: Predictives, ahead: Floats, backtested: Mask, widening: Widening
) -> Predictives:
    """The factor was measured over all the backtest's steps, and so holds in full from their middle."""
    factors = widening.factor ** np.clip(2 * ahead / widening.steps, 0, 1)
    for places, predictive in predictives:
        wider = np.maximum(
            factors[places],
            np.where(backtested[places], LEAST_WIDTH, 1.0) / predictive.curve.width(predictive.m),
        )
        yield places, replace(predictive, widening=np.where(ahead[places] > 0, wider, predictive.widening))
