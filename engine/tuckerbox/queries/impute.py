"""The value of any cell, with an interval for a new observation of it."""

from collections.abc import Sequence

from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput
from tuckerbox.model import Model
from tuckerbox.model.predictive import Predictive, Summary
from tuckerbox.queries.answers import Answers, History, answer
from tuckerbox.queries.cells import Cells


def impute(
    model: Model, cells: Cells, level: float = 0.9, history: History = (), quantiles: Sequence[float] = ()
) -> Answers:
    check_level(level)
    return answer(
        model, cells, history, Summary._fields, lambda found, _: described(found, level, quantiles), quantiles
    )


def described(predictive: Predictive, level: float, quantiles: Sequence[float]) -> list[Floats]:
    """The fields of a `Summary`, then the quantiles."""
    return [*predictive.summary(level), *map(predictive.quantile, quantiles)]


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InvalidInput(f"level: {level} is not between 0 and 1; a 90% interval is 0.9")
