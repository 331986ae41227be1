"""The engine without the service: frames and arrays in, with the same spec and reading options.

The engine loads at the first call that needs it, so the client shares the conversions at little cost.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tuckerbox.arguments import as_options, check_fit_arguments, is_many, library_of
from tuckerbox.arrays import Floats
from tuckerbox.errors import InvalidInput

if TYPE_CHECKING:
    from tuckerbox.model import Model
    from tuckerbox.progress import OnProgress


def fit(
    data: Any, spec: Mapping[str, Any] | None = None, on_progress: "OnProgress | None" = None, **options: Any
) -> "Model":
    """Fit a frame, an array or a file. `options` are those of an upload."""
    from pydantic import ValidationError

    from tuckerbox import fitting, readers
    from tuckerbox.readers.options import ReadOptions
    from tuckerbox.spec import parse_spec

    check_fit_arguments(spec, options)
    parsed = parse_spec(dict(spec or {}))
    try:
        how = ReadOptions.model_validate(as_options(options))
    except ValidationError as error:
        raise InvalidInput("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error
    with as_file(data) as path:
        return fitting.fit(readers.read(path, how, filename=path.name).observations, parsed, on_progress)


def impute(model: "Model", cells: Any, level: float = 0.9) -> Any:
    """The frame of cells, with `mean`, `sd`, `lower`, `upper` and `unknown` added."""
    from tuckerbox.queries.cells import from_table
    from tuckerbox.queries.impute import impute

    with _engine_threads():
        return beside(cells, impute(model, from_table(model.modes, as_table(cells)), level).table())


def score(model: "Model", cells: Any, *, value: str = "value") -> Any:
    """The frame of cells and their values, with `expected`, `p_value`, `score` and `unknown` added."""
    from tuckerbox.queries.cells import from_table
    from tuckerbox.queries.score import score

    asked = from_table(model.modes, _with_value(as_table(cells), value), with_values=True)
    with _engine_threads():
        return beside(cells, score(model, asked).table())


def anomalies(
    model: "Model", limit: int = 100, *, mode: str | None = None, fdr: float | None = None
) -> list[dict[str, Any]]:
    """The observed cells that fit worst, or with `mode` that mode's oddest labels, as the API's `items`."""
    from tuckerbox.queries.anomalies import anomalous_cells, anomalous_labels

    if limit < 1 or (fdr is not None and (mode is not None or not 0 < fdr < 1)):
        raise InvalidInput(
            "`limit` is at least 1, and `fdr` lies between 0 and 1 and does not go with `mode`"
        )
    with _engine_threads():
        if mode is None:
            return anomalous_cells(model, limit=limit, filters={}, fdr=fdr)
        return anomalous_labels(model, mode, limit=limit)


def to_array(model: "Model") -> Floats:
    """The whole tensor, its observed values kept and its gaps filled."""
    from tuckerbox.queries.completed import completed

    filled = np.empty(model.observations.shape)
    with _engine_threads():
        values = [batch["value"].to_numpy() for batch in completed(model, only_missing=False, filters={})]
    np.concatenate(values, out=filled.reshape(-1))
    return filled


def to_tensorly(model: "Model", member: int | None = None) -> tuple[Floats, list[Floats]]:
    """One member as `(weights, factors)` for CP and SVD, or `(core, factors)` for Tucker.

    An offset becomes one more component, the last. The tuple then multiplies out to the member's fitted
    values if all cells share a Gaussian or Student-t likelihood, and otherwise to their link scale.
    """
    from tuckerbox.queries.factors import core, factors

    if model.report.spec.kind == "dynamic":
        raise InvalidInput("a dynamic model's factors change with time, so it is neither CP nor Tucker")
    view = core(model, member)
    matrices = [factors(model, mode.name, member).matrix for mode in model.modes]
    middle = view.weights if view.core is None else view.core
    constant = [np.ones(len(mode)) for mode in model.modes]
    if (by := model.predictor.by) is None:
        constant[0] *= view.origin["offset"]
    else:
        known = model.predictor.slices[:-1]  # the last is for unknown labels
        constant[by] *= [part.offset for part in known]
    if not all(column.any() for column in constant):
        return middle, matrices
    middle = np.pad(middle, (0, 1))
    middle[(-1,) * middle.ndim] = 1
    return middle, [np.column_stack(pair) for pair in zip(matrices, constant, strict=True)]


def _engine_threads() -> AbstractContextManager[None]:
    """As in a fit. The service sets this once, but a caller's process keeps its own BLAS threads."""
    from tuckerbox import parallel

    return parallel.threads(None)


def _with_value(table: pa.Table, name: str) -> pa.Table:
    """The table with the column `name` as its column "value"."""
    if name == "value":
        return table
    if table.column_names.count(name) != 1:
        raise InvalidInput(f"value: the table needs one column {name!r}, and has {table.column_names}")
    others = [place for place, other in enumerate(table.column_names) if other not in (name, "value")]
    return table.select(others).append_column("value", table[name])


def as_table(frame: Any) -> pa.Table:
    """A frame, a dict of columns or a list of rows. A pandas index counts as columns only if it has names."""
    if library_of(frame) != "pandas":
        return pa.table(_columns(frame))
    frame = frame.to_frame(frame.name or "value") if frame.ndim == 1 else frame
    if named := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(named)
    return pa.table([_from_pandas(column) for _, column in frame.items()], [*map(str, frame.columns)])


def _columns(frame: Any) -> Any:
    if isinstance(frame, list):
        names = dict.fromkeys(name for row in frame for name in row)
        return {name: [row.get(name) for row in frame] for name in names}
    if isinstance(frame, Mapping):  # Arrow would take a lone text for a column of its letters
        rows = max((len(column) for column in frame.values() if is_many(column)), default=1)
        return {name: column if is_many(column) else [column] * rows for name, column in frame.items()}
    if library_of(frame) == "polars" and hasattr(frame, "collect"):
        return frame.collect()
    if hasattr(frame, "__arrow_c_stream__"):
        return frame
    raise TypeError(
        "a table is a pandas, polars or Arrow frame, a dict of columns or a list of dicts, "
        f"not {type(frame).__name__}"
    )


def _from_pandas(column: Any) -> pa.Array:
    """Arrow would hold periods as bare counts and intervals as structs, and refuses numbers among text."""
    if str(column.dtype).startswith("period"):
        column = column.dt.to_timestamp()
    with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
        converted = pa.array(column, from_pandas=True)
        kind = getattr(converted.type, "value_type", converted.type)
        if not getattr(kind, "extension_name", "").startswith("pandas."):
            return converted
    return pa.array(column.astype("string"), from_pandas=True)


def as_frame(table: pa.Table, library: str) -> Any:
    if library == "pandas":
        return table.to_pandas()
    if library == "polars":
        return import_module("polars").from_arrow(table)
    return table.to_pylist() if library == "records" else table


def beside(cells: Any, answers: pa.Table) -> Any:
    """The caller's frame with the answers as further columns, which replace any of the same name."""
    if library_of(cells) == "pandas":
        frame = cells.to_frame(cells.name or "value") if cells.ndim == 1 else cells
        return frame.assign(**{name: column.array for name, column in answers.to_pandas().items()})
    table = as_table(cells)
    columns = dict(
        zip(table.column_names + answers.column_names, table.columns + answers.columns, strict=True)
    )
    return as_frame(pa.table(columns), "records" if isinstance(cells, list) else library_of(cells))


@contextmanager
def as_file(data: Any) -> Iterator[Path]:
    """A path as it is, or a temporary file that holds the frame or the dense, masked or sparse array."""
    if isinstance(data, str | PathLike):
        yield Path(data)
        return
    with TemporaryDirectory(prefix="tuckerbox-") as folder:
        yield _write(data, Path(folder))


def _write(data: Any, folder: Path) -> Path:
    if isinstance(data, list) and not all(isinstance(row, Mapping) for row in data):
        data = np.array(data, float)
    if isinstance(data, np.ndarray):
        dense = np.ma.filled(data.astype(float), np.nan) if isinstance(data, np.ma.MaskedArray) else data
        np.save(path := folder / "array.npy", dense, allow_pickle=False)
    elif library_of(data) == "scipy":
        import_module("scipy.sparse").save_npz(path := folder / "array.npz", data, compressed=False)
    else:
        (path := folder / "frame.arrow").write_bytes(as_arrow_stream(as_table(data)))
    return path


def as_arrow_stream(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
