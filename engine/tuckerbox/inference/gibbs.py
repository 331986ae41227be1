"""Gibbs sampling of the rows, their priors and the noise (Salakhutdinov and Mnih 2008; Xiong et al. 2010)."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.inference.augmentation import Augmentation
from tuckerbox.inference.cell_set import CellSet
from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import SETTLING, needed
from tuckerbox.inference.priors.trend import TrendPrior
from tuckerbox.inference.sweep import State, Sweep
from tuckerbox.likelihoods.slices import are_flags, have_fixed_sites
from tuckerbox.model.kinds import Recipe

BURN_IN = 0.25
LONG_BURN_IN = 0.5
SEARCHING = 16
COOLING = 30  # sweeps in which the noise of smooth series may fall by orders of magnitude
SPARSE = 0.1  # of the tensor's cells
NOISE_STRIDE = 4
MOST_OVERSHOOT = 0.85
HALF_OVERSHOOT = 6  # sweeps after settling: far from the posterior, overshooting only swings


def sample(
    state: State,
    sweep: Sweep,
    dtype: DTypeLike,
    recipe: Recipe,
    monitor: Monitor,
    kept: list[Member],
) -> Run:
    """Draws spread evenly over the chain after its burn-in, however the sweeps or the time run out."""
    max_sweeps, members, slices = recipe.max_sweeps, recipe.members, state.cell_set.noise.slices
    # The factors of flags go on growing for long, and overshooting only holds that up.
    burn_in, most_overshoot = (LONG_BURN_IN, 0.0) if are_flags(slices) else (BURN_IN, MOST_OVERSHOOT)
    searching = _searching_sweeps(state.cell_set)
    cooling = COOLING * any(isinstance(prior, TrendPrior) for prior in state.priors)
    burn_in = max(burn_in, min(max(searching, cooling) / max_sweeps, LONG_BURN_IN))
    due = list(np.linspace(1.0, max(burn_in, monitor.fraction(max_sweeps)), members - len(kept)))
    first = len(monitor.trace)  # above 0 after a checkpoint
    equations, augmentation, plain = None, None, have_fixed_sites(slices)
    while due:
        done, burning = len(monitor.trace), not kept and monitor.fraction(max_sweeps) < burn_in
        # Noise settles in one draw, and costs more than the rows do, so it is drawn less often than they are.
        stride = 1 if done < max(2 * SETTLING, cooling) else NOISE_STRIDE if plain else 1 if burning else 2
        renewing = done % stride == 0 or done == first
        if not equations:
            equations = state.cell_set.equations(state.blocks, dtype, sweep.rng)
            if done == max(first, 1):
                augmentation = Augmentation.of(equations, state.blocks)
            equations = augmentation.widened(equations) if augmentation else equations
        if augmentation:
            equations = augmentation.redrawn(equations, state.blocks, sweep.rng)
        settled = max(done - SETTLING, 0)
        overshoot = min(settled / (settled + HALF_OVERSHOOT), most_overshoot)
        # Offsets stop moving after the burn-in, so that all draws share them.
        step = replace(sweep, anchor=sweep.anchor if burning and renewing else None, overshoot=overshoot)
        state, misfit = step.on(equations, state, state.blocks)
        if renewing:
            equations, state = None, state.moved(state.blocks, misfit, dtype)
        if renewing and done >= min(SETTLING, max_sweeps - 1):
            state = replace(state, cell_set=state.cell_set.learned(sweep.rng))
        if done >= min(SETTLING, max_sweeps - 1) and not (burning and done < searching):
            state = state.with_learned_priors(sweep.rng)
        dtype = needed(dtype, state) if renewing else dtype
        monitor.record(state.cell_set.loss, max_sweeps)
        fraction = monitor.fraction(max_sweeps)
        # As with the offsets, the draws of a chain share the regression that its burn-in leaves.
        if burning and (fraction >= burn_in or sweep.regresses_after(done + 1)):
            state = sweep.regressed(state, dtype)
        if fraction >= due[-1]:
            kept.append(Member.of(state, dtype))
            due = [later for later in due if later > fraction]
        if due:
            monitor.on_state(state, kept)
    return Run(kept, monitor.trace, None, np.dtype(dtype).name)


def _searching_sweeps(cell_set: CellSet) -> int:
    """A sparse tensor starts poorly, and learned priors would shrink away the components still searching."""
    sparse = len(cell_set.shape) > 2 and cell_set.count < SPARSE * math.prod(cell_set.shape)
    return SEARCHING if sparse else 0
