"""The steps of the time prior's level, a damped random walk, and the decay that they show."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints

DECAYS = np.append(1 - np.geomspace(0.6, 1e-4, 40), 1.0)


class Moves(NamedTuple):
    """By time: the share of the level before that is kept, and the variance gained, in that of one step."""

    kept: Floats
    spread: Floats


@dataclass(frozen=True, eq=False)
class Steps:
    """All the states of a chain share one, and so what it has worked out."""

    times: Floats
    closed: Floats
    """See `TimeAxis`."""

    def moves(self, decay: float) -> Moves:
        gaps, which = self._gaps
        return Moves(carried(decay, gaps).take(which), spread(decay, gaps).take(which))

    def innovations(self, level: Floats, decay: float) -> Floats:
        """(T, R), each scaled to the variance of one step."""
        (kept, spreads), steps = self.moves(decay), level.copy()
        steps[1:] -= kept[1:, None] * level[:-1]
        steps /= np.sqrt(spreads)[:, None]
        return steps

    def likely_decay(self, level: Floats, precision: Floats, rng: np.random.Generator | None) -> float:
        """The likeliest of DECAYS for steps of this precision, or with `rng` a draw."""
        (gaps, which), (weights, log_spreads), weighted = self._gaps, self._by_decay, level @ precision
        lengths, lagged = np.vecdot(weighted, level), np.vecdot(weighted[1:], level[:-1])
        later = [np.bincount(which[1:], terms, len(gaps)) for terms in (lagged, lengths[:-1])]
        squared = weights @ np.concatenate([np.bincount(which, lengths), *later])
        log_likelihood = -(squared + level.shape[1] * log_spreads) / 2
        return float(DECAYS[(log_likelihood + (rng.gumbel(size=len(DECAYS)) if rng else 0)).argmax()])

    @cached_property
    def _gaps(self) -> tuple[Floats, Ints]:
        """The distinct ones, and each time's. The level starts from zero, one whole span before the first."""
        elapsed = self.times + self.closed
        return np.unique(np.diff(elapsed, prepend=-elapsed[-1] - 1), return_inverse=True)

    @cached_property
    def _by_decay(self) -> tuple[Floats, Floats]:
        """What each gap's sums of x x, x y and y y weigh in (x - kept y)^2 / spread; and sum log spread."""
        gaps, which = self._gaps
        kept, spreads = carried(DECAYS[:, None], gaps), spread(DECAYS[:, None], gaps)
        weights = np.hstack([1 / spreads, -2 * kept / spreads, kept**2 / spreads])
        return weights, np.log(spreads) @ np.bincount(which)
