"""How surprising a value is for its cell."""

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.model import Model
from tuckerbox.model.predictive import Predictive
from tuckerbox.queries.answers import Answers, History, answer
from tuckerbox.queries.cells import Cells, check_values


def score(model: Model, cells: Cells, history: History = ()) -> Answers:
    check_values(model, cells)
    return answer(model, cells, history, ("expected", "p_value", "score"), _surprise)


def _surprise(predictive: Predictive, values: Floats) -> tuple[Floats, ...]:
    with np.errstate(over="ignore"):
        return predictive.mean(), *predictive.curve.surprise(predictive.residual(values))
