"""Along which modes the cells form series, such as wavelengths, or days and their slots."""

from dataclasses import replace

import numpy as np

from tuckerbox.data import gaps
from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor
from tuckerbox.spec import AnySpec, series_order
from tuckerbox.training.series import order_of
from tuckerbox.training.series.process import Residuals, persistence

MOST_CELLS = 200_000


def likeliest_order(predictor: Predictor, cells: Observations, spec: AnySpec) -> list[str] | None:
    """The one along which the residuals agree most, unless that is the spec's already."""
    modes = [mode for mode in gaps.possible_orders(cells) if mode != predictor.by]
    names, present = [cells.modes[mode].name for mode in modes], series_order(spec)
    if names in ([], present):
        return None
    leading = cells.only(np.arange(len(cells.values)) < MOST_CELLS)
    residuals = Residuals.of(replace(predictor, further_terms=()), leading)

    def gain(names: list[str], residuals: Residuals) -> float:
        order = order_of(predictor, cells, names)
        return persistence(residuals, order) if order else 0.0

    gains = {name: gain([name], residuals) for name in names}
    inner = max(gains, key=gains.__getitem__)
    if not gains[inner]:
        return None
    # It goes on in another mode if one day's last slot leads into the next day's first.
    labels = residuals.cells[modes[names.index(inner)]]
    ends = residuals.only((labels == labels.min()) | (labels == labels.max()))
    outer = [] if spec.time and spec.time.mode == inner else [name for name in names if name != inner]
    best = max([[inner], *([name, inner] for name in outer)], key=lambda names: gain(names, ends))
    return None if best == present else best
