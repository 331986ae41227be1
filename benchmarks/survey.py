"""The claims of Ikeda and Hayashi's survey of tensor factorization, tried in-process."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import data, figures
from benchmarks.figures import AVERAGE_PRECISION, LOG_LOSS, RMSE
from benchmarks.suite import Line, Options, Spec, Table, verdict
from tuckerbox.fitting import fit
from tuckerbox.model import Model
from tuckerbox.queries.anomalies import anomalous_cells
from tuckerbox.spec import parse_spec

PTUCKER = {"kind": "ptucker"}
TUCKERS = [{"kind": "tucker"}, {"kind": "tucker", "ridge": 0}]
GROWING = (2, 4, 6, 8, 10)


def fitted(train: pd.DataFrame, spec: Spec, rank: int, options: Options) -> Model:
    cells = data.observations_of(train)
    ranks = [min(rank, size) for size in cells.shape]
    return fit(cells, parse_spec(options.spec_over(spec | {"rank": ranks})))


def relative_error(rows: data.Split, spec: Spec, rank: int, options: Options) -> float:
    means = data.predictions(fitted(rows.train, spec, rank, options), rows.test)
    return figures.rmse(rows.test.value, means) / float(pd.concat(rows).value.std())


def held_out(name: str, share: float, options: Options) -> data.Split:
    rows = data.load(name, options)
    return data.split(rows, data.drawn(rows, share))


def published_figure(options: Options) -> Iterator[Line]:
    rows = held_out("amino", 0.5, options)
    for rank in range(4, 11):
        error = relative_error(rows, PTUCKER, rank, options)
        yield [rank, error, "≤ 0.026", verdict(error <= 0.026)]


def growing_core(name: str, share: float, options: Options) -> Iterator[Line]:
    rows, largest = held_out(name, share, options), []
    for spec in PTUCKER, *TUCKERS:
        errors = [relative_error(rows, spec, rank, options) for rank in GROWING]
        largest.append(errors[-1])
        title = f"`{spec['kind']}`" + (", `ridge: 0`" if "ridge" in spec else "")
        claim = "" if spec is PTUCKER else _holds(largest[0] < largest[-1])
        yield [title, *errors, f"{errors[-1] / min(errors):.3f}x", claim]


def rivals(by: str | None, rows: pd.DataFrame) -> list[Spec]:
    """BETF, then the Gaussian models. The first of those has each measure's own offset and scale."""
    gaussian = {"by": by, "families": dict.fromkeys(rows[by].unique(), "gaussian")} if by else "gaussian"
    return [{"kind": "betf"}, {"kind": "betf", "likelihood": gaussian}, PTUCKER, TUCKERS[0]]


def imputing(name: str, by: str | None, rank: int, options: Options) -> Iterator[Line]:
    train, test = data.split(data.load(name, options))
    means = np.array(
        [data.predictions(fitted(train, spec, rank, options), test) for spec in rivals(by, train)]
    )
    for label, own in test.groupby(by).indices.items() if by else [("", slice(None))]:
        truth = test.value.to_numpy()[own]
        figure = LOG_LOSS if np.isin(truth, (0, 1)).all() else RMSE
        found = [figure.of(truth, each) for each in means[:, own]]
        yield [f"{figure.name} {label}", *found, _holds(found[0] < min(found[1:]))]


def finding(name: str, by: str | None, rank: int, options: Options) -> Iterator[Line]:
    rows, found = data.load(name, options), []
    planted = data.drawn(rows, 0.01)
    spoiled = rows.groupby(by).value.transform(_spoiled) if by else _spoiled(rows.value)
    rows = rows.assign(value=rows.value.mask(planted, spoiled))
    for spec in rivals(by, rows):
        items = anomalous_cells(fitted(rows, spec, rank, options), limit=len(rows) // 10, filters={})
        found.append(AVERAGE_PRECISION.of(planted, figures.anomaly_scores(rows, items)))
    yield [AVERAGE_PRECISION.name, *found, _holds(found[0] > max(found[1:]))]


def _spoiled(values: pd.Series) -> pd.Series:
    return 1 - values if values.isin((0, 1)).all() else values + np.ceil(3 * values.std())


def _holds(claim: bool) -> str:
    return "holds" if claim else "**fails**"


TABLES = [
    Table(
        "ptucker",
        "Held-out RMSE in standard deviations, with half the cells held out. Chu and Ghahramani (2009) "
        "report 0.0253 at rank 4. Ranks are capped by each mode's size.",
        ["rank", "RMSE", "target", ""],
        {"amino": published_figure},
    ),
    Table(
        "growing_core",
        "Held-out RMSE in standard deviations. The claim is that pTucker overfits less: that its error is "
        "the lower at the largest core. The rise is from a fit's best rank to its largest.",
        ["fit", *(f"rank {rank}" for rank in GROWING), "rise", "claim"],
        {
            "amino, 5% seen": partial(growing_core, "amino", 0.95),
            "amino, half seen": partial(growing_core, "amino", 0.5),
            "bread, half seen": partial(growing_core, "bread", 0.5),
        },
    ),
    Table(
        "betf",
        "The claim is that BETF beats each Gaussian-only model of the same rank, 6. For anomalies, 1% of the "
        "cells are spoiled: flags are flipped, and other values raised by three standard deviations.",
        ["figure", "`betf`", "`betf`, all Gaussian", "`ptucker`", "`tucker`", "claim"],
        {
            f"{name} {task.__name__}": partial(task, name, by, 6)
            for name, by in [("nations", None), ("flights_mixed", "measure")]
            for task in (imputing, finding)
        },
    ),
]
