"""Fits a table with some cells hidden, and says where the answers fall short of what any user may expect."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.suite import Spec
from tuckerbox import local
from tuckerbox.report import Figures, Report

SEEDS = range(3)
FOLDS = 5


class Run(NamedTuple):
    train: pd.DataFrame
    judged: pd.DataFrame
    """The hidden rows, with the answers of `impute` and `score`."""
    report: Report
    validation: Figures | None
    """What the model said of its error on cells like these."""


class Shortfall(NamedTuple):
    check: str
    found: str
    bound: str


def with_gaps(rows: pd.DataFrame, spec: Spec, seeds: Sequence[int] = range(FOLDS)) -> Iterator[Run]:
    """Each seed hides another fifth. With fewer than all five, one spike would decide the true error."""
    folds = np.random.default_rng(0).permutation(len(rows)) % FOLDS
    for seed in seeds:
        yield _run(rows, folds == seed, spec | {"seed": seed}, ahead=False)


def with_last_steps(
    rows: pd.DataFrame, time: str, steps: int, spec: Spec, seeds: Sequence[int] = SEEDS
) -> Iterator[Run]:
    """Times that are plain numbers are named, since nothing else tells them from other labels."""
    hidden = (rows[time].rank(method="dense", ascending=False) <= steps).to_numpy()
    named = {"time": {"mode": time}} if pd.api.types.is_numeric_dtype(rows[time]) else {}
    for seed in seeds:
        yield _run(rows, hidden, named | spec | {"seed": seed}, ahead=True)


def _run(rows: pd.DataFrame, hidden: np.ndarray, spec: Spec, ahead: bool) -> Run:
    train, test = rows[~hidden], rows[hidden]
    model = local.fit(train, spec, modes=[name for name in rows if name != "value"])
    judged = local.impute(model, test).assign(p_value=local.score(model, test).p_value)
    return Run(train, judged, model.report, None if ahead else model.report.validation)


def figures(runs: Sequence[Run]) -> dict[str, float]:
    """Over all the runs' hidden cells. Each measure counts alike, in its own standard deviations."""
    cells = pd.concat(map(_with_training_facts, runs))
    errors, answers = cells.value - cells["mean"], cells[["mean", "lower", "upper"]]
    reported = [run.validation.rmse for run in runs if run.validation]
    outside = (answers.min(axis=1) < cells.floor) | ~np.isfinite(cells[[*answers, "sd"]]).all(axis=1)
    return {
        "error": _rms(errors / cells.spread) / _rms((cells.value - cells.centre) / cells.spread),
        "coverage": cells.value.between(cells.lower, cells.upper).mean(),
        "alarms": (cells.p_value < 1e-4).mean(),
        "outside": outside.sum(),
        "reported": _rms(reported) / _rms(errors) if reported else np.nan,
        "discrete": (cells.value % 0.5 == 0).all(),
    }


def shortfalls(runs: Sequence[Run]) -> Iterator[Shortfall]:
    found = figures(runs)
    if not found["error"] < 1:
        yield Shortfall("error over the mean's", f"{found['error']:.3f}", "< 1")
    if not 0.8 <= found["coverage"] <= (1 if found["discrete"] else 0.97):
        yield Shortfall("90% intervals cover", f"{found['coverage']:.1%}", "80-97%")
    if found["alarms"] >= 0.01:
        yield Shortfall("p < 1e-4", f"{found['alarms']:.1%}", "< 1%")
    if found["outside"]:
        yield Shortfall("answers outside the support", f"{found['outside']}", "0")
    if max(found["reported"], 1 / found["reported"]) > 1.5:
        yield Shortfall("reported error over the true one", f"{found['reported']:.2f}", "within 1.5x")


def _with_training_facts(run: Run) -> pd.DataFrame:
    train, judged = (rows.assign(measure=rows.get("measure", "")) for rows in (run.train, run.judged))
    facts = train.groupby("measure").value.agg(centre="mean", spread="std", floor="min")
    return judged.join(facts.assign(floor=np.where(facts.floor >= 0, 0, -np.inf)), on="measure")


def _rms(values: Sequence[float] | pd.Series) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
