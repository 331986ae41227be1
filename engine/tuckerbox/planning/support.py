"""The range that each slice's values can take: as the spec says, or else as the values show."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats, Places
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods import FAMILIES
from tuckerbox.likelihoods.by_slice import Families, slice_values
from tuckerbox.likelihoods.slices import Slice, split
from tuckerbox.spec import AnySpec, FamilyName, PerSlice, Support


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


def check(observations: Observations, spec: AnySpec, families: Families) -> None:
    """Refuse a value that its slice's family cannot take, or that the spec rules out."""
    rules = list(zip(families.names, given(observations, spec, families.by), strict=True))
    for piece in spill.pieces(len(observations.values)):
        part = replace(observations, index=observations.index[:, piece], values=observations.values[piece])
        for (name, support), cells in zip(rules, split(part.index, families.by, len(rules)), strict=True):
            _check_slice(part, cells, name, support)
    for name in families.names if observations.absence.measured else ():
        if FAMILIES[name].outside(np.zeros(1)).any():
            raise InvalidInput(f"absent cells are 0 in this dataset, but {_rule(name)}")


def _check_slice(
    observations: Observations, cells: Places, name: FamilyName, support: Support | None
) -> None:
    values, (low, high) = observations.values[cells], _ends(support or (None, None))
    faults = {f"{_rule(name)}; correct it, or choose another likelihood": FAMILIES[name].outside(values)}
    if support:
        fault = f"spec.support is from {low:g} to {high:g}; correct it, or fit with a wider support"
        faults[fault] = (values < low) | (values > high)
    for fault, outside in faults.items():
        if outside.any():
            first = int(np.arange(len(observations.values))[cells][outside.argmax()])
            cell, value = observations.cell(first), observations.values[first]
            raise InvalidInput(f"the cell {cell} has the value {value:g}, but {fault}")


def _rule(name: FamilyName) -> str:
    return f"under {name} a value must be {FAMILIES[name].support}"


def bounded(
    slices: Sequence[Slice], observations: Observations, spec: AnySpec, by: int | None, piles: bool
) -> tuple[Slice, ...]:
    """Each with its `Family.bounds`. With `by`, the last is for unknown labels: it goes by all values."""

    def within(part: Slice, values: Floats, asked: Support | None, piles: bool) -> Slice:
        low, high = part.family.bounds(values, asked, piles) if len(values) else (None, None)
        return replace(part, low=low, high=high)

    supports = given(observations, spec, by)
    known = zip(slices, slice_values(observations, by), supports, strict=False)
    found = [within(part, values, asked, piles) for part, values, asked in known]
    asked = spec.support if isinstance(spec.support, tuple) else None
    others = (
        within(part, slice_values(observations, None)[0], asked, False) for part in slices[len(found) :]
    )
    return (*found, *others)


def _ends(support: Support) -> tuple[float, float]:
    return -math.inf if support[0] is None else support[0], math.inf if support[1] is None else support[1]
