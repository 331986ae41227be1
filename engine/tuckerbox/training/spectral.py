"""`svd` and `hosvd` of a tensor without gaps: no iteration, and float64 throughout."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.inference import hosvd
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.run import Run, Runner


def decompose(runner: Runner, monitor: Monitor) -> tuple[Run, list[Floats]]:
    """The truncated decomposition, and each mode's singular values in the problem's units."""
    problem, targets = runner.problem, runner.first_targets()
    spectra = [
        hosvd.spectrum(problem.layout, problem.index, targets, m, r) for m, r in enumerate(runner.ranks)
    ]
    factors = [
        hosvd.completed_basis(basis, rank) for (basis, _), rank in zip(spectra, runner.ranks, strict=True)
    ]
    state = hosvd.project(runner.state(factors, None), factors, np.float64)
    monitor.record(state.cell_set.loss, 1)
    if runner.recipe.core is None:
        assert state.blocks.core
        left, singular, right = np.linalg.svd(state.blocks.core.mean)
        halves = [factors[0] @ left * np.sqrt(singular), factors[1] @ right.T * np.sqrt(singular)]
        state = replace(runner.state(halves, None), cell_set=state.cell_set)
    return runner.finish(state, monitor.trace, True, np.float64), [values for _, values in spectra]


def describe(values: Sequence[Floats], shape: tuple[int, ...], iterative: bool) -> dict[str, Any]:
    size, eps = np.prod(shape, dtype=float), np.finfo(float).eps
    rounding = [1e-6 if iterative else min(max(length, size / length) * eps, 1e-8) for length in shape]
    return {
        "singular_values": [mode.tolist() for mode in values],
        "numerical_rank": [int((v > share * v[0]).sum()) for v, share in zip(values, rounding, strict=True)],
        "completed_iteratively": iterative,
    }


def truncated_ranks(values: Sequence[Sequence[float]], tolerance: float) -> list[int]:
    """The least ranks whose discarded squares stay within tolerance^2 |X|^2, shared evenly by the modes."""
    allowed = max(tolerance**2, 1e-24) * np.square(values[0]).sum() / len(values)
    discarded = [np.cumsum(np.square(own)[::-1])[::-1] for own in values]
    return [max(int((own > allowed).sum()), 1) for own in discarded]
