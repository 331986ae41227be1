"""The engine without the service: frames and arrays in, with the same spec and reading options.

The engine loads at the first call that needs it, so the client shares the conversions at little cost.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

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

    return beside(cells, impute(model, from_table(model.modes, as_table(cells)), level).table())


def score(model: "Model", cells: Any) -> Any:
    """The frame of cells and their `value`, with `expected`, `p_value`, `score` and `unknown` added."""
    from tuckerbox.queries.cells import from_table
    from tuckerbox.queries.score import score

    return beside(cells, score(model, from_table(model.modes, as_table(cells), with_values=True)).table())


def to_array(model: "Model") -> Floats:
    """The whole tensor, its observed values kept and its gaps filled."""
    from tuckerbox.queries.completed import completed

    filled = np.empty(model.observations.shape)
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
        constant[by] *= [
            part.offset for part in model.predictor.slices[:-1]
        ]  # the last is for unknown labels
    if not all(column.any() for column in constant):
        return middle, matrices
    middle = np.pad(middle, (0, 1))
    middle[(-1,) * middle.ndim] = 1
    return middle, [np.column_stack(pair) for pair in zip(matrices, constant, strict=True)]


def library_of(data: Any) -> str:
    """The library that the data comes from, found without importing any."""
    names = (kind.__module__.partition(".")[0] for kind in type(data).__mro__)
    return next((name for name in names if name in ("pandas", "polars", "pyarrow", "scipy")), "")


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


def is_many(labels: Any) -> bool:
    return isinstance(labels, Iterable) and not isinstance(labels, str)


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


def check_fit_arguments(spec: Any, options: Mapping[str, Any]) -> None:
    """Other libraries take these as keywords, and here the keywords say how to read the data."""
    misplaced = options.keys() & {"kind", "rank", "likelihood", "time", "seed"}
    if misplaced or not isinstance(spec, Mapping | None):
        example = {name: options[name] for name in sorted(misplaced)} or {"kind": "cp"}
        raise TypeError(f"the spec is one dict, after the data: fit(data, {example})")


def as_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A list or a pandas Index has one name an item, so a comma in a name must not split it."""
    return {
        name: ['"' + str(item).replace('"', '""') + '"' for item in given] if is_many(given) else str(given)
        for name, given in options.items()
        if given is not None
    }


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
