"""A large table of draws in bytes, if the model's answers stay as they are."""

from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor

LEAST_BYTES = 16 * 2**20  # of a table that is worth it
TRIED_CELLS = 2000
MOST_CHANGE = 0.02  # of a cell's mean and of its standard deviation, as shares of the latter


def compressed(predictor: Predictor, cells: Observations) -> Predictor:
    ensemble = predictor.ensemble
    if not ensemble.drawn or ensemble.table.nbytes < LEAST_BYTES:
        return predictor
    small = replace(predictor, low_rank=replace(predictor.low_rank, ensemble=ensemble.quantized()))
    index = cells.sample(TRIED_CELLS).index
    exact, rounded = _answers(predictor, index), _answers(small, index)
    with np.errstate(all="ignore"):
        changes = np.where(rounded == exact, 0, (rounded - exact) / exact[1])
        return (
            small if (np.square(changes).sum(axis=1) <= MOST_CHANGE**2 * index.shape[1]).all() else predictor
        )


def _answers(predictor: Predictor, index: Ints) -> Floats:
    """(2, n): the means and the standard deviations."""
    answers = np.empty((2, index.shape[1]))
    for places, predictive in replace(predictor, further_terms=()).predict(index):
        answers[:, places] = predictive.mean(), predictive.sd()
    return answers
