"""The numbers of each stored record. All must be finite, and those named here must keep to further rules."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from tuckerbox.arrays import UNKNOWN
from tuckerbox.data.calendar import Calendar
from tuckerbox.data.durations import DAY
from tuckerbox.data.grids import Even, MonthDay, Monthly
from tuckerbox.data.timeline import FARTHEST
from tuckerbox.likelihoods.slices import Slice
from tuckerbox.model.calibration import Calibration, Curve
from tuckerbox.model.covariates import Covariates
from tuckerbox.model.ensemble import Ensemble
from tuckerbox.model.label_priors import LabelPriors
from tuckerbox.model.last_residuals import LastResiduals
from tuckerbox.model.low_rank import LowRank
from tuckerbox.model.predictor import Predictor
from tuckerbox.model.quantization import Quantization
from tuckerbox.model.ranker import ItemTables
from tuckerbox.model.series import Order
from tuckerbox.model.series_forecast import SeriesForecast
from tuckerbox.model.series_process import SeriesProcess, Smoother
from tuckerbox.model.time_rows import TrendRows, WalkRows
from tuckerbox.model.trend_forecast import TrendForecast
from tuckerbox.soundness.rules import (
    ASCENDING,
    COVARIANCES,
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Rule,
    between,
    require,
)
from tuckerbox.spec import LONGEST_SEASON

ROWS = between(-1e12, 1e12)  # they are fitted to standardised values, and float32 must hold their squares
DECAYS = Rule("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
TIMES = between(-FARTHEST, FARTHEST)

RULES: dict[type, dict[str, Rule]] = {
    Predictor: {"noise": POSITIVE, "noise_evidence": POSITIVE, "repeat_correlation": SHARE},
    LowRank: {
        "core_variance": NOT_NEGATIVE,
        "interaction_variance": NOT_NEGATIVE,
        "ridge_covariances": COVARIANCES,
    },
    Ensemble: {"table": ROWS, "cores": ROWS, "covariances": COVARIANCES, "slots": between(-1, np.inf)},
    Quantization: {"centres": ROWS, "units": between(0, 1e6), "steps": between(0, 1e4)},
    LabelPriors: {"shifts": ROWS, "variances": NOT_NEGATIVE, "covariances": COVARIANCES},
    Slice: {"scale": POSITIVE, "dispersion": NOT_NEGATIVE},
    Calibration: {"alone_power": between(-10, 10)},
    Curve: {"scales": POSITIVE, "freedom": POSITIVE, "spread": NOT_NEGATIVE},
    TrendRows: {
        "times": ASCENDING,
        "periods": between(2, LONGEST_SEASON),
        "decay": DECAYS,
        "closed": NOT_NEGATIVE,
        **dict.fromkeys(["level", "seasons", "centre"], ROWS),
        **dict.fromkeys(["drift", "rest", "level_covariance"], COVARIANCES),
    },
    TrendForecast: {
        "span": POSITIVE,
        "last": between(-FARTHEST, 0),
        "decay": DECAYS,
        "remainder": COVARIANCES,
        **dict.fromkeys(["centre", "directions", "level", "slope"], ROWS),
        **{f"{part}_variance": NOT_NEGATIVE for part in ("level", "slope", "step", "noise")},
    },
    WalkRows: {
        "times": ASCENDING,
        "keys": ASCENDING,
        "means": ROWS,
        "covariances": COVARIANCES,
        "drifts": NOT_NEGATIVE,
    },
    Monthly: {"first": between(-24_000, 97_000), "stride": between(1, 120_000), "time": between(0, DAY)},
    MonthDay: {"day": between(1, 31), "further": between(-31, 31)},
    Order: {"times": ASCENDING},
    SeriesProcess: {"keys": ASCENDING, "usual": NOT_NEGATIVE},
    Smoother: {"steps": TIMES, "units": NOT_NEGATIVE},
    SeriesForecast: {"keys": ASCENDING, "end": TIMES, "growth": between(0, 10)},
    LastResiduals: {"keys": ASCENDING, "end": TIMES, "decays": DECAYS, "steps": NOT_NEGATIVE},
    Covariates: {"keys": ASCENDING, "guessed": NOT_NEGATIVE, "guess_variances": NOT_NEGATIVE},
    ItemTables: {"shares": SHARE, "signals": ROWS, "centres": ROWS, "totals": NOT_NEGATIVE},
}


def _slots(low_rank: LowRank) -> bool:
    """Only labels without cells may share one."""
    ensemble, fitted = low_rank.ensemble, low_rank.informed & ~low_rank.new
    spans = (slice(first, first + size) for first, size in zip(ensemble.firsts, ensemble.sizes, strict=True))
    by_mode, priors = (
        [ensemble.slots[rows][fitted[rows]] for rows in spans],
        ensemble.slots[ensemble.firsts + UNKNOWN],
    )
    own = np.concatenate([priors, *(slots for slots in by_mode if (slots >= 0).any())])
    return bool(own.min() >= 0 and np.bincount(own).max() == 1)


def _parameters(part: Slice) -> bool:
    return part.family.takes(part.parameters) and (part.dispersion > 0 or not part.family.latent_noise)


def _nodes(smoother: Smoother) -> bool:
    later = np.diff(smoother.steps) > 0
    later[smoother.starts[1:-1] - 1] = True
    return bool(later.all())


RELATIONS: dict[type, list[tuple[str, Callable[[Any], Any]]]] = {
    LowRank: [("each prior needs a covariance, and a mode's labels one each or none", _slots)],
    Slice: [
        ("its parameters must suit its likelihood", _parameters),
        ("its low end must not be above its high one", lambda s: None in (s.low, s.high) or s.low <= s.high),
    ],
    Curve: [("it needs a scale for each knot", lambda curve: len(curve.knots) == len(curve.scales) > 0)],
    TrendRows: [("closed ticks add up", lambda rows: rows.closed is None or np.diff(rows.closed) > -1e-6)],
    WalkRows: [
        ("it needs nodes", lambda rows: len(rows.keys) and rows.keys[0] >= 0),
        ("its rows must drift", lambda rows: np.delete(rows.drifts, rows.mode, axis=0) > 0),
    ],
    Calendar: [("plain numbers have no months", lambda c: c.dated or isinstance(c.grid, Even))],
    Order: [("its modes must differ", lambda order: len(set(order.modes)) == len(order.modes))],
    Smoother: [("each series' steps must ascend", _nodes)],
}


def check_record(record: Any, path: str) -> None:
    """And all that it holds. `path` names it in a fault."""
    if isinstance(record, dict | tuple):
        for key, part in record.items() if isinstance(record, dict) else enumerate(record):
            check_record(part, f"{path}.{key}")
    elif isinstance(record, np.ndarray | float):
        require(FINITE.holds(np.asarray(record)), f"{path} must be {FINITE.wants}")
    elif isinstance(record, int):
        require(abs(record) < 2**63, f"{path} must fit 64 bits")
    elif is_dataclass(record):
        for field in fields(record):
            check_record(getattr(record, field.name), f"{path}.{field.name}")
        for name, rule in RULES.get(type(record), {}).items():
            if (numbers := getattr(record, name)) is not None:
                require(rule.holds(np.asarray(numbers)), f"{path}.{name} must be {rule.wants}")
        for wants, holds in RELATIONS.get(type(record), ()):
            require(holds(record), f"{path}: {wants}")
