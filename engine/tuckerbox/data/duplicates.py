"""What becomes of a cell that is listed more than once, in a file or across a model's updates."""

from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Floats, Ints
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally, first_of_each_cell
from tuckerbox.data.sorting import sort_cells


def settled(
    modes: tuple[Mode, ...], index: Ints, values: Floats, absent: Absent, rule: Duplicates
) -> Observations:
    """Cells in the order given, with NaN for missing, as observations whose repeats follow the rule.

    `index` is used up.
    """
    if rule == "last":
        index, values = _last_of_each(index, values, modes)
    observations = replace(
        Observations.from_cells(modes, index, values, absent, reuse_index=True), duplicates=rule
    )
    return _added(observations) if rule in ("sum", "mean") else observations


def _last_of_each(index: Ints, values: Floats, modes: tuple[Mode, ...]) -> tuple[Ints, Floats]:
    """The last value of each cell. Missing ones overwrite nothing, and stay to mark gaps."""
    index, values = sort_cells(index, values, [len(mode) for mode in modes], by_value=False)
    keep = np.isnan(values)
    present = np.flatnonzero(~keep)
    keep[present[np.roll(first_of_each_cell(index[:, present]), -1)]] = True
    return index.compress(keep, axis=1), values[keep]


def _added(observations: Observations) -> Observations:
    starts = np.flatnonzero(first_of_each_cell(observations.index))
    if len(starts) == len(observations.values):
        return observations
    with np.errstate(over="ignore"):
        values = np.add.reduceat(observations.values, starts)
    index, averaged = observations.index.take(starts, axis=1), None
    if observations.duplicates == "mean":
        values /= (counts := np.diff(starts, append=len(observations.values)).astype(float))
        averaged = Tally(index.compress(counts > 1, axis=1), counts[counts > 1])
    return replace(observations, index=index, values=values, averaged=averaged)
