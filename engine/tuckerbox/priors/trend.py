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
from scipy import linalg, sparse

from tuckerbox.algebra import chain, packed
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.contract import RowSystems
from tuckerbox.inference.update import Update
from tuckerbox.priors.normal import MEAN_WEIGHT, LearnedPrior, NormalPrior
from tuckerbox.temporal.walk import carried, spread

DECAYS = np.append(1 - np.geomspace(0.6, 1e-4, 40), 1.0)
FIRST_DRIFT = 0.01  # as a share of the rows' variance
EARLY = 8
LONGEST_TRADED = 1000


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
        level = Rows(np.zeros((len(times), rank)))
        return cls(
            times, level, np.zeros((rank, rank)), 1.0, drift, seasons, LearnedPrior.around(rank, variance)
        )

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
            systems = replace(systems, of=lambda span: (own[span], right[span]))
            prior = prior._with_pattern(systems, update, old)
        return prior, *update.rows(
            systems, NormalPrior(prior.rest.mean + prior.pattern, self.rest.precision), old
        )

    def penalty(self, rows: Rows) -> float:
        parts = self.rest.penalty(replace(rows, mean=rows.mean - self.pattern))
        parts += sum(season.prior.penalty(Rows(season.rows.mean)) for season in self.seasons)
        return float(parts + self.drift.penalty(Rows(self._steps @ self.level.mean)))

    def learned(self, rows: Rows, rng: np.random.Generator | None) -> Self:
        seasons = tuple(
            replace(season, prior=season.prior.learned(season.rows, rng)) for season in self.seasons
        )
        rest = self.rest.learned(replace(rows, mean=rows.mean - self.pattern), rng)
        prior = replace(self, seasons=seasons, rest=rest, decay=self._likely_decay(rng))
        steps = prior._steps @ self.level.mean
        doubt = packed.pack(self.level_scatter) / len(steps)
        return replace(
            prior,
            drift=self.drift.learned(Rows(steps, np.broadcast_to(doubt, (len(steps), len(doubt)))), rng),
        )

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
        precision, alone = (
            self.rest.precision,
            replace(update, treatment="moments").rows(systems, self.rest, old)[0],
        )
        assert alone.covariance is not None
        # Through e_t, row t's data are a site on the pattern: G = P - P S P, b = P (mean alone - centre).
        grams = precision - chain.congruent(precision, packed.unpack(alone.covariance.astype(np.float64)))
        rights, prior = (alone.mean - self.rest.mean) @ precision, self
        for number in range(len(self.seasons)):
            prior = prior._with_season(number, grams, rights, replace(update, gain=1.0))
        rng = update.rng if update.treatment == "draw" else None
        return prior._with_level(grams, rights, rng)._traded(rng)

    def _with_season(self, number: int, grams: Floats, rights: Floats, update: Update) -> Self:
        season = self.seasons[number]
        left = rights - np.einsum("trs,ts->tr", grams, self.pattern - season.values)
        own, right = (
            packed.pack((season.phases.T @ grams.reshape(len(left), -1)).reshape(-1, *grams.shape[1:])),
            season.phases.T @ left,
        )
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

    def _traded(self, rng: np.random.Generator | None) -> Self:
        """Split the pattern anew among its parts, keeping their sum.

        The data fix only the sum, so without this the level would keep whatever of the seasons it took first.
        """
        seasons, level, ones = (
            list(self.seasons),
            self.level.mean,
            _indicators(np.zeros(len(self.times), int), 1),
        )
        for (a, short), (b, long) in combinations(enumerate(self.seasons), 2):
            if long.period % short.period == 0 and short.period <= LONGEST_TRADED:
                within = _indicators(np.arange(long.period), short.period)
                both = seasons[b].rows.mean + within @ seasons[a].rows.mean
                part = _share(within, both, long.prior.precision, short.prior.precision, rng)
                seasons[a], seasons[b] = short.at(part), long.at(both - within @ part)
        for number, season in enumerate(seasons):
            if season.period <= LONGEST_TRADED:
                both = level + season.values
                part = _share(
                    self._steps @ season.phases,
                    self._steps @ both,
                    self.drift.precision,
                    season.prior.precision,
                    rng,
                )
                seasons[number], level = season.at(part), both - season.phases @ part
        both = level + self.rest.mean
        centre = _share(
            self._steps @ ones,
            self._steps @ both,
            self.drift.precision,
            MEAN_WEIGHT * self.rest.precision,
            rng,
        )[0]
        return replace(
            self,
            seasons=tuple(seasons),
            level=replace(self.level, mean=both - centre),
            rest=replace(self.rest, mean=centre),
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


def _share(
    design: sparse.csr_array, values: Floats, noise: Floats, prior: Floats, rng: np.random.Generator | None
) -> Floats:
    """X in values = design X + E, where rows of E have the precision `noise` and rows of X have `prior`.

    design'design X noise + X prior = design' values noise is diagonal in the eigenvectors of its two sides.
    """
    left_values, left = np.linalg.eigh((design.T @ design).toarray())
    right_values, right = linalg.eigh(prior, noise)
    precisions = np.abs(left_values[:, None]) + np.abs(right_values)
    solved = left.T @ (design.T @ values) @ noise @ right / precisions
    return np.asarray(
        left @ (solved + (rng.standard_normal(solved.shape) / np.sqrt(precisions) if rng else 0)) @ right.T
    )
