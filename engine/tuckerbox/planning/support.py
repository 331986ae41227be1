"""The range that each slice's values can take: as the spec says, or else as the values show."""

import math
from dataclasses import replace

import numpy as np

from tuckerbox.arrays import Floats
from tuckerbox.data.modes import UNKNOWN
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.by_slice import Families
from tuckerbox.likelihoods.family import LogLink
from tuckerbox.likelihoods.slices import Slice, split
from tuckerbox.model.predictor import Predictor
from tuckerbox.spec import AnySpec, FamilyName, PerSlice, Support

FAR_ABOVE = 20.0  # times the largest value: an exponential link extrapolates wildly, and is stopped there
PILED = 0.005  # the share of values at one end of their range that marks it as the end of the scale


def given(observations: Observations, spec: AnySpec, by: int | None) -> list[Support | None]:
    """What the spec says of each slice."""
    if not isinstance(spec.support, dict):
        return [spec.support] * (1 if by is None else observations.shape[by])
    if by is None:
        raise InvalidInput(
            'spec.support: a range by label needs a likelihood for each label; add "likelihood": {"by": MODE}'
        )
    mode = observations.modes[by]
    supports: list[Support | None] = [None] * len(mode)
    for label, support in spec.support.items():
        if (position := mode.position(label)) == UNKNOWN:
            raise InvalidInput(f"spec.support: the mode {mode.name!r} has no label {label!r}")
        supports[position] = support
    return supports


def allowing(observations: Observations, spec: AnySpec, families: Families) -> Families:
    """With `gaussian` in place of a guessed family that has no room for the negative values of the spec."""
    if spec.support is None or (isinstance(spec.likelihood, str) and spec.likelihood != "auto"):
        return families
    asked = spec.likelihood.families if isinstance(spec.likelihood, PerSlice) else {}
    fixed = {observations.modes[families.by or 0].position(label) for label in asked}
    names: list[FamilyName] = list(families.names)
    for number, support in enumerate(given(observations, spec, families.by)):
        signed = support is not None and _ends(support)[0] < 0
        if signed and number not in fixed and FAMILIES[names[number]].outside(-np.ones(1)).any():
            names[number] = "gaussian"
    return Families(families.by, tuple(names))


def check(observations: Observations, spec: AnySpec, by: int | None) -> None:
    if spec.support is None:
        return
    supports = given(observations, spec, by)
    for support, cells in zip(supports, split(observations.index, by, len(supports)), strict=True):
        (low, high), values = _ends(support or (None, None)), observations.values[cells]
        if (outside := (values < low) | (values > high)).any():
            first = int(np.arange(len(observations.values))[cells][outside.argmax()])
            raise InvalidInput(
                f"the cell {observations.cell(first)} has the value {observations.values[first]:g}, but "
                f"spec.support is from {low:g} to {high:g}; correct it, or fit with a wider support"
            )


def bounded(predictor: Predictor, observations: Observations, spec: AnySpec, piles: bool) -> Predictor:
    """`piles` also takes an end that values pile up on for the end of a scale, as that of ratings."""
    slices, supports = list(predictor.slices), given(observations, spec, predictor.by)
    for number, cells in predictor.slices_of(observations.index):
        if len(values := observations.values[cells]):
            part = slices[number]
            low, high = supports[number] or _shown(values, piles and part.family.additive)
            slices[number] = _tamed(replace(part, low=low, high=high), values)
    if predictor.by is not None and len(observations.values):  # the slice for unknown labels
        low, high = spec.support if isinstance(spec.support, tuple) else _shown(observations.values, False)
        slices[-1] = replace(slices[-1], low=low, high=high)
    return replace(predictor, slices=tuple(slices))


def _shown(values: Floats, piles: bool) -> Support:
    """Values of one sign keep it."""
    least, most = float(values.min()), float(values.max())
    low, high = 0.0 if least >= 0 and most > 0 else None, 0.0 if most < 0 else None
    if piles and least < most:
        enough = max(10, PILED * len(values))
        low = least if (values == least).sum() >= enough else low
        high = most if (values == most).sum() >= enough else high
    return low, high


def _tamed(part: Slice, values: Floats) -> Slice:
    if not isinstance(part.family, LogLink) or part.high is not None:
        return part
    return replace(part, high=FAR_ABOVE * (float(values.max()) + part.family.discrete))


def _ends(support: Support) -> tuple[float, float]:
    return -math.inf if support[0] is None else support[0], math.inf if support[1] is None else support[1]
