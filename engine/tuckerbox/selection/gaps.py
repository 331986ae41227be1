"""Groups of cells that are held out together, so that the hidden cells are as hard as the missing ones."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tuckerbox.algebra.network import others
from tuckerbox.arrays import Ints, Mask
from tuckerbox.labels import label_values
from tuckerbox.observations import Observations, first_of_each_cell
from tuckerbox.temporal.timeline import is_dated

LEAST_OBSERVED = 0.05  # of the tensor. In a sparser one, gaps are the rule and have no shape
SHORTEST_FIBRE = 5
CHANCE = 0.05  # of a run as long as an outage anywhere in the tensor, were cells missing at random
LEAST_OUTAGES = 5  # in a fold, which limits their length


class Groups(NamedTuple):
    numbers: Ints
    """Each cell's group. Its repeats are in the same one, or the kept would give the hidden away."""
    in_outage: Mask
    along: int | None


def groups(observations: Observations, share: float, rng: np.random.Generator) -> Groups:
    """`share` of the cells will be hidden at a time."""
    first = first_of_each_cell(observations.index)
    if (
        observations.absent == "missing"
        and LEAST_OBSERVED * observations.size < first.sum() < observations.size
    ):
        if (mode := _lost_fibres(observations)) is not None:
            return Groups(_fibres(observations, mode), np.ones(len(first), bool), mode)
        if (mode := _ordered(observations)) is not None and (runs := _runs(observations, mode, share, rng)):
            return runs
    return Groups(np.cumsum(first) - 1, np.zeros(len(first), bool), None)


def _lost_fibres(observations: Observations) -> int | None:
    """The mode whose fibres are mostly either there or wholly missing, such as the slots of a lost day."""
    count, size = len(observations.values), observations.size
    if len(observations.shape) < 3 or count >= 0.98 * size:
        return None
    for mode in np.argsort(observations.shape)[::-1].tolist():
        length = observations.shape[mode]
        present = np.bincount(_fibres(observations, mode), minlength=size // length) > 0
        wholly_missing = (~present).sum() * length / (size - count)
        by_chance = (1 - count / size) ** (length - 1)
        if length >= SHORTEST_FIBRE and present.sum() >= 50 and wholly_missing > 0.5 > 2 * by_chance:
            return int(mode)
    return None


def _ordered(observations: Observations) -> int | None:
    """The longest mode of dates or numbers."""
    kinds = [label_values(mode.labels).type for mode in observations.modes]
    ordered = [
        number
        for number, (mode, kind) in enumerate(zip(observations.modes, kinds, strict=True))
        if is_dated(mode) or pa.types.is_integer(kind) or pa.types.is_floating(kind)
    ]
    return max(ordered, key=observations.shape.__getitem__, default=None)


def _runs(observations: Observations, mode: int, share: float, rng: np.random.Generator) -> Groups | None:
    """The fibres cut into pieces whose lengths are drawn from those of their gaps. None without outages.

    A fibre that starts late or stops early has no gap there.
    """
    length = observations.shape[mode]
    places = _fibres(observations, mode) * length + observations.index[mode]
    distinct = np.unique(places)
    fibres = distinct // length
    inner = fibres[1:] == fibres[:-1]
    gaps, fibres = np.diff(distinct)[inner] - 1, fibres[1:][inner]
    # At random, a gap goes on as often as a cell is followed by one.
    rates = (np.bincount(fibres, gaps > 0) + 1) / (np.bincount(fibres) + 2)
    rates = np.maximum(
        rates, np.count_nonzero(gaps) / max(len(gaps), 1)
    )  # a short fibre's may be low by luck
    outages = gaps * np.log(rates[fibres]) < np.log(CHANCE / max(len(gaps), 1))
    if not outages.any():
        return None
    longest = max(int(share * len(distinct) / LEAST_OUTAGES), 2)
    lengths = np.r_[np.minimum(gaps[outages], longest), 1]
    weights = np.r_[gaps[outages], gaps[~outages].sum()] / lengths
    weights /= weights.sum()
    pieces = rng.choice(lengths, int(observations.size / (weights @ lengths)) + 1, p=weights)
    numbers = np.searchsorted(np.cumsum(pieces), places % pieces.sum(), "right")
    return Groups(numbers, pieces[numbers] > 1, mode)


def _fibres(observations: Observations, mode: int) -> Ints:
    rest = others(mode, len(observations.shape))
    return np.asarray(
        np.ravel_multi_index(tuple(observations.index[rest]), [observations.shape[m] for m in rest])
    )
