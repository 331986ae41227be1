"""Which likelihood each slice gets, and whether its values fit it."""

from dataclasses import dataclass, replace

import numpy as np

from tuckerbox import spill
from tuckerbox.arrays import UNKNOWN, Floats
from tuckerbox.data.modes import mode_number
from tuckerbox.data.observations import Observations
from tuckerbox.errors import InvalidInput
from tuckerbox.likelihoods.profile import are_no_counts
from tuckerbox.likelihoods.slices import split
from tuckerbox.spec import FamilyName, PerSlice

MAX_SLICES = 1000
ENOUGH_TO_TELL = 30  # values from which a slice's type can be told
MOST_VALUES = 4_000_000  # that units, types and bounds are told from


@dataclass(frozen=True)
class Families:
    """One family for the whole tensor, or one for each label of mode `by`."""

    by: int | None
    names: tuple[FamilyName, ...]

    @property
    def plain(self) -> bool:
        """One Gaussian: least squares."""
        return self == ONE_GAUSSIAN

    def as_spec(self, observations: Observations) -> FamilyName | PerSlice:
        if self.by is None:
            return self.names[0]
        mode = observations.modes[self.by]
        labels = map(str, mode.labels.to_pylist())
        return PerSlice(by=mode.name, families=dict(zip(labels, self.names, strict=True)))


ONE_GAUSSIAN = Families(None, ("gaussian",))


def named(observations: Observations, likelihood: FamilyName | PerSlice) -> Families:
    """The families that a spec asks for, with the unlisted slices inferred."""
    if not isinstance(likelihood, PerSlice):
        return Families(None, (likelihood,))
    by = mode_number(observations.modes, likelihood.by, "spec.likelihood.by")
    mode = observations.modes[by]
    if len(mode) > MAX_SLICES:
        raise InvalidInput(
            f"spec.likelihood.by: {mode.name!r} has {len(mode)} labels and at most {MAX_SLICES} can "
            "each have a family; name the mode whose labels are the kinds of measurement"
        )
    names = [infer(values, observations.absence.measured) for values in slice_values(observations, by)]
    for label, name in likelihood.families.items():
        if (position := mode.position(label)) == UNKNOWN:
            raise InvalidInput(f"spec.likelihood.families: the mode {mode.name!r} has no label {label!r}")
        names[position] = name
    return Families(by, tuple(names))


def infer(values: Floats, with_zeros: bool = False) -> FamilyName:
    """Bernoulli for flags; negative binomial for counts that pile up near zero; otherwise Gaussian."""
    if not len(values) or any(are_no_counts(part).any() for part in (values[:100], values)):
        return "gaussian"
    low, high = 0 if with_zeros else values.min(), values.max()
    if (low, high) == (0, 1):
        return "bernoulli"
    piled = with_zeros or np.mean(values == 0) > 0.05
    skewed = with_zeros or np.mean((values - values.mean()) ** 3) > values.std() ** 3
    return "negative_binomial" if piled and skewed and high > 1 else "gaussian"


def mixed_mode(observations: Observations, time_mode: str | None = None) -> int | None:
    """The mode whose slices cannot be one kind of measurement: they differ in type, or hugely in scale."""
    if not observations.absence.unknown:
        return None
    step = max(1, len(observations.values) // 300_000) | 1
    sampled = replace(observations, index=observations.index[:, ::step], values=observations.values[::step])
    sizes = observations.shape
    candidates = sorted(
        (m for m in range(len(sizes)) if 1 < sizes[m] <= 200 and observations.modes[m].name != time_mode),
        key=sizes.__getitem__,
    )
    return next((m for m in candidates if _unlike(slice_values(sampled, m))), None)


def slice_values(observations: Observations, by: int | None) -> list[Floats]:
    """Each slice's values. Of very many it gives a sample, which has their ends, and any that is no count."""
    index, values = observations.index, observations.values
    count = 1 if by is None else observations.shape[by]
    if len(values) <= MOST_VALUES:
        return [values[cells] for cells in split(index, by, count)]
    sizes = [len(values)] if by is None else observations.counts[by]
    rng, telling = np.random.default_rng(0), [values[:0]] * count
    samples: list[list[Floats]] = [[] for _ in sizes]
    for piece in spill.pieces(len(values)):
        for number, cells in enumerate(split(index[:, piece], by, count)):
            own, chance = values[piece][cells], min(MOST_VALUES / count / max(sizes[number], 1), 1.0)
            telling[number] = _telling(np.r_[telling[number], _telling(own)])
            samples[number].append(rng.choice(own, rng.binomial(len(own), chance), False, shuffle=False))
    sampled = map(np.concatenate, samples)
    return [np.r_[some, np.setdiff1d(ends, some)] for some, ends in zip(sampled, telling, strict=True)]


def _telling(values: Floats) -> Floats:
    return (
        values[[values.argmin(), values.argmax(), are_no_counts(values).argmax()]] if len(values) else values
    )


def _unlike(slices: list[Floats]) -> bool:
    varying = [values for values in slices if len(values) >= ENOUGH_TO_TELL and values.min() < values.max()]
    if len(varying) < 2:
        return False
    # Halves count too: a user who gives only whole stars rates on the same scale as the others.
    counts = [not are_no_counts(2 * values).any() for values in varying]
    sizes = [np.abs(values - np.median(values)).mean() for values in varying]
    return not all(counts) and (any(counts) or max(sizes) > 1000 * min(sizes))
