"""Fit a model: choose what the spec leaves open, train, calibrate and describe."""

import math
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tuckerbox import diagnostics, left_out, parallel, planning
from tuckerbox.errors import FitDiverged
from tuckerbox.inference.monitor import Monitor
from tuckerbox.inference.problem import with_zeros_listed
from tuckerbox.model import Model
from tuckerbox.modes import Mode
from tuckerbox.observations import Observations
from tuckerbox.progress import OnProgress
from tuckerbox.report import Convergence, ModeSize, Report
from tuckerbox.selection import Choice, choose
from tuckerbox.spec import AnySpec, BayesianCpSpec, CpSpec
from tuckerbox.training import Trained, train

MAX_TRACE = 1000


def fit(
    observations: Observations,
    spec: AnySpec,
    on_progress: OnProgress | None = None,
    threads: int | None = None,
) -> Model:
    monitor = Monitor(on_progress, time.monotonic() + (spec.time_limit or math.inf))
    with parallel.threads(threads):
        plan = planning.plan(observations, spec)
        if planning.writes_out_zeros(observations, plan.families):
            observations = with_zeros_listed(observations)
        choice = choose(observations, plan, monitor)
        final = monitor.part("fitting", choice.share, 0.97)
        return _finish(
            observations, choice, train(observations, choice.spec, choice.families, final), monitor.began
        )


def warm_up() -> None:
    """Compile, or load from the cache, the kernels that most fits need."""
    rng = np.random.default_rng(0)
    for size, cells in (40, 300), (400, 32_000):  # float64, then float32
        modes = tuple(Mode(name, pa.array(range(size))) for name in "abc")
        observations = Observations.from_cells(modes, rng.integers(size, size=(3, cells)), rng.random(cells))
        fit(observations, BayesianCpSpec(rank=16, max_sweeps=2))
        fit(observations, CpSpec(rank=16, max_sweeps=1))


def _finish(observations: Observations, choice: Choice, trained: Trained, began: float) -> Model:
    predictor, sampled = trained.predictor, trained.recipe.rows == "draw"
    if not (
        np.isfinite(predictor.ensemble.table).all() and np.isfinite(predictor.ensemble.covariances).all()
    ):
        raise FitDiverged("the factors left the finite numbers; try a lower rank or another likelihood")
    index, values = observations.index, observations.values
    values = (values > 0).astype(float) if observations.absent == "implicit" else values
    chosen = left_out.sample_of(len(values))
    cavities = left_out.cavities(predictor, index[:, chosen], values[chosen], sampled)
    predictor = left_out.calibrated(predictor, cavities, values[chosen])
    unseen = left_out.left_out(predictor, index, values, sampled)
    sample = replace(observations, index=index[:, chosen], values=values[chosen])
    report = Report(
        spec=choice.spec,
        modes=[ModeSize(name=mode.name, size=len(mode)) for mode in observations.modes],
        observed=len(values),
        members=predictor.ensemble.members,
        validation=choice.validation
        or diagnostics.validation(predictor, sample, unseen.expected[chosen], "leave_one_out"),
        diagnostics=diagnostics.diagnose(predictor, sample, choice.spec).model_copy(
            update=trained.diagnostics
        ),
        convergence=_convergence(trained, time.monotonic() - began),
        selection=choice.selection,
    )
    return Model(observations, predictor, unseen, report)


def _convergence(trained: Trained, seconds: float) -> Convergence:
    sweeps = len(trained.trace)
    ran_out = "max_sweeps" if sweeps >= trained.recipe.max_sweeps else "time_limit"
    return Convergence(
        sweeps=sweeps,
        converged=trained.converged,
        stopped_by="direct" if trained.direct else "tolerance" if trained.converged else ran_out,
        objective=trained.trace[:: -(sweeps // MAX_TRACE + 1)][::-1],
        seconds=seconds,
    )
