"""Queries of one model. Arrow and NumPy load at the first answer that needs them."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import orjson

from tuckerbox.arguments import as_list, is_many
from tuckerbox_client.connection import Connection, file_part, segment
from tuckerbox_client.documents import Document, encode_json
from tuckerbox_client.uploads import borrowed, is_stored

if TYPE_CHECKING:
    import pyarrow as pa

    from tuckerbox.arrays import Floats

Frames: TypeAlias = Literal["pandas", "polars", "pyarrow", "records"]
Frame: TypeAlias = Any
"""A table of the library that `Frames` names; for "records", a list of dicts."""
Cell: TypeAlias = Mapping[str, Any]
Unknown: TypeAlias = Literal["prior", "error"]
FileName: TypeAlias = str | PathLike[str]

_ARROW = "application/vnd.apache.arrow.stream"


class Model:
    """`name` is a model's id, or an alias, which each query follows to the model that it then points at."""

    def __init__(self, connection: Connection, name: str, frames: Frames | None = None) -> None:
        self.name = name
        self._connection, self._path = connection, f"models/{segment(name)}"
        self._frames = frames or next((each for each in ("pandas", "polars") if find_spec(each)), "pyarrow")

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def describe(self) -> Document:
        """Its `id`, `modes`, resolved `spec`, `validation`, `convergence` and `diagnostics`."""
        return self._connection.document("GET", self._path)

    def impute(
        self, cells: Any, level: float = 0.9, *, history: Any = None, unknown: Unknown = "prior"
    ) -> Any:
        """`cells` with `mean`, `sd`, `lower`, `upper` and `unknown` added, in the form that they came in."""
        return self._answer("impute", cells, history, {"level": level, "unknown": unknown})

    def score(
        self,
        cells: Any,
        *,
        value: str = "value",
        joint: bool = False,
        history: Any = None,
        unknown: Unknown = "prior",
    ) -> Any:
        """`cells` with `expected`, `p_value`, `score` and `unknown` added. `value` names their values.

        With `joint`, each is judged given the others too.
        """
        return self._answer("score", cells, history, {"unknown": unknown, "joint": joint or None}, value)

    def recommend(
        self,
        mode: str | None = None,
        given: Cell | Sequence[Cell] | Frame = None,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        include: Iterable[Any] | None = None,
        exclude: Iterable[Any] | None = None,
        where: Cell | None = None,
        history: Any = None,
        by: Literal["likes", "value"] | None = None,
        explain: bool = False,
        unknown: Unknown = "prior",
    ) -> Frame:
        """The best labels of `mode`, by default the items. `where` has a value, or a list, by attribute.

        For several contexts, a row's `context` is its place in `given`. `explain` adds `because`.
        """
        given = given if given is None or isinstance(given, Mapping) else _records(given)
        query = {"mode": mode, "given": given, "k": k, "exclude_seen": exclude_seen, "unknown": unknown}
        query |= {"include": include, "exclude": exclude, "history": _records(history)}
        query |= {"where": _lists(where), "by": by, "explain": explain or None}
        found = self._connection.document("POST", f"{self._path}/recommend", json=query)
        columns = ["label", "score", "unknown"]
        if "results" in found:
            rows = [{"context": n} | row for n, each in enumerate(found["results"]) for row in _ranking(each)]
            columns.insert(0, "context")
        else:
            rows = _ranking(found)
        valued = any("value" in row for row in rows)
        return self._from_rows(rows, *columns, *["value"] * valued, *["because"] * explain)

    def recommendations(
        self,
        k: int = 10,
        *,
        exclude_seen: bool = True,
        where: Cell | None = None,
        output: FileName | None = None,
    ) -> Frame:
        """Every user's list: the user, `rank`, the item and `score`, as a frame or into `output`."""
        options = {"k": k, "exclude_seen": exclude_seen} | _filters(where)
        return self._frame_or_file("GET", "recommendations", output, params=options)

    def similar(self, mode: str, label: Any, k: int = 10, *, where: Cell | None = None) -> Frame:
        query = {"mode": mode, "label": label, "k": k, "where": _lists(where)}
        found = self._connection.document("POST", f"{self._path}/similar", json=query)
        return self._from_rows(found["items"], "label", "score")

    def forecast(
        self,
        steps: int,
        given: Cell | None = None,
        level: float = 0.9,
        *,
        sum_over: str | Iterable[str] = (),
        quantiles: float | Iterable[float] = (),
        unknown: Unknown = "prior",
    ) -> Frame:
        """The series that `given` picks, or their totals over the modes in `sum_over`.

        `given` has a label, or a list, by mode. Each of `quantiles` adds a column, such as `q0.5`.
        """
        query: Document = {"steps": steps, "given": given, "level": level, "unknown": unknown}
        query |= {"sum_over": as_list(sum_over) or None, "quantiles": as_list(quantiles) or None}
        return self._frame(self._table("POST", "forecast", json=query))

    def anomalies(
        self,
        limit: int = 100,
        *,
        mode: str | None = None,
        fdr: float | None = None,
        since: Any = None,
        until: Any = None,
        where: Cell | None = None,
    ) -> Frame:
        """The observed cells that fit worst, or with `mode` that mode's oddest labels."""
        options = {"limit": limit, "mode": mode, "fdr": fdr} | _times(since, until) | _filters(where)
        return self._frame(self._table("GET", "anomalies", params=options))

    def incidents(
        self,
        limit: int = 100,
        *,
        fdr: float | None = None,
        since: Any = None,
        until: Any = None,
        where: Cell | None = None,
    ) -> Frame:
        """The spikes, shifts and stuck runs of its series that overlap these times, worst first."""
        options = {"limit": limit, "fdr": fdr} | _times(since, until) | _filters(where)
        return self._frame(self._table("GET", "incidents", params=options))

    def completed(
        self,
        *,
        only_missing: bool = False,
        where: Cell | None = None,
        level: float | None = None,
        output: FileName | None = None,
    ) -> Frame:
        """A row per cell: its labels, `value` and `observed`, and with a `level` also `lower` and `upper`.

        `where` has a label, or a list, by mode.
        """
        options = {"only": "missing" if only_missing else None, "level": level} | _filters(where)
        return self._frame_or_file("GET", "completed", output, params=options)

    def evaluate(
        self,
        dataset: Any,
        k: int = 10,
        *,
        against: "str | Model | None" = None,
        level: float = 0.9,
        exclude_seen: bool = True,
        **options: Any,
    ) -> Document:
        """Its `figures` on a dataset, beside `baselines` and the model `against`.

        Data that is not stored yet is read with `options`, as in a fit, and deleted afterwards.
        """
        query = {"k": k, "against": getattr(against, "name", against), "level": level}
        options = options if is_stored(dataset) else {"like": self.name} | options
        with borrowed(self._connection, dataset, options) as stored:
            query |= {"dataset": stored, "exclude_seen": exclude_seen}
            return self._connection.document("POST", f"{self._path}/evaluate", json=query)

    def to_array(self) -> "Floats":
        """The completed tensor. Each axis is in the order of its labels, as in `factors`."""
        found = self.describe()
        table = Model(self._connection, found["id"])._table("GET", "completed")  # an alias may move meanwhile
        filled: Floats = table["value"].to_numpy().reshape([mode["size"] for mode in found["modes"]]).copy()
        return filled

    def factors(self, mode: str, member: int | None = None) -> Frame:
        return self._frame(self._table("GET", f"factors/{segment(mode)}", params={"member": member}))

    def core(self, member: int | None = None) -> Document:
        return self._connection.document("GET", f"{self._path}/core", params={"member": member})

    def export(self, path: FileName) -> None:
        """Save the archive that `Client.import_model` and `tuckerbox.archive.load_model` take."""
        self._connection.send("GET", f"{self._path}/export", save_to=Path(path))

    def answer_file(
        self,
        query: Literal["impute", "score"],
        cells: FileName,
        output: FileName | None = None,
        **options: Any,
    ) -> Frame:
        """Answer a CSV, Parquet or Arrow file: as a frame, or into `output`."""
        with file_part(Path(cells)) as files:
            return self._frame_or_file(
                "POST", query, output, files=files, params=options | {"with_cells": True}
            )

    def _frame_or_file(self, method: str, query: str, output: FileName | None, **request: Any) -> Frame:
        """The suffix of `output` is its format."""
        if output is None:
            return self._frame(self._table(method, query, **request))
        request["params"]["format"] = Path(output).suffix.removeprefix(".").lower()
        self._connection.send(method, f"{self._path}/{query}", save_to=Path(output), **request)
        return None

    def _answer(self, query: str, cells: Any, history: Any, options: Document, value: str = "value") -> Any:
        if isinstance(cells, Mapping) and not any(map(is_many, cells.values())):
            return self._answer(query, [cells], history, options, value)[0]
        if not isinstance(cells, list):
            return self._answer_frame(query, cells, history, options, value)
        body = options | _cells_and_history(cells, history, value)
        results = self._connection.document("POST", f"{self._path}/{query}", json=body)["results"]
        return [{**cell, **result} for cell, result in zip(cells, results, strict=True)]

    def _answer_frame(self, query: str, cells: Any, history: Any, options: Document, value: str) -> Frame:
        import numpy as np

        from tuckerbox import frames

        if isinstance(cells, np.ndarray):
            cells = dict(zip(self._columns(query, value), np.atleast_2d(cells).T, strict=True))
        if isinstance(cells, Mapping):
            cells = self._frame(frames.as_table(cells))
        table = frames.as_table(cells)
        if history is None:
            body = frames.as_arrow_stream(table).to_pybytes()
            params = options if value == "value" else options | {"value": value}
            answers = self._table(
                "POST", query, content=body, params=params, headers={"content-type": _ARROW}
            )
        else:  # only JSON carries a history
            rows = table.select([name for name in self._columns(query, value) if name in table.column_names])
            fields = options | _cells_and_history(rows.to_pylist(), history, value)
            answers = self._table("POST", query, json=fields)
        return frames.beside(cells, answers)

    def _columns(self, query: str, value: str) -> list[str]:
        return [mode["name"] for mode in self.describe()["modes"]] + [value] * (query == "score")

    def _table(self, method: str, query: str, **request: Any) -> "pa.Table":
        import pyarrow as pa

        request["params"] = request.get("params", {}) | {"format": "arrow"}
        return pa.ipc.open_stream(
            self._connection.send(method, f"{self._path}/{query}", **request).content
        ).read_all()

    def _frame(self, table: "pa.Table") -> Frame:
        from tuckerbox.frames import as_frame

        return as_frame(table, self._frames)

    def _from_rows(self, rows: list[Document], *columns: str) -> Frame:
        if self._frames == "records":
            return rows
        import pyarrow as pa

        makers = {"label": _label_column, "because": _because_column}
        cells = {name: [row.get(name) for row in rows] for name in columns}
        return self._frame(pa.table({name: makers.get(name, pa.array)(cells[name]) for name in columns}))


def _label_column(labels: list[Any]) -> "pa.Array":
    import pyarrow as pa

    if any(type(label) is str for label in labels):  # a column has one type
        return pa.array([str(label) for label in labels])
    unsigned = any(type(label) is int and label >= 2**63 for label in labels)
    return pa.array(labels, pa.uint64() if unsigned else None)


def _because_column(lists: list[list[Document] | None]) -> "pa.Array":
    import pyarrow as pa

    reasons = [reason for each in lists for reason in each or ()]
    labels, weights = ([reason[name] for reason in reasons] for name in ("label", "weight"))
    pairs = pa.StructArray.from_arrays([_label_column(labels), pa.array(weights, "f8")], ["label", "weight"])
    return pa.ListArray.from_arrays([0, *accumulate(len(each or ()) for each in lists)], pairs)


def _ranking(answer: Document) -> list[Document]:
    return [item | {"unknown": ",".join(answer["unknown"])} for item in answer["items"]]


def _records(rows: Any) -> Any:
    if rows is None or isinstance(rows, list):
        return rows
    from tuckerbox.frames import as_table

    return as_table(rows).to_pylist()


def _cells_and_history(cells: list[Any], history: Any, value: str) -> Document:
    """In JSON, a cell's value is always called "value"."""
    fields = {"cells": cells, "history": _records(history)}
    if value == "value":
        return fields
    if lacking := [number for number, cell in enumerate(cells) if value not in cell]:
        raise ValueError(f"cells[{lacking[0]}] has no field {value!r}")
    return {name: rows and [_renamed(row, value) for row in rows] for name, rows in fields.items()}


def _renamed(cell: Cell, value: str) -> Cell:
    return (
        {name: cell[name] for name in cell if name != value} | {"value": cell[value]}
        if value in cell
        else cell
    )


def _lists(where: Cell | None) -> Document | None:
    return {name: as_list(values) for name, values in where.items()} if where else None


def _times(since: Any, until: Any) -> Document:
    spelt: Document = orjson.loads(encode_json({"since": since, "until": until}))
    return spelt


def _filters(where: Cell | None) -> Document:
    """Labels are spelt as JSON would spell them."""
    listed = _lists(where) or {}
    filters = {f"where.{mode}": orjson.loads(encode_json(labels)) for mode, labels in listed.items()}
    if empty := [name for name, labels in filters.items() if not labels]:
        raise ValueError(f"{empty[0]} lists no label; leave the mode out to get all of its labels")
    return filters
