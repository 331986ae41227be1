"""Drift, online updates and fold-in, through HTTP."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice

import numpy as np
import pandas as pd

from benchmarks import data, service, wrk
from benchmarks.figures import rmse
from benchmarks.service import Fitted
from benchmarks.suite import Line, Options, Spec, Table, at_least, at_most
from tuckerbox.arrays import Floats

SIDE, STEPS, RANK = 30, 200, 3
DRIFT, NOISE, MISSING = 0.1, 0.5, 0.7
UPDATES = 50


def drifting(steps: int) -> pd.DataFrame:
    """U(t) V(t)', each entry of U and V a random walk. `truth` is the value without its noise."""
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((2, 1, SIDE, RANK)) + rng.normal(0, DRIFT, (2, steps, SIDE, RANK)).cumsum(1)
    truth = np.einsum("tir,tjr->tij", *walks)
    cells = dict(zip(("step", "row", "column"), np.indices(truth.shape).reshape(3, -1), strict=True))
    return pd.DataFrame(cells).assign(value=rng.normal(truth.ravel(), NOISE), truth=truth.ravel())


def stepwise_svd(seen: Floats) -> Iterator[Floats]:
    """Fill each step's gaps from its own truncated SVD, again and again."""
    gaps, fitted = np.isnan(seen), np.zeros(seen.shape)
    while True:
        left, singular, right = np.linalg.svd(np.where(gaps, fitted, seen))
        yield (fitted := left[..., :RANK] * singular[:, None, :RANK] @ right[:, :RANK])


def drift(options: Options) -> Iterator[Line]:
    rows, server = drifting(20 if options.quick else STEPS), service.tuckerbox()
    hidden = data.drawn(rows, MISSING, seed=1)
    (train, test), truth = data.split(rows, hidden), rows.truth[hidden]

    def error(spec: Spec, without: tuple[str, ...] = ()) -> float:
        fitted = server.fit(server.upload(train.drop(columns=[*without])), options.spec_over(spec))
        return rmse(truth, server.impute(fitted.model, test.drop(columns=[*without]))["mean"])

    low, high = (error({"kind": "dynamic", "rank": rank, "time": {"mode": "step"}}) for rank in (RANK, 20))
    seen = rows.value.mask(hidden).to_numpy().reshape(-1, SIDE, SIDE)
    svd = min(rmse(truth, fitted.ravel()[hidden]) for fitted in islice(stepwise_svd(seen), 60))
    matrix = error({"kind": "bayesian_cp", "rank": RANK}, without=("step",))
    tensor = error({"kind": "bayesian_cp", "rank": RANK})
    yield ["RMSE, against per-step SVD", low, svd, *at_most(low / svd, 0.5)]
    yield ["RMSE, against one static matrix", low, matrix, *at_most(low / matrix, 1)]
    yield ["RMSE, against `bayesian_cp` without `time`", low, tensor, *at_most(low / tensor, 1)]
    yield ["RMSE at rank 20, against rank 3", high, low, *at_most(high / low, 1.15)]


class Ratings:
    """The training ratings in time order, and one refit on them all, of the spec that `auto` picks."""

    def __init__(self, rows: pd.DataFrame, spec: Spec) -> None:
        test, self.server = data.drawn(rows, 0.2), service.tuckerbox()
        self.train, self.test = rows[~test].sort_values("timestamp", kind="stable"), rows[test]
        self.spec = self.server.show(self.server.fit(self.upload(self.train), spec).model)["spec"]
        self.refit = self.fit(self.train)

    def upload(self, rows: pd.DataFrame) -> str:
        return self.server.upload(data.without_extras(rows), modes="user,item")

    def fit(self, rows: pd.DataFrame) -> Fitted:
        return self.server.fit(self.upload(rows), self.spec)

    def error(self, fitted: Fitted, rows: pd.DataFrame) -> float:
        return rmse(rows.value, self.server.impute(fitted.model, data.without_extras(rows))["mean"])


@cache
def ratings(options: Options) -> Ratings:
    return Ratings(data.load("movielens_small", options), options.spec_over())


def updated(count: int, bound: float, options: Options) -> Iterator[Line]:
    """Each update brings the next hundredth of the training rows."""
    known, count = ratings(options), min(count, 3) if options.quick else count
    step = len(known.train) // 100
    first = len(known.train) - count * step
    fitted, seconds = known.fit(known.train[:first]), []
    for start in range(first, len(known.train), step):
        fitted = known.server.fit(known.upload(known.train[start : start + step]), update=fitted.model)
        seconds.append(fitted.seconds)
    typical = float(np.median(seconds))
    yield [
        "job seconds, against a refit",
        typical,
        known.refit.seconds,
        *at_least(known.refit.seconds / typical, 10),
    ]
    recent = known.test[known.test.timestamp >= known.train.timestamp.iloc[first]]
    for name, rows in ("all test rows", known.test), ("those of the updates' period", recent):
        ours, theirs = known.error(fitted, rows), known.error(known.refit, rows)
        yield [f"RMSE on {name}", ours, theirs, *at_most(ours / theirs, bound)]


def fold_in(options: Options) -> Iterator[Line]:
    """Every tenth user is left out of the fit, and sends their training rows as `history`."""
    known = ratings(options)
    train, test = (data.without_extras(rows) for rows in (known.train, known.test))
    newcomers = np.intersect1d(train.user, test.user)[::10].tolist()
    model, test = known.fit(train[~train.user.isin(newcomers)]).model, test[test.user.isin(newcomers)]
    pasts = {user: train[train.user == user].to_dict("records") for user in newcomers}

    def means(own: pd.DataFrame) -> list[float]:
        cells, past = own[["user", "item"]].to_dict("records"), pasts[own.user.iloc[0]]
        return [
            cell["mean"] for cell in known.server.ask(model, "impute", cells=cells, history=past)["results"]
        ]

    answered = pd.concat(own.assign(mean=means(own)) for _, own in test.groupby("user"))
    ours, theirs = rmse(answered.value, answered["mean"]), known.error(known.refit, test)
    yield ["RMSE, against a refit", ours, theirs, *at_most(ours / theirs, 1.03)]

    def latency(served: str, with_history: bool) -> float:
        bodies = [
            {"given": {"user": user}, "mode": "item"} | ({"history": past} if with_history else {})
            for user, past in pasts.items()
        ]
        return wrk.load(known.server, f"/v1/models/{served}/recommend", bodies, options, connections=1).p50_ms

    ours, theirs = latency(model, True), latency(known.refit.model, False)
    yield ["median ms, against a plain `recommend`", ours, theirs, *at_most(ours / theirs, 3)]


TABLES = [
    Table(
        "time",
        f"Drift: `dynamic` at rank {RANK} on {STEPS} steps of a planted {SIDE} x {SIDE} matrix with "
        f"{MISSING:.0%} missing, against the noiseless values; SVD stops at its best iteration. Updates and "
        "fold-in: movielens_small in time order, with the spec that `auto` picks.",
        ["figure", "found", "against", "ratio", "target", ""],
        {
            "drift": drift,
            "one update": partial(updated, 1, 1.02),
            f"{UPDATES} updates": partial(updated, UPDATES, 1.03),
            "fold-in": fold_in,
        },
    )
]
