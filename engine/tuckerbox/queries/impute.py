"""The value of any cell, with an interval for a new observation of it."""

from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.predictive import Summary
from tuckerbox.queries.answers import Answers, History, answer
from tuckerbox.queries.cells import Cells


def impute(model: Model, cells: Cells, level: float = 0.9, history: History = ()) -> Answers:
    if not 0 < level < 1:
        raise InvalidInput(f"level: {level} is not between 0 and 1; a 90% interval is 0.9")
    return answer(model, cells, history, Summary._fields, lambda predictive, _: predictive.summary(level))
