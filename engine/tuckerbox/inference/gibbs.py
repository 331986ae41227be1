"""Gibbs sampling of the rows, their priors and the noise (Salakhutdinov and Mnih 2008; Xiong et al. 2010)."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.inference.member import Member, Run
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import SETTLING, needed
from tuckerbox.inference.sweep import State, Sweep
from tuckerbox.likelihoods.slices import have_fixed_sites
from tuckerbox.model.kinds import Recipe

BURN_IN = 0.25
NOISE_STRIDE = 4


def sample(
    state: State,
    sweep: Sweep,
    dtype: DTypeLike,
    recipe: Recipe,
    monitor: Monitor,
    kept: list[Member],
) -> Run:
    """Draws spread evenly over the chain after its burn-in, however the sweeps or the time run out."""
    max_sweeps, members = recipe.max_sweeps, recipe.members
    due = list(np.linspace(1.0, max(BURN_IN, monitor.fraction(max_sweeps)), members - len(kept)))
    first = len(monitor.trace)  # above 0 after a checkpoint
    equations, plain = None, have_fixed_sites(state.cell_set.noise.slices)
    while due:
        done, burning = len(monitor.trace), not kept and monitor.fraction(max_sweeps) < BURN_IN
        # Noise settles in one draw, and costs more than the rows do, so it is drawn less often than they are.
        stride = 1 if done < 2 * SETTLING else NOISE_STRIDE if plain else 1 if burning else 2
        renewing = done % stride == 0 or done == first
        equations = equations or state.cell_set.equations(state.blocks, dtype, sweep.rng)
        # Offsets stop moving after the burn-in, so that all draws share them.
        step = sweep if burning and renewing else replace(sweep, anchor=None)
        state, misfit = step.on(equations, state, state.blocks)
        if renewing:
            equations, state = None, state.moved(state.blocks, misfit, dtype)
        if done >= min(SETTLING, max_sweeps - 1):
            state = state.learned(sweep.rng) if renewing else state.with_learned_priors(sweep.rng)
        dtype = needed(dtype, state) if renewing else dtype
        monitor.record(state.cell_set.loss, max_sweeps)
        fraction = monitor.fraction(max_sweeps)
        # As with the offsets, the draws of a chain share the regression that its burn-in leaves.
        if burning and (fraction >= BURN_IN or sweep.regresses_after(done + 1)):
            state = sweep.regressed(state, dtype)
        if fraction >= due[-1]:
            kept.append(Member.of(state, dtype))
            due = [later for later in due if later > fraction]
        if due:
            monitor.on_state(state, kept)
    return Run(kept, monitor.trace, None, np.dtype(dtype).name)
