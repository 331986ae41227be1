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
from typing import NamedTuple, Self

import numpy as np

from tuckerbox import supervision
from tuckerbox.algebra import kalman, packed
from tuckerbox.algebra.seasons import phase_means, phase_sums, recurring
from tuckerbox.arrays import Floats, Ints
from tuckerbox.data.timeline import TimeAxis
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors.level import Steps
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.solve import Solver

FIRST_DRIFT = 0.01  # as a share of the rows' variance
FIRST_DRAWN_REST = 0.05  # the same, for the e_t: draws raise it far sooner than they lower it
LEAST_DRIFT = 1e-4  # of FIRST_DRIFT: a level that stands still in some direction leaves its chain singular
EARLY = 8  # a chain's first updates, none of which skips the pattern
STRIDE = 4  # updates from one drawn pattern to the next, once the chain has settled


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
        return self.rows.mean.take(self.phase, axis=0)

    def at(self, mean: Floats) -> Self:
        return replace(self, rows=replace(self.rows, mean=mean))


class _Sites(NamedTuple):
    """What each row's data say of the pattern, through its e_t of precision P.

    If a row without any pattern has the covariance S and the mean centre + m, that is the precision
    G = P - P S P and the right side P m.
    """

    precision: Floats
    covariances: Floats
    """(T, packed)."""
    means: Floats

    def rights(self, known: Floats) -> Floats:
        """(T, R): for one part of the pattern, if the others sum to `known`."""
        explained = kalman.applied(self.covariances, known @ self.precision)
        return np.asarray((self.means - known + explained) @ self.precision)

    def grams(self, basis: Floats) -> Floats:
        """(T, packed): basis' G basis."""
        left = basis.T @ self.precision
        grams = kalman.congruent(left, self.covariances)
        return np.subtract(packed.pack(left @ basis), grams, out=grams)

    def by_phase(self, season: Season) -> Floats:
        """(period, packed): the sums of G."""
        counts = np.bincount(season.phase, minlength=season.period)[:, None]
        summed = phase_sums(self.covariances, season.phase, season.period)
        return np.asarray(counts * packed.pack(self.precision) - kalman.congruent(self.precision, summed))


@dataclass(frozen=True, eq=False)
class TrendPrior:
    steps: Steps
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
    def around(cls, time: TimeAxis, rank: int, variance: float, drawn: bool = False) -> Self:
        times, periods, none = time.times, time.seasons, np.zeros((rank, rank))
        steps, prior = np.rint(times).astype(np.int64), LearnedPrior.around(rank, variance, free_mean=False)
        seasons = tuple(Season(steps % p, Rows(np.zeros((p, rank))), prior) for p in periods)
        drift = LearnedPrior.around(rank, FIRST_DRIFT * variance, free_mean=False, least=LEAST_DRIFT)
        level, rest = Rows(np.zeros((len(times), rank))), LearnedPrior.around(rank, variance)
        rest = replace(rest, precision=rest.precision / FIRST_DRAWN_REST) if drawn else rest
        return cls(Steps(times, time.closed), level, none, 1.0, drift, seasons, rest, none)

    @property
    def times(self) -> Floats:
        return self.steps.times

    @cached_property
    def pattern(self) -> Floats:
        """(T, R): the level plus the seasons."""
        return sum((season.values for season in self.seasons), self.level.mean)

    def update(self, systems: RowSystems, update: Solver, old: Floats) -> tuple[Self, Rows, float]:
        level, scatter, seasons = self.level, self.level_scatter, self.seasons
        drawn = update.treatment == "draw"
        update = update if drawn else replace(update, treatment="moments")
        if not drawn or self._draws_pattern(self.updates):
            grams, right = systems.whole()
            systems = systems.given(grams, right)
            sites = self._sites(systems, update, old)
            seasons = self._seasons(sites, update)
            level, scatter = self._level(sites, seasons, update.rng if drawn else None)
        prior = replace(self, level=level, level_scatter=scatter, seasons=seasons, updates=self.updates + 1)
        around_pattern = NormalPrior(prior.rest.mean + prior.pattern, self.rest.precision)
        rows, misfit = update.rows(systems, around_pattern, old)
        return (prior, rows, misfit) if drawn else prior._marginal(systems, rows, misfit)

    def penalty(self, rows: Rows) -> float:
        parts = self.rest.penalty(self._rests(rows)) + self.drift.penalty(self._innovations(self.decay))
        parts += sum(season.prior.penalty(season.rows) for season in self.seasons)
        return float(parts + len(self.rest.mean) * np.log(self.steps.moves(self.decay).spread).sum() / 2)

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        rest = self.rest.learned(self._rests(rows), rng)
        if rng and not self._draws_pattern(self.updates - 1):
            return replace(self, rest=rest)
        seasons = tuple(Season(s.phase, s.rows, s.prior.learned(s.rows, rng)) for s in self.seasons)
        decay = self.steps.likely_decay(self.level.mean, self.drift.precision, rng)
        drift = self.drift.learned(self._innovations(decay), rng)
        prior = replace(self, seasons=seasons, rest=rest, decay=decay, drift=drift)
        # Sorting is no step of the sampler: done at every sweep, it would drain the level into the seasons.
        return prior.sorted_out() if self.updates <= EARLY else prior

    def _draws_pattern(self, updates: int) -> bool:
        """That costs T R^3, often more than all the cells do, and it is not what a chain waits for."""
        stride = max(min(1 + updates // EARLY, STRIDE), len(self.rest.mean) // 16)
        return updates < EARLY or updates % stride == 0

    def _rests(self, rows: Rows) -> Rows:
        return _with_scatter(rows.mean - self.pattern, self.rest_scatter, rows.entropy)

    def _innovations(self, decay: float) -> Rows:
        innovations = self.steps.innovations(self.level.mean, decay)
        return _with_scatter(innovations, self.level_scatter, self.level.entropy)

    def _marginal(self, systems: RowSystems, rows: Rows, misfit: float) -> tuple[Self, Rows, float]:
        """From the rows given the pattern, of covariance S, to the rows when the pattern has covariance C.

        A row follows the pattern by K = S P, for the e_t's precision P. So Cov(u) = S + K C K', and
        Cov(e) = S + (I - K) C (I - K)'.
        """
        assert rows.covariance is not None
        assert self.level.covariance is not None
        seasonal = (s.rows.covariance[s.phase] for s in self.seasons if s.rows.covariance is not None)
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

    def _sites(self, systems: RowSystems, update: Solver, old: Floats) -> _Sites:
        """With the rows integrated out, so that the pattern is free to move."""
        alone, _ = Solver("moments", update.gain, update.rng).rows(systems, self.rest, old)
        assert alone.covariance is not None
        covariances = alone.covariance.astype(np.float64, copy=False)
        return _Sites(self.rest.precision, covariances, alone.mean - self.rest.mean)

    def _seasons(self, sites: _Sites, update: Solver) -> tuple[Season, ...]:
        """Each in turn, given the others and the level."""
        seasons, solver = list(self.seasons), Solver(update.treatment, 1.0, update.rng)
        for number, season in enumerate(seasons):
            known = sum((other.values for other in seasons if other is not season), self.level.mean)
            grams, right = (
                sites.by_phase(season),
                phase_sums(sites.rights(known), season.phase, season.period),
            )
            rows, _ = solver.rows(_systems(grams, right), season.prior, right)
            seasons[number] = Season(season.phase, rows, season.prior)
        return tuple(seasons)

    def _level(
        self, sites: _Sites, seasons: tuple[Season, ...], rng: np.random.Generator | None
    ) -> tuple[Rows, Floats]:
        """And its scatter. It is smoothed as z = root^-1 level, whose steps are standard normal."""
        root = np.linalg.cholesky(np.linalg.inv(self.drift.precision))
        rights = sites.rights(sum((season.values for season in seasons), np.zeros(sites.means.shape))) @ root
        (decays, spreads), grams = self.steps.moves(self.decay), sites.grams(root)
        links = 1 / spreads
        first_link, links[0] = links[0], 0.0
        grams[0] += first_link * packed.pack(np.eye(len(root)))
        supervision.check()
        z = kalman.smooth(grams, rights, links, decays, np.ones(len(root)), covariances=not rng, rng=rng)
        if rng:
            return Rows(z.mean @ root.T), self.level_scatter
        entropy = (z.log_determinant + z.mean.size) / 2 + len(links) * np.log(root.diagonal()).sum()
        scatter = z.innovations + first_link * packed.unpack(z.covariance[0])
        return Rows(z.mean @ root.T, kalman.congruent(root, z.covariance), entropy), root @ scatter @ root.T

    def sorted_out(self) -> Self:
        """The same pattern, with all that recurs given to the shortest season that can hold it.

        The data fix only the sum of the parts. Left to the priors, the level would keep the smooth part of a
        season, since it is smooth itself, and forecasts would then lose that part.
        """
        seasons, level = list(self.seasons), self.level.mean
        for number, season in enumerate(seasons):
            supervision.check()
            if 2 * season.period <= self.times[-1] + 1:
                part = recurring(level, self.times, season.period)
                seasons[number], level = season.at(season.rows.mean + part), level - part[season.phase]
        for a, b in combinations(range(len(seasons)), 2):
            short, long = seasons[a], seasons[b]
            if long.period % short.period == 0:
                within = np.arange(long.period) % short.period
                part = phase_means(long.rows.mean, within, short.period)
                seasons[a] = short.at(short.rows.mean + part)
                seasons[b] = long.at(long.rows.mean - part[within])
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


def _systems(grams: Floats, right: Floats) -> RowSystems:
    return RowSystems([slice(0, len(right))], np.zeros(grams.shape[1]), lambda _: (grams, right))


def _with_scatter(means: Floats, scatter: Floats, entropy: float) -> Rows:
    """Rows that share these summed covariances evenly."""
    if not scatter[0, 0]:
        return Rows(means, None, entropy)
    each = packed.pack(scatter) / len(means)
    return Rows(means, np.broadcast_to(each, (len(means), len(each))), entropy)
