"""Posteriors for the rows of a point estimate, each mode's given the others (Laplace's approximation).

A ridge is no picture of how rows really vary, and a label with few cells gets its row and its error from
little else. So each ridge gives way to the prior that its mode's rows show (empirical Bayes; Efron and
Morris 1973), and if that is the narrower, the rows are solved once more.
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


def with_empirical_priors(state: State, moments: Solver, moving: bool, dtype: DTypeLike) -> State:
    """Unless `moving`, the rows stay as they are, as they do under a ridge that the caller has chosen."""
    for mode, ridge in enumerate(state.priors):
        if type(ridge) is not NormalPrior:
            continue
        rows = state.blocks.rows[mode].mean
        systems = state.cell_set.equations(state.blocks, dtype, None).rows(state.blocks, mode)
        prior = _empirical_prior(systems, rows, moments)
        state = replace(state, priors=(*state.priors[:mode], prior, *state.priors[mode + 1 :]))
        # A wider prior would only loosen rows that the cells already hold.
        if moving and np.linalg.slogdet(prior.precision)[1] > np.linalg.slogdet(ridge.precision)[1]:
            solved, _ = replace(moments, treatment="point").rows(systems, prior, rows)
            state = replace(state, blocks=state.blocks.with_rows(mode, solved))
            state = state if state.cell_set.exact else state.moved(state.blocks, np.nan, dtype)
    return state


def with_covariances(state: State, moments: Solver, dtype: DTypeLike) -> State:
    blocks, equations = state.blocks, state.cell_set.equations(state.blocks, dtype, None)

    def posterior(mode: int, rows: Rows) -> Rows:
        if rows.covariance is not None:
            return rows
        return Rows(
            rows.mean,
            state.priors[mode].update(equations.rows(blocks, mode), moments, rows.mean)[1].covariance,
        )

    return replace(
        state, blocks=replace(blocks, rows=tuple(map(posterior, range(len(blocks.rows)), blocks.rows)))
    )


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
