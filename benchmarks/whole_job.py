"""A job with no spec, beside what a user would otherwise do: its error, and all its CPU time."""

import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

from benchmarks import contenders, data, panels, tuning
from benchmarks.accuracy import HELD_OUT, tuned_peer
from benchmarks.data import Split
from benchmarks.figures import RMSE, Figure
from benchmarks.planted import Planted, table_of
from benchmarks.suite import Line, Options, Spec, Table, text
from benchmarks.timing import apart, timed
from tuckerbox import parallel
from tuckerbox.arrays import Floats
from tuckerbox.fitting import fit
from tuckerbox.spec import parse_spec

TENSORS = ("amino", "kinetic", "guangzhou_small", "kinship", "depaulmovie")
SPARSE = Planted((20_000, 2_000, 20), 1_020_000, rank=5, noise=0.5)
PANELS = {name: (panels.NAMED | panels.FURTHER)[name] for name in ("tourism", "aus_retail", "prisoners")}

_warm_up = cache(contenders.warm_up)


def ours(rows: Split, spec: Spec, options: Options) -> tuple[Floats, float]:
    cells, parsed = data.observations_of(rows.train), parse_spec(options.spec_over(spec))
    _warm_up()
    with parallel.threads(options.threads):
        means, seconds = timed(lambda: data.predictions(fit(cells, parsed, None, options.threads), rows.test))
    return means, seconds.cpu


def tensor(name: str, options: Options) -> Iterator[Line]:
    row = HELD_OUT[name]
    yield _beside(row.rows(options), row.goals[0].figure, tuned_peer(name, options), options)


def sparse(options: Options) -> Iterator[Line]:
    rows = table_of(SPARSE.scaled(options.scale).observations()).to_pandas()
    split = data.split(rows, data.drawn(rows, 1 / 51))
    yield _beside(split, RMSE, apart(tuning.tuned, tuning.smurff(100), split, RMSE, options), options)


def _beside(rows: Split, figure: Figure, peer: tuning.Tuned, options: Options) -> Line:
    error, (means, seconds) = partial(figure.of, rows.test.value.to_numpy()), ours(rows, {}, options)
    simple = min((error(guess()), name) for name, guess in _one_liners(rows).items())
    theirs = f"{text(error(peer.means))}, {peer.name}"
    spent = f"{peer.search.cpu + peer.fit.cpu:.1f} ({peer.fit.cpu:.1f})"
    return [figure.name, error(means), f"{seconds:.1f}", theirs, spent, f"{text(simple[0])}, {simple[1]}"]


def _one_liners(rows: Split) -> dict[str, Callable[[], Floats]]:
    modes = data.modes_of(rows.train)
    means = {f"mean by {mode}": [mode] for mode in modes}
    means |= {f"mean over {mode}": [other for other in modes if other != mode] for mode in modes}
    found = {name: partial(data.group_means, *rows, keys) for name, keys in means.items()}
    ordered = [mode for mode in modes if pd.api.types.is_numeric_dtype(rows.train[mode])]
    return found | {f"interpolation along {mode}": partial(_interpolated, rows, mode) for mode in ordered}


def _interpolated(rows: Split, mode: str) -> Floats:
    """Linearly, within each fibre."""
    both = pd.concat([rows.train, rows.test.assign(value=np.nan)], ignore_index=True)
    fibre = both.groupby([other for other in data.modes_of(both) if other != mode]).ngroup()
    known = pd.DataFrame({"at": both[mode].where(both.value.notna()), "value": both.value})
    fibres = known.loc[both[mode].argsort(kind="stable")].groupby(fibre)
    before, after = fibres.ffill().sort_index(), fibres.bfill().sort_index()
    share = (both[mode] - before["at"]) / (after["at"] - before["at"])
    between = before.value + share * (after.value - before.value)
    return (
        between.fillna(before.value)
        .fillna(after.value)
        .fillna(both.value.mean())[len(rows.train) :]
        .to_numpy()
    )


def panel(own: panels.Panel, options: Options) -> Iterator[Line]:
    from statsforecast.models import AutoETS

    from benchmarks.series import Grid
    from benchmarks.series_baselines import linear

    rows, period = own.load(options.data), max(own.seasons, default=1)
    grid, origin = Grid(rows), rows.t.max() + 1 - own.horizon
    hidden = grid.steps >= origin
    past, cells = linear(grid.table(~hidden)[:, :origin]), (grid.series[hidden], grid.steps[hidden] - origin)
    unit = np.abs(past[:, period:] - past[:, :-period]).mean(axis=1)[cells[0]]

    def mase(means: Floats) -> float:
        return float(np.mean(np.abs(means - grid.values[hidden])[unit > 0] / unit[unit > 0]))

    def ets(series: Floats) -> Floats:
        return np.array([AutoETS(period).forecast(row, own.horizon, level=[90])["mean"] for row in series])

    with warnings.catch_warnings(action="ignore"):
        ets(past[:1])
        theirs, spent = timed(partial(ets, past))
    means, seconds = ours(data.split(rows, hidden), {"time": {"mode": "t"}}, options)
    naive = np.tile(past[:, -period:], own.horizon)[cells]
    peer = f"{text(mase(theirs[cells]))}, AutoETS"
    yield [
        "MASE",
        mase(means),
        f"{seconds:.1f}",
        peer,
        f"{spent.cpu:.1f}",
        f"{text(mase(naive))}, last season",
    ]


TABLES = [
    Table(
        "whole_job",
        "In-process, from the training cells to the predictions. Tuckerbox has no spec, but for a forecast's "
        "time mode. A tensor peer's seconds include its search, with its last fit alone in brackets.",
        ["figure", "Tuckerbox", "CPU s", "tuned peer", "CPU s", "best one-liner"],
        {
            **{name: partial(tensor, name) for name in TENSORS},
            "1M sparse cells": sparse,
            **{f"{name} forecast": partial(panel, own) for name, own in PANELS.items()},
        },
    )
]
