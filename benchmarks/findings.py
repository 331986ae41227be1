"""Whether models find what is known to be in the data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import io, optimize

from benchmarks import data, service
from benchmarks.figures import rmse
from benchmarks.suite import Line, Options, Table, verdict

LISTED_EXPERIMENTS = [34, 35, 44, 45, 63]  # positions from 0, as TensorLy lists them


def concentrations(options: Options) -> Iterator[Line]:
    server, known = service.tuckerbox(), io.loadmat(options.data / "as_saved" / "claus.mat")["y"]
    fitted = server.fit(server.upload(data.load("amino", options)), {"kind": "cp", "rank": 3})
    loadings = np.array([item["values"] for item in server.show(fitted.model, "factors/sample")["items"]])
    correlations = np.abs(np.corrcoef(known.T, loadings.T)[:3, 3:])
    least = correlations[optimize.linear_sum_assignment(correlations, maximize=True)].min()
    what = "least correlation of a `cp` rank 3 component with its concentration"
    yield [what, f"{least:.5f}", "> 0.99", verdict(least > 0.99), fitted.seconds]


def taxi_events(options: Options) -> Iterator[Line]:
    rows = data.load("nab_nyc_taxi", options)
    labels, seconds = _top_ten(rows, "date", options)
    days, events = pd.to_datetime(labels), pd.to_datetime(rows.date[rows.is_label])
    hits = sum(abs(days - event).min() <= pd.Timedelta(days=1) for event in events)
    what = "labelled events within a day of one of the top ten dates"
    yield [what, f"{hits} of {len(events)}", "≥ 4", verdict(hits >= 4), seconds]


def kinetic_outliers(options: Options) -> Iterator[Line]:
    rows = data.load("kinetic", options)
    labels, seconds = _top_ten(rows, "experiment", options)
    positions = np.searchsorted(np.unique(rows.experiment), labels)
    hits = np.isin(positions, LISTED_EXPERIMENTS).sum()
    found = f"{hits} of 5; the first are at {positions[:3].tolist()}"
    yield ["listed experiments in the top ten", found, "≥ 4", verdict(hits >= 4), seconds]


def pwt_indicators(options: Options) -> Iterator[Line]:
    (train, test), server = data.split(data.load("pwt", options)), service.tuckerbox()
    fitted = server.fit(server.upload(train), options.spec_over())
    test = test.assign(ours=server.impute(fitted.model, test)["mean"].to_numpy())
    ratios = {
        name: rmse(own.value, own.ours)
        / rmse(own.value, data.group_means(train[train.indicator == name], own, ["country"]))
        for name, own in test.groupby("indicator")
    }
    worst = sorted(ratios, key=ratios.__getitem__, reverse=True)[:3]
    better = sum(ratio < 1 for ratio in ratios.values())
    found = f"{better} of {len(ratios)}; worst ratios: " + ", ".join(f"{n} {ratios[n]:.3g}" for n in worst)
    what = "indicators with a lower held-out RMSE than their country mean"
    yield [what, found, "all", verdict(better == len(ratios)), fitted.seconds]


def road_interpolation(options: Options) -> Iterator[Line]:
    rows, server = data.load("guangzhou_small", options), service.tuckerbox()
    rows = rows.assign(hidden=data.drawn(rows, 0.2)).sort_values(["location", "day", "slot"])
    train, test = data.split(rows, hidden := rows.hidden.to_numpy())
    lines = (
        rows.value.mask(hidden)
        .groupby(rows.location)
        .transform(lambda road: road.interpolate(limit_direction="both"))
    )
    fitted = server.fit(server.upload(train), options.spec_over())
    ours, theirs = (
        rmse(test.value, server.impute(fitted.model, test)["mean"]),
        rmse(test.value, lines[hidden]),
    )
    what = "held-out RMSE, against linear interpolation along each road"
    yield [what, f"{ours:.3f}", f"≤ {theirs:.3f}", verdict(ours <= theirs), fitted.seconds]


def _top_ten(rows: pd.DataFrame, mode: str, options: Options) -> tuple[list[object], float]:
    server = service.tuckerbox()
    fitted = server.fit(server.upload(data.without_extras(rows)), options.spec_over())
    items = server.show(fitted.model, "anomalies", mode=mode, limit=10)["items"]
    return [item["label"] for item in items], fitted.seconds


TABLES = [
    Table(
        "findings",
        "Through HTTP, with no spec unless one is named.",
        ["check", "found", "target", "", "job s"],
        {
            "amino": concentrations,
            "nab_nyc_taxi": taxi_events,
            "kinetic": kinetic_outliers,
            "pwt": pwt_indicators,
            "guangzhou_small": road_interpolation,
        },
    )
]
