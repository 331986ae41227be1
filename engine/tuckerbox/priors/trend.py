"""The prior on a time mode's rows: u_t = centre + level_t + sum_k season_k[t mod period_k] + e_t.

The level is a random walk, damped if the data say so: over a gap of g steps it keeps decay^g of itself and
gains the variance drift (1 - decay^2g) / (1 - decay^2). Each season's phases, and the e_t, are independent
rows under learned priors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from tuckerbox.algebra import chain, packed
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.contract import RowSystems
from tuckerbox.inference.update import Update
from tuckerbox.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.temporal.walk import carried, spread

DECAYS = np.append(1 - np.geomspace(0.6, 1e-4, 40), 1.0)
FIRST_DRIFT = 0.01  # as a share of the rows' variance
EARLY = 8  # a chain's first updates, none of which skips the pattern


@dataclass(frozen=True, eq=False)
class Season:
    phases: sparse.csr_array
    """(T, period): 1 at each time's phase."""
    rows: Rows
    prior: LearnedPrior

    @property
    def period(self) -> int:
        return len(self.rows.mean)

    @property
    def values(self) -> Floats:
        return np.asarray(self.phases @ self.rows.mean)

    def at(self, mean: Floats) -> Self:
        return replace(self, rows=replace(self.rows, mean=mean))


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
    """Of the e_t. Its mean is the centre."""
    updates: int = 0

    @classmethod
    def around(cls, times: Floats, periods: list[int], rank: int, variance: float) -> Self:
        steps, prior = np.rint(times).astype(np.int64), LearnedPrior.around(rank, variance, free_mean=False)
        seasons = tuple(Season(_indicators(steps, p), Rows(np.zeros((p, rank))), prior) for p in periods)
        drift = LearnedPrior.around(rank, FIRST_DRIFT * variance, free_mean=False)
        level, rest = Rows(np.zeros((len(times), rank))), LearnedPrior.around(rank, variance)
        return cls(times, level, np.zeros((rank, rank)), 1.0, drift, seasons, rest)

    @cached_property
    def pattern(self) -> Floats:
        """(T, R): the level plus the seasons."""
        return sum((season.values for season in self.seasons), self.level.mean)

    def update(self, systems: RowSystems, update: Update, old: Floats) -> tuple[Self, Rows, float]:
        drawn, prior = update.treatment == "draw", replace(self, updates=self.updates + 1)
        update = update if drawn else replace(update, treatment="moments")
        # The pattern costs T R^3, which at a high rank is more than all the cells do: a chain can skip some.
        if not drawn or self.updates < EARLY or self.updates % max(old.shape[1] // 16, 1) == 0:
            own, right = systems.whole()
            systems = systems.given(own, right)
            prior = prior._with_pattern(systems, update, old)
        around_pattern = NormalPrior(prior.rest.mean + prior.pattern, self.rest.precision)
        return prior, *update.rows(systems, around_pattern, old)

    def penalty(self, rows: Rows) -> float:
        parts = self.rest.penalty(replace(rows, mean=rows.mean - self.pattern))
        parts += sum(season.prior.penalty(Rows(season.rows.mean)) for season in self.seasons)
        return float(parts + self.drift.penalty(Rows(self._steps @ self.level.mean)))

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        # In this order: sorting takes a share of the level's steps, and the drift would dwindle to nothing.
        return self._relearned(rows, rng)._sorted_out()

    def _relearned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        seasons = tuple(
            replace(season, prior=season.prior.learned(season.rows, rng)) for season in self.seasons
        )
        rest = self.rest.learned(replace(rows, mean=rows.mean - self.pattern), rng)
        prior = replace(self, seasons=seasons, rest=rest, decay=self._likely_decay(rng))
        steps = prior._steps @ self.level.mean
        doubt = packed.pack(self.level_scatter) / len(steps)
        innovations = Rows(steps, np.broadcast_to(doubt, (len(steps), len(doubt))))
        return replace(prior, drift=self.drift.learned(innovations, rng))

    @cached_property
    def _gaps(self) -> Floats:
        """The time before each step. The level starts from zero, one whole span before the first."""
        return np.diff(self.times, prepend=-self.times[-1] - 1)

    @cached_property
    def _steps(self) -> sparse.csr_array:
        """(T, T): takes the level to its innovations, each scaled to the variance of one step."""
        scale = spread(self.decay, self._gaps) ** -0.5
        diagonals = [scale, -(scale * carried(self.decay, self._gaps))[1:]]
        return sparse.diags_array(diagonals, offsets=[0, -1], shape=(len(scale),) * 2, format="csr")

    def _with_pattern(self, systems: RowSystems, update: Update, old: Floats) -> Self:
        """The seasons and the level, with the rows integrated out so that they are free to move."""
        precision = self.rest.precision
        alone, _ = replace(update, treatment="moments").rows(systems, self.rest, old)
        assert alone.covariance is not None
        # Through e_t, row t's data are a site on the pattern: G = P - P S P, b = P (mean alone - centre).
        grams = precision - chain.congruent(precision, packed.unpack(alone.covariance.astype(np.float64)))
        rights, prior = (alone.mean - self.rest.mean) @ precision, self
        for number in range(len(self.seasons)):
            prior = prior._with_season(number, grams, rights, replace(update, gain=1.0))
        rng = update.rng if update.treatment == "draw" else None
        return prior._with_level(grams, rights, rng)

    def _with_season(self, number: int, grams: Floats, rights: Floats, update: Update) -> Self:
        season = self.seasons[number]
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - season.values)
        by_phase = (season.phases.T @ grams.reshape(len(left), -1)).reshape(-1, *grams.shape[1:])
        own, right = packed.pack(by_phase), season.phases.T @ left
        systems = RowSystems([slice(0, season.period)], np.zeros(own.shape[1]), lambda _: (own, right))
        season = replace(season, rows=update.rows(systems, season.prior, right)[0])
        return replace(self, seasons=(*self.seasons[:number], season, *self.seasons[number + 1 :]))

    def _with_level(self, grams: Floats, rights: Floats, rng: np.random.Generator | None) -> Self:
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - self.level.mean)
        links, decays = 1 / spread(self.decay, self._gaps), carried(self.decay, self._gaps)
        grams[0] += links[0] * self.drift.precision
        links[0] = 0.0
        level = chain.smooth(
            grams, left, links, decays, np.linalg.inv(self.drift.precision), covariances=not rng, rng=rng
        )
        covariance = None if rng else packed.pack(level.covariance)
        return replace(self, level=Rows(level.mean, covariance), level_scatter=level.innovations)

    def _sorted_out(self) -> Self:
        """The same pattern, with all that recurs given to the shortest season that can hold it.

        The data fix only the sum of the parts. Left to the priors, the level would keep the smooth part of a
        season, since it is smooth itself, and forecasts would then lose that part.
        """
        seasons, level = list(self.seasons), self.level.mean
        for number, season in enumerate(seasons):
            if 2 * season.period <= self.times[-1] + 1:
                part = _phase_means(season.phases, level - _moving_average(level, self.times, season.period))
                seasons[number], level = season.at(season.rows.mean + part), level - season.phases @ part
        for a, b in combinations(range(len(seasons)), 2):
            short, long = seasons[a], seasons[b]
            if long.period % short.period == 0:
                within = _indicators(np.arange(long.period), short.period)
                part = _phase_means(within, long.rows.mean)
                seasons[a] = short.at(short.rows.mean + part)
                seasons[b] = long.at(long.rows.mean - within @ part)
        centre = level.mean(axis=0)
        rest = replace(self.rest, mean=self.rest.mean + centre)
        return replace(
            self, seasons=tuple(seasons), level=replace(self.level, mean=level - centre), rest=rest
        )

    def _likely_decay(self, rng: np.random.Generator | None) -> float:
        level = self.level.mean
        weighted = level @ self.drift.precision
        lengths, lagged = (weighted * level).sum(axis=1), np.r_[0.0, (weighted[1:] * level[:-1]).sum(axis=1)]
        kept, wide = carried(DECAYS[:, None], self._gaps), spread(DECAYS[:, None], self._gaps)
        squared = (lengths - 2 * kept * lagged + kept**2 * np.r_[0.0, lengths[:-1]]) / wide
        log_likelihood = -(squared + level.shape[1] * np.log(wide)).sum(axis=1) / 2
        return float(DECAYS[np.argmax(log_likelihood + (rng.gumbel(size=len(DECAYS)) if rng else 0))])


def _indicators(steps: Floats, period: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(steps)), steps % period, np.arange(len(steps) + 1)), (len(steps), period)
    )


def _phase_means(phases: sparse.csr_array, values: Floats) -> Floats:
    return np.asarray(phases.T @ values / np.maximum(phases.sum(axis=0), 1)[:, None])


def _moving_average(values: Floats, times: Floats, period: int) -> Floats:
    """Over one whole period around each time, or as near to it as the ends allow."""
    starts = np.clip(times - period // 2, 0, times[-1] + 1 - period)
    first, last = np.searchsorted(times, [starts - 0.5, starts + period - 0.5])
    sums = np.cumsum(np.vstack([0 * values[:1], values]), axis=0)
    return np.asarray((sums[last] - sums[first]) / np.maximum(last - first, 1)[:, None])
