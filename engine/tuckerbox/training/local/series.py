"""The series' own terms after a small update: new nodes under each series' process, and new forecasts."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.arrays import UNKNOWN, Floats, Ints, Mask
from tuckerbox.data.observations import Observations
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.series import Order
from tuckerbox.model.series_forecast import SeriesForecast
from tuckerbox.model.series_process import SeriesProcess, Smoother
from tuckerbox.spec import AnySpec
from tuckerbox.training.series import periods_of
from tuckerbox.training.series.forecast import longest_window, with_forecasts
from tuckerbox.training.series.process import Residuals, spikes
from tuckerbox.training.series.smoother import FAR_OUT, doubting_spikes, without_spikes

POOLED_SERIES = 100
CONTEXT = 6  # times on either side of a new cell, by which it and its neighbours are told from spikes


def with_new_nodes(
    predictor: Predictor, cells: Observations, new: Ints, squares: Floats, spec: AnySpec
) -> Predictor:
    """The predictor has the new rows and the old terms. `squares` are the cells' `new` squared scores."""
    assert predictor.time_rows
    mode, times, terms = predictor.time_rows.mode, predictor.time_rows.times, predictor.further_terms
    in_time, bare = Order((mode,), cells.shape, times), replace(predictor, further_terms=(), covariates=None)
    near = _at_times(predictor, cells, _near_times(new[mode], len(times)))
    residuals = Residuals.of(bare, near.only(_distances(in_time, near.index, new) <= CONTEXT))
    # A spike is told by the next value, so that a new value may change what its neighbours count for.
    renewed = _distances(in_time, residuals.cells, new) <= 1
    for term in terms:
        if isinstance(term, SeriesProcess):
            process = replace(term, order=replace(term.order, shape=cells.shape, times=times))
            bare = replace(bare, further_terms=(_with_nodes(process, residuals, renewed),))
        elif isinstance(term, SeriesForecast):
            old, found = new[:, :0] if term.spikes is None else term.spikes, spikes(residuals, in_time)
            # Rows that lag behind make spikes of their own, but those the parent's forecast has expected.
            far = near.only(_distances(in_time, near.index, new[:, squares > FAR_OUT**2]) == 0)
            suspects = np.c_[old, far.index[:, ~_in_season(predictor, term, far)]]
            found = found[:, _distances(in_time, found, suspects) == 0]
            left_out = np.c_[
                old[:, _distances(in_time, old, new) > 1], found[:, _distances(in_time, found, new) <= 1]
            ]
            periods = periods_of(predictor, cells, spec)
            lately = _at_times(predictor, cells, times > times[-1] - longest_window(max(periods, default=1)))
            keys = _to_forecast(in_time, lately.index, new, term.keys)
            lately = lately.only(np.isin(in_time.keys(lately.index), keys))
            bare = with_forecasts(bare, lately, in_time, periods, left_out)
            bare = _with_others(bare, replace(term, order=in_time), ~np.isin(term.keys, keys))
    return replace(bare, covariates=predictor.covariates)


def _in_season(predictor: Predictor, forecast: SeriesForecast, cells: Observations) -> Mask:
    """Whether each is a late value that the forecast expects at the same point of its next season.

    Once a time has its first cells, the forecast starts after it, and the rest are met without one.
    """
    assert predictor.time_rows
    mode, times = predictor.time_rows.mode, predictor.time_rows.times
    index, steps = cells.index.copy(), times[cells.index[mode]]
    index[mode], expected = UNKNOWN, steps <= forecast.end
    if expected.any():
        later = steps + forecast.period * ((times[-1] - steps) // forecast.period + 1)
        for places, predictive in replace(predictor, covariates=None).predict(index, None, later):
            expected[places] &= np.abs(predictive.residual(cells.values[places])) <= FAR_OUT
    return np.asarray(expected)


def _to_forecast(order: Order, index: Ints, new: Ints, old: Ints) -> Ints:
    """The series with new cells, and some of the `old` ones, since forecasts learn across series."""
    [mode] = order.modes
    latest = order.keys(index[:, index[mode] == order.shape[mode] - 1])
    # While the last time has few cells, its row still moves, and the forecasts made from it would be off.
    early = latest if len(latest) <= POOLED_SERIES else latest[:0]
    return np.unique(np.r_[order.keys(new), early, old[:: math.ceil(len(old) / POOLED_SERIES)]])


def _with_others(predictor: Predictor, old: SeriesForecast, others: Mask) -> Predictor:
    """With the old forecasts of the series that have no new ones, which are now from further back."""
    new = predictor.further_terms[-1] if predictor.further_terms else None
    if not isinstance(new, SeriesForecast):
        return replace(predictor, further_terms=(*predictor.further_terms, old))
    ahead = new.end - old.end + np.arange(1, new.means.shape[1] + 1)
    means, variances = old.at(np.flatnonzero(others)[:, None], ahead)
    order = np.argsort(keys := np.r_[new.keys, old.keys[others]])
    both = replace(
        new,
        keys=keys[order],
        means=np.r_[new.means, means][order],
        variances=np.r_[new.variances, variances][order],
    )
    return replace(predictor, further_terms=(*predictor.further_terms[:-1], both))


def _near_times(labels: Ints, count: int) -> Mask:
    near = np.zeros(count, bool)
    near[(np.unique(labels)[:, None] + np.arange(-CONTEXT, CONTEXT + 1)).clip(0, count - 1)] = True
    return near


def _at_times(predictor: Predictor, cells: Observations, chosen: Mask) -> Observations:
    """Less the effect of any covariates."""
    assert predictor.time_rows
    cells = cells.only(chosen.take(cells.index[predictor.time_rows.mode]))
    if not predictor.covariates:
        return cells
    return replace(cells, values=predictor.adjusted(predictor.low_rank.locate(cells.index), cells.values))


def _distances(order: Order, index: Ints, new: Ints) -> Ints:
    """In labels of the time mode, from each cell to the nearest new one of its series. Large without one."""
    room = order.shape[order.modes[0]] + CONTEXT
    ours, theirs = (order.keys(cells) * float(room) + cells[order.modes[0]] for cells in (index, new))
    theirs = np.r_[-np.inf, np.sort(theirs), np.inf]
    later = np.searchsorted(theirs, ours)
    return np.asarray(np.minimum(ours - theirs[later - 1], theirs[later] - ours))


def _with_nodes(process: SeriesProcess, residuals: Residuals, renewed: Mask) -> SeriesProcess:
    series, steps = process.order.places(process.keys, residuals.cells), process.order.steps(residuals.cells)
    cells = np.lexsort((steps, series))
    if not len(cells := cells[series[cells] >= 0]):
        return process
    series, steps, renewed, residual = series[cells], steps[cells], renewed[cells], process.residual
    usual = (residual.units**2 / residual.shares)[series]
    noise = np.where(residuals.additive[cells], 1.0, residuals.variances[cells] / usual)
    old = residual.starts, residual.steps
    places, known = _places(*old, series[renewed], steps[renewed])
    starts = residual.starts + np.searchsorted(series[renewed][~known], np.arange(len(residual.starts)))

    def spliced(old: Floats, new: Floats) -> Floats:
        both = np.insert(old, places[~known], new[renewed][~known])
        both[(places + np.cumsum(~known))[known]] = new[renewed][known]
        return both

    all_steps = spliced(residual.steps, steps)

    def extended(smoother: Smoother, values: Floats, expected: Floats) -> Smoother:
        part = _of_nodes(smoother, series, steps, values, expected, noise)
        values, weights = spliced(smoother.values, part.values), spliced(smoother.noise, part.noise)
        return replace(smoother, starts=starts, steps=all_steps, values=values, noise=weights)

    values, alone = residuals.values[cells], process.alone
    if alone:
        alone = extended(
            alone, values + residuals.m[cells], (alone.units**2 * (1 + alone.usual_noise))[series]
        )
    return replace(process, residual=extended(residual, values, usual), alone=alone)


def _places(starts: Ints, old: Floats, series: Ints, steps: Floats) -> tuple[Ints, Mask]:
    """Where nodes in order belong among the old ones, and whether they are there already."""
    distinct, firsts = np.unique(series, return_index=True)
    found = zip(
        starts[distinct].tolist(), starts[distinct + 1].tolist(), np.split(steps, firsts[1:]), strict=False
    )
    places = np.concatenate(
        [series[:0], *(start + old[start:stop].searchsorted(own) for start, stop, own in found)]
    )
    return places, (places < starts[series + 1]) & (old.take(places, mode="clip") == steps)


def _of_nodes(
    smoother: Smoother, series: Ints, steps: Floats, values: Floats, expected: Floats, noise: Floats
) -> Smoother:
    """A smoother of these nodes alone, as `Pooled` would make it, with the shapes and scales that it has."""
    distinct, firsts, own = np.unique(series, return_index=True, return_inverse=True)
    spreads = np.sqrt(expected * noise)
    values = without_spikes((values - smoother.centres[series]) / spreads, series) * spreads
    by_series = (smoother.shapes, smoother.centres, smoother.units, smoother.shares, smoother.usual_noise)
    part = Smoother(
        np.append(firsts, len(series)),
        steps,
        (values / smoother.units[series]).astype(np.float32),
        (noise * smoother.usual_noise[series]).clip(1e-9, 1e30).astype(np.float32),
        *(numbers[distinct] for numbers in by_series),
    )
    return doubting_spikes(part, own)
