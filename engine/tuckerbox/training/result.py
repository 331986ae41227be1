"""What training gives, how independent restarts are put together, and how one is kept in a file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from tuckerbox import archive
from tuckerbox.algebra.sparse import aligned_zeros
from tuckerbox.formats.container import Contents
from tuckerbox.likelihoods.slices import averaged
from tuckerbox.model.ensemble import Ensemble
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.time_rows import TrendRows
from tuckerbox.model.trend_forecast import TrendForecast
from tuckerbox.report import StoppedBy


@dataclass(frozen=True, eq=False)
class TrainResult:
    predictor: Predictor
    loss: float
    """Of its first member, which fits best."""
    trace: list[float]
    converged: bool | None = None
    """None for draws, which run to their end."""
    stopped_by: StoppedBy = "max_sweeps"
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """Those that only this kind has. No kind with restarts has any, so they are not kept in a file."""

    def contents(self) -> Contents:
        fitted = archive.predictor_contents(self.predictor)
        run = {name: getattr(self, name) for name in ("loss", "trace", "converged", "stopped_by")}
        return Contents(fitted.header | {"run": run}, fitted.arrays)

    @classmethod
    def of(cls, contents: Contents, shape: tuple[int, ...]) -> Self:
        return cls(archive.predictor_from(contents, shape), **contents.header["run"])


def joined(restarts: Sequence[TrainResult]) -> TrainResult:
    """All their members. Chains share the sweeps, so their traces follow each other."""
    if len(restarts) == 1:
        return restarts[0]
    best, *rest = sorted(restarts, key=lambda restart: restart.loss)
    chained = [objective for restart in restarts for objective in restart.trace]
    timed_out = any(restart.stopped_by == "time_limit" for restart in restarts)
    return replace(
        best,
        predictor=_predictor([restart.predictor for restart in (best, *rest)]),
        trace=chained if best.converged is None else best.trace,
        stopped_by="time_limit" if timed_out else best.stopped_by,
    )


def _predictor(parts: list[Predictor]) -> Predictor:
    clocks = [part.time_rows for part in parts if isinstance(part.time_rows, TrendRows)]
    return replace(
        parts[0],
        ensemble=_ensemble([part.ensemble for part in parts]),
        noise=np.mean([part.noise for part in parts], axis=0),
        slices=averaged([part.slices for part in parts]),
        interaction_variance=float(np.mean([part.interaction_variance for part in parts])),
        time_rows=_clock(clocks) if clocks else None,
    )


def _ensemble(parts: list[Ensemble]) -> Ensemble:
    tables, dtype = [part.table for part in parts], np.result_type(*(part.table for part in parts))
    table = aligned_zeros((len(tables[0]), sum(part.members for part in parts), tables[0].shape[2]), dtype)
    cores: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], dtype=dtype)
        for name in ("cores", "core_covariances")
        if getattr(parts[0], name) is not None
    }
    return replace(
        parts[0],
        table=np.concatenate(tables, axis=1, out=table),
        covariances=np.concatenate([part.covariances for part in parts], axis=1, dtype=dtype),
        **cores,
    )


def _clock(parts: list[TrendRows]) -> TrendRows:
    member_axes = {"level": 1, "seasons": 1} | dict.fromkeys(("centre", "decay", "drift", "rest", "doubt"), 0)
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts], axis=axis)
        for name, axis in member_axes.items()
    }
    outlooks = [part.forecast for part in parts if part.forecast]
    return replace(
        parts[0], **arrays, forecast=TrendForecast.joined(outlooks) if len(outlooks) == len(parts) else None
    )
