"""Whether an update can solve a few rows, and leave the priors, the noise and all other rows as they are."""

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Ints
from tuckerbox.data.merge import Merged, moved
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import in_pieces
from tuckerbox.model import Model
from tuckerbox.model.last_residuals import LastResiduals

MOST_UNSWEPT = 0.1  # of the cells: beyond it, everything is learned again


def can_stay_local(parent: Model, merged: Merged, cells: Observations, new: Observations) -> bool:
    """`cells` are the merged ones to be fitted, and `new` those of them that the parent was not fitted to."""
    recipe, predictor, before = parent.recipe, parent.predictor, parent.observations
    if recipe.singular or recipe.walks or recipe.rows == "nonnegative":
        return False
    if predictor.low_rank.ridge_covariances is not None or not _goes_on_in_time(parent, merged, new):
        return False
    if any(
        mode.attributes is not old.attributes for mode, old in zip(cells.modes, before.modes, strict=True)
    ):
        return False
    count, grown = len(new.values), cells.size - before.size
    if not cells.absence.unknown and cells.gaps.size:  # a row's solve would take them for zeros
        return False
    if cells.absence.measured and before.all_listed:
        count += grown
    if parent.report.unswept + count > MOST_UNSWEPT * len(before.values):
        return False
    if predictor.by is not None and (merged.positions[predictor.by] == UNKNOWN).any():
        return False
    return all(_in_known_slices(parent, moved(at, merged.positions), values) for at, values in in_pieces(new))


def _goes_on_in_time(parent: Model, merged: Merged, new: Observations) -> bool:
    """Whether any new times come after the old ones, each with cells, and any series' terms can follow."""
    predictor, terms = parent.predictor, parent.predictor.further_terms
    if not (trend := predictor.time_rows):
        return not terms
    later = np.arange(len(trend.times), new.shape[trend.mode])
    appended = np.array_equal(merged.positions[trend.mode][: len(trend.times)], np.arange(len(trend.times)))
    if not (appended and trend.end == trend.times[-1] and np.isin(later, new.index[trend.mode]).all()):
        return False
    if any(isinstance(term, LastResiduals) or term.order.modes[0] != trend.mode for term in terms):
        return False
    # A new series has no process, forecast or effects until it is fitted.
    same_series = sum(new.shape) == sum(parent.observations.shape) + len(later)
    return same_series or not (terms or predictor.covariates)


def _in_known_slices(parent: Model, index: Ints, values: Floats) -> bool:
    """A slice's scale and bounds come from all its values."""
    predictor = parent.predictor
    if predictor.by is not None and predictor.unknown(index)[:, predictor.by].any():
        return False
    parts = ((predictor.slices[number], values[at]) for number, at in predictor.slices_of(index))
    return all(np.array_equal(part.bounded(own), own) for part, own in parts)
