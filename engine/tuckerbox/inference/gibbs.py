"""Gibbs sampling, for likelihoods that are Gaussian given their weights."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.inference.member import Member
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.optimise import SETTLING, needed
from tuckerbox.inference.sweep import State, Sweep

BURN_IN = 0.25


def sample(
    state: State, sweep: Sweep, dtype: DTypeLike, max_sweeps: int, members: int, monitor: Monitor
) -> tuple[list[Member], DTypeLike]:
    """Draws spread evenly over the chain after its burn-in, however the sweeps or the time run out."""
    due = list(np.linspace(1.0, max(BURN_IN, monitor.fraction(max_sweeps)), members))
    kept: list[Member] = []
    while due:
        if monitor.fraction(max_sweeps) >= BURN_IN:
            sweep = replace(sweep, anchor=None)  # so that all draws share their offsets
        state = sweep(state, state.blocks, dtype)
        if len(monitor.trace) >= min(SETTLING, max_sweeps - 1):
            state = state.learned(sweep.rng)
        dtype = needed(dtype, state)
        monitor.record(state.response.loss, max_sweeps)
        monitor.on_state(state)
        fraction = monitor.fraction(max_sweeps)
        if fraction >= due[-1]:
            kept.append(Member.of(state))
            due = [later for later in due if later > fraction]
    return kept, dtype
