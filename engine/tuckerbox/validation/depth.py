"""What hidden outages show of the cells deep in a gap, which no cell that is left out alone can."""

from collections.abc import Sequence

import numpy as np

from tuckerbox.data.folds import Fold
from tuckerbox.model.calibration import LEAST_SCORES, NORMAL_REACH
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.widening import SHALLOW
from tuckerbox.report import Widening
from tuckerbox.validation.held_out import HeldOut

POWERS = (-0.15, 1.0)  # of the depth. A few easy gaps must not narrow the intervals much.
PRIOR_GAPS = 2  # in which the model is taken to be right
ALONE_POWERS = (0.0, 2.0, 6.0)


def alone_power(fitted: Sequence[tuple[Fold, Predictor]]) -> float:
    """Factors that have taken over a series' own course lose it in an outage, and do not know that."""
    errors = np.zeros(len(ALONE_POWERS))
    for fold, predictor in fitted:
        index, values = fold.hidden.index, fold.hidden.values
        sds = np.empty(len(values))  # the errors' units, so that small series count too
        for places, predictive in predictor.predict(index):
            sds[places] = predictive.sd() + 1e-300
        for number, power in enumerate(ALONE_POWERS):
            errors[number] += np.sum(
                np.abs(predictor.calibrated(alone_power=power).means(index) - values) / sds
            )
    return ALONE_POWERS[int(errors.argmin())]


def deepening(held: HeldOut, order: Order | None) -> Widening | None:
    """The power of the depth at which 90% of the deep cells fare as the shallow ones do."""
    scores, depths = np.abs(held.scores), held.depths
    deep, shallow = (~np.isnan(scores) & side for side in (depths > SHALLOW, depths <= SHALLOW))
    if not order or deep.sum() < LEAST_SCORES:
        return None
    reach = np.quantile(scores[shallow], 0.9) if shallow.sum() >= LEAST_SCORES else NORMAL_REACH
    power = np.quantile(
        np.log((scores[deep] + 1e-9) / (reach + 1e-9)) / np.log(depths[deep]), 0.9, method="weibull"
    )
    # Cells of one gap err together, and so do all the series at one time.
    deepest, times = (
        float(np.quantile(depths[deep], 0.9)),
        len(np.unique(order.steps(held.cells.index[:, deep]))),
    )
    gaps = times / (2 * deepest)
    return Widening(
        factor=deepest ** float(np.clip(power, *POWERS) * gaps / (gaps + PRIOR_GAPS)), steps=deepest
    )
