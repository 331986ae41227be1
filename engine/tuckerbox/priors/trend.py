"""The prior on a time mode's rows: u_t = level_t + sum_k season_k[t mod period_k] + e_t.

The level is a random walk, damped if the data say so: over a gap of g steps it keeps decay^g of itself and
gains the variance drift (1 - decay^2g) / (1 - decay^2). Each season's phases, and the e_t, are independent
rows under learned priors.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from tuckerbox.algebra import chain, packed
from tuckerbox.arrays import Floats, Ints
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.contract import RowSystems
from tuckerbox.inference.update import Update
from tuckerbox.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.temporal.walk import carried, spread

DECAYS = np.append(1 - np.geomspace(0.6, 1e-4, 40), 1.0)
FIRST_DRIFT = 0.01  # as a share of the rows' variance: low, so that the seasons get their part first


@dataclass(frozen=True, eq=False)
class Season:
    period: int
    phases: Ints
    rows: Rows
    prior: LearnedPrior

    @property
    def values(self) -> Floats:
        return self.rows.mean[self.phases]


@dataclass(frozen=True, eq=False)
class TrendPrior:
    times: Floats
    level: Rows
    level_scatter: Floats
    """The part of the level's summed squared steps that is posterior variance. Zero for a draw."""
    decay: float
    drift: LearnedPrior
    seasons: tuple[Season, ...]
    rest: LearnedPrior
    first_precision: float

    @classmethod
    def around(cls, times: Floats, periods: list[int], rank: int, variance: float) -> Self:
        seasons = tuple(
            Season(
                p,
                np.rint(times).astype(np.int64) % p,
                Rows(np.zeros((p, rank))),
                LearnedPrior.around(rank, variance, free_mean=False),
            )
            for p in periods
        )
        drift, rest = (
            LearnedPrior.around(rank, FIRST_DRIFT * variance, free_mean=False),
            LearnedPrior.around(rank, variance),
        )
        level = Rows(np.zeros((len(times), rank)))
        return cls(times, level, np.zeros((rank, rank)), 1.0, drift, seasons, rest, 1 / variance)

    @property
    def pattern(self) -> Floats:
        """(T, R): the level plus the seasons."""
        return sum((season.values for season in self.seasons), self.level.mean)

    def update(self, systems: RowSystems, update: Update, old: Floats) -> tuple[Self, Rows, float]:
        """The seasons and the level with the rows integrated out, so that they can move; then the rows."""
        own, right = systems.whole()
        systems = replace(systems, of=lambda span: (own[span], right[span]))
        precision = self.rest.precision
        alone = replace(update, treatment="moments").rows(
            systems, NormalPrior(self.rest.mean, precision), old
        )[0]
        assert alone.covariance is not None
        # Seen through e_t, row t's data are a site on the pattern: G = P - P S P, b = P (mean alone - centre).
        grams = precision - chain.congruent(precision, packed.unpack(alone.covariance.astype(np.float64)))
        rights = (alone.mean - self.rest.mean) @ precision
        prior = self
        for number in range(len(self.seasons)):
            prior = prior._with_season(number, grams, rights, update)
        prior = prior._with_level(grams, rights, update)
        treatment = "draw" if update.treatment == "draw" else "moments"
        given = NormalPrior(self.rest.mean + prior.pattern, precision)
        return prior, *replace(update, treatment=treatment).rows(systems, given, old)

    def penalty(self, rows: Rows) -> float:
        parts = self.rest.penalty(replace(rows, mean=rows.mean - self.pattern))
        parts += sum(season.prior.penalty(Rows(season.rows.mean)) for season in self.seasons)
        first = self.first_precision * self.level.mean[0] @ self.level.mean[0] / 2
        return float(parts + first + self.drift.penalty(Rows(self._steps(self.decay))))

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        seasons = tuple(
            replace(season, prior=season.prior.learned(season.rows, rng)) for season in self.seasons
        )
        decay, steps = self.decay, self._steps(self.decay)
        if len(steps) > 2:
            decay = self._likely_decay(rng)
            steps = self._steps(decay)
        doubt = np.broadcast_to(
            packed.pack(self.level_scatter) / max(len(steps), 1), (len(steps), packed.width(steps.shape[1]))
        )
        rest = self.rest.learned(replace(rows, mean=rows.mean - self.pattern), rng)
        return replace(
            self, seasons=seasons, decay=decay, drift=self.drift.learned(Rows(steps, doubt), rng), rest=rest
        )

    def _with_season(self, number: int, grams: Floats, rights: Floats, update: Update) -> Self:
        season = self.seasons[number]
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - season.values)
        own, right = _summed(season, packed.pack(grams)), _summed(season, left)
        systems = RowSystems([slice(0, season.period)], np.zeros(own.shape[1]), lambda _: (own, right))
        by_phase = Update("draw" if update.treatment == "draw" else "moments", 1.0, update.rng)
        season = replace(season, rows=by_phase.rows(systems, season.prior, right)[0])
        return replace(self, seasons=(*self.seasons[:number], season, *self.seasons[number + 1 :]))

    def _with_level(self, grams: Floats, rights: Floats, update: Update) -> Self:
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - self.level.mean)
        grams[0] += self.first_precision * np.eye(left.shape[1])
        gaps, drawn = np.diff(self.times), update.treatment == "draw"
        links, decays = np.r_[0.0, 1 / spread(self.decay, gaps)], np.r_[0.0, carried(self.decay, gaps)]
        drift = np.linalg.inv(self.drift.precision)
        level = chain.smooth(
            grams, left, links, decays, drift, covariances=not drawn, rng=update.rng if drawn else None
        )
        covariance = None if drawn else packed.pack(level.covariance)
        return replace(self, level=Rows(level.mean, covariance), level_scatter=level.innovations)

    def _steps(self, decay: float) -> Floats:
        """(T - 1, R): the level's innovations, each scaled to the variance of one step."""
        gaps, level = np.diff(self.times)[:, None], self.level.mean
        return np.asarray((level[1:] - carried(decay, gaps) * level[:-1]) / np.sqrt(spread(decay, gaps)))

    def _likely_decay(self, rng: np.random.Generator | None) -> float:
        level, gaps = self.level.mean, np.diff(self.times)
        weighted = level @ self.drift.precision
        lengths, lagged = (weighted * level).sum(axis=1), (weighted[1:] * level[:-1]).sum(axis=1)
        kept, wide = carried(DECAYS[:, None], gaps), spread(DECAYS[:, None], gaps)
        squared = (lengths[1:] - 2 * kept * lagged + kept**2 * lengths[:-1]) / wide
        log_likelihood = -(squared + level.shape[1] * np.log(wide)).sum(axis=1) / 2
        return float(DECAYS[np.argmax(log_likelihood + (rng.gumbel(size=len(DECAYS)) if rng else 0))])


def _summed(season: Season, by_time: Floats) -> Floats:
    times = np.arange(len(by_time))
    return np.asarray(
        sparse.csr_array((np.ones(len(times)), (season.phases, times)), (season.period, len(times))) @ by_time
    )
