"""Finds wild values, such as a logger's 9999. A model keeps them as anomalies, but is not fitted to them.

No likelihood is robust enough for these: one of them sets the data's scale, and a spare component fits it
exactly. A value is suspect if it lies far from all the others or, in an update, from what the model expects.
It is wild unless other suspects bear it out (see `corroboration`), as those of a change of level do.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import Floats, Ints, Mask, Numbers, Places
from tuckerbox.data.merge import Merged, moved
from tuckerbox.data.observations import Observations
from tuckerbox.data.piecewise import extremes, places_of
from tuckerbox.data.sorting import blocks
from tuckerbox.model import Model
from tuckerbox.planning.corroboration import Suspects, medians

APART = 5.0  # times as far out as any other value
FAR = 3.0  # times the reach of the model's interval at LEVEL
LEVEL = 0.999
MOST_SHARE = 0.05  # distinct values, as a share of the cells; more than that are the data's nature
LEAST_CELLS = 8  # from which a usual value and a usual deviation can be told
SAMPLE = 20_000


def in_first_fit(cells: Observations) -> Mask:
    return Suspects(cells, *_standing_apart(cells.index, cells.values, cells.shape)).uncorroborated()


def in_update(parent: Model, merged: Merged, new: Mask, unfitted: Mask) -> Mask:
    """`unfitted` are the new cells and those that the parent has set aside, which are judged again."""
    cells, predictor, time_rows = merged.observations, parent.predictor, parent.predictor.time_rows
    judged = places_of(unfitted)
    index, values = (
        spill.computed(partial(part.take, axis=-1), judged) for part in (cells.index, cells.values)
    )

    def located(positions: Ints) -> tuple[Ints, Floats | None]:
        times = (
            merged.times(time_rows.mode, time_rows.calendar)[positions[time_rows.mode]] if time_rows else None
        )
        return moved(positions, merged.positions), times

    errors = spill.computed(lambda at, some: _far_errors(parent, *located(at), some), index, values)
    # The model is too vague about a new label to suspect its values, which the other new values can.
    apart, by = _standing_apart(index, values, cells.shape)
    unknown = predictor.unknown(*located(index[:, apart])).any(axis=1)
    suspects = np.union1d(np.flatnonzero(errors), apart[unknown])
    if not new[places := judged[suspects]].any():
        # Ordinary values bear nothing out. Only the steps below have to read all the cells.
        wild = spill.zeros(len(new), bool)
        wild[places] = True
        return wild
    excess = np.zeros(len(places))
    excess[np.searchsorted(suspects, apart[unknown])] = by[unknown]
    excess = np.maximum(excess, _over_ranges(parent, located(index[:, suspects])[0], errors[suspects]))
    excess[excess > 0] *= _unprecedented(cells, places[excess > 0], unfitted)
    return Suspects(cells, places[excess > 0], excess[excess > 0]).uncorroborated(new)


def _unprecedented(cells: Observations, places: Ints, unfitted: Mask) -> Mask:
    """Whether each value lies outside all that one of its labels has shown. Others are no news."""
    values = cells.values[places]
    outside, judged = np.zeros((2, len(places)), bool)
    for labels, size in zip(cells.index, cells.shape, strict=True) if len(places) else ():
        asked, least, most = np.zeros(size, bool), np.full(size, np.inf), np.full(size, -np.inf)
        asked[labels[places]] = True
        for piece in spill.pieces(len(labels)):
            near = piece.start + np.flatnonzero(asked[labels[piece]] & ~unfitted[piece])
            np.minimum.at(least, labels[near], cells.values[near])
            np.maximum.at(most, labels[near], cells.values[near])
        low, high = least[labels[places]], most[labels[places]]
        outside |= (low <= high) & ((values < low) | (values > high))
        judged |= low <= high
    return np.asarray(outside | ~judged)


def _far_errors(parent: Model, index: Ints, times: Floats | None, values: Floats) -> Floats:
    """The size of each error that is far beyond the model's interval. 0 for any other."""
    found = np.zeros(len(values))
    for cells, predictive in parent.predictor.predict(index, None, times):
        mean, _, lower, upper = predictive.summary(LEVEL)
        reach = np.maximum(upper - mean, mean - lower) + predictive.slice.family.discrete
        errors = np.abs(values[cells] - mean)
        found[cells] = np.where(errors > FAR * reach, errors, 0)
    return found


def _over_ranges(parent: Model, index: Ints, errors: Floats) -> Floats:
    """For a suspect, 1 + its error over the whole range of its slice's values. 0 for any other."""
    by = parent.predictor.by
    widths = ranges(parent.observations, by, parent.set_aside)[0 if by is None else index[by]]
    far = (errors > 0) & (widths != 0)  # a slice that has never varied cannot tell what is far
    with np.errstate(all="ignore"):
        return np.where(far, 1 + np.nan_to_num(errors / widths), 0)


def ranges(cells: Observations, by: int | None, without: Ints | None = None) -> Floats:
    """Of each slice's values but for those at some places, with a last for unknown slices. NaN for none."""
    least, most = extremes(cells, by, without)
    zero = 0.0 if cells.absence.measured else np.nan  # which `fmax` and `fmin` pass over
    return np.where(least <= most, np.fmax(most, zero) - np.fmin(least, zero), np.nan)


def _standing_apart(index: Ints, values: Floats, shape: tuple[int, ...]) -> tuple[Ints, Floats]:
    """The places of the few values beyond a wide gap, and how many times as far out they are as the rest.

    Copies count once, since a code for "no reading" may fill many cells.
    """
    if len(values) < LEAST_CELLS:
        return np.empty(0, np.intp), np.empty(0)
    with np.errstate(over="ignore"):
        sizes_at = _deviations(index, values, shape)
        sample = sizes_at(sampled := slice(None, None, len(values) // SAMPLE + 1))
        usual = np.quantile(sample[_firsts(values[sampled])], 1 - 2 * MOST_SHARE, method="lower")
        limit = APART * max(usual, 1.0)
        # Of the values within the limit only the farthest matters, and the sample's rules out most.
        floor = sample.max(where=sample <= limit, initial=1.0)
        places = np.concatenate([b.start + np.flatnonzero(sizes_at(b) > floor) for b in blocks(len(values))])
        sizes = sizes_at(places)
    order = np.argsort(-sizes, kind="stable")
    far, ranked = places[order[: np.count_nonzero(sizes > limit)]], np.append(sizes[order], floor)
    distinct = np.cumsum(_firsts(values[far]))
    most = np.count_nonzero(distinct <= MOST_SHARE * len(values) + 1)
    # The more values there are beyond it, the likelier that they are structure, so the wider the gap must be.
    gaps = np.flatnonzero(ranked[:most] / (APART * np.sqrt(distinct[:most])) > ranked[1 : most + 1])
    count = gaps[-1] + 1 if len(gaps) else 0
    order = np.argsort(far[:count])
    return far[order], ranked[order] / ranked[count]


def _firsts(values: Floats) -> Mask:
    firsts = np.zeros(len(values), bool)
    firsts[np.unique(values, return_index=True)[1]] = True
    return firsts


def _deviations(index: Ints, values: Floats, shape: tuple[int, ...]) -> Callable[[Places], Floats]:
    """From the usual value, in usual deviations: those of the label, if one mode's labels differ much."""
    chosen = (
        slice(None) if len(values) <= SAMPLE else np.random.default_rng(0).integers(len(values), size=SAMPLE)
    )
    sample = values[chosen]
    centre = np.quantile(sample, 0.5, method="lower")
    if not len(varying := np.abs(sample[sample != centre] - centre)):
        return lambda places: np.zeros(len(values[places]))
    spread = np.quantile(varying, 0.5, method="lower")
    best, usual = _misfit(sample, centre, spread) - np.log(2), None
    for labels, size in zip(index, shape, strict=True):
        sampled = labels[chosen]
        centres = medians(sampled, sample, size, LEAST_CELLS)
        deviations = np.abs(sample - centres[sampled])
        spreads = medians(sampled[deviations > 0], deviations[deviations > 0], size, LEAST_CELLS // 2)
        centres, spreads = np.nan_to_num(centres, nan=centre), np.nan_to_num(spreads, nan=spread)
        if (misfit := _misfit(sample, centres[sampled], spreads[sampled])) < best:
            best, usual = misfit, (labels, centres, spreads)

    def sizes_at(places: Places) -> Floats:
        own = [part.take(usual[0][places]) for part in usual[1:]] if usual else (centre, spread)
        sizes = values[places] - own[0]
        return np.asarray(np.divide(np.abs(sizes, out=sizes), own[1], out=sizes))

    return sizes_at


def _misfit(values: Floats, centres: Numbers, spreads: Numbers) -> float:
    """The mean negative log density of a Cauchy distribution, which no single value decides."""
    return float(
        np.mean(np.log(spreads) + 2 * np.log(np.hypot(1, (values - centres) / spreads).clip(max=1e300)))
    )
