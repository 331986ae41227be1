"""Cells set aside to judge candidates by, hidden in the shape that the real gaps have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.modes import mode_number
from tuckerbox.observations import Observations, first_of_each_cell
from tuckerbox.report import Gap
from tuckerbox.selection import gaps
from tuckerbox.spec import Time

SHARE = 0.1
SMALL_SHARE = 0.2  # of few cells, or for a ranking, a tenth would judge by luck
SMALL = 5000
MOST_CELLS = 50_000
MOST_FOLDS = 255
LEAST_CELLS = 40
SHORTEST_HORIZON = 8
GAPS: tuple[Gap, ...] = get_args(Gap)


@dataclass(frozen=True, eq=False)
class Holdout:
    kept: Observations
    hidden: Observations
    gaps: Ints
    """For each hidden cell, its place in GAPS."""
    along: int | None
    """The mode along which runs or whole fibres are hidden, if any."""
    complete: bool
    """Whether the data have no gaps of their own."""

    def baseline(self, by: int | None) -> Floats:
        """For each hidden cell, the mean of the kept values in its slice."""
        values = self.kept.values
        if by is None:
            return np.full(len(self.gaps), values.mean())
        sums, counts = (np.bincount(self.kept.index[by], own, self.kept.shape[by]) for own in (values, None))
        means: Floats = np.where(counts > 0, sums / np.maximum(counts, 1), values.mean())
        return means[self.hidden.index[by]]


def hold_out(
    observations: Observations,
    seed: int,
    time: Time | None = None,
    least: int = LEAST_CELLS,
    share: float | None = None,
) -> Iterator[Holdout]:
    """Folds that hide different cells: none if there are too few. With `time`, each hides the last steps."""
    count, rng = len(observations.values), np.random.default_rng([seed, 1])
    if count < least:
        return
    noisy = count < SMALL or observations.absent == "implicit"
    share = min(share or (SMALL_SHARE if noisy else SHARE), MOST_CELLS / count)
    groups, last = gaps.groups(observations, share, rng), _last_steps(observations, time)
    # Each cell's fold is a byte, since they are held while the folds are fitted.
    folds = np.minimum(rng.random(groups.numbers.max() + 1) / share, MOST_FOLDS).astype(np.uint8)[
        groups.numbers
    ]
    kinds = np.where(last, np.int8(GAPS.index("ahead")), groups.in_outage.astype(np.int8))
    along, complete = groups.along, first_of_each_cell(observations.index).sum() == observations.size
    del groups
    for fold in range(min(int(1 / share), MOST_FOLDS)):
        hidden = (folds == fold) | last
        if 0 < hidden.sum() < count:
            away = observations.only(hidden)
            yield Holdout(observations.without(hidden), away, kinds[hidden], along, bool(complete))


def pooled(holdouts: Sequence[Holdout]) -> Observations:
    """Their hidden cells, one fold after another."""
    parts = [holdout.hidden for holdout in holdouts]
    index, values = np.hstack([part.index for part in parts]), np.hstack([part.values for part in parts])
    return replace(parts[0], index=index, values=values)


def _last_steps(observations: Observations, time: Time | None) -> Mask:
    if not time or observations.absent == "implicit":
        return np.zeros(1, bool)
    steps = observations.index[mode_number(observations.modes, time.mode, "spec.time.mode")]
    horizon = min(max(time.seasons or [SHORTEST_HORIZON]), (int(steps.max()) + 1) // 8)
    return np.asarray(steps > steps.max() - horizon)
