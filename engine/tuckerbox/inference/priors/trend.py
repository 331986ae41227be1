"""The prior on a time mode's rows: u_t = centre + level_t + sum_k season_k[t mod period_k] + e_t.

The level is a random walk, damped if the data say so: over a gap of g steps it keeps decay^g of itself and
gains the variance drift (1 - decay^2g) / (1 - decay^2). Each season's phases, and the e_t, are independent
rows under learned priors.

Without draws, the posterior is q(level) q(season_1) ... q(u | pattern), the pattern being the level plus the
seasons. Each variance is learned from expectations under all of it. Were the pattern taken as known, it would
follow the data ever more closely, and the e_t and the noise would shrink to nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy import sparse

from tuckerbox import supervision
from tuckerbox.algebra import kalman, packed
from tuckerbox.algebra.random_walk import carried, spread
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.timeline import TimeAxis
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.solve import Solver

DECAYS = np.append(1 - np.geomspace(0.6, 1e-4, 40), 1.0)
FIRST_DRIFT = 0.01  # as a share of the rows' variance
LEAST_DRIFT = 1e-4  # of the first: a level that stands still in some direction leaves its chain singular
MOST_BRIDGED = 4  # steps for each time, beyond which times are too scattered to bridge
EARLY = 8  # a chain's first updates, none of which skips the pattern


@dataclass(frozen=True, eq=False)
class Season:
    phase: Ints
    """Of each time."""
    rows: Rows
    prior: LearnedPrior

    @property
    def period(self) -> int:
        return len(self.rows.mean)

    @property
    def values(self) -> Floats:
        return self.rows.mean[self.phase]

    @property
    def phases(self) -> sparse.csr_array:
        """(T, period): 1 at each time's phase."""
        return _indicators(self.phase, self.period)

    def at(self, mean: Floats) -> Self:
        return replace(self, rows=replace(self.rows, mean=mean))


@dataclass(frozen=True, eq=False)
class TrendPrior:
    times: Floats
    closed: Floats
    """See `TimeAxis`."""
    level: Rows
    level_scatter: Floats
    """The part of the level's summed squared steps that is posterior variance. Zero for a draw."""
    decay: float
    drift: LearnedPrior
    seasons: tuple[Season, ...]
    rest: LearnedPrior
    """Of the e_t. Its mean is the centre."""
    rest_scatter: Floats
    """The e_t's posterior covariances, summed. Zero for a draw."""
    updates: int = 0

    @classmethod
    def around(cls, time: TimeAxis, rank: int, variance: float) -> Self:
        times, periods, none = time.times, time.seasons, np.zeros((rank, rank))
        steps, prior = np.rint(times).astype(np.int64), LearnedPrior.around(rank, variance, free_mean=False)
        seasons = tuple(Season(steps % p, Rows(np.zeros((p, rank))), prior) for p in periods)
        drift = LearnedPrior.around(rank, FIRST_DRIFT * variance, free_mean=False, least=LEAST_DRIFT)
        level, rest = Rows(np.zeros((len(times), rank))), LearnedPrior.around(rank, variance)
        return cls(times, time.closed, level, none, 1.0, drift, seasons, rest, none)

    @cached_property
    def pattern(self) -> Floats:
        """(T, R): the level plus the seasons."""
        return sum((season.values for season in self.seasons), self.level.mean)

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        drawn, prior = update.treatment == "draw", replace(self, updates=self.updates + 1)
        update = update if drawn else replace(update, treatment="moments")
        # The pattern costs T R^3, which at a high rank is more than all the cells do: a chain can skip some.
        if not drawn or self.updates < EARLY or self.updates % max(old.shape[1] // 16, 1) == 0:
            grams, right = systems.whole()
            systems = systems.given(grams, right)
            prior = prior._with_pattern(systems, update, old)
        around_pattern = NormalPrior(prior.rest.mean + prior.pattern, self.rest.precision)
        rows, misfit = update.rows(systems, around_pattern, old)
        return (prior, rows, misfit) if drawn else prior._marginal(systems, rows, misfit)

    def penalty(self, rows: Rows) -> float:
        parts = self.rest.penalty(self._rests(rows)) + self.drift.penalty(self._innovations)
        parts += sum(season.prior.penalty(season.rows) for season in self.seasons)
        return float(parts + len(self.rest.mean) * np.log(spread(self.decay, self._gaps)).sum() / 2)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        seasons = tuple(replace(s, prior=s.prior.learned(s.rows, rng)) for s in self.seasons)
        rest = self.rest.learned(self._rests(rows), rng)
        prior = replace(self, seasons=seasons, rest=rest, decay=self._likely_decay(rng))
        prior = replace(prior, drift=self.drift.learned(prior._innovations, rng))
        # Sorting is no step of the sampler: done at every sweep, it would drain the level into the seasons.
        return prior.sorted_out() if self.updates <= EARLY else prior

    def _rests(self, rows: Rows) -> Rows:
        return _with_scatter(rows.mean - self.pattern, self.rest_scatter, rows.entropy)

    @property
    def _innovations(self) -> Rows:
        """The level's, each scaled to the variance of one step."""
        steps = self.level.mean.copy()
        steps[1:] -= carried(self.decay, self._gaps[1:, None]) * self.level.mean[:-1]
        steps /= np.sqrt(spread(self.decay, self._gaps[:, None]))
        return _with_scatter(steps, self.level_scatter, self.level.entropy)

    def _marginal(self, systems: RowSystems, rows: Rows, misfit: float) -> tuple[Self, Rows, float]:
        """From the rows given the pattern, of covariance S, to the rows when the pattern has covariance C.

        A row follows the pattern by K = S P, for the e_t's precision P. So Cov(u) = S + K C K', and
        Cov(e) = S + (I - K) C (I - K)'.
        """
        assert rows.covariance is not None
        assert self.level.covariance is not None
        seasonal = (season.phases @ season.rows.covariance for season in self.seasons)
        pattern = packed.unpack(sum(seasonal, self.level.covariance))
        given = packed.unpack(rows.covariance.astype(np.float64))
        follows = given @ self.rest.precision
        stays = np.eye(len(self.rest.mean)) - follows
        added = follows @ pattern @ follows.mT
        grams = systems.whole()[0]
        misfit += np.vdot(packed.unpack(systems.shared), added.sum(axis=0))
        misfit += np.vdot(packed.unpack(grams), added) if len(grams) else 0.0
        prior = replace(self, rest_scatter=(given + stays @ pattern @ stays.mT).sum(axis=0))
        covariance = packed.pack(given + added).astype(rows.covariance.dtype)
        return prior, replace(rows, covariance=covariance), float(misfit)

    @cached_property
    def _gaps(self) -> Floats:
        """The time before each step. The level starts from zero, one whole span before the first."""
        return np.diff(elapsed := self.times + self.closed, prepend=-elapsed[-1] - 1)

    def _with_pattern(self, systems: RowSystems, update: Solver, old: Floats) -> Self:
        """The seasons and the level, with the rows integrated out so that they are free to move."""
        precision = self.rest.precision
        alone, _ = replace(update, treatment="moments").rows(systems, self.rest, old)
        assert alone.covariance is not None
        # Through e_t, row t's data are a site on the pattern: G = P - P S P, b = P (mean alone - centre).
        grams = precision - kalman.congruent(precision, packed.unpack(alone.covariance.astype(np.float64)))
        rights, prior = (alone.mean - self.rest.mean) @ precision, self
        for number in range(len(self.seasons)):
            prior = prior._with_season(number, grams, rights, replace(update, gain=1.0))
        rng = update.rng if update.treatment == "draw" else None
        return prior._with_level(grams, rights, rng)

    def _with_season(self, number: int, grams: Floats, rights: Floats, update: Solver) -> Self:
        supervision.check()
        season = self.seasons[number]
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - season.values)
        by_phase = (season.phases.T @ grams.reshape(len(left), -1)).reshape(-1, *grams.shape[1:])
        summed, right = packed.pack(by_phase), season.phases.T @ left
        systems = RowSystems([slice(0, season.period)], np.zeros(summed.shape[1]), lambda _: (summed, right))
        season = replace(season, rows=update.rows(systems, season.prior, right)[0])
        return replace(self, seasons=(*self.seasons[:number], season, *self.seasons[number + 1 :]))

    def _with_level(self, grams: Floats, rights: Floats, rng: np.random.Generator | None) -> Self:
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - self.level.mean)
        links, decays = 1 / spread(self.decay, self._gaps), carried(self.decay, self._gaps)
        grams[0] += links[0] * self.drift.precision
        first_link, links[0] = links[0], 0.0
        supervision.check()
        level = kalman.smooth(
            grams, left, links, decays, np.linalg.inv(self.drift.precision), covariances=not rng, rng=rng
        )
        if rng:
            return replace(self, level=Rows(level.mean))
        entropy = (level.log_determinant + level.mean.size) / 2
        return replace(
            self,
            level=Rows(level.mean, packed.pack(level.covariance), entropy),
            level_scatter=level.innovations + first_link * level.covariance[0],
        )

    def sorted_out(self) -> Self:
        """The same pattern, with all that recurs given to the shortest season that can hold it.

        The data fix only the sum of the parts. Left to the priors, the level would keep the smooth part of a
        season, since it is smooth itself, and forecasts would then lose that part.
        """
        seasons, level = list(self.seasons), self.level.mean
        for number, season in enumerate(seasons):
            supervision.check()
            if 2 * season.period <= self.times[-1] + 1:
                part = _recurring(level, self.times, season.period)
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

    def centred(self) -> Self:
        """With the seasons' means given to the centre too, or updates could drive the two apart."""
        means = [season.values.mean(axis=0) for season in self.seasons]
        seasons = tuple(s.at(s.rows.mean - mean) for s, mean in zip(self.seasons, means, strict=True))
        return replace(self, seasons=seasons, rest=replace(self.rest, mean=self.rest.mean + sum(means)))

    def _likely_decay(self, rng: np.random.Generator | None) -> float:
        level = self.level.mean
        weighted = level @ self.drift.precision
        lengths, lagged = (weighted * level).sum(axis=1), np.r_[0.0, (weighted[1:] * level[:-1]).sum(axis=1)]
        gaps, which, counts = np.unique(self._gaps, return_inverse=True, return_counts=True)
        now, lagged, before = (np.bincount(which, t) for t in (lengths, lagged, np.r_[0.0, lengths[:-1]]))
        kept, wide = carried(DECAYS[:, None], gaps), spread(DECAYS[:, None], gaps)
        squared = (now - 2 * kept * lagged + kept**2 * before) / wide
        log_likelihood = -(squared + counts * level.shape[1] * np.log(wide)).sum(axis=1) / 2
        return float(DECAYS[np.argmax(log_likelihood + (rng.gumbel(size=len(DECAYS)) if rng else 0))])


def _with_scatter(means: Floats, scatter: Floats, entropy: float) -> Rows:
    """Rows that share these summed covariances evenly."""
    each = packed.pack(scatter) / len(means)
    return Rows(means, np.broadcast_to(each, (len(means), len(each))), entropy)


def _indicators(steps: Floats, period: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(steps)), steps % period, np.arange(len(steps) + 1)), (len(steps), period)
    )


def _phase_means(phases: sparse.csr_array, values: Floats) -> Floats:
    return np.asarray(phases.T @ values / np.maximum(phases.sum(axis=0), 1)[:, None])


def _recurring(values: Floats, times: Floats, period: int) -> Floats:
    """(period, R): the phases' means, less a moving average over one period.

    Short gaps are bridged first, or each phase would miss other cycles and a smooth level would turn jagged.
    """
    steps = np.rint(times).astype(np.int64)
    lengths = np.diff(steps, append=steps[-1] + 1)
    lengths[lengths > period] = 1
    every = np.repeat(steps - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    if len(every) <= MOST_BRIDGED * len(times):
        values, steps = np.array([np.interp(every, times, column) for column in values.T]).T, every
    starts = np.clip(steps - period // 2, 0, steps[-1] + 1 - period)
    first, last = np.searchsorted(steps, [starts, starts + period])
    sums = np.cumsum(np.vstack([0 * values[:1], values]), axis=0)
    averages = (sums[last] - sums[first]) / np.maximum(last - first, 1)[:, None]
    return _phase_means(_indicators(steps, period), values - averages)
