"""The engine without the service: frames and arrays in, with the same spec and reading options."""

from collections.abc import Iterable, Mapping
from datetime import date, time
from typing import Any, TypeVar, cast

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from tuckerbox import fitting, forgetting, parallel, readers
from tuckerbox.arguments import as_list, as_options, check_fit_arguments
from tuckerbox.arrays import Floats
from tuckerbox.data.attribute_table import AttributeTable
from tuckerbox.data.attributes import with_attributes
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.evaluation import EvaluateOptions, evaluation
from tuckerbox.frames import as_file, as_table, beside
from tuckerbox.model import Model
from tuckerbox.progress import OnProgress
from tuckerbox.queries import completed as completing
from tuckerbox.queries import forecast as forecasting
from tuckerbox.queries import impute as imputing
from tuckerbox.queries import incidents as watching
from tuckerbox.queries import recommend as recommending
from tuckerbox.queries import score as scoring
from tuckerbox.queries import similar as comparing
from tuckerbox.queries.anomalies import anomalous_cells, anomalous_labels
from tuckerbox.queries.cells import from_table
from tuckerbox.queries.factors import core, factors
from tuckerbox.queries.forecast import ForecastQuery
from tuckerbox.queries.joint import joint_score
from tuckerbox.queries.recommend import RecommendQuery
from tuckerbox.queries.recommendations import recommendations as all_lists
from tuckerbox.queries.similar import SimilarQuery
from tuckerbox.readers import AttributeReading, Reading
from tuckerbox.readers.options import ReadOptions
from tuckerbox.readers.query_filters import typed_filters
from tuckerbox.refitting import refit_of
from tuckerbox.spec import parse_spec

Fields = TypeVar("Fields", bound=BaseModel)


def fit(
    data: Any,
    spec: Mapping[str, Any] | None = None,
    on_progress: OnProgress | None = None,
    *,
    features: Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """Fit a frame, an array or a file. `options` are those of an upload.

    `features` has a table by mode: one keyed by the column with the mode's name, or what `attributes` gave.
    """

    check_fit_arguments(spec, options)
    parsed = parse_spec(dict(spec or {}))
    return fitting.fit(_cells(data, features, options), parsed, on_progress)


def update(model: Model, data: Any, *, features: Mapping[str, Any] | None = None, **options: Any) -> Model:
    """A model of its cells and these. Read them with the options that its own had."""
    return fitting.update(model, _cells(data, features, options, model.observations))


def refit(model: Model, spec: Mapping[str, Any] | None = None, *, since: Any = None) -> Model:
    """A fresh fit of all that it holds, or of the rows from a time on."""
    return fitting.fit(
        *refit_of(model, None, _plain(since), {}, None if spec is None else parse_spec(dict(spec)))
    )


def forget(model: Model, labels: Mapping[str, Any]) -> Model:
    """A model without these labels, given by mode."""
    for name in labels:
        mode_number(model.modes, name, "forget")
    return forgetting.forget(model, _labels_by_mode(labels))


def attributes(data: Any, features_of: str, **options: Any) -> AttributeTable:
    """A table for `features`, keyed by this column. `options` are those of an upload."""

    if not features_of:
        raise InvalidInput("features_of: name the column that holds the keys")
    return cast(AttributeReading, _read(data, options | {"features_of": features_of})).table


def impute(model: Model, cells: Any, level: float = 0.9) -> Any:
    """The frame of cells, with `mean`, `sd`, `lower`, `upper` and `unknown` added."""

    with parallel.threads(None):
        return beside(cells, imputing.impute(model, from_table(model.modes, as_table(cells)), level).table())


def score(model: Model, cells: Any, *, value: str = "value", joint: bool = False) -> Any:
    """The frame of cells and their values, with `expected`, `p_value`, `score` and `unknown` added.

    With `joint`, each is judged given the others too.
    """

    asked = from_table(model.modes, _with_value(as_table(cells), value), with_values=True)
    with parallel.threads(None):
        return beside(cells, (joint_score if joint else scoring.score)(model, asked).table())


def recommend(
    model: Model,
    mode: str | None = None,
    given: Any = None,
    k: int = 10,
    *,
    exclude_seen: bool = True,
    include: Iterable[Any] | None = None,
    exclude: Iterable[Any] | None = None,
    where: Mapping[str, Any] | None = None,
    history: Any = None,
    by: str | None = None,
    explain: bool = False,
    unknown: str = "prior",
) -> list[dict[str, Any]]:
    """The API's `items` or, for a list or a frame as `given`, its `results`."""

    several = given is not None and not isinstance(given, Mapping)
    fields = {
        "mode": mode,
        "given": _records(given) if several else _records([given or {}])[0],
        "include": None if include is None else [*map(_plain, as_list(include))],
        "exclude": None if exclude is None else [*map(_plain, as_list(exclude))],
        "where": _where(model, mode, where),
        "history": None if history is None else _records(history),
    } | {"k": k, "exclude_seen": exclude_seen, "by": by, "explain": explain, "unknown": unknown}
    query = _validated(RecommendQuery, {name: field for name, field in fields.items() if field is not None})
    with parallel.threads(None):
        return list(recommending.recommend(model, query)["results" if several else "items"])


def recommendations(
    model: Model, k: int = 10, *, exclude_seen: bool = True, where: Mapping[str, Any] | None = None
) -> pa.Table:
    """Every user's list: the user, `rank`, the item and `score`."""

    if k < 1:
        raise InvalidInput("`k` is at least 1")
    with parallel.threads(None):
        return all_lists(model, k, exclude_seen=exclude_seen, where=_where(model, None, where)).read_all()


def similar(
    model: Model, mode: str, label: Any, k: int = 10, *, where: Mapping[str, Any] | None = None
) -> list[dict[str, Any]]:
    """The labels most like this one, as the API's `items`."""

    fields = {"mode": mode, "label": _plain(label), "k": k, "where": _where(model, mode, where)}
    with parallel.threads(None):
        return list(comparing.similar(model, _validated(SimilarQuery, fields))["items"])


def forecast(
    model: Model,
    steps: int,
    given: Mapping[str, Any] | None = None,
    level: float = 0.9,
    *,
    sum_over: str | Iterable[str] = (),
    quantiles: float | Iterable[float] = (),
    unknown: str = "prior",
) -> pa.Table:
    """The series that `given` picks, or their totals over `sum_over`, with a column for each quantile."""

    fields = {"steps": steps, "given": _labels_by_mode(given), "level": level, "unknown": unknown}
    query = _validated(
        ForecastQuery, fields | {"sum_over": as_list(sum_over), "quantiles": as_list(quantiles)}
    )
    with parallel.threads(None):
        return forecasting.forecast(model, query).table()


def completed(
    model: Model,
    *,
    only_missing: bool = False,
    where: Mapping[str, Any] | None = None,
    level: float | None = None,
) -> pa.Table:
    """A row per cell: its labels, `value` and `observed`, and with a `level` also `lower` and `upper`."""

    with parallel.threads(None):
        filters = _labels_by_mode(where)
        return completing.completed(model, only_missing=only_missing, filters=filters, level=level).read_all()


def anomalies(
    model: Model,
    limit: int = 100,
    *,
    mode: str | None = None,
    fdr: float | None = None,
    since: Any = None,
    until: Any = None,
    where: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """The observed cells that fit worst, or with `mode` that mode's oddest labels, as the API's `items`."""

    if limit < 1 or (fdr is not None and (mode is not None or not 0 < fdr < 1)):
        raise InvalidInput(
            "`limit` is at least 1, and `fdr` lies between 0 and 1 and does not go with `mode`"
        )
    if mode is not None and (where or since is not None or until is not None):
        raise InvalidInput("`since`, `until` and `where` do not go with `mode`, which ranks whole slices")
    with parallel.threads(None):
        if mode is not None:
            return anomalous_labels(model, mode, limit=limit)
        filters, since, until = _labels_by_mode(where), _plain(since), _plain(until)
        return anomalous_cells(model, limit=limit, filters=filters, fdr=fdr, since=since, until=until)


def incidents(
    model: Model,
    limit: int = 100,
    *,
    fdr: float = watching.FDR,
    since: Any = None,
    until: Any = None,
    where: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """The spikes, shifts and stuck runs of its series, worst first, as the API's `items`."""

    if limit < 1 or not 0 < fdr < 1:
        raise InvalidInput("`limit` is at least 1, and `fdr` lies between 0 and 1")
    filters, since, until = _labels_by_mode(where), _plain(since), _plain(until)
    with parallel.threads(None):
        found = watching.incidents(model, limit=limit, filters=filters, fdr=fdr, since=since, until=until)
    return found.incidents.items()


def evaluate(
    model: Model,
    data: Any,
    k: int = 10,
    *,
    against: Model | None = None,
    level: float = 0.9,
    exclude_seen: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Its `figures` on the data, beside `baselines` and `against`. `options` are those of an upload."""

    asked = _validated(EvaluateOptions, {"k": k, "level": level, "exclude_seen": exclude_seen})
    if not isinstance(reading := _read(data, options, model.observations), Reading):
        raise InvalidInput("features_of: a table of attributes has no cells to evaluate")
    with parallel.threads(None):
        return evaluation(model, reading.observations, asked, against)


def to_array(model: Model) -> Floats:
    """The whole tensor, its observed values kept and its gaps filled."""

    filled = np.empty(model.observations.shape)
    with parallel.threads(None):
        batches = completing.completed(model, only_missing=False, filters={})
        values = [batch["value"].to_numpy() for batch in batches]
    np.concatenate(values, out=filled.reshape(-1))
    return filled


def to_tensorly(model: Model, member: int | None = None) -> tuple[Floats, list[Floats]]:
    """One member as `(weights, factors)` for CP and SVD, or `(core, factors)` for Tucker.

    An offset becomes one more component, the last. The tuple then multiplies out to the member's fitted
    values if all cells share a Gaussian or Student-t likelihood, and otherwise to their link scale.
    """

    if model.recipe.walks:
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


def _cells(
    data: Any,
    features: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    like: Observations | None = None,
) -> Observations:
    if options.get("features_of"):
        raise InvalidInput("features_of: a table of attributes has no cells to fit; pass it in `features`")
    if not isinstance(features, Mapping | None):
        raise InvalidInput('features: give each table under its mode, as in {"item": table}')
    cells = cast(Reading, _read(data, options, like)).observations
    tables = {
        mode: table if isinstance(table, AttributeTable) else attributes(table, mode)
        for mode, table in (features or {}).items()
    }
    return with_attributes(cells, tables)


def _read(
    data: Any, options: Mapping[str, Any], like: Observations | None = None
) -> Reading | AttributeReading:
    how = _validated(ReadOptions, as_options(options))
    with as_file(data) as path:
        return readers.read(path, how, filename=path.name, like=like)


def _validated(shape: type[Fields], fields: Mapping[str, Any]) -> Fields:
    try:
        return shape.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())) from error


def _labels_by_mode(labels: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {mode: [*map(_plain, as_list(some))] for mode, some in (labels or {}).items()}


def _where(model: Model, mode: str | None, where: Mapping[str, Any] | None) -> dict[str, list[Any]] | None:
    return typed_filters(_labels_by_mode(where), model.modes, mode, model.report.spec.roles) or None


def _records(rows: Any) -> list[dict[str, Any]]:
    listed = rows if isinstance(rows, list | tuple) else as_table(rows).to_pylist()
    return [{name: _plain(field) for name, field in row.items()} for row in listed]


def _plain(label: Any) -> Any:
    """As JSON would carry it."""
    if isinstance(label, date | time | np.datetime64):
        return str(label)
    return label.item() if isinstance(label, np.generic) else label


def _with_value(table: pa.Table, name: str) -> pa.Table:
    """The table with the column `name` as its column "value"."""
    if name == "value":
        return table
    if table.column_names.count(name) != 1:
        raise InvalidInput(f"value: the table needs one column {name!r}, and has {table.column_names}")
    others = [place for place, other in enumerate(table.column_names) if other not in (name, "value")]
    return table.select(others).append_column("value", table[name])
