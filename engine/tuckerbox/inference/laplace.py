"""Posteriors for the rows of a point estimate, each mode's given the others (Laplace's approximation).

A ridge is no picture of how rows really vary, and a label with few cells gets its row and its error from
little else. So each ridge gives way to the prior that its mode's rows show (empirical Bayes; Efron and
Morris 1973), and if that is the narrower, the rows are solved once more.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tuckerbox.algebra import packed
from tuckerbox.arrays import Floats
from tuckerbox.inference.blocks import Rows
from tuckerbox.inference.normal_equations import RowSystems, whole_gram
from tuckerbox.inference.priors.attributes import AttributePrior, Shifts, base_of
from tuckerbox.inference.priors.normal import LearnedPrior, NormalPrior
from tuckerbox.inference.regression import Regression
from tuckerbox.inference.solve import Solver
from tuckerbox.inference.sweep import State

EM_STEPS = 4
EM_ROWS = 2000
EM_RUN = 20  # rows in a run of them, where there are many
SLIGHT_MOVE = 0.01  # of a factor, which leaves the other modes' covariances as good as they were

Covariances: TypeAlias = dict[int, Floats | None]
"""By mode, those of its rows that are known already."""


def with_empirical_priors(
    state: State, moments: Solver, moving: bool, dtype: DTypeLike, regressions: Mapping[int, Regression]
) -> tuple[State, Covariances]:
    """Unless `moving`, the rows stay as they are, as they do under a ridge that the caller has chosen."""
    known: Covariances = {}
    for mode, fitted in enumerate(state.priors):
        if type(ridge := base_of(fitted)) is not NormalPrior:
            continue
        rows = state.blocks.rows[mode].mean
        systems = state.cell_set.equations(state.blocks, dtype, None).rows(state.blocks, mode)
        if few := len(rows) < 10 * EM_ROWS:  # the prior is learned from all the rows' sums, so they are kept
            systems = systems.given(*systems.whole())
        prior: AttributePrior | LearnedPrior
        if isinstance(fitted, AttributePrior):
            # Only this prior tells how much more a label with many cells has to say than one with few.
            prior = replace(fitted, base=_empirical_prior(systems, rows, moments, fitted.shifts))
            prior = prior.regressed(regressions[mode], systems, moments.gain, whole_gram(state.blocks, mode))
            learned = _empirical_prior(systems, rows, moments, prior.shifts)
            prior = replace(prior, base=learned)
        else:
            prior = learned = _empirical_prior(systems, rows, moments)
        state = replace(state, priors=(*state.priors[:mode], prior, *state.priors[mode + 1 :]))
        if few:
            known[mode] = prior.update(systems, moments, rows)[1].covariance
        # A wider prior would only loosen rows that the cells already hold.
        if moving and np.linalg.slogdet(learned.precision)[1] > np.linalg.slogdet(ridge.precision)[1]:
            _, solved, _ = prior.update(systems, replace(moments, treatment="point", exact=True), rows)
            state = replace(state, blocks=state.blocks.with_rows(mode, solved))
            state = state if state.cell_set.exact else state.moved(state.blocks, np.nan, dtype)
            if (
                np.linalg.norm(solved.mean - rows, axis=0) > SLIGHT_MOVE * np.linalg.norm(rows, axis=0)
            ).any():
                known = {mode: known[mode]} if few and state.cell_set.exact else {}
    return state, known


def with_covariances(state: State, known: Covariances, moments: Solver, dtype: DTypeLike) -> State:
    blocks, equations = state.blocks, state.cell_set.equations(state.blocks, dtype, None)

    def posterior(mode: int, rows: Rows) -> Rows:
        if rows.covariance is not None:
            return rows
        if mode in known:
            return Rows(rows.mean, known[mode])
        systems = equations.rows(blocks, mode, only_grams=True)
        return Rows(rows.mean, state.priors[mode].update(systems, moments, rows.mean)[1].covariance)

    return replace(
        state, blocks=replace(blocks, rows=tuple(map(posterior, range(len(blocks.rows)), blocks.rows)))
    )


def _empirical_prior(
    systems: RowSystems, rows: Floats, moments: Solver, shifts: Shifts | None = None
) -> LearnedPrior:
    """By EM on some of the rows, from the spread of the point estimates."""
    spans, some = systems.spans, slice(None, None, len(rows) // EM_ROWS + 1)
    if len(rows) >= 10 * EM_ROWS:
        starts = range(0, len(rows) - EM_RUN, len(rows) // (EM_ROWS // EM_RUN))
        spans, some = [slice(start, start + EM_RUN) for start in starts], slice(None)
    grams, right = replace(systems, spans=spans).whole()
    grams, right = np.ascontiguousarray(grams[some]), right[some]
    if shifts:  # the rows less their shifts m have the right sides b - G m
        means = np.concatenate([shifts.fitted[span] for span in spans])[some]
        own = np.einsum("irs,is->ir", packed.unpack(grams), means) if len(grams) else 0.0
        right, rows = right - own - means @ packed.unpack(systems.shared), rows - shifts.fitted
    sample = RowSystems([slice(None)], systems.shared, lambda _: (grams, right))
    prior = LearnedPrior.around(rows.shape[1], max(float(np.median(np.mean(rows**2, axis=1))), 1e-30))
    for _ in range(EM_STEPS):
        prior = prior.learned(moments.rows(sample, prior, right)[0], None)
    return prior
