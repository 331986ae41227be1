"""From each earlier format version to the next. Nothing else in the engine knows that there were any."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from tuckerbox.arrays import Floats
from tuckerbox.data.durations import DAY
from tuckerbox.data.grids import MonthDay, months_of
from tuckerbox.data.spellings import spelling_of
from tuckerbox.data.stamps import Stamps

Tree: TypeAlias = dict[str, Any]


def _to_2(dataset: Tree) -> Tree:
    return {"mixed": []} | dataset


def _to_3(model: Tree) -> Tree:
    return {"masked": []} | model


def _to_4(model: Tree) -> Tree:
    return {"set_aside": np.empty(0, np.int64), "without_context": None} | model


def _to_5(model: Tree) -> Tree:
    """The predictor becomes a branch of its own, made of terms."""
    sizes = [len(model["labels"][str(mode)]) for mode in range(len(model["modes"]))]
    drawn, second = model["report"]["convergence"]["converged"] is None, model.get("without_context")
    return model | {
        "predictor": _predictor_5(model, sizes, drawn, model["labels"]),
        "without_context": second and _predictor_5(second, sizes, drawn, model["labels"]),
    }


def _predictor_5(old: Tree, sizes: list[int], drawn: bool, labels: Tree) -> Tree:
    curves = {number: {-1: curve} for number, curve in enumerate(old["calibrations"])}
    for number, stratum, curve in old["masked"]:
        curves[number][stratum] = curve
    ensemble = old | {"sizes": sizes, "drawn": drawn, "covariances": _with_ridge_bias(old, sizes)}
    time_rows, terms = old.get("clock"), []
    if time_rows:
        time_rows["calendar"] = _calendar_5(labels[str(time_rows["mode"])], time_rows["step"])
    if time_rows and not time_rows["walks"]:
        forecast = _forecast_5(old["outlook"]) if "outlook" in old else None
        time_rows |= {"level_covariance": time_rows["doubt"], "forecast": forecast}
    if time_rows and "departures" in old:
        end = time_rows["times"][-1] + (time_rows.get("forecast") or {"last": 0.0})["last"]
        place = {
            "kind": "last_residuals",
            "order": {"modes": [time_rows["mode"]], "shape": sizes},
            "end": float(end),
        }
        terms.append(old["departures"] | place | {"levels": old["departures"]["sizes"]})
    unbiased = old["covariances"] if "loose" in old else None
    return old | {
        "low_rank": old | {"ensemble": ensemble, "time_rows": time_rows, "ridge_covariances": unbiased},
        "further_terms": terms,
        "calibration": {"curves": curves, "widening": old.get("widening")},
    }


def _calendar_5(labels: pa.Array, step: float) -> Tree:
    """Steps were even in UTC, or whole months, from the first label and from the last. None was closed."""
    spelling = spelling_of(labels, ["%Y%m%d"])
    stamps = Stamps.of(labels, spelling)
    moments, dated = stamps.moments, bool(stamps.valid.all())
    months, (days, times) = months_of(moments), np.divmod(moments, DAY)
    rule = next((day for day in (*range(1, 29), 31) if (MonthDay(day).days(months) == days).all()), None)
    grid: Tree = {"origin": int(moments[0]), "length": step}
    if dated and rule and len(labels) > 1 and (times == times[0]).all():
        grid = {"first": int(months[-1]), "stride": int(step), "days": [{"day": rule}], "time": int(times[0])}
    return {"grid": grid, "regular": False, "dated": dated, "spelling": spelling, "utc": True}


def _forecast_5(old: Tree) -> Tree:
    names = "level slope decay span last level_variance slope_variance step_variance noise_variance"
    columns = dict(zip(names.split(), np.moveaxis(old["courses"], 2, 0), strict=True))
    return old | columns | {name: float(columns[name][0, 0]) for name in ("span", "last")}


def _with_ridge_bias(old: Tree, sizes: list[int]) -> Floats:
    """A rare label's covariance S was stored apart from W, for the error S + S W S that its ridge made."""
    from tuckerbox.algebra import packed  # loads numba, which a reader of datasets does without

    if "loose" not in old:
        return np.asarray(old["covariances"])
    covariances, modes = np.array(old["covariances"]), np.repeat(np.arange(len(sizes)), np.add(sizes, 2))
    for mode, rank in enumerate(old["ranks"]):
        place = old["slots"][old["loose"] & (modes == mode)], 0, slice(packed.width(rank))
        spread = packed.unpack(covariances[place].astype(np.float64))
        covariances[place] = packed.pack(spread + spread @ old["excess"][mode, :rank, :rank] @ spread)
    return covariances


def _to_6(dataset: Tree) -> Tree:
    return {"buckets": [None] * len(dataset["modes"])} | dataset


_STEPS = {
    2: (_to_2, ("dataset", "model")),
    3: (_to_3, ("model",)),
    4: (_to_4, ("model",)),
    5: (_to_5, ("model",)),
    6: (_to_6, ("dataset", "model")),
}
"""By the version that it leads to: a step, and the files that it changes."""
FORMAT_VERSION = max(_STEPS)


def upgraded(tree: Tree, holds: str, version: int) -> Tree:
    for later, (step, changed) in _STEPS.items():
        if later > version and holds in changed:
            tree = step(tree)
    return tree
