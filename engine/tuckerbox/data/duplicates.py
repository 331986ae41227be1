"""What becomes of a cell that is listed more than once, in a file or across a model's updates."""

from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints
from tuckerbox.cell_rules import Absent, Duplicates
from tuckerbox.data.modes import Mode
from tuckerbox.data.observations import Observations, Tally, first_of_each_cell
from tuckerbox.data.piecewise import interleaved
from tuckerbox.data.sorting import sort_cells, whole_runs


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
    present = spill.computed(lambda some: ~np.isnan(some), values)
    firsts = first_of_each_cell(spill.compress(present, index))
    missing = np.broadcast_to(True, len(values) - len(firsts))
    keep = interleaved(present, spill.concatenated(firsts[1:], firsts[:1]), missing)
    return spill.compress(keep, index), spill.compress(keep, values)


def _added(observations: Observations) -> Observations:
    firsts = first_of_each_cell(observations.index)
    if firsts.all():
        return observations
    index, mean, done = spill.compress(firsts, observations.index), observations.duplicates == "mean", 0
    values, counts = spill.empty(index.shape[1]), spill.empty(index.shape[1] if mean else 0)
    for span in whole_runs(firsts):
        starts = np.flatnonzero(firsts[span])
        cells, done = slice(done, done + len(starts)), done + len(starts)
        with np.errstate(over="ignore"):
            np.add.reduceat(observations.values[span], starts, out=values[cells])
        if mean:
            counts[cells] = np.diff(starts, append=span.stop - span.start)
            values[cells] /= counts[cells]
    averaged = tally_of(index, counts) if mean else None
    return replace(observations, index=index, values=values, averaged=averaged)


def tally_of(index: Ints, counts: Floats) -> Tally:
    several = spill.computed(lambda some: some > 1, counts)
    return Tally(spill.compress(several, index), spill.compress(several, counts))


def with_gaps(*parts: tuple[Ints, Floats, Ints]) -> tuple[Ints, Floats]:
    """One list for `settled`, from each part's index, values and gaps."""
    return (
        spill.concatenated(*(array for index, _, gaps in parts for array in (index, gaps))),
        spill.concatenated(
            *(
                array
                for _, values, gaps in parts
                for array in (values, np.broadcast_to(np.nan, gaps.shape[1]))
            )
        ),
    )
