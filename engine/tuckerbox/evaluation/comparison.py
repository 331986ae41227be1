"""Figures, and the standard errors of their differences. Every figure is a mean of losses, or its root."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tuckerbox.arrays import Floats, Ints

MODEL, AGAINST = "model", "against"
LEAST_CLUSTERS = 5  # fewer labels are the whole of their kind, and no sample of it


@dataclass(frozen=True, eq=False)
class Figure:
    """A value, and each case's part in its error: to first order, the error is their sum."""

    value: float
    parts: Floats

    @classmethod
    def mean(cls, losses: Floats, shares: Floats) -> "Figure":
        """`shares` are the cases' weights, and add up to 1."""
        value = float(shares @ losses)
        return cls(value, shares * (losses - value))

    @classmethod
    def root_mean_square(cls, errors: Floats, shares: Floats) -> "Figure":
        unit = float(np.abs(errors).max()) or 1.0
        square = cls.mean((errors / unit) ** 2, shares)
        root = square.value**0.5
        return cls(unit * root, square.parts * (unit / (2 * root or 1.0)))


@dataclass(frozen=True, eq=False)
class Scores:
    """The figures of MODEL, of the baselines and perhaps of AGAINST, all on the same cases."""

    figures: dict[str, dict[str, Figure]]
    clusterings: Sequence[Ints] = ()
    """Each gives every case a number. Cases that share one need not be independent."""


def compared(groups: Sequence[Scores]) -> dict[str, Any]:
    """`figures`, `baselines` and `against`. A difference is the model's figure less the other's."""
    figures, rivals = dict[str, float](), dict[str, dict[str, Any]]()
    for scores in groups:
        own = scores.figures[MODEL]
        figures |= {name: figure.value for name, figure in own.items()}
        clusterings = [np.unique(numbers, return_inverse=True)[1] for numbers in scores.clusterings]
        for who, theirs in scores.figures.items():
            for name, figure in theirs.items() if who != MODEL else ():
                rival = rivals.setdefault(who, {"difference": {}, "standard_error": {}})
                rival[name], rival["difference"][name] = figure.value, own[name].value - figure.value
                rival["standard_error"][name] = standard_error(own[name].parts - figure.parts, clusterings)
    against = rivals.pop(AGAINST, None)
    return {"figures": figures, "baselines": rivals, "against": against}


def standard_error(parts: Floats, clusterings: Sequence[Ints]) -> float | None:
    """Of the sum of these centred parts. None for a single one.

    V = V_cases + sum_g max(V_g - V_cases, 0), where V_g is the variance from the sums over the clusters of
    clustering g. Each thus adds the covariances within its clusters, as in multiway clustering.
    """
    if len(parts) < 2:
        return None
    unit = float(np.abs(parts).max()) or 1.0
    parts = parts / unit
    alone = _variance(parts)
    sums = (np.bincount(clusters, parts) for clusters in clusterings)
    within = sum(max(_variance(each) - alone, 0.0) for each in sums if len(each) >= LEAST_CLUSTERS)
    return float(unit * (alone + within) ** 0.5)


def _variance(sums: Floats) -> float:
    return float(sums @ sums) * len(sums) / (len(sums) - 1)
