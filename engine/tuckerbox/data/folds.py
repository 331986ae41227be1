"""Cells set aside to judge candidates by, hidden in the shape that the real gaps have."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.data import gaps
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations, fibres, first_of_each_cell
from tuckerbox.data.timeline import Timeline
from tuckerbox.report import Gap
from tuckerbox.spec import Time

SHARE = 0.1
SMALL_SHARE = 0.2  # of few cells, or for a ranking, a tenth would judge by luck
SMALL = 5000
MOST_CELLS = 50_000
MOST_FOLDS = 255
LEAST_CELLS = 40
SHORTEST_HORIZON = 8
ORIGINS = 3
GAPS: tuple[Gap, ...] = get_args(Gap)
KEPT, LONE, OUTAGE, AHEAD = range(-1, len(GAPS))


@dataclass(frozen=True, eq=False)
class Fold:
    kept: Observations
    hidden: Observations
    gaps: Ints
    """For each hidden cell, its place in GAPS."""
    along: int | None
    """The mode along which runs or whole fibres are hidden, if any."""
    complete: bool
    """Whether the data have no gaps of their own."""

    def known(self, time: int | None) -> Mask:
        """The hidden cells whose labels all have a kept cell too, or a place in the `time` mode."""
        modes = [mode for mode in range(len(self.kept.modes)) if mode != time]
        return np.asarray(np.all([self.kept.used_labels[m][self.hidden.index[m]] for m in modes], axis=0))

    def baseline(self, by: int | None) -> Floats:
        """For each hidden cell, the mean of the kept values in its slice; or 0, among countless zeros."""
        values = self.kept.values
        if self.kept.has_unlisted_zeros:
            return np.zeros(len(self.gaps))
        if by is None:
            return np.full(len(self.gaps), values.mean())
        sums = spill.totals(self.kept.index[by], self.kept.shape[by], values.__getitem__)
        counts = self.kept.counts[by]
        means = np.where(counts > 0, sums / np.maximum(counts, 1), values.mean())
        return np.asarray(means[self.hidden.index[by]])


def hold_out(
    observations: Observations,
    seed: int,
    time: Time | None = None,
    ahead: bool = True,
    least: int = LEAST_CELLS,
    share: float | None = None,
) -> Iterator[Fold]:
    """Folds that hide different cells, or none if those are too few. `ahead` hides some last steps too."""
    count, rng = len(observations.values), np.random.default_rng([seed, 1])
    if count < least:
        return
    noisy = count < SMALL or observations.absence.ranks
    share = min(share or (SMALL_SHARE if noisy else SHARE), MOST_CELLS / count)
    blackouts, along = gaps.Blackouts.of(observations, time), gaps.lost_fibres(observations)
    outages = gaps.Outages.of(observations) if along is None else None
    in_blackouts = share * blackouts.share if blackouts else 0.0
    in_outages = (share - in_blackouts) * outages.share if outages else 0.0
    folds = _folds(observations, along, share - in_blackouts - in_outages, rng)
    complete = observations.distinct == observations.size and not blackouts
    for fold in range(min(int(1 / share), MOST_FOLDS)):
        kinds = spill.computed(partial(_kinds, fold, LONE if along is None else OUTAGE), folds)
        if outages:
            kinds[outages.copied(observations, in_outages * count, rng)] = OUTAGE
        if blackouts:
            kinds[blackouts.copied(observations, in_blackouts, rng)] = OUTAGE
        if time and ahead:
            kinds[_last_steps(observations, time, 1 - fold % ORIGINS / ORIGINS)] = AHEAD
        if 0 < np.count_nonzero(hidden := spill.computed(lambda kind: kind != KEPT, kinds)) < count:
            kept, away = observations.without(hidden), observations.only(hidden)
            yield Fold(
                kept, away, kinds[hidden], runs.mode if (runs := outages or blackouts) else along, complete
            )


def _folds(observations: Observations, mode: int | None, share: float, rng: np.random.Generator) -> Ints:
    """Each cell's, in a byte, since they are held while the folds are fitted."""

    def drawn(groups: int) -> Ints:
        return np.minimum(rng.random(groups) / (share or np.finfo(float).tiny), MOST_FOLDS).astype(np.uint8)

    if mode is not None:
        groups = fibres(observations.index, observations.shape, mode)
        return drawn(groups.max() + 1)[groups]
    # A cell's repeats are hidden together, or the kept ones would give the hidden ones away.
    first = first_of_each_cell(observations.index)
    folds = spill.zeros(len(first), np.uint8)
    for piece in spill.pieces(len(first)):
        begun = np.cumsum(first[piece])
        folds[piece] = np.r_[folds[piece.start - 1], drawn(begun[-1])][begun]
    return folds


def _kinds(fold: int, kind: int, folds: Ints) -> Ints:
    return np.where(folds == fold, np.int8(kind), np.int8(KEPT))


def rolling_origins(observations: Observations, time: Time) -> Iterator[Fold]:
    """Each hides the last steps of what the one before it kept, while that leaves half of the cells."""
    kept, complete = observations, observations.distinct == observations.size
    for _ in range(ORIGINS):
        hidden = _last_steps(kept, time)
        if not hidden.any() or 2 * (~hidden).sum() < len(observations.values):
            return
        away, kept = kept.only(hidden), kept.without(hidden)
        yield Fold(kept, away, np.full(len(away.values), AHEAD), None, complete)


def _last_steps(observations: Observations, time: Time, share: float = 1.0) -> Mask:
    """This share of a season of them."""
    if observations.absence.ranks:
        return np.zeros(len(observations.values), bool)
    mode = mode_number(observations.modes, time.mode, "spec.time.mode")
    steps, periods = (
        observations.index[mode],
        Timeline.of(observations.modes[mode], time).periods(time.seasons),
    )
    horizon = min(max(periods or [SHORTEST_HORIZON]), (int(steps.max()) + 1) // 8)
    return np.asarray(steps > steps.max() - share * horizon)
