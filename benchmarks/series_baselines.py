"""What people would use on series instead. Each takes a table with a row for each series, NaN in its gaps."""

import warnings

import numpy as np
import pandas as pd
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.linear_model import Ridge
from statsforecast.models import MSTL, AutoETS, AutoTheta
from statsmodels.tsa.statespace.structural import UnobservedComponents

from tuckerbox.arrays import Floats

LONGEST_ETS_SEASON = 24


def linear(table: Floats) -> Floats:
    filled = pd.DataFrame(table.T).interpolate(limit_direction="both")
    return filled.fillna(np.nanmean(table)).to_numpy().T


def imputations(table: Floats, seasons: tuple[int, ...]) -> dict[str, Floats]:
    with warnings.catch_warnings(action="ignore"):
        centre, spread = (np.nan_to_num(of(table, axis=1, keepdims=True)) for of in (np.nanmean, np.nanstd))
        standard = (table - centre) / (spread + 1e-9)
        found = {"linear": linear(standard), "Kalman": np.array([_local_level(row) for row in standard])}
        imputer = IterativeImputer(keep_empty_features=True, random_state=0)
        found["IterativeImputer"] = imputer.fit_transform(standard.T).T
        for period in seasons:
            phases = np.arange(table.shape[1]) % period
            season = pd.DataFrame(standard.T).groupby(phases).transform("mean").fillna(0).to_numpy().T
            found[f"seasonal {period}"] = season + linear(standard - season)
    return {name: centre + spread * filled for name, filled in found.items()}


def _local_level(row: Floats) -> Floats:
    if np.isfinite(row).sum() < 5:
        return np.zeros(len(row))
    return UnobservedComponents(row, "local level").fit(disp=False).smoothed_state[0]


def forecasts(table: Floats, seasons: tuple[int, ...], steps: int) -> dict[str, Floats]:
    table, period = linear(table), max(seasons, default=1)
    models = {
        "ETS": AutoETS(max((s for s in seasons if s <= LONGEST_ETS_SEASON), default=1)),
        "Theta": AutoTheta(period),
    }
    models |= {"MSTL": MSTL(list(seasons))} if seasons else {}
    with warnings.catch_warnings(action="ignore"):
        found = {
            name: np.array([model.forecast(row, steps)["mean"] for row in table])
            for name, model in models.items()
        }
    return found | {
        "naive": np.tile(table[:, -period:], steps)[:, :steps],
        "ridge": _ridge(table, period, steps),
    }


def _ridge(table: Floats, period: int, steps: int) -> Floats:
    """One regression on the lags of all the series, each from its last value and by its usual change."""
    lags = min(max(2 * period, 8), (table.shape[1] - steps) // 2)
    unit = np.abs(table[:, period:] - table[:, :-period]).mean(axis=1, keepdims=True) + 1e-9
    windows = np.lib.stride_tricks.sliding_window_view(table / unit, lags + steps, axis=1).reshape(
        -1, lags + steps
    )
    windows = windows - windows[:, [lags - 1]]
    fitted = Ridge().fit(windows[:, :lags], windows[:, lags:])
    return table[:, -1:] + unit * fitted.predict((table[:, -lags:] - table[:, -1:]) / unit).reshape(
        len(table), -1
    )
