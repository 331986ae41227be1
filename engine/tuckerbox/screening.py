"""Finds wild values, such as a logger's 9999. A model keeps them as anomalies, but is not fitted to them.

No likelihood is robust enough for these: one of them sets the data's scale, and a spare component fits it
exactly. A value is suspect if it lies far from all the others or, in an update, from what the model expects.
It is wild unless other suspects bear it out (see `witnesses`), as those of a change of level do.
"""

import numpy as np

from tuckerbox.arrays import Floats, Ints, Mask
from tuckerbox.likelihoods.family import Numbers
from tuckerbox.merging import Merged
from tuckerbox.model import Model
from tuckerbox.observations import Observations
from tuckerbox.predictor import Predictor
from tuckerbox.witnesses import Suspects, medians

FAR = 3.0  # times as far out as any other value, or as the end of the model's interval at LEVEL
LEVEL = 0.999
MOST_SHARE = 0.05  # of the cells; more than that are the data's nature
LEAST_CELLS = 8  # from which a usual value and a usual deviation can be told
SAMPLE = 20_000


def in_first_fit(cells: Observations) -> Mask:
    suspects = Suspects(cells, *_standing_apart(cells.index, cells.values, cells.shape))
    return suspects.without_witnesses(np.ones(len(cells.values), bool))


def in_update(parent: Model, merged: Merged, new: Mask, unfitted: Mask) -> Mask:
    """`unfitted` are the new cells and those that the parent has set aside, which are judged again."""
    cells, predictor, places = merged.observations, parent.predictor, np.flatnonzero(unfitted)
    own, values = cells.index[:, places], cells.values[places]
    index, clock = merged.in_parent(own), predictor.clock
    times = merged.times(clock.mode, clock.step)[own[clock.mode]] if clock else None
    excess = _unexpected(parent, index, times, values)
    # The model is too vague about a new label to doubt its values, which the other new values can.
    apart, by = _standing_apart(own, values, cells.shape)
    excess[apart] = np.maximum(excess[apart], by * predictor.unknown(index, times)[apart].any(axis=1))
    suspects = Suspects(cells, places[excess > 0], excess[excess > 0])
    if clock:  # a series changes its level at successive times, so scattered old suspects prove nothing
        return suspects.without_witnesses(new)
    # Each update may bring one more witness. A code such as 9999 comes again and again, and is none.
    return suspects.without_witnesses(new | unfitted & _once(cells.values, unfitted))


def _once(values: Floats, among: Mask) -> Mask:
    _, which, counts = np.unique(values[among], return_inverse=True, return_counts=True)
    once = np.zeros(len(values), bool)
    once[among] = counts[which] == 1
    return once


def _unexpected(parent: Model, index: Ints, times: Floats | None, values: Floats) -> Floats:
    """For a suspect, 1 + its error over the whole range of its slice's values. 0 for any other."""
    excess, ranges = np.zeros(len(values)), _ranges(parent.predictor, parent.fitted)
    slices = np.zeros(len(values), np.intp) if parent.predictor.by is None else index[parent.predictor.by]
    for cells, belief in parent.predictor.predict(index, None, times):
        mean, _, lower, upper = belief.summary(LEVEL)
        reach = np.maximum(upper - mean, mean - lower) + belief.slice.family.discrete
        errors = np.abs(values[cells] - mean)
        with np.errstate(over="ignore"):
            excess[cells] = np.where(errors > FAR * reach, 1 + errors / ranges[slices[cells]], 0)
    return excess


def _ranges(predictor: Predictor, cells: Observations) -> Floats:
    """By slice. Infinite where the values have none."""
    ranges = np.full(len(predictor.slices), np.inf)
    for number, own in predictor.slices_of(cells.index):
        if len(values := cells.values[own]):
            ranges[number] = np.ptp(values) or np.inf
    return ranges


def _standing_apart(index: Ints, values: Floats, shape: tuple[int, ...]) -> tuple[Ints, Floats]:
    """The places of the few values beyond a wide gap, and how many times as far out they are as the rest."""
    if len(values) < LEAST_CELLS:
        return np.empty(0, np.intp), np.empty(0)
    with np.errstate(over="ignore"):
        sizes = _deviations(index, values, shape)
    most = int(MOST_SHARE * len(sizes)) + 1
    sample = sizes[:: len(sizes) // SAMPLE + 1]
    ordinary = max(np.quantile(sample, 1 - 2 * MOST_SHARE, method="lower"), 1.0)
    far = np.flatnonzero(sizes > FAR * ordinary)
    far = far[np.argsort(-sizes[far], kind="stable")]
    ranked = np.append(sizes[far], sizes.max(where=sizes <= FAR * ordinary, initial=1.0))[: most + 1]
    # The more values there are beyond it, the likelier that they are structure, so the wider the gap must be.
    gaps = np.flatnonzero(ranked[:-1] / (FAR * np.sqrt(np.arange(1, len(ranked)))) > ranked[1:])
    count = gaps[-1] + 1 if len(gaps) else 0
    order = np.argsort(far[:count])
    return far[order], ranked[order] / ranked[count]


def _deviations(index: Ints, values: Floats, shape: tuple[int, ...]) -> Floats:
    """From the usual value, in usual deviations: those of the label, if one mode's labels differ much."""
    chosen = (
        slice(None) if len(values) <= SAMPLE else np.random.default_rng(0).integers(len(values), size=SAMPLE)
    )
    sample = values[chosen]
    centre = np.quantile(sample, 0.5, method="lower")
    if not len(varying := np.abs(sample[sample != centre] - centre)):
        return np.zeros(len(values))
    spread = np.quantile(varying, 0.5, method="lower")
    best, usual = _misfit(sample, centre, spread) - np.log(2), None
    for labels, size in zip(index, shape, strict=True):
        own = labels[chosen]
        centres = medians(own, sample, size, LEAST_CELLS)
        deviations = np.abs(sample - centres[own])
        spreads = medians(own[deviations > 0], deviations[deviations > 0], size, LEAST_CELLS // 2)
        centres, spreads = np.nan_to_num(centres, nan=centre), np.nan_to_num(spreads, nan=spread)
        if (misfit := _misfit(sample, centres[own], spreads[own])) < best:
            best, usual = misfit, (labels, centres, spreads)
    if usual:
        labels, centres, spreads = usual
        centre, spread = centres[labels], spreads[labels]
    sizes = values - centre
    return np.asarray(np.divide(np.abs(sizes, out=sizes), spread, out=sizes))


def _misfit(values: Floats, centres: Numbers, spreads: Numbers) -> float:
    """The mean negative log density of a Cauchy distribution, which no single value decides."""
    return float(
        np.mean(np.log(spreads) + 2 * np.log(np.hypot(1, (values - centres) / spreads).clip(max=1e300)))
    )
