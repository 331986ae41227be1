"""From the members of a run to a predictor, not yet calibrated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuckerbox import parallel, supervision
from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import aligned_zeros, table_width
from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.observations import Observations
from tuckerbox.data.timeline import TimeAxis
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.normal_equations import whole_gram
from tuckerbox.inference.priors import Prior
from tuckerbox.inference.priors.attributes import AttributePrior, base_of
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.likelihoods.by_slice import slice_values
from tuckerbox.likelihoods.gaussian import LABEL_SHAPE
from tuckerbox.likelihoods.slices import Slice, averaged, shifted
from tuckerbox.model.calibration import Curve
from tuckerbox.model.ensemble import SPECIAL_ROWS, Ensemble, covariance_width, slots_for
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TrendRows, WalkRows
from tuckerbox.model.trend_forecast import MOST_TIMES, TrendForecast
from tuckerbox.planning import support
from tuckerbox.planning.plan import Plan, is_exact

LARGEST_VARIANCE = 1e30  # fits float32


def assemble(
    run: Run, plan: Plan, informed: list[Mask], time: TimeAxis | None, walk_rows: WalkRows | None
) -> Predictor:
    """A mode's rows in `run` are one for each label, or one for each informed label."""
    members, cells, dtype = run.members, plan.observations, np.dtype(run.dtype)
    low_rank = LowRank(
        replace(_ensemble(members, informed, dtype, cells.absence.ranks), drawn=plan.recipe.drawn),
        np.concatenate([np.r_[True, False, mask] for mask in informed]),
        run.core_variance,
        time_rows=walk_rows or (_trend_rows(members, cells, time, dtype) if time else None),
    )
    # Until a cell's repeats have been seen to differ, they are taken for copies.
    untold = plan.recipe.learned_priors and cells.distinct == len(cells.values)
    predictor = Predictor(
        replace(low_rank, interaction_variance=_interaction_variance(low_rank, cells)),
        _slices(members, plan, informed),
        np.concatenate([_noise(members, mode, mask) for mode, mask in enumerate(informed)]),
        plan.families.by,
        _noise_evidence(cells) if members[0].noise.by_label else None,
        1.0 if untold else float(np.mean([member.noise.repeat_correlation for member in members])),
    )
    # A heavy tail would squeeze an outlier's score until a calibration could not tell it from the others.
    heavy = [number for number, part in enumerate(predictor.slices) if part.family.heavy_tailed]
    curves = dict.fromkeys(heavy, Curve(of_residual=True))
    return predictor.with_curves(curves)


def _sources(count: int, informed: Mask) -> Ints | slice:
    """The fitted row of each label. One that was left out of the fit gets any, since none reads it."""
    return slice(None) if count == len(informed) else np.maximum(np.cumsum(informed) - 1, 0)


def _ensemble(members: Sequence[Member], informed: list[Mask], dtype: np.dtype, implicit: bool) -> Ensemble:
    first = members[0].blocks
    ranks, sizes = tuple(rows.mean.shape[1] for rows in first.rows), tuple(map(len, informed))
    # A row's own covariance is kept if it has one; the prior's always is, and the average has none.
    has_covariance = (
        np.full(size, rows.covariance is not None) for rows, size in zip(first.rows, sizes, strict=True)
    )
    covered = np.concatenate([np.r_[False, True, mask] for mask in has_covariance])
    table = aligned_zeros((len(covered), len(members), table_width(ranks)), dtype)
    covariances = np.zeros((covered.sum(), len(members), covariance_width(ranks)), dtype)
    for number, member in enumerate(members):
        supervision.check()
        row = slot = 0
        for rows, prior, mask in zip(member.blocks.rows, member.priors, informed, strict=True):
            means, spreads = table[row:, number, : rows.mean.shape[1]], covariances[slot:, number]
            slot += _fill(means, spreads, rows, prior, mask, implicit)
            row += SPECIAL_ROWS + len(mask)
    cores = [member.blocks.core for member in members if member.blocks.core]
    folded = [packed.fold_core(core.covariance, ranks) for core in cores if core.covariance is not None]
    return Ensemble(
        ranks,
        sizes,
        table,
        covariances,
        slots_for(covered),
        np.array([core.mean for core in cores], dtype) if cores else None,
        np.array(folded, dtype) if folded else None,
    )


def _fill(
    means: Floats, covariances: Floats, rows: Rows, prior: Prior, informed: Mask, implicit: bool
) -> int:
    """Write one member's block of one mode: its average, its prior and its rows. Gives the slots used."""
    sources, width = _sources(len(rows.mean), informed), packed.width(means.shape[1])
    known = rows.mean[informed] if isinstance(sources, slice) and not informed.all() else rows.mean
    centre = means[0] = known.mean(axis=0, dtype=np.float64)
    if isinstance(prior, AttributePrior):
        known = known - (
            prior.shifts.fitted if len(known) == len(rows.mean) else prior.shifts.fitted[informed]
        )
    if isinstance(prior := base_of(prior), LearnedPrior):
        centre, spread = prior.mean, np.linalg.inv(prior.precision)
    elif implicit and isinstance(prior, NormalPrior):
        # A folded-in row must be shrunk as the fitted ones were.
        spread = np.linalg.inv(prior.precision)
    else:
        spread = (known - centre).T @ (known - centre) / max(len(known) - 1, 1)
    labelled = means[SPECIAL_ROWS : SPECIAL_ROWS + len(informed)]
    labelled[:] = rows.mean[sources]
    means[1] = labelled[~informed] = centre
    covariances[0, :width] = packed.pack(spread)
    if rows.covariance is None:
        return 1
    by_label = covariances[1 : 1 + len(informed), :width]
    np.clip(rows.covariance[sources], -LARGEST_VARIANCE, LARGEST_VARIANCE, out=by_label)
    return 1 + len(informed)


def _trend_rows(
    members: Sequence[Member], observations: Observations, time: TimeAxis, dtype: np.dtype
) -> TrendRows:
    priors = [prior for member in members if isinstance(prior := member.priors[time.mode], TrendPrior)]
    trends = parallel.each(lambda prior: prior.sorted_out().centred(), priors)
    rank = len(trends[0].rest.mean)
    seasons = [
        np.vstack([np.empty((0, rank)), *(season.rows.mean for season in trend.seasons)]) for trend in trends
    ]
    covariances = [
        np.zeros(packed.width(rank)) if t.level.covariance is None else t.level.covariance[-1] for t in trends
    ]
    return TrendRows(
        time.mode,
        time.calendar,
        time.times,
        np.array(time.seasons, np.int64),
        np.stack([trend.level.mean for trend in trends], axis=1, dtype=dtype),
        np.stack(seasons, axis=1, dtype=dtype),
        np.array([trend.rest.mean for trend in trends]),
        np.array([trend.decay for trend in trends]),
        packed.pack(np.linalg.inv([trend.drift.precision for trend in trends])),
        packed.pack(np.linalg.inv([trend.rest.precision for trend in trends])),
        np.array(covariances),
        _trend_forecast(members, trends, observations, time),
        time.closed,
    )


def _trend_forecast(
    members: Sequence[Member], trends: list[TrendPrior], observations: Observations, time: TimeAxis
) -> TrendForecast | None:
    """From the times with cells. The others' rows are the prior's smooth guess, and would hide the noise."""
    cells = observations.counts[time.mode]
    seen = np.flatnonzero(
        (cells > 0) | (observations.modes[time.mode].seen & (not observations.absence.unknown))
    )[-MOST_TIMES:]
    paths, covariances = [], []
    for member, trend in zip(members, trends, strict=True):
        rows = member.blocks.rows[time.mode]
        paths.append((rows.mean - trend.pattern + trend.level.mean)[seen])
        last = rows.covariance
        covariances.append(np.zeros(packed.width(rows.mean.shape[1])) if last is None else last[seen[-1]])
    metrics = packed.unpack(np.array([whole_gram(member.blocks, time.mode) for member in members], float))
    return TrendForecast.of(
        time.times[seen] - time.times[-1], np.array(paths), metrics, np.array(covariances)
    )


def _noise(members: Sequence[Member], mode: int, informed: Mask) -> Floats:
    if not members[0].noise.by_label:
        return np.ones(len(informed) + SPECIAL_ROWS)
    factors = np.mean([member.noise.by_label[mode] for member in members], axis=0)
    factors = factors[_sources(len(factors), informed)]
    return np.append(np.full(SPECIAL_ROWS, factors[informed].mean()), factors)


def _noise_evidence(observations: Observations) -> Floats:
    counts = [np.r_[np.zeros(SPECIAL_ROWS), counts] for counts in observations.counts]
    return np.asarray(np.concatenate(counts) + 2 * LABEL_SHAPE)


def _slices(members: Sequence[Member], plan: Plan, informed: list[Mask]) -> tuple[Slice, ...]:
    cells, by = plan.observations, plan.families.by
    by_member = (shifted(member.noise.slices, member.blocks.shifts) for member in members)
    slices = tuple(map(averaged, zip(*by_member, strict=True)))
    if by is not None:
        # Of a measurement never seen, not even the units are known: all values are pooled to answer for it.
        pooled = replace(Slice.of("gaussian", slice_values(cells, None)[0]), dispersion=1.0)
        known = (part if seen else pooled for part, seen in zip(slices, informed[by], strict=True))
        slices = (*known, pooled)
    if cells.absence.ranks or (is_exact(cells, plan.spec) and not plan.spec.support):
        return slices
    piles = plan.recipe.learned_priors and cells.all_listed
    return support.bounded(slices, cells, plan.spec, by, piles)


def _interaction_variance(low_rank: LowRank, observations: Observations) -> float:
    """A cell of unknown labels only should vary as much as the fitted cells do."""
    if not len(observations.values):
        return 0.0
    fitted = low_rank.moments(low_rank.locate(observations.index[:, :: len(observations.values) // 2000 + 1]))
    unknown = low_rank.moments(low_rank.locate(np.full((len(observations.modes), 1), UNKNOWN, np.int32)))
    return max(float(fitted.mean.var() - unknown.parts.sum()), 0.0)
