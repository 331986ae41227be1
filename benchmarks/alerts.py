"""Incidents and joint scores on real series, beside a ridge on the other series and a rolling z-score."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import small_tables
from benchmarks.suite import Line, Options, Spec, Table, verdict
from tuckerbox import fitting, local, readers
from tuckerbox.frames import as_file
from tuckerbox.model import Model
from tuckerbox.readers.options import ReadOptions

TIME = {"time": {"mode": "ts"}}
ROUGH = TIME | {"kind": "bayesian_cp", "rank": 2, "max_sweeps": 20}  # alerts take only its seasons from a fit
COLUMNS = {"modes": ["ts", "series"], "value": "value"}
ALARM = 1e-4
STEPS = 24
ROLLING_STEPS = 48
SENSORS = [
    "PT08.S1(CO)",
    "PT08.S2(NMHC)",
    "PT08.S3(NOx)",
    "PT08.S4(NO2)",
    "PT08.S5(O3)",
    "C6H6(GT)",
    "NOx(GT)",
]

Wide = Callable[[Path], pd.DataFrame]
"""Gives a row for each time and a column for each series."""


def air(start: str, hours: int = 672 + STEPS) -> Wide:
    load = small_tables.air_quality(start, hours)
    return lambda folder: load(folder).pivot(index="ts", columns="measure", values="value")[SENSORS]


def streams(which: str, bucket: str, how: str, since: str = "2000", until: str = "2100") -> Wide:
    def load(folder: Path) -> pd.DataFrame:
        rows = pd.read_parquet(folder / "nab_streams.parquet")
        rows = rows[
            (rows.set + rows.sensor).str.contains(which) & rows.timestamp.between(since, until, "left")
        ]
        return rows.groupby([rows.timestamp.dt.floor(bucket), "sensor"]).value.agg(how).unstack()

    return load


def pivoted(name: str, where: str, times: str, series: str, value: str = "value") -> Wide:
    def load(folder: Path) -> pd.DataFrame:
        rows = pd.read_parquet(folder / f"{name}.parquet").query(where)
        return rows.pivot_table(value, rows.eval(times), series)

    return load


def long(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis(index="ts", columns="series").melt(ignore_index=False).dropna().reset_index()


def fitted(table: pd.DataFrame, options: Options, spec: Spec = TIME) -> Model:
    return local.fit(long(table), options.spec_over(spec), **cast(Any, COLUMNS))


def updated(model: Model, table: pd.DataFrame) -> Model:
    with as_file(long(table)) as path:
        reading = readers.read(path, ReadOptions.model_validate(COLUMNS), filename=path.name)
    return fitting.update(model, cast(readers.Reading, reading).observations)


def joint_alarms(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    scored = local.score(model, long(table), joint=True)
    return scored.pivot(index="ts", columns="series", values="p_value").reindex_like(table) < ALARM


def ridge_alarms(table: pd.DataFrame, trained: int) -> pd.DataFrame:
    """Each series regressed on the others over the first rows, with Gaussian errors."""
    past = table[:trained]
    z = (table - past.mean()) / past.std()
    filled = z.ffill().fillna(0).to_numpy()
    precision = np.linalg.inv(filled[:trained].T @ filled[:trained] + np.eye(table.shape[1]))
    errors = z * 0 + filled @ precision / precision.diagonal()
    return (errors / errors[:trained].std()).abs() > -special.ndtri(ALARM / 2)


def rolling_alarms(table: pd.DataFrame) -> pd.DataFrame:
    past = table.shift().rolling(ROLLING_STEPS, ROLLING_STEPS // 2)
    return ((table - past.mean()) / past.std()).abs() > -special.ndtri(ALARM / 2)


def peers(table: pd.DataFrame, trained: int) -> list[pd.DataFrame]:
    return [ridge_alarms(table, trained), rolling_alarms(table)]


def with_fault(table: pd.DataFrame, series: object, kind: str) -> pd.DataFrame:
    faulty, past = table.astype(float), table[series].iloc[:-STEPS]
    size = np.ceil(3 * past.std()) if (past.dropna() % 1 == 0).all() else 3 * past.std()  # counts stay whole
    new = table[series].iloc[-STEPS:] + size if kind == "shift" else past.dropna().iloc[-1]
    faulty.loc[table.index[-STEPS:], series] = new
    return faulty


def loop(load: Wide, options: Options) -> Iterator[Line]:
    clean = load(options.data)
    first, trained = fitted(clean.iloc[:-STEPS], options), len(clean) - STEPS
    for kind, series, within in ("shift", SENSORS[0], 2), ("stuck", SENSORS[3], 12), ("clean", None, 0):
        table, model, alarms, named, others = (
            with_fault(clean, series, kind) if series else clean,
            first,
            [],
            [],
            0,
        )
        for step in range(trained, len(table) - (STEPS - 2) * options.quick):
            alarms.append(joint_alarms(model, table.iloc[[step]]))
            model = updated(model, table.iloc[[step]])
            found = local.incidents(model, since=table.index[trained])
            named.append(sum(item["cell"]["series"] == series and item["ongoing"] for item in found) == 1)
            others += any(item["cell"]["series"] != series for item in found)
        flagged = [pd.concat(alarms), *(each.iloc[trained:] for each in peers(table, trained))]
        counts = [
            f"{(own := each[series].sum() if series else 0)}, {each.sum().sum() - own}" for each in flagged
        ]
        since = len(named) + 1 - np.argmin([*named[::-1], False])
        met = not others and (since <= within if series else not flagged[0].any().any())
        yield [kind, since if series else None, others, *counts, verdict(met)]


def planted(load: Wide, options: Options) -> Iterator[Line]:
    """The last steps are scored in one request, and then absorbed in one update."""
    clean = load(options.data)
    model, trained = fitted(clean.iloc[:-STEPS], options, ROUGH), len(clean) - STEPS
    whole = clean.columns[clean.iloc[-STEPS:].notna().all()]
    chosen = whole[:: -(-len(whole) // 7)][: 1 if options.quick else None]
    real = local.incidents(updated(model, clean.iloc[trained:]), since=clean.index[trained])
    troubled = {item["cell"]["series"] for item in real}
    for kind in "shift", "stuck":
        shares, named, others = [], 0, 0
        for series in chosen:
            table = with_fault(clean, series, kind)
            flagged = [joint_alarms(model, table.iloc[trained:]), *peers(table, trained)]
            shares.append(
                [
                    (each.iloc[-STEPS:][series].mean(), each.iloc[-STEPS:].drop(columns=series).mean().mean())
                    for each in flagged
                ]
            )
            found = local.incidents(updated(model, table.iloc[trained:]), since=table.index[trained])
            named += sum(item["cell"]["series"] == series for item in found) == 1
            others += sum(item["cell"]["series"] not in {series, *troubled} for item in found)
        counts = [f"{own:.0%}, {np.nan_to_num(rest):.1%}" for own, rest in np.mean(shares, axis=0)]
        yield [kind, f"{named} of {len(chosen)}", others, *counts]


def untouched(load: Wide, options: Options) -> Iterator[Line]:
    table = load(options.data)
    trained, model = len(table) // 2, fitted(table.iloc[: len(table) // 2], options, ROUGH)
    steps = range(trained, len(table), STEPS)
    alarms = []
    for step in steps[: 1 if options.quick else None]:
        if (batch := table.iloc[step : step + STEPS]).notna().any().any():
            alarms.append(joint_alarms(model, batch))
            model = updated(model, batch)
    cells = table.iloc[trained:].count().sum()
    flagged = [pd.concat(alarms), *(each.iloc[trained:] for each in peers(table, trained))]
    shares = [each.sum().sum() / cells for each in flagged]
    found = local.incidents(model, 10_000, since=table.index[trained])
    yield [f"{cells:,}", len(found), *(f"{share:.2%}" for share in shares), verdict(shares[0] < 0.001)]


def labelled(load: Wide, least: int, options: Options) -> Iterator[Line]:
    table, windows = load(options.data), pd.read_parquet(options.data / "nab_windows.parquet")
    windows = windows[windows.sensor.isin(table.columns) & (windows.start < table.index[-1])]
    windows, days = (
        windows[windows.end > table.index[0]],
        (table.index[-1] - table.index[0]) / pd.Timedelta(days=1),
    )
    model, began = fitted(table, options), time.process_time()
    ours = [(item["cell"]["series"], item["start"], item["end"]) for item in local.incidents(model, 10_000)]
    seconds, figures = time.process_time() - began, []
    for found in ours, *map(runs, peers(table, len(table))):
        hits = [
            (windows.sensor == name) & (windows.start <= end) & (windows.end >= start)
            for name, start, end in found
        ]
        figures.append((int(np.any(hits, axis=0).sum()), sum(not hit.any() for hit in hits) / days))
    met = figures[0][0] >= least and figures[0][1] <= 1
    yield [len(windows), *(f"{hit}, {outside:.2f}" for hit, outside in figures), seconds, verdict(met)]


def runs(alarms: pd.DataFrame) -> list[tuple[object, pd.Timestamp, pd.Timestamp]]:
    """Alarms that follow each other count once."""
    found = []
    for name, flags in alarms.items():
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
        found += [(name, alarms.index[first], alarms.index[stop - 1]) for first, stop in edges]
    return found


# The method was developed on the air quality sensors, the tweets of March and the AWS metrics.
FURTHER = {
    "car parks": pivoted("birmingham", "ts < '2016-11-15'", "ts", "park"),
    "pedestrians": pivoted(
        "pedestrian", "'2016-07-04 00:00+10:00' <= ts < '2016-08-15 00:00+10:00'", "ts", "sensor"
    ),
    "metro": pivoted("hangzhou", "station < 20 and 1 <= day < 11", "108 * day + slot", "station"),
    "roads": pivoted("guangzhou_small", "location < 15 and day < 7", "144 * day + slot", "location"),
    "taxi trips": pivoted("nyc_taxi_od", "origin == 10 and hour < 672", "hour", "destination"),
    "retail": pivoted(
        "aus_retail", "State == 'Victoria' and Month >= '2000'", "Month", "Industry", "Turnover"
    ),
    "electricity": pivoted(
        "vic_elec", "'2013-07-01 00:00+10:00' <= Time < '2013-07-29 00:00+10:00'", "Time", "Holiday", "Demand"
    ),
}
WINDOWS = {
    "tweets": (streams("Tweets", "h", "sum", "2015-02-27", "2015-04-02"), 15),
    "AWS, February": (streams("24ae8d|53ea38|5f5533|fe7f93", "5min", "mean"), 0),
    "AWS, late April": (streams("825cc2|257a54|8c0756|e47b3b", "5min", "mean"), 0),
    "further: tweets, April": (streams("Tweets", "h", "sum", "2015-04-02", "2015-04-22"), 0),
    "AWS, early April": (streams("77c1ca|ac20cd|c6585a|c0d644", "5min", "mean"), 0),
    "AWS, March": (streams("1ef3de|5abac7", "5min", "mean"), 0),
}
CONTENDERS = ["Tuckerbox", "ridge", "rolling z"]
TABLES = [
    Table(
        "loop",
        f"Seven sensors. Each of {STEPS} steps is scored jointly and then absorbed. Alarms are cells at "
        f"p < {ALARM:g}: in the faulty sensor, and in the others.",
        ["fault", "ongoing incident from step", "steps that name another", *CONTENDERS, ""],
        {"air quality": partial(loop, air("2005-02-14"))},
    ),
    Table(
        "planted",
        f"Up to seven series in turn get a fault of {STEPS} steps. Alarms are shares of the faulty series' "
        "cells, and of the others'.",
        ["fault", "one incident", "new incidents in others", *CONTENDERS],
        {
            name: partial(planted, load)
            for name, load in ({"air quality": air("2005-02-14")} | FURTHER).items()
        },
    ),
    Table(
        "untouched",
        f"The second half is scored and absorbed {STEPS} steps at a time. Shares of cells at p < {ALARM:g}.",
        ["cells", "incidents", *CONTENDERS, ""],
        {
            name: partial(untouched, load)
            for name, load in ({"air quality": air("2005-01-31", 1344)} | FURTHER).items()
        },
    ),
    Table(
        "labelled",
        "NAB's streams: the labelled windows that are found, and the incidents a day outside them.",
        ["windows", *CONTENDERS, "CPU s", ""],
        {name: partial(labelled, *case) for name, case in WINDOWS.items()},
    ),
]
