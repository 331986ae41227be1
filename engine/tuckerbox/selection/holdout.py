"""Cells set aside to judge candidates by, hidden in the shape that the real gaps have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tuckerbox.algebra.network import others
from tuckerbox.arrays import Ints, Mask
from tuckerbox.modes import mode_number
from tuckerbox.observations import Observations, first_of_each_cell
from tuckerbox.spec import Time

SHARE = 0.1
SMALL_SHARE = 0.2  # of few cells, or for a ranking, a tenth would judge by luck
SMALL = 5000
MOST_CELLS = 50_000
MOST_FOLDS = 255
LEAST_CELLS = 40
SHORTEST_HORIZON = 8
SHORTEST_FIBRE = 5


@dataclass(frozen=True, eq=False)
class Holdout:
    kept: Observations
    hidden: Observations
    fibres_of: int | None
    """The mode along which whole fibres are hidden, if any."""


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
    noisy, mode = count < SMALL or observations.absent == "implicit", _gap_direction(observations)
    share = min(share or (SMALL_SHARE if noisy else SHARE), MOST_CELLS / count)
    folds, last = _folds(observations, mode, share, rng), _last_steps(observations, time)
    for fold in range(min(int(1 / share), MOST_FOLDS)):
        hidden = (folds == fold) | last
        if 0 < hidden.sum() < count:
            kept, away = _only(observations, ~hidden), _only(observations, hidden)
            if observations.absent == "zero":  # or they would count as zeros
                kept = replace(
                    kept, gaps=np.hstack([kept.gaps, away.index[:, first_of_each_cell(away.index)]])
                )
            yield Holdout(kept, away, mode)


def _folds(observations: Observations, mode: int | None, share: float, rng: np.random.Generator) -> Ints:
    """Each cell's, in a byte, since they are held while the folds are fitted."""
    # A cell's repeats are hidden together, or the kept ones would give the hidden ones away.
    groups = (
        np.cumsum(first_of_each_cell(observations.index)) - 1 if mode is None else _fibres(observations, mode)
    )
    return np.asarray(np.minimum(rng.random(groups.max() + 1) / share, MOST_FOLDS).astype(np.uint8)[groups])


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


def _only(observations: Observations, chosen: Mask) -> Observations:
    return replace(
        observations, index=observations.index.compress(chosen, axis=1), values=observations.values[chosen]
    )


def _gap_direction(observations: Observations) -> int | None:
    """The mode whose fibres are mostly either there or wholly missing, such as the slots of a lost day."""
    count, size = len(observations.values), observations.size
    if (
        observations.absent != "missing"
        or len(observations.shape) < 3
        or not 0.05 * size < count < 0.98 * size
    ):
        return None
    for mode in np.argsort(observations.shape)[::-1].tolist():
        length = observations.shape[mode]
        present = np.bincount(_fibres(observations, mode), minlength=size // length) > 0
        wholly_missing = (~present).sum() * length / (size - count)
        by_chance = (1 - count / size) ** (length - 1)
        if length >= SHORTEST_FIBRE and present.sum() >= 50 and wholly_missing > 0.5 > 2 * by_chance:
            return int(mode)
    return None


def _fibres(observations: Observations, mode: int) -> Ints:
    rest = others(mode, len(observations.shape))
    return np.asarray(
        np.ravel_multi_index(tuple(observations.index[rest]), [observations.shape[m] for m in rest])
    )
