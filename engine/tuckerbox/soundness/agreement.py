"""The report, its spec, the cells and the fitted arrays must all describe the same model."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.data.clock import checked_zone
from tuckerbox.data.modes import mode_number
from tuckerbox.data.roles import users_and_items
from tuckerbox.data.timeline import Timeline
from tuckerbox.model import Model
from tuckerbox.model.pooling import Pooling
from tuckerbox.model.ranker import UNTIMED_SIGNALS
from tuckerbox.model.series import Order
from tuckerbox.model.time_rows import TrendRows, WalkRows
from tuckerbox.planning import checks
from tuckerbox.soundness.rules import ASCENDING, require
from tuckerbox.spec import AutoSpec, PerSlice, ranks_of, second_spec


def check_agreement(model: Model) -> None:
    report, cells = model.report, model.observations
    sizes = [(mode.name, len(mode)) for mode in cells.modes]
    require([(mode.name, mode.size) for mode in report.modes] == sizes, "the report names other modes")
    require(report.observed == len(cells.values), "the report counts other cells")
    require(0 <= report.unswept < 2**63, "the report's `unswept` is no count")
    require(ASCENDING.holds(model.set_aside), "set_aside must be ascending")
    require(len(model.set_aside) < max(len(cells.values), 1), "all its cells are set aside")
    require(bool(model.without_context) == bool(second_spec(report.spec)), "its second fit is not the spec's")
    for fit in filter(None, (model, model.context_free, model.of_likes)):
        _check_spec(fit)
        _check_slices(fit)
        _check_time(fit)
    require(report.members == model.predictor.ensemble.members, "the report counts other members")
    if found := report.validation:
        for figures in found, *found.slices.values(), *found.by_gap.values():
            numbers = [number for _, number in figures if isinstance(number, int | float)]
            require(min(numbers) >= 0 and figures.cells < 2**63, "a validation figure is out of range")
    if report.signals and model.item_tables:
        timed = model.item_tables.signals.shape[1] > UNTIMED_SIGNALS
        require(report.spec.roles, "it has signals, and its spec no roles")
        require(report.signals.span >= 0 and timed == bool(report.signals.span), "the signals' span is wrong")
        require(model.likes or cells.absence.ranks, "it lacks the fit of who took what")


def _check_spec(model: Model) -> None:
    spec, cells, predictor = model.report.spec, model.observations, model.predictor
    ensemble, recipe = predictor.ensemble, model.recipe
    require(not isinstance(spec, AutoSpec) and "auto" not in (spec.rank, spec.likelihood), "its spec is open")
    checks.check_modes(cells, spec)
    if spec.roles:
        users_and_items(cells, spec)
    require(ranks_of(spec, len(cells.modes)) == ensemble.ranks, "the factors are not of the spec's rank")
    same_kind = (ensemble.cores is None) == (recipe.core is None) and ensemble.drawn == recipe.drawn
    require(same_kind and recipe.walks == isinstance(predictor.time_rows, WalkRows), "it is of another kind")
    require(recipe.drawn or ensemble.members == recipe.restarts, "its members are not the spec's restarts")
    priors = predictor.low_rank.informed[ensemble.firsts[:, None] - [2, 1]]
    require(priors == [True, False], "the priors' rows are marked as informed")


def _check_slices(model: Model) -> None:
    likelihood, predictor, cells = model.report.spec.likelihood, model.predictor, model.observations
    by = (
        mode_number(cells.modes, likelihood.by, "spec.likelihood")
        if isinstance(likelihood, PerSlice)
        else None
    )
    require(by == predictor.by, "its slices are not the spec's")
    require(by is not None or predictor.slices[0].name == likelihood, "its likelihood is not the spec's")
    for index, values in model.fitted_pieces():
        targets = replace(cells, index=index, values=values).targets
        for number, places in predictor.slices_of(index):
            part = predictor.slices[number]
            require(~part.family.outside(targets[places]), f"it has values that {part.name} cannot take")
            if by is not None and isinstance(likelihood, PerSlice):
                named = likelihood.families.get(str(cells.modes[by].labels[number].as_py()), part.name)
                require(named == part.name, "its likelihoods are not the spec's")


def _check_time(model: Model) -> None:
    time, predictor = model.report.spec.time, model.predictor
    rows = predictor.time_rows
    require((time and time.mode) == (rows and model.modes[rows.mode].name), "its time mode is not the spec's")
    for term in filter(None, (*predictor.further_terms, predictor.covariates)):
        _check_order(term.order, model)
    if not (time and rows):
        return
    if time.timezone:
        checked_zone(time.timezone, "spec.time.timezone")
    line = Timeline.on(model.modes[rows.mode], rows.calendar)
    same = line.in_order and np.allclose(line.times, rows.times, rtol=0.1, atol=1)
    require(same, "its calendar does not give its labels their times")
    line.times_of(model.modes[rows.mode].labels[-1:].to_pylist())
    if isinstance(rows, TrendRows):
        pooling = Pooling.of(model.observations, model.report.spec)
        periods = [] if pooling and not pooling.fits(rows.mode) else line.periods(time.seasons)
        require(sorted(rows.periods) == periods, "its seasons are not the spec's")
    else:
        require(rows.keys[-1] < len(rows.times) * len(predictor.noise), "its nodes are of no label")


def _check_order(order: Order, model: Model) -> None:
    rows = model.predictor.time_rows
    require(math.prod(order.shape) < 2**63, "it has too many series")
    if order.times is not None:
        same = rows and rows.mode == order.modes[0] and np.allclose(order.times, rows.times)
        require(same, "its series have other times than its factors")
