"""Every upload and query, as a call through each interface that offers it."""

import atexit
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from benchmarks import service
from benchmarks.samples import WRITERS, Sample, sample
from tuckerbox.formats.writers import MEDIA_TYPES
from tuckerbox_client import Client
from tuckerbox_client.model import Model

INPUTS = {"small": (2_000, False), "large": (1_000_000, False), "skewed": (1_000_000, True)}
SPEC = {"kind": "bayesian_cp", "rank": 16, "max_sweeps": 30, "time": {"mode": "day"}}
COUNTS = {"kind": "betf", "rank": 2, "max_sweeps": 2, "likelihood": "negative_binomial"}
JSON_CELLS = 10_000
COUNT_CELLS = 100_000

Call: TypeAlias = Callable[[], object]


class Ways(NamedTuple):
    """One piece of work through each interface that offers it."""

    http: Call
    client: Call | None = None
    command: list[object] | None = None


@dataclass(frozen=True, eq=False)
class Subject:
    """An input, with its files and its models made when they are first needed."""

    cells: Sample
    folder: Path

    def file(self, format: str) -> Path:
        if not (path := self.folder / f"cells.{format}").exists():
            WRITERS[format](self.cells, path)
        return path

    @property
    def model(self) -> Model:
        return _fitted(self, counts=False)

    def rows(self, most: int, *, values: bool = False) -> list[dict[str, Any]]:
        rows = Sample(self.cells.index[:, :most], self.cells.values[:most]).table()
        rows = rows.set_column(2, "day", rows["day"].cast("string"))
        return list((rows if values else rows.drop_columns("value")).to_pylist())

    def http(self, method: str, query: str, model: Model | None = None, **request: Any) -> Call:
        path = f"/v1/models/{(model or self.model).name}/{query}"
        return partial(service.tuckerbox().call, method, path, **request)


@cache
def subject(name: str, scale: float) -> Subject:
    count, skewed = INPUTS[name]
    folder = Path(tempfile.mkdtemp(prefix="tuckerbox-benchmark-"))
    atexit.register(shutil.rmtree, folder)
    return Subject(sample(max(round(count * scale), 2_000), skewed), folder)


@cache
def client() -> Client:
    return Client(str(service.tuckerbox().base_url), frames="pandas")


@cache
def _fitted(own: Subject, counts: bool) -> Model:
    cells = _counts(own.cells) if counts else own.cells
    return client().fit(cells.table(), COUNTS if counts else SPEC, progress=False, modes="user,item,day")


def _counts(cells: Sample) -> Sample:
    return cells._replace(values=np.random.default_rng(0).poisson(np.exp(1 + np.tanh(cells.values))))


def upload(format: str, own: Subject) -> Ways:
    path, options = own.file(format), {"absent": "missing"}
    sent = {"content": path.read_bytes(), "params": options | {"format": format}}
    return Ways(
        partial(service.tuckerbox().call, "POST", "/v1/datasets", **sent),
        partial(client().upload, path, **options),
        ["fit", path, "--read", "absent=missing", "--read", "dry_run=true"],
    )


def one_cell(query: str, own: Subject) -> Ways:
    [cell] = own.rows(1, values=query == "score")
    return Ways(
        own.http("POST", query, json={"cells": [cell]}),
        partial(getattr(own.model, query), cell),
        [query, own.model.name, *(f"{name}={label}" for name, label in cell.items())],
    )


def json_cells(query: str, own: Subject) -> Ways:
    cells = own.rows(JSON_CELLS, values=query == "score")
    return Ways(own.http("POST", query, json={"cells": cells}), partial(getattr(own.model, query), cells))


def bulk(query: str, format: str, own: Subject) -> Ways:
    path, output = own.file(format), own.folder / f"answers.{format}"
    return Ways(
        own.http("POST", query, content=path.read_bytes(), headers={"content-type": MEDIA_TYPES[format]}),
        partial(own.model.answer_file, query, path, output),
        [query, own.model.name, "--file", path, "--output", output],
    )


def bulk_counts(query: str, own: Subject) -> Ways:
    model, cells = _fitted(own, counts=True), _counts(own.cells).table()[:COUNT_CELLS]
    sent = {"content": service.arrow(cells), "headers": {"content-type": MEDIA_TYPES["arrow"]}}
    return Ways(own.http("POST", query, model, **sent), partial(getattr(model, query), cells.to_pandas()))


def anomalies(mode: str | None, own: Subject) -> Ways:
    return Ways(
        own.http("GET", "anomalies", params={"mode": mode} if mode else {}),
        partial(own.model.anomalies, mode=mode),
        ["anomalies", own.model.name, "--limit", 100, *(["--mode", mode] if mode else [])],
    )


def recommend(own: Subject) -> Ways:
    user = own.rows(1)[0]["user"]
    return Ways(
        own.http("POST", "recommend", json={"mode": "item", "given": {"user": user}}),
        partial(own.model.recommend, "item", {"user": user}),
        ["recommend", own.model.name, "item", f"user={user}"],
    )


def similar(own: Subject) -> Ways:
    user = own.rows(1)[0]["user"]
    return Ways(
        own.http("POST", "similar", json={"mode": "user", "label": user}),
        partial(own.model.similar, "user", user),
        ["similar", own.model.name, f"user={user}"],
    )


def forecast(own: Subject) -> Ways:
    """Of a new user, who goes with every item: a tenth as many cells as the input has."""
    user, steps = "newcomer", 5
    return Ways(
        own.http("POST", "forecast", json={"steps": steps, "given": {"user": user}}),
        partial(own.model.forecast, steps, {"user": user}),
        ["forecast", own.model.name, f"user={user}", "--steps", steps, "--json"],
    )


def completed(format: str, own: Subject) -> Ways:
    """Of one user: about as many cells as the input has."""
    user, output = own.rows(1)[0]["user"], own.folder / f"completed.{format}"
    return Ways(
        own.http("GET", "completed", params={"user": user, "format": format}),
        partial(own.model.completed, where={"user": user}, output=output),
        ["completed", own.model.name, f"user={user}", "--output", output],
    )


def factors(own: Subject) -> Ways:
    return Ways(own.http("GET", "factors/user"), partial(own.model.factors, "user"))


def export(own: Subject) -> Ways:
    return Ways(own.http("GET", "export"), partial(own.model.export, own.folder / "model"))


def import_(own: Subject) -> Ways:
    own.model.export(path := own.folder / "model")
    return Ways(
        partial(service.tuckerbox().call, "POST", "/v1/models", content=path.read_bytes()),
        partial(client().import_model, path),
    )


UPLOADS = {format: partial(upload, format) for format in WRITERS}
QUERIES = {
    **{f"{query}, one cell": partial(one_cell, query) for query in ("impute", "score")},
    f"impute, up to {JSON_CELLS:,} cells as JSON": partial(json_cells, "impute"),
    **{
        f"impute, all cells as {format}": partial(bulk, "impute", format)
        for format in ("arrow", "parquet", "csv")
    },
    "score, all cells as arrow": partial(bulk, "score", "arrow"),
    **{
        f"{query}, up to {COUNT_CELLS:,} counts": partial(bulk_counts, query) for query in ("impute", "score")
    },
    "anomalies of cells": partial(anomalies, None),
    "anomalies of labels": partial(anomalies, "user"),
    "recommend": recommend,
    "similar": similar,
    "forecast": forecast,
    **{f"completed as {format}": partial(completed, format) for format in ("arrow", "csv", "jsonl")},
    "factors": factors,
    "export": export,
    "import": import_,
}
