"""A model as one file."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from tuckerbox.algebra import packed
from tuckerbox.algebra.sparse import table_width
from tuckerbox.errors import DamagedArchive
from tuckerbox.formats import container, dataset_file
from tuckerbox.formats.container import Contents
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model import Model
from tuckerbox.model.calibration import Curve
from tuckerbox.model.ensemble import SPECIAL_ROWS, Ensemble, covariance_width
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.ridge_bias import Shrinkage
from tuckerbox.model.series_residual import SeriesResidual
from tuckerbox.model.time_rows import TimeRows, TrendRows, WalkRows
from tuckerbox.model.trend_forecast import COURSE_NUMBERS, TrendForecast
from tuckerbox.report import Report, Widening

_Shape = tuple[Any, tuple[int, ...], Any]  # an array, and the shape and type that it must have


def save_model(model: Model, path: Path) -> None:
    data, fitted = dataset_file.to_contents(model.observations), predictor_contents(model.predictor)
    header = data.header | fitted.header | {"report": model.report.model_dump(mode="json")}
    arrays = {**data.arrays, **fitted.arrays, "set_aside": model.set_aside}
    if model.without_context:
        second = predictor_contents(model.without_context)
        header["without_context"] = second.header
        arrays |= {f"without_context/{name}": array for name, array in second.arrays.items()}
    container.write(path, "model", Contents(header, arrays))


def predictor_contents(predictor: Predictor) -> Contents:
    header: dict[str, Any] = {
        "ranks": predictor.ensemble.ranks,
        "by": predictor.by,
        "slices": [asdict(part) for part in predictor.slices],
        "calibrations": [asdict(calibration) for calibration in predictor.calibrations],
        "core_variance": predictor.core_variance,
        "interaction_variance": predictor.interaction_variance,
        "masked": [[*key, asdict(calibration)] for key, calibration in predictor.masked.items()],
    }
    arrays = _arrays(predictor) | _arrays(predictor.ensemble)
    if predictor.shrinkage:
        arrays |= _arrays(predictor.shrinkage)
    if predictor.widening:
        header["widening"] = predictor.widening.model_dump()
    if predictor.departures:
        arrays |= _arrays(predictor.departures, "departures/")
    if time_rows := predictor.time_rows:
        header["clock"] = {
            "walks": isinstance(time_rows, WalkRows),
            "mode": time_rows.mode,
            "step": time_rows.step,
        }
        arrays |= _arrays(time_rows, "clock/")
    if isinstance(time_rows, TrendRows) and time_rows.forecast:
        arrays |= _arrays(time_rows.forecast, "outlook/")
    return Contents(header, arrays)


def load_model(path: Path) -> Model:
    """Map the file into memory, so that processes share it."""
    contents = container.read(path, "model")
    try:
        model = _model(contents)
        if not all(_consistent(own) for own in (model, model.context_free) if own):
            raise ValueError("its parts do not fit together")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise DamagedArchive(f"the file is not a whole Tuckerbox model: {error}") from error
    return model


def _arrays(record: Any, prefix: str = "") -> dict[str, Any]:
    values = {prefix + field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def _model(contents: Contents) -> Model:
    observations = dataset_file.from_contents(contents)
    report = Report.model_validate(contents.header["report"])
    set_aside, second = contents.arrays.get("set_aside", np.empty(0, np.int64)), None  # from version 4
    if header := contents.header.get("without_context"):
        second = predictor_from(Contents(header, _under("without_context/", contents)), observations.shape)
    return Model(observations, predictor_from(contents, observations.shape), report, set_aside, second)


def predictor_from(contents: Contents, shape: tuple[int, ...]) -> Predictor:
    header, arrays = contents.header, contents.arrays
    ensemble = Ensemble(
        tuple(header["ranks"]),
        shape,
        *(arrays[name] for name in ("table", "covariances", "slots")),
        *(arrays.get(name) for name in ("cores", "core_covariances")),
    )
    return Predictor(
        ensemble,
        arrays["informed"],
        arrays["noise"],
        header["by"],
        tuple(Slice(**part) for part in header["slices"]),
        tuple(Curve(**calibration) for calibration in header["calibrations"]),
        float(header["core_variance"]),
        float(header["interaction_variance"]),
        _clock(contents) if "clock" in header else None,
        Shrinkage(arrays["excess"], arrays["loose"]) if "loose" in arrays else None,
        arrays.get("noise_evidence"),
        {(number, case): Curve(**own) for number, case, own in header.get("masked", ())},
        SeriesResidual(**parts) if (parts := _under("departures/", contents)) else None,
        Widening(**header["widening"]) if "widening" in header else None,
    )


def _clock(contents: Contents) -> TimeRows:
    facts, parts, forecast = (
        contents.header["clock"],
        _under("clock/", contents),
        _under("outlook/", contents),
    )
    if forecast:
        parts["forecast"] = TrendForecast(**forecast)
    return (WalkRows if facts["walks"] else TrendRows)(int(facts["mode"]), float(facts["step"]), **parts)


def _under(prefix: str, contents: Contents) -> dict[str, Any]:
    return {name.removeprefix(prefix): a for name, a in contents.arrays.items() if name.startswith(prefix)}


def _consistent(model: Model) -> bool:
    """Kernels check no bounds, so a file from elsewhere must be shown to keep within its own arrays."""
    predictor, ensemble, index = model.predictor, model.predictor.ensemble, model.observations.index
    ranks, sizes, members = ensemble.ranks, ensemble.sizes, ensemble.members
    count = len(model.observations.values)
    rows, floats = sum(sizes) + SPECIAL_ROWS * len(sizes), ensemble.table.dtype
    shapes: list[_Shape] = [
        (ensemble.table, (rows, members, table_width(ranks)), floats),
        (ensemble.covariances, (len(ensemble.covariances), members, covariance_width(ranks)), floats),
        (ensemble.cores, (members, *ranks), floats),
        (ensemble.core_covariances, (members, *map(packed.width, ranks)), floats),
        (ensemble.slots, (rows,), np.int32),
        (predictor.informed, (rows,), np.bool_),
        (predictor.noise, (rows,), np.float64),
        (predictor.noise_evidence, (rows,), np.float64),
        (index, (len(sizes), count), np.int32),
        (model.observations.values, (count,), np.float64),
        (model.set_aside, (model.set_aside.size,), np.int64),
    ]
    if shrinkage := predictor.shrinkage:
        shapes += [
            (shrinkage.excess, (len(ranks), max(ranks), max(ranks)), np.float64),
            (shrinkage.loose, (rows,), np.bool_),
        ]
    shapes += _forecast_shapes(predictor)
    slices = 1 if predictor.by is None else sizes[predictor.by] + 1
    present = [(array, shape, dtype) for array, shape, dtype in shapes if array is not None]
    return (
        all(array.shape == shape and array.dtype == dtype for array, shape, dtype in present)
        and floats in (np.float32, np.float64)
        and len(ranks) == len(sizes) >= 2
        and min(*ranks, members) >= 1
        and (ensemble.cores is not None or len(set(ranks)) == 1)
        and ensemble.slots.max() < len(ensemble.covariances)
        and (not shrinkage or ensemble.slots[shrinkage.loose].min(initial=0) >= 0)
        and index.min(initial=0) >= 0
        and bool(((model.set_aside >= 0) & (model.set_aside < count)).all())
        and bool((index.max(axis=1, initial=0) < sizes).all())
        and len(predictor.slices) == len(predictor.calibrations) == slices
        and all(part.family for part in predictor.slices)
    )


def _forecast_shapes(predictor: Predictor) -> list[_Shape]:
    shapes: list[_Shape] = []
    if departures := predictor.departures:
        count = (max(len(departures.keys), 1),)
        shapes += [(departures.keys, count, np.int64)]
        shapes += [
            (array, count, np.float64) for array in (departures.sizes, departures.decays, departures.steps)
        ]
    if isinstance(time_rows := predictor.time_rows, TrendRows) and (forecast := time_rows.forecast):
        members, rank = predictor.ensemble.members, predictor.ensemble.ranks[time_rows.mode]
        directions = forecast.directions.shape[1]
        shapes += [
            (forecast.centre, (members, rank), np.float64),
            (forecast.directions, (members, directions, rank), np.float64),
            (forecast.courses, (members, directions, COURSE_NUMBERS), np.float64),
            (forecast.remainder, (members, packed.width(rank)), np.float64),
        ]
    return shapes
