"""Posteriors for the rows of a point estimate, each mode's given the others (Laplace's approximation).

A ridge is no picture of how rows really vary, and a label with few cells gets its row and its error from
little else. So each ridge gives way to the prior that its mode's rows show (empirical Bayes; Efron and
Morris 1973), and the rows are solved once more.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import State

EM_STEPS = 4
EM_ROWS = 2000
NEWTON_STEPS = 3


def with_row_posteriors(state: State, moments: Solver, ridged: bool, moving: bool, dtype: DTypeLike) -> State:
    """Unless `moving`, the means stay as they are, as they do for a ridge that the caller has chosen."""
    priors, posteriors = list(state.priors), list(state.blocks.rows)
    for mode, rows in enumerate(state.blocks.rows):
        if rows.covariance is not None:
            continue
        relearning = ridged and type(priors[mode]) is NormalPrior
        for step in range(NEWTON_STEPS if relearning and moving and not state.cell_set.exact else 1):
            systems = state.cell_set.equations(state.blocks, dtype, None).rows(state.blocks, mode)
            if relearning and not step:
                priors[mode] = _empirical_prior(systems, rows.mean, moments)
            solved = priors[mode].update(systems, moments, rows.mean)[1]
            posteriors[mode] = Rows(solved.mean if relearning and moving else rows.mean, solved.covariance)
            if relearning and moving:
                state = replace(state, blocks=state.blocks.with_rows(mode, Rows(solved.mean)))
                state = state if state.cell_set.exact else state.moved(state.blocks, np.nan, dtype)
    return replace(state, blocks=replace(state.blocks, rows=tuple(posteriors)), priors=tuple(priors))


def _empirical_prior(systems: RowSystems, rows: Floats, moments: Solver) -> LearnedPrior:
    """By EM on some of the rows, from the spread of the point estimates."""
    spans = systems.spans[:: len(rows) // (10 * EM_ROWS) + 1]
    grams, right = replace(systems, spans=spans).whole()
    some = slice(None, None, len(right) // EM_ROWS + 1)
    grams, right = np.ascontiguousarray(grams[some]), right[some]
    sample = RowSystems([slice(None)], systems.shared, lambda _: (grams, right))
    prior = LearnedPrior.around(rows.shape[1], max(float(np.median(np.mean(rows**2, axis=1))), 1e-30))
    for _ in range(EM_STEPS):
        prior = prior.learned(moments.rows(sample, prior, right)[0], None)
    return prior
