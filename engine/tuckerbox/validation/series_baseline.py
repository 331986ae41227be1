"""What one would say of a series' hidden cells without a model."""

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.data.folds import Fold
from tuckerbox.model.series import Order


def series_baseline(fold: Fold, order: Order, period: int) -> Floats:
    """Linear interpolation; after a series' end, its last season. NaN for a series without kept cells."""
    kept, hidden = fold.kept.index, fold.hidden.index
    keys, series = np.unique(order.keys(kept), return_inverse=True)
    steps, asked, owners = order.steps(kept), order.steps(hidden), order.places(keys, hidden)
    first, last = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(first, series, steps)
    np.maximum.at(last, series, steps)
    asked -= period * np.ceil(np.maximum(asked - last[owners], 0) / period)
    # The series are laid end to end.
    span = last.max() + 1
    places, nodes = series * span + steps, np.lexsort((steps, series))
    guesses = np.interp(
        owners * span + asked.clip(first[owners], last[owners]), places[nodes], fold.kept.values[nodes]
    )
    return np.where(owners >= 0, guesses, np.nan)
