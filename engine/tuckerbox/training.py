"""One fit of a spec that has nothing left to choose."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tuckerbox import spec as specs
from tuckerbox.arrays import Floats
from tuckerbox.assembly import assemble
from tuckerbox.canonical import canonical
from tuckerbox.diagnostics import core_consistency
from tuckerbox.families import Families
from tuckerbox.inference import orthogonal
from tuckerbox.inference.least_squares import LeastSquares
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import Problem, set_up
from tuckerbox.inference.run import Run, Runner
from tuckerbox.observations import Observations
from tuckerbox.planning import ranks_of
from tuckerbox.predictor import Predictor
from tuckerbox.recipe import Recipe, recipe_for
from tuckerbox.spec import AnySpec


@dataclass(frozen=True, eq=False)
class Trained:
    predictor: Predictor
    recipe: Recipe
    trace: list[float]
    converged: bool | None
    direct: bool = False
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """Those that only this kind has."""


def train(observations: Observations, spec: AnySpec, families: Families, monitor: Monitor) -> Trained:
    recipe, ranks = recipe_for(spec, families), ranks_of(spec, len(observations.modes))
    problem = set_up(observations, spec, families, recipe, ranks)
    ridge = getattr(spec, "ridge", 1.0)
    if ridge is None:
        ridge = 0.0 if problem.whole and not recipe.centred else 1.0
    runner = Runner(problem, families, recipe, ranks, ridge, np.random.default_rng(spec.seed))
    singular = isinstance(spec, specs.SvdSpec | specs.HosvdSpec)
    direct, diagnostics = singular and problem.whole and not ridge, {}
    if direct:
        run, values = _by_singular_vectors(runner, monitor)
    else:
        run = runner.run(monitor)
    predictor = assemble(run, observations, families.by)
    if singular:
        values = values if direct else list(canonical(predictor.ensemble.network(0), spec).weights)
        diagnostics = _spectral(
            [v * predictor.slices[0].scale for v in values], observations.shape, not direct
        )
    elif spec.kind == "cp" and isinstance(problem.response, LeastSquares):
        diagnostics = {"core_consistency": core_consistency(problem, run.members[0].blocks)}
    return Trained(predictor, recipe, run.trace, run.converged, direct, diagnostics)


def spectra(problem: Problem, ranks: tuple[int, ...]) -> list[tuple[Floats, Floats]]:
    """Each mode's singular vectors and values, in the problem's units."""
    assert isinstance(problem.response, LeastSquares)
    targets = problem.response.sites.targets
    return [
        orthogonal.spectrum(problem.layout, problem.index, targets, m, rank) for m, rank in enumerate(ranks)
    ]


def _by_singular_vectors(runner: Runner, monitor: Monitor) -> tuple[Run, list[Floats]]:
    vectors, values = zip(*spectra(runner.problem, runner.ranks), strict=True)
    factors = [
        orthogonal.completed_basis(basis, rank) for basis, rank in zip(vectors, runner.ranks, strict=True)
    ]
    state = orthogonal.project(runner.state(factors, None), factors, np.float64)
    monitor.record(state.response.loss, 1)
    if runner.recipe.core is None:
        assert state.blocks.core
        left, singular, right = np.linalg.svd(state.blocks.core.mean)
        root = np.sqrt(singular)
        state = runner.state([factors[0] @ left * root, factors[1] @ right.T * root], None, state.response)
    return runner.finish(state, monitor.trace, converged=True, dtype=np.float64), list(values)


def _spectral(values: list[Floats], shape: tuple[int, ...], iterative: bool) -> dict[str, Any]:
    size = np.prod(shape, dtype=float)
    rounding = [
        1e-6 if iterative else min(max(length, size / length) * np.finfo(float).eps, 1e-8) for length in shape
    ]
    return {
        "singular_values": [mode.tolist() for mode in values],
        "numerical_rank": [int((v > share * v[0]).sum()) for v, share in zip(values, rounding, strict=True)],
        "completed_iteratively": iterative,
    }
