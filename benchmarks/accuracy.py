"""Held-out accuracy and calibration through HTTP, with no spec, beside the best peer found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

from benchmarks import data, figures, service, tuning
from benchmarks.data import Split
from benchmarks.figures import AUC_PR, AVERAGE_PRECISION, LOG_LOSS, NDCG, RMSE, Figure
from benchmarks.suite import Line, Options, Table, text, verdict
from benchmarks.timing import apart
from tuckerbox.arrays import Floats

WEEK = 168


@dataclass(frozen=True)
class Goal:
    figure: Figure
    target: float
    quoted: float | None = None
    """The best peer's figure, tuned on the test rows in an earlier run."""
    peer: str = ""
    measure: str | None = None

    def found(self, test: pd.DataFrame, means: Floats) -> float:
        own = np.asarray(test.measure == self.measure) if self.measure else slice(None)
        return self.figure.of(test.value.to_numpy()[own], np.asarray(means)[own])

    def line(self, found: float, calibration: Line, fit: Line, measured: str | None = None) -> Line:
        name = f"{self.figure.name} {self.measure or ''}".strip()
        peer = measured or f"{self.quoted} (quoted), {self.peer}"
        met = verdict(self.figure.reaches(found, self.target))
        return [name, found, self.target, met, peer, *calibration, *fit]


@dataclass(frozen=True)
class HeldOut:
    file: str
    goals: list[Goal]
    peer: tuning.Peer | None = None
    split: Callable[[pd.DataFrame], Split] = data.split

    def measured(self, name: str, options: Options) -> Iterator[Line]:
        rows, server = self.rows(options), service.tuckerbox()
        fitted = server.fit(server.upload(rows.train), options.spec_over())
        judged = server.judge(fitted.model, rows.test)
        theirs = tuned_peer(name, options) if self.peer and options.run_peers else None
        for goal in self.goals:
            own = judged[judged.measure == goal.measure] if goal.measure else judged
            measured = theirs and f"{text(goal.found(rows.test, theirs.means))} (run here), {theirs.name}"
            found = goal.found(judged, judged["mean"])
            yield goal.line(found, figures.calibration(own), described(fitted), measured)

    def rows(self, options: Options) -> Split:
        return self.split(data.load(self.file, options))


@cache
def tuned_peer(name: str, options: Options) -> tuning.Tuned:
    """Once in a run, for all its tables."""
    row = HELD_OUT[name]
    return apart(tuning.tuned, row.peer, row.rows(options), row.goals[0].figure, options)


def described(fitted: service.Fitted) -> Line:
    spec = service.tuckerbox().show(fitted.model)["spec"]
    likelihood = spec["likelihood"] if isinstance(spec["likelihood"], str) else "per slice"
    return [f"{fitted.seconds:.1f}", f"{spec['kind']} {spec['rank']}, {likelihood}"]


def published_mask(column: str) -> Callable[[pd.DataFrame], Split]:
    return lambda rows: data.split(rows, ~rows[column].to_numpy())


def last_week(rows: pd.DataFrame) -> Split:
    return data.split(rows, (rows.hour > rows.hour.max() - WEEK).to_numpy())


def _by_hour_of_week(rows: Split) -> Floats:
    train, test = (part.assign(hour=part.hour % WEEK) for part in rows)
    return data.group_means(train, test, data.modes_of(train))


def taxi_forecast(options: Options) -> Iterator[Line]:
    rows, server = last_week(data.load("nyc_taxi_od", options)), service.tuckerbox()
    spec = options.spec_over({"time": {"mode": "hour", "seasons": [24, WEEK]}})
    fitted = server.fit(server.upload(rows.train), spec)
    goal, judged = Goal(RMSE, 4.30), server.judge(fitted.model, rows.test)
    peer = f"{text(goal.found(rows.test, _by_hour_of_week(rows)))} (run here), mean by hour of week"
    yield goal.line(goal.found(judged, judged["mean"]), figures.calibration(judged), described(fitted), peer)


def clicks(options: Options) -> Split:
    return data.split(data.load("movielens_small", options).assign(value=1.0))


def ndcg_of(server: service.Service, model: str, test: pd.DataFrame) -> float:
    liked = test.groupby("user").item.agg(set).to_dict()
    answers = {user: server.ask(model, "recommend", given={"user": user}, mode="item") for user in liked}
    return NDCG.of(liked, {user: [item["label"] for item in got["items"]] for user, got in answers.items()})


def implicit_feedback(goal: Goal, options: Options) -> Iterator[Line]:
    rows, server = clicks(options), service.tuckerbox()
    fitted = server.fit(server.upload(rows.train, absent="implicit"), options.spec_over())
    yield goal.line(ndcg_of(server, fitted.model, rows.test), ["", "", ""], described(fitted))


def planted_anomalies(goal: Goal, options: Options) -> Iterator[Line]:
    """The service sees every cell, a hundredth of them doubled or halved, and rounded to stay counts."""
    rows, server = data.without_extras(data.load("hangzhou", options)), service.tuckerbox()
    planted, factor = data.drawn(rows, 0.01), np.where(data.drawn(rows, 0.5, seed=1), 2.0, 0.5)
    rows = rows.assign(value=np.where(planted, (rows.value * factor).round(), rows.value))
    fitted = server.fit(server.upload(rows), options.spec_over())
    items = server.show(fitted.model, "anomalies", limit=len(rows) // 5)["items"]
    found = goal.figure.of(planted, figures.anomaly_scores(rows, items))
    yield goal.line(found, ["", "", ""], described(fitted))


TENSORLY_120 = "TensorLy CP, rank 120, ridge 0.1"
TRANSDIM = "LRTC-TNN as published in transdim"

HELD_OUT = {
    "amino": HeldOut("amino", [Goal(RMSE, 2.08, 2.08, "SMURFF, rank 20")], tuning.smurff(600)),
    "kinetic": HeldOut("kinetic", [Goal(RMSE, 17.5, 17.59, "TensorLy CP, rank 40")], tuning.tensorly(230)),
    "guangzhou_small": HeldOut(
        "guangzhou_small", [Goal(RMSE, 3.20, 3.24, "SMURFF, rank 60")], tuning.smurff(200)
    ),
    "hangzhou": HeldOut("hangzhou", [Goal(RMSE, 26.3, 28.48, "GenTen Poisson, rank 60")], tuning.smurff(200)),
    "hangzhou rm40": HeldOut(
        "hangzhou", [Goal(RMSE, 25.3, 25.90, TRANSDIM)], split=published_mask("train_rm40")
    ),
    "hangzhou nm40": HeldOut(
        "hangzhou", [Goal(RMSE, 27.0, 29.03, TRANSDIM)], split=published_mask("train_nm40")
    ),
    "kinship": HeldOut(
        "kinship",
        [Goal(LOG_LOSS, 0.032, 0.049, TENSORLY_120), Goal(AUC_PR, 0.925, 0.921, TENSORLY_120)],
        tuning.tensorly(50),
    ),
    "nations": HeldOut(
        "nations", [Goal(LOG_LOSS, 0.195, 0.196, "SMURFF probit, rank 20")], tuning.smurff(1000, probit=True)
    ),
    "movielens_small": HeldOut(
        "movielens_small", [Goal(RMSE, 0.860, 0.863, "myFM, rank 20, grouped")], tuning.smurff(400)
    ),
    "depaulmovie": HeldOut("depaulmovie", [Goal(RMSE, 0.812, 0.812, "SMURFF, rank 32")], tuning.smurff(2000)),
    "flights_mixed": HeldOut(
        "flights_mixed",
        [
            Goal(RMSE, 23.0, 23.5, "pyttb with a custom loss", "mean_dep_delay"),
            Goal(LOG_LOSS, 0.46, 0.496, "myFM per measure", "any_late"),
        ],
    ),
}

TABLES = [
    Table(
        "accuracy",
        "Through HTTP with no spec (the forecast gives `time`). Quoted peers were tuned on the test rows. "
        "Job seconds run from submission to `succeeded`, on all cores.",
        ["figure", "Tuckerbox", "target", "", "best peer", *figures.CALIBRATION, "job s", "chosen"],
        {
            **{name: partial(row.measured, name) for name, row in HELD_OUT.items()},
            "nyc_taxi_od forecast": taxi_forecast,
            "movielens_small implicit": partial(
                implicit_feedback, Goal(NDCG, 0.36, 0.355, "implicit ALS, 128 factors")
            ),
            "hangzhou anomalies": partial(
                planted_anomalies, Goal(AVERAGE_PRECISION, 0.65, 0.365, "TensorLy CP Pearson residual")
            ),
        },
    )
]
