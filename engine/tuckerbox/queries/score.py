"""How surprising a value is for its cell."""

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.predictor import Predictive
from tuckerbox.queries.answers import Answers, History, answer
from tuckerbox.queries.cells import Cells


def score(model: Model, cells: Cells, history: History = ()) -> Answers:
    check_values(model, cells)
    return answer(model, cells, history, ("expected", "p_value", "score"), _surprise)


def check_values(model: Model, cells: Cells) -> None:
    for number, own in model.predictor.slices_of(cells.index):
        part = model.predictor.slices[number]
        if (outside := part.family.outside(cells.values[own])).any():
            first = np.arange(len(cells.values))[own][outside.argmax()]
            raise InvalidInput(
                f"{cells.field}[{first}].value is {cells.values[first]:g}, but under {part.name} a value must be "
                f"{part.family.support}"
            )


def _surprise(predictive: Predictive, values: Floats) -> tuple[Floats, ...]:
    with np.errstate(over="ignore"):
        return predictive.mean(), *predictive.calibration.surprise(predictive.residual(values))
