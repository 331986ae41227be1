"""Logs, series and live models, as calls through each interface. `operations` has the plain queries."""

from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import service
from benchmarks.operations import Subject, Ways, client
from tuckerbox_client.model import Model

LOG_SPEC = {"kind": "cp", "rank": 32, "max_sweeps": 3}
PANEL_SPEC = {"kind": "bayesian_cp", "rank": 4, "max_sweeps": 6, "time": {"mode": "hour"}}
APPENDED_ROWS = 10_000
WHERE = {"colour": "colour 1"}


def _file(own: Subject, name: str, table: pa.Table) -> Path:
    pq.write_table(table, path := own.folder / f"{name}.parquet")
    return path


def _attributes(own: Subject) -> pa.Table:
    items = np.unique(own.cells.index[1])
    return pa.table(
        {"item": items, "colour": [f"colour {item % 12}" for item in items], "price": items % 97 / 4}
    )


@cache
def _log(own: Subject) -> Model:
    """Who took which item when, with attributes of the items."""
    seconds = np.random.default_rng(0).uniform(1.7e9, 1.71e9, len(own.cells.values))
    events = own.cells.table().select(["user", "item"]).append_column("ts", [seconds])
    return client().fit(events, LOG_SPEC, features={"item": _attributes(own)}, progress=False, timestamp="ts")


@cache
def _panel(own: Subject) -> Model:
    """As many hourly readings as the input has cells. Where it is skewed, the sensors start at any time."""
    count, rng = len(own.cells.values), np.random.default_rng(0)
    sensors = max(count // 2000, 10)
    lengths = np.bincount(own.cells.index[0] * sensors // (own.cells.index[0].max() + 1))
    sensor, hour = np.repeat(np.arange(sensors), lengths), -np.concatenate([*map(np.arange, lengths)])
    values = (1 + sensor % 7) * np.sin(hour * np.pi / 12) + rng.standard_normal(count)
    values[rng.integers(count, size=count // 2000)] += 12
    times = (np.datetime64("2024-01-01T00", "h") + hour).astype("datetime64[s]")
    table = pa.table({"site": sensor // 5, "sensor": sensor % 5, "hour": times, "value": values})
    return client().fit(table, PANEL_SPEC, progress=False, modes="site,sensor,hour")


@cache
def _live(own: Subject) -> str:
    """The alias of a copy of the input's model."""
    own.model.export(path := own.folder / "model")
    return str(client().set_alias(own.folder.name.replace("_", "x"), client().import_model(path))["name"])


def next_items(own: Subject, explain: bool = False, where: bool = False) -> Ways:
    model, given = _log(own), {"user": own.rows(1)[0]["user"]}
    filters = WHERE if where else {}
    asked = {"given": given, "explain": explain, "where": {name: [value] for name, value in filters.items()}}
    flags = [*["--explain"] * explain, *(f"--where={name}={value}" for name, value in filters.items())]
    return Ways(
        own.http("POST", "recommend", model, json=asked),
        partial(model.recommend, None, given, explain=explain, where=filters),
        ["recommend", model.name, f"user={given['user']}", *flags],
    )


def recommendations(own: Subject) -> Ways:
    model, output = _log(own), own.folder / "lists.parquet"
    return Ways(
        own.http("GET", "recommendations", model, params={"format": "parquet"}),
        partial(model.recommendations, output=output),
        ["recommendations", model.name, "--output", output],
    )


def incidents(own: Subject) -> Ways:
    model = _panel(own)
    return Ways(own.http("GET", "incidents", model), model.incidents, ["incidents", model.name])


def totals(own: Subject) -> Ways:
    model = _panel(own)
    return Ways(
        own.http("POST", "forecast", model, json={"steps": 24, "sum_over": ["sensor"]}),
        partial(model.forecast, 24, sum_over="sensor"),
        ["forecast", model.name, "--steps", 24, "--sum-over", "sensor", "--json"],
    )


def evaluate(lists: bool, own: Subject) -> Ways:
    """On a tenth as many cells, of the same users and items paired otherwise."""
    model, cells = _log(own) if lists else own.model, own.cells.table()[: len(own.cells.values) // 10]
    cells = cells.set_column(1, "item", [np.roll(cells["item"].to_numpy(), 1)])
    if lists:
        events = cells.select(["user", "item"]).append_column("ts", [np.full(len(cells), 1.72e9)])
        dataset = client().upload(events, timestamp="ts")["id"]
    else:
        dataset = client().upload(cells, modes="user,item,day")["id"]
    return Ways(
        own.http("POST", "evaluate", model, json={"dataset": dataset}),
        partial(model.evaluate, dataset),
        ["evaluate", model.name, dataset],
    )


def observations(own: Subject) -> Ways:
    """Until the rows are stored."""
    alias, path = _live(own), _file(own, "rows", own.cells.table()[:APPENDED_ROWS])
    sent = {"content": path.read_bytes(), "headers": {"content-type": "application/vnd.apache.parquet"}}
    return Ways(
        partial(service.tuckerbox().call, "POST", f"/v1/aliases/{alias}/observations", **sent),
        partial(client().observe, alias, path),
        ["observe", alias, path, "--no-wait"],
    )


def _job(**fields: Any) -> partial[Any]:
    return partial(service.tuckerbox().fit, None, **fields)


def refit(own: Subject) -> Ways:
    name = own.model.name
    return Ways(
        _job(refit=name), partial(client().fit, None, refit=name, progress=False), ["fit", "--refit", name]
    )


def add_attributes(own: Subject) -> Ways:
    name, path = own.model.name, _file(own, "items", _attributes(own))
    features = {"item": client().upload(path, features_of="item")["id"]}
    return Ways(
        _job(update=name, features=features),
        partial(client().fit, None, update=name, features=features, progress=False),
        ["fit", "--update", name, "--features", f"item={features['item']}"],
    )


def forget(own: Subject) -> Ways:
    """Each call can be made once."""
    alias, users = _live(own), [f"user {user}" for user in np.unique(own.cells.index[0])[-3:]]
    return Ways(
        _job(update=alias, forget={"user": users[:1]}),
        partial(client().forget, alias, {"user": users[1]}),
        ["forget", alias, "user", users[2]],
    )


QUERIES = {
    "recommend from a log": next_items,
    "recommend with explain": partial(next_items, explain=True),
    "recommend with where": partial(next_items, where=True),
    "incidents": incidents,
    "forecast totals": totals,
    "evaluate values": partial(evaluate, False),
}
LONG = {
    "recommendations": recommendations,
    "evaluate lists": partial(evaluate, True),
    "refit": refit,
    "add attributes": add_attributes,
    "forget a user": forget,
    f"observations, up to {APPENDED_ROWS:,}": observations,
}
"""Too long, or too lasting in their effects, to repeat."""
