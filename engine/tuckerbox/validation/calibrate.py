"""Fitting a predictor's calibration curves to its errors on held-out cells.

Each step corrects the curves by as much as they fell short: first on cells left out by formula, and then,
where that cannot be trusted, on the hidden cells of folds that are fitted anew.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Mask
from tuckerbox.data import gaps
from tuckerbox.data.folds import SHARE, SMALL, SMALL_SHARE, Fold, hold_out
from tuckerbox.data.observations import Observations
from tuckerbox.inference.monitor import LEAST_SWEEPS, Monitor
from tuckerbox.inference.watch import optional
from tuckerbox.model.calibration import LEAST_SCORES, NORMAL_REACH, Curve
from tuckerbox.model.kinds import unknowns
from tuckerbox.model.leave_one_out import mean_leverage
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.widening import SHALLOW
from tuckerbox.planning.plan import Plan
from tuckerbox.spec import series_order
from tuckerbox.training.series import order_of
from tuckerbox.training.train import TrainResult
from tuckerbox.training.warm_start import WarmStart
from tuckerbox.validation import depth
from tuckerbox.validation.held_out import LEFT_OUT_CELLS, HeldOut, cross_fit

CELLS_AN_UNKNOWN = 4  # with more than this, a point estimate's leave-one-out figures hold up
MOST_LEVERAGE = 0.3  # and so do a posterior's, up to this mean leverage
MOST_MEAN_FIELD_LEVERAGE = 0.18  # for `inference: moments`, which understates it
FEW_CELLS = 1000  # a point estimate of fewer follows them more easily, and needs twice as many an unknown
LEAST_DISTINCT = 0.8  # of a point estimate's cells: a repeat that is left out is given away by the others
ENOUGH_HIDDEN = 600  # the coverage of 90% intervals then has a standard error of 1.2%
SETTLED_SWEEPS = 100
CELLS_TO_FORGET = 1.5  # for each unknown
LEAST_SWEEPS_SHARE = 0.125  # of the fit's: a fold that is cut shorter says nothing of it
FOLD_CHAINS = 3
SHAKE = 0.7  # of a column's spread


def calibrate(
    plan: Plan, trained: TrainResult, outages: bool, parent: WarmStart | None, monitor: Monitor
) -> tuple[Predictor, HeldOut | None]:
    """Also gives the record that it rests on. With `outages`, some must be hidden."""
    cells, predictor, start, left_out = plan.observations, trained.predictor, None, None
    if interpolates := _interpolates(plan):
        start = _shaken(plan, trained)
    else:
        predictor, left_out = _first_pass(predictor, cells)
        if not (outages or _follows_its_cells(plan, predictor)):
            return predictor, left_out
        if parent:  # folds would cost what the update is there to save
            slices = {number: parent.slice_of(number) for number in range(len(predictor.slices))}
            curves = {n: parent.predictor.calibration.curve(at) for n, at in slices.items() if at is not None}
            return predictor.with_curves(curves), None
    fitted = optional(lambda: list(_fold_fits(plan, start, len(trained.run.trace), monitor)))
    if not fitted and plan.spec.time_limit and not interpolates:
        return predictor, left_out
    passed = ((fold, fit if interpolates else _first_pass(fit, fold.kept)[0]) for fold, fit in fitted or ())
    if outages and predictor.further_terms and fitted:
        power = depth.alone_power(folds := list(passed))
        predictor = predictor.calibrated(alone_power=power)
        passed = ((fold, fit.calibrated(alone_power=power)) for fold, fit in folds)
    held = HeldOut.of_folds(passed, plan.spec)
    if interpolates:
        predictor = _with_noise(predictor, held) if held else _as_noisy_as(predictor, cells)
    if held:
        predictor = corrected(predictor, held, 0 if interpolates else ENOUGH_HIDDEN, held.depths <= SHALLOW)
        deepening = depth.deepening(held, order_of(predictor, cells, series_order(plan.spec)))
        predictor = predictor.calibrated(deepening=deepening)
    return predictor, held


def needs_folds(plan: Plan) -> bool:
    """Whether it may, as far as can be told before the fit."""
    cells = plan.observations
    may_follow = plan.recipe.learned_priors and cells.has_gaps
    return may_follow or _interpolates(plan) or gaps.are_runs(cells, plan.spec.time)


def corrected(
    predictor: Predictor, held: HeldOut, pooled_below: int = 0, chosen: Mask | None = None
) -> Predictor:
    """Slices with fewer cells than `pooled_below` share one correction, which is the same all along m."""
    rng, found, pooled = np.random.default_rng(0), {}, {}
    for number, groups in held.by_slice(chosen).items():
        if not (part := predictor.slices[number]).family.binary:
            z = np.concatenate([predictive.calibration_scores(values, rng) for values, predictive in groups])
            m = np.concatenate([group.m + (part.offset - group.slice.offset) for _, group in groups])
            if len(z) < pooled_below:
                pooled[number] = z
            else:
                found[number] = Curve.fit(z, m)
    if pooled and len(z := np.concatenate([*pooled.values()])) >= LEAST_SCORES:
        found |= dict.fromkeys(pooled, Curve.fit(z, 0 * z, most_knots=1))
    return predictor.with_curves({n: predictor.calibration.curve(n).corrected(by) for n, by in found.items()})


def _first_pass(predictor: Predictor, cells: Observations) -> tuple[Predictor, HeldOut]:
    # Implicit feedback's scores are for ranking, so a rough calibration will do.
    held = HeldOut.left_out(predictor, cells, LEFT_OUT_CELLS // (10 if cells.absence.ranks else 1))
    predictor = corrected(predictor, held)
    for _, predictive in held.predictives:
        predictive.curve = predictor.calibration.curve(predictive.number)
    return predictor, held


def _interpolates(plan: Plan) -> bool:
    """Whether a point estimate can pass through nearly every cell, so that its noise is wrong too."""
    cells, count = plan.observations, len(plan.observations.values)
    if count <= 2 or plan.recipe.learned_priors or not cells.has_gaps:
        return count <= 2
    needed = CELLS_AN_UNKNOWN * (2 if count < FEW_CELLS else 1)
    return cells.distinct < LEAST_DISTINCT * count or _cells_an_unknown(plan) < needed


def _follows_its_cells(plan: Plan, predictor: Predictor) -> bool:
    """The same for a posterior. Without gaps, there is no new cell to be wrong about."""
    cells, mean_field = plan.observations, not (plan.recipe.drawn or plan.recipe.walks)
    lacks_steps = predictor.time_rows is not None and (np.diff(predictor.time_rows.times) > 1.5).any()
    if not (plan.recipe.learned_priors and (cells.has_gaps or (lacks_steps and cells.absence.unknown))):
        return False
    if mean_field and cells.distinct < SMALL:  # spare components may fit noise, at no leverage
        return True
    most = MOST_MEAN_FIELD_LEVERAGE if mean_field else MOST_LEVERAGE
    return mean_leverage(predictor, cells.sample(SMALL)) > most


def _cells_an_unknown(plan: Plan) -> float:
    count = unknowns(plan.observations.used_shape, plan.ranks, plan.recipe.core is not None)
    return plan.observations.distinct / max(count, 1)  # a Tucker rank may exceed the labels that have cells


def _fold_fits(
    plan: Plan, start: Predictor | None, sweeps: int, monitor: Monitor
) -> Iterator[tuple[Fold, Predictor]]:
    """Until enough cells have been hidden or the time is up. Hiding more costs less than another fold."""
    if monitor.out_of_time:
        return
    hidden = 0
    share = SHARE if start or SHARE * plan.observations.distinct > 2 * ENOUGH_HIDDEN else SMALL_SHARE
    # Another seed, so that these are not the cells that the spec was chosen by.
    folds = hold_out(
        plan.observations, plan.spec.seed + 1, plan.spec.time, ahead=False, least=LEAST_SCORES, share=share
    )
    for fold, trained in monitor.paced(cross_fit(_with_few_chains(plan), folds, monitor, start)):
        alike = len(trained.run.trace) >= max(LEAST_SWEEPS_SHARE * sweeps, min(sweeps, LEAST_SWEEPS))
        if trained.run.stopped_by != "time_limit" or (alike and not hidden):
            yield fold, trained.predictor
        hidden += fold.hidden.distinct
        if hidden >= ENOUGH_HIDDEN:
            return


def _with_few_chains(plan: Plan) -> Plan:
    """Each as long as the fit's. More would hardly change the errors' size."""
    recipe = plan.recipe
    if not recipe.drawn or recipe.restarts <= FOLD_CHAINS:
        return plan
    sweeps = recipe.max_sweeps * FOLD_CHAINS // recipe.restarts
    fields = {"chains": FOLD_CHAINS, "max_sweeps": sweeps, "members": min(recipe.members, sweeps // 3 + 3)}
    return plan.with_spec(plan.spec.model_copy(update=fields))


def _shaken(plan: Plan, trained: TrainResult) -> Predictor | None:
    """From scratch, a fold may find an optimum far better or worse than the fit's. So it starts nearby.

    The rows are shaken, so that it forgets the hidden cells. That takes sweeps, and more cells than unknowns.
    """
    (predictor, run, _), ensemble, rng = trained, trained.predictor.ensemble, np.random.default_rng(0)
    long = len(run.trace) >= SETTLED_SWEEPS and run.stopped_by != "time_limit"
    if not (run.converged or long) or _cells_an_unknown(plan) < CELLS_TO_FORGET:
        return None
    table = ensemble.table.copy()
    for first, size in zip(ensemble.firsts, ensemble.sizes, strict=True):
        rows = table[first : first + size]
        rows += SHAKE * rows.std(axis=0) * rng.standard_normal(rows.shape)
    return replace(predictor, low_rank=replace(predictor.low_rank, ensemble=replace(ensemble, table=table)))


def _with_noise(predictor: Predictor, held: HeldOut) -> Predictor:
    """With each additive slice's noise, here and in `held`, at least what 90% intervals need there."""
    slices = list(predictor.slices)
    for number, groups in held.by_slice().items():
        if (part := slices[number]).family.additive:
            needed = []
            for values, group in groups:
                squared = ((group.slice.standard(values) - group.m) / NORMAL_REACH) ** 2
                needed.append((squared - group.v) * (group.slice.scale / part.scale) ** 2)
            phi = max(part.dispersion, float(np.quantile(np.concatenate(needed), 0.9)))
            slices[number] = replace(part, dispersion=phi)
            for _, predictive in groups:
                predictive.phi = phi * (part.scale / predictive.slice.scale) ** 2
    return replace(predictor, slices=tuple(slices))


def _as_noisy_as(predictor: Predictor, cells: Observations) -> Predictor:
    """For too few cells to say more than that new values will vary as these do."""
    slices, values = list(predictor.slices), cells.targets
    centre = np.array([values.mean() if len(values) > 2 else 0.0])
    for number, places in predictor.slices_of(cells.index):
        if (part := slices[number]).family.additive and len(values[places]):
            squared = float(np.mean((part.standard(values[places]) - part.standard(centre)) ** 2))
            slices[number] = replace(part, dispersion=max(part.dispersion, squared))
    return replace(predictor, slices=tuple(slices))
